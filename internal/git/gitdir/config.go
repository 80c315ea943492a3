package gitdir

import (
	"errors"
	"fmt"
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
	// Git would cut a key short at a NUL, and see another key than we do.
	if strings.Contains(text, "\x00") {
		return nil, errSyntax
	}
	p := parser{rest: strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")}
	var settings []Setting
	var section string
	for p.rest != "" {
		ok := true
		switch c := p.rest[0]; {
		case isSpace(c):
			p.next()
		case c == '#' || c == ';':
			_, p.rest, _ = strings.Cut(p.rest, "\n")
		case c == '[':
			section, ok = p.section()
		case isLetter(c):
			s := Setting{Key: section + "." + p.word("-")}
			if s.Value, ok = p.value(); ok {
				settings = append(settings, s)
			}
		default:
			ok = false
		}
		if !ok {
			return settings, errSyntax
		}
	}
	return settings, nil
}

// FormatConfig writes settings as a file that parses back to them.
func FormatConfig(settings []Setting) []byte {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var out []byte
	var previous string
	for _, s := range settings {
		section, sub, name := s.Parts()
		if sub != "" {
			section += ` "` + quote.Replace(sub[1:]) + `"`
		}
		if section != previous {
			out, previous = fmt.Appendf(out, "[%s]\n", section), section
		}
		out = fmt.Appendf(out, "\t%s = \"%s\"\n", name, quote.Replace(s.Value))
	}
	return out
}

type parser struct{ rest string }

func isSpace(c byte) bool  { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// next reads the end of the text as a line break.
func (p *parser) next() byte {
	if p.rest == "" {
		return '\n'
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
