package gitdir

import (
	"errors"
	"fmt"
	"iter"
	"strings"
)

// Setting is one line of a configuration file. Key is spelt as by
// "git config --list": section and name in lower case, a subsection as it is.
type Setting struct{ Key, Value string }

// Parts splits the key. sub keeps its leading dot, so that none and an empty one differ.
func (s Setting) Parts() (section, sub, name string) {
	first, last := strings.IndexByte(s.Key, '.'), strings.LastIndexByte(s.Key, '.')
	return s.Key[:first], s.Key[first:last], s.Key[last+1:]
}

// Name is the key without its subsection, which can be a URL with a password.
func (s Setting) Name() string {
	section, _, name := s.Parts()
	return section + "." + name
}

// IsInclude says whether the value names another configuration file.
func (s Setting) IsInclude() bool { return s.Key == "include.path" || s.Name() == "includeif.path" }

var errSyntax = errors.New("not valid git configuration")

// ReadConfig parses a file, without following its includes.
func ReadConfig(path string) ([]Setting, error) {
	content, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseConfig(string(content))
}

// ParseConfig follows git's grammar. At an error it also returns what came before.
func ParseConfig(text string) ([]Setting, error) {
	var settings []Setting
	for piece := range Pieces(text) {
		switch piece.Kind {
		case Assignment:
			settings = append(settings, piece.Setting)
		case Broken:
			return settings, errSyntax
		}
	}
	return settings, nil
}

// PieceKind says what a stretch of a configuration file is.
type PieceKind uint8

// The kinds of piece. A Broken one holds all that follows an error.
const (
	Space PieceKind = iota
	Comment
	Header
	Assignment
	Broken
)

// Piece is a stretch of a configuration file.
type Piece struct {
	Kind    PieceKind
	Text    string // as it is in the file; only Space ends in a line break
	Section string // the one that it opens or stands in, with the subsection
	Setting        // of an Assignment
}

// Pieces splits a file, so that the texts add up to it.
func Pieces(text string) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		// Git would cut a key short at a NUL, and see another key than we do.
		if strings.Contains(text, "\x00") {
			yield(Piece{Kind: Broken, Text: text})
			return
		}
		rest, marked := strings.CutPrefix(text, byteOrderMark)
		if marked && !yield(Piece{Text: byteOrderMark}) {
			return
		}
		var piece Piece
		for rest != "" {
			piece = firstPiece(rest, piece.Section)
			if !yield(piece) {
				return
			}
			rest = rest[len(piece.Text):]
		}
	}
}

const byteOrderMark = "\ufeff"

func firstPiece(text, section string) Piece {
	p, piece, ok := parser{text}, Piece{Section: section}, true
	switch c := text[0]; {
	case isSpace(c):
		piece.Text = text[:len(text)-len(strings.TrimLeft(text, " \t\r\n"))]
		return piece
	case c == '#' || c == ';':
		piece.Kind = Comment
		_, p.rest, _ = strings.Cut(text, "\n")
	case c == '[':
		piece.Kind = Header
		piece.Section, ok = p.section()
	case isLetter(c):
		piece.Kind, piece.Key = Assignment, section+"."+p.word("-")
		piece.Value, ok = p.value()
	default:
		ok = false
	}
	if !ok {
		return Piece{Kind: Broken, Text: text, Section: section}
	}
	piece.Text = strings.TrimSuffix(strings.TrimSuffix(text[:len(text)-len(p.rest)], "\n"), "\r")
	return piece
}

// FormatConfig writes settings as a file that parses back to them.
func FormatConfig(settings []Setting) []byte {
	var out []byte
	var previous string
	for _, s := range settings {
		if section, sub, _ := s.Parts(); section+sub != previous {
			previous = section + sub
			out = fmt.Appendf(out, "%s\n", FormatHeader(previous))
		}
		out = fmt.Appendf(out, "\t%s\n", s.Format())
	}
	return out
}

var quote = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// FormatHeader writes the header of a section, which may have a subsection.
func FormatHeader(section string) string {
	if name, sub, ok := strings.Cut(section, "."); ok {
		return "[" + name + ` "` + quote.Replace(sub) + `"]`
	}
	return "[" + section + "]"
}

// Format writes the setting as it stands under its header.
func (s Setting) Format() string {
	_, _, name := s.Parts()
	return name + ` = "` + quote.Replace(s.Value) + `"`
}

type parser struct{ rest string }

func isSpace(c byte) bool  { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// next reads the end of the text as a line break.
func (p *parser) next() byte {
	if p.rest == "" {
		return '\n'
	}
	if strings.HasPrefix(p.rest, "\r\n") {
		p.rest = p.rest[1:]
	}
	c := p.rest[0]
	p.rest = p.rest[1:]
	return c
}

func (p *parser) word(marks string) string {
	start := p.rest
	for p.rest != "" && (isLetter(p.rest[0]) || strings.IndexByte("0123456789"+marks, p.rest[0]) >= 0) {
		p.next()
	}
	return strings.ToLower(start[:len(start)-len(p.rest)])
}

func (p *parser) section() (string, bool) {
	p.next()
	name := p.word("-.")
	c := p.next()
	if c == ']' || c == '\n' || !isSpace(c) {
		return name, c == ']' && name != ""
	}
	p.rest = strings.TrimLeft(p.rest, " \t\r")
	if p.next() != '"' {
		return "", false
	}
	key := []byte(name + ".")
	for c = p.next(); c != '"'; c = p.next() {
		if c == '\\' {
			c = p.next()
		}
		if c == '\n' {
			return "", false
		}
		key = append(key, c)
	}
	return string(key), p.next() == ']'
}

func (p *parser) value() (string, bool) {
	p.rest = strings.TrimLeft(p.rest, " \t")
	if c := p.next(); c != '=' {
		return "true", c == '\n'
	}
	var value []byte
	var quoted bool
	kept := 0 // the length without trailing space
	for {
		switch c := p.next(); {
		case c == '\n':
			return string(value[:kept]), !quoted
		case !quoted && (c == '#' || c == ';'):
			_, p.rest, _ = strings.Cut(p.rest, "\n")
			return string(value[:kept]), true
		case !quoted && isSpace(c):
			if len(value) > 0 {
				value = append(value, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\':
			c = p.next()
			if c != '\n' {
				i := strings.IndexByte(`tbn\"`, c)
				if i < 0 {
					return "", false
				}
				value = append(value, "\t\b\n\\\""[i])
			}
		default:
			value = append(value, c)
		}
		kept = len(value)
	}
}
