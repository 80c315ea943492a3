// Package statement reads a file as the statements it makes, and says how two
// versions differ. It sees structure, never meaning.
package statement

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/text"
)

const (
	// maxStructured bounds what reaches the parsers, whose cost is not linear
	// for every input. A longer file is read as lines.
	maxStructured = 128 << 10
	maxDepth      = 32
	spaces        = " \t\r\n"
)

// Statement is a Markdown paragraph or list item, a YAML or JSON leaf, or a line.
type Statement struct {
	Text string
	// Under names the headings and list items above the statement.
	Under string
	// Key is the path of a leaf, which Text starts with.
	Key string
	// Label marks a heading or comment: shown when it changes, but not counted.
	Label bool
}

// Document is a file's statements, in order.
type Document struct {
	Statements []Statement
	// shape is all that is not layout; nil where any byte may matter.
	shape []string
	// ink counts the visible bytes, so that nothing that a parser drops or
	// reads alike can pass as layout.
	ink [256]int
}

// Text returns content without its byte order mark, unless it is not text.
func Text(content []byte) (string, bool) {
	decoded := text.Decode(content)
	return string(decoded), !bytes.Contains(decoded, []byte{0})
}

// Structured says whether a file of this name can differ in layout alone.
func Structured(name string) bool { return reader(name) != nil }

func reader(name string) func(string) (Document, bool) {
	switch strings.ToLower(path.Ext(name)) {
	case ".md", ".markdown", ".mdc":
		return readMarkdown
	case ".yaml", ".yml":
		return readYAML
	case ".json":
		return readJSON
	}
	return nil
}

// Parse reads text by the format that its name gives. What does not parse is
// read as lines.
func Parse(name, text string) Document {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	// Decoding turns damaged bytes into RuneError, behind which they would look alike.
	if read := reader(name); read != nil && len(text) <= maxStructured && !strings.ContainsRune(text, utf8.RuneError) {
		if d, ok := read(text); ok {
			d.shape = append(d.shape, "end")
			return d
		}
	}
	return Document{Statements: lines(strings.ToValidUTF8(text, "\uFFFD"), "")}
}

// SameButLayout says whether only line ends, wrapping, spacing or key order differ.
func (d Document) SameButLayout(other Document) bool {
	return d.shape != nil && d.ink == other.ink && slices.Equal(d.shape, other.shape)
}

func lines(text, under string) []Statement {
	var statements []Statement
	for line := range strings.Lines(text) {
		if line = strings.TrimRight(line, spaces); line != "" {
			statements = append(statements, Statement{Text: line, Under: under})
		}
	}
	return statements
}

func inkOf(text, layout string) (ink [256]int) {
	for i := range len(text) {
		ink[text[i]]++
	}
	for i := range len(layout) {
		ink[layout[i]] = 0
	}
	return ink
}
