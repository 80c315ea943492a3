package spend

import (
	"bytes"
	"encoding/json"
	"strconv"
)

const (
	// maxToken is how much is kept of a key or a value.
	maxToken = 256
	// maxDepth is far below anything that is counted. What lies deeper has the path that led there.
	maxDepth = 16
	// maxCount keeps sums of what a server reports from overflowing.
	maxCount = 1 << 40
)

// scanner reads JSON in pieces of any size, and in bounded memory, which encoding/json cannot:
// that holds each string whole. It checks no syntax.
//
// A path is the keys that lead to a value, each after a dot. Arrays leave no trace in it.
type scanner struct {
	// value gets each string, number and constant, and closed the end of each object. Neither may keep its arguments.
	value  func(path []byte, v token)
	closed func(path []byte)

	path   []byte
	levels []level
	// deeper counts the levels past maxDepth.
	deeper                     int
	token                      token
	inString, escaped, wantKey bool
}

// level is an object or an array that is open.
type level struct {
	object bool
	// base is the length of the path to it.
	base int
}

// token is a string without its quotes, a number or a constant.
type token struct {
	// start is its beginning, as written, and size the length of all of it.
	start  []byte
	size   uint64
	quoted bool
}

func (t *token) add(p []byte) {
	t.start = append(t.start, p[:min(len(p), maxToken-len(t.start))]...)
	t.size += uint64(len(p))
}

// text is empty for what is no string, or is too long.
func (t token) text() []byte {
	if !t.quoted || t.size > maxToken {
		return nil
	}
	if bytes.IndexByte(t.start, '\\') < 0 {
		return t.start
	}
	var text string
	_ = json.Unmarshal([]byte(`"`+string(t.start)+`"`), &text) // It stays empty.
	return []byte(text)
}

// count also takes a number in quotes, as Google writes some.
func (t token) count() (n uint64, ok bool) {
	number, err := strconv.ParseFloat(string(t.start), 64)
	if err == nil && number >= 0 {
		return uint64(min(number, maxCount)), true
	}
	return 0, false
}

// isTrue allows for lenient servers.
func (t token) isTrue() bool {
	on, _ := strconv.ParseBool(string(t.start))
	return on
}

// reset forgets a document that has broken off.
func (s *scanner) reset() {
	*s = scanner{value: s.value, closed: s.closed, path: s.path[:0], levels: s.levels[:0], token: token{start: s.token.start[:0]}}
}

func (s *scanner) write(p []byte) {
	for len(p) > 0 {
		if s.inString {
			p = s.readString(p)
			continue
		}
		switch c := p[0]; c {
		case ' ', '\t', '\r', '\n', '{', '}', '[', ']', ',', ':', '"':
			if s.token.size > 0 {
				s.endToken()
			}
			s.punctuate(c)
		default:
			s.token.add(p[:1])
		}
		p = p[1:]
	}
}

// readString returns what follows the string, if that ends in p.
func (s *scanner) readString(p []byte) (rest []byte) {
	for i, c := range p {
		switch {
		case s.escaped:
			s.escaped = false
		case c == '\\':
			s.escaped = true
		case c == '"':
			s.token.add(p[:i])
			s.inString = false
			s.endToken()
			return p[i+1:]
		}
	}
	s.token.add(p)
	return nil
}

func (s *scanner) endToken() {
	if s.wantKey {
		s.path = append(s.path[:s.levels[len(s.levels)-1].base], '.')
		s.path = append(s.path, s.token.text()...)
		s.wantKey = false
	} else {
		s.value(s.path, s.token)
	}
	s.token = token{start: s.token.start[:0]}
}

func (s *scanner) punctuate(c byte) {
	switch c {
	case '"':
		s.inString, s.token.quoted = true, true
	case '{', '[':
		s.open(c == '{')
	case '}', ']':
		s.close()
	case ',':
		s.wantKey = s.deeper == 0 && len(s.levels) > 0 && s.levels[len(s.levels)-1].object
	}
}

func (s *scanner) open(object bool) {
	if len(s.levels) == maxDepth {
		s.deeper++
		s.wantKey = false
		return
	}
	s.levels = append(s.levels, level{object, len(s.path)})
	s.wantKey = object
}

func (s *scanner) close() {
	s.wantKey = false
	switch {
	case s.deeper > 0:
		s.deeper--
	case len(s.levels) > 0:
		last := s.levels[len(s.levels)-1]
		s.levels, s.path = s.levels[:len(s.levels)-1], s.path[:last.base]
		if last.object {
			s.closed(s.path)
		}
	}
}

// firstKey and lastKey return the ends of a path, without their dots.
func firstKey(path []byte) []byte {
	key, _, _ := bytes.Cut(bytes.TrimPrefix(path, []byte(".")), []byte("."))
	return key
}

func lastKey(path []byte) []byte { return path[bytes.LastIndexByte(path, '.')+1:] }
