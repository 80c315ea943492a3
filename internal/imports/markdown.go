package imports

import (
	"iter"
	"strings"
)

// mentions yields each word of a Markdown text that starts with @, without the
// @, and its line. Code is left out.
func mentions(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number, fence := 0, ""
		for line := range strings.Lines(text) {
			number++
			trimmed := strings.TrimSpace(line)
			switch mark := fenceOf(trimmed); {
			case fence != "":
				if mark == trimmed && strings.HasPrefix(mark, fence) {
					fence = ""
				}
			case mark != "":
				fence = mark
			case strings.Contains(line, "@"):
				// A backslash keeps a space in a name.
				for word := range strings.FieldsSeq(strings.ReplaceAll(withoutCode(line), `\ `, "\x00")) {
					name, ok := strings.CutPrefix(strings.TrimLeft(word, "*_>"), "@")
					if ok && !yield(number, strings.ReplaceAll(name, "\x00", " ")) {
						return
					}
				}
			}
		}
	}
}

// fenceOf returns the run of backticks or tildes with which a line opens or closes a block of code.
func fenceOf(line string) string {
	if !strings.HasPrefix(line, "```") && !strings.HasPrefix(line, "~~~") {
		return ""
	}
	rest := strings.TrimLeft(line, line[:1])
	if line[0] == '`' && strings.Contains(rest, "`") {
		return ""
	}
	return line[:len(line)-len(rest)]
}

// withoutCode blanks what lies between pairs of backticks.
func withoutCode(line string) string {
	parts := strings.Split(line, "`")
	for i := 1; i < len(parts)-1; i += 2 {
		parts[i] = ""
	}
	return strings.Join(parts, " ")
}
