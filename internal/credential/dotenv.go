package credential

import (
	"strings"
)

// assignment is one name of a settings file, and its value.
type assignment struct{ key, value string }

// parseDotenv reads what the dialects of .env files have in common, which also serves for INI, TOML and YAML. It passes
// over what it does not understand: the file is another program's, and to stop
// at one odd line would leave the credentials after it unredacted.
func parseDotenv(text string) []assignment {
	var found []assignment
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for text != "" {
		// npm puts the registry in front of a name.
		if line, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(line, "//") && strings.Contains(line, ":_") {
			text = text[strings.Index(line, ":_")+1:]
		}
		line, rest, _ := strings.Cut(text, "\n")
		if i := strings.IndexAny(line, "=:"); i >= 0 {
			if words := strings.Fields(line[:i]); len(words) == 1 && words[0][0] != '#' || len(words) == 2 && (words[0] == "export" || words[0] == "-") {
				var value string
				value, rest = cutValue(text[i+1:])
				found = append(found, assignment{words[len(words)-1], value})
			}
		}
		text = rest
	}
	return found
}

// cutValue splits text into the value that it starts with and the lines after that.
func cutValue(text string) (value, rest string) {
	if value, rest, ok := cutQuoted(strings.TrimLeft(text, " \t")); ok {
		return value, rest
	}
	value, rest, _ = strings.Cut(text, "\n")
	value, _, _ = strings.Cut(strings.ReplaceAll(value, "\t#", " #"), " #")
	return strings.Trim(value, " \t\"'"), rest
}

// cutQuoted fails unless the closing quote ends its line, so that a quote left
// open does not swallow the assignments below.
func cutQuoted(text string) (value, rest string, ok bool) {
	if text == "" || !strings.ContainsAny(text[:1], "\"'`") {
		return "", "", false
	}
	var b strings.Builder
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			after, rest, _ := strings.Cut(text[i+1:], "\n")
			after = strings.TrimLeft(after, " \t;,")
			return b.String(), rest, after == "" || after[0] == '#'
		}
		if c == '\\' && text[0] == '"' && i+1 < len(text) {
			if k := strings.IndexByte(`nrt"\$`, text[i+1]); k >= 0 {
				c = "\n\r\t\"\\$"[k]
				i++
			}
		}
		b.WriteByte(c)
	}
	return "", "", false
}
