// Package ini reads the forms of INI in which npm and Python's tools keep their settings.
package ini

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"
	"strings"
)

// switches start the keys that people write with no value, which npm takes for true. Any other lone word may be a stray password.
var switches = []string{"ignore-", "save-", "strict-", "engine-", "prefer-", "package-lock", "offline"}

// NPM lists the settings of an npmrc. What follows a section's header belongs to that, and is none of npm's own.
func NPM(content string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for line := range strings.FieldsFuncSeq(content, func(r rune) bool { return r == '\n' || r == '\r' }) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
				return
			}
			key, value, assigns := strings.Cut(line, "=")
			key = npmWord(key)
			if !assigns && slices.ContainsFunc(switches, func(start string) bool { return strings.HasPrefix(key, start) }) {
				value, assigns = "true", true
			}
			if assigns && key != "" && !yield(key, npmWord(value)) {
				return
			}
		}
	}
}

// npmWord takes the quotes off a key or a value, or else the comment.
func npmWord(word string) string {
	word = strings.TrimSpace(word)
	var unquoted string
	switch last := len(word) - 1; {
	case last > 0 && word[0] == '\'' && word[last] == '\'':
		return word[1:last]
	case last > 0 && word[0] == '"' && json.Unmarshal([]byte(word), &unquoted) == nil:
		return unquoted
	}
	var kept []byte
	for i := 0; i < len(word) && word[i] != ';' && word[i] != '#'; i++ {
		if word[i] == '\\' && i+1 < len(word) && strings.IndexByte(`\;#`, word[i+1]) >= 0 {
			i++
		}
		kept = append(kept, word[i])
	}
	return strings.TrimSpace(string(kept))
}

// Expand replaces ${NAME}, ${NAME?} and ${NAME:-DEFAULT}. It also returns a variable that is needed, and not set.
func Expand(value string, getenv func(string) string) (expanded, missing string) {
	for {
		before, rest, _ := strings.Cut(value, "${")
		reference, after, closed := strings.Cut(rest, "}")
		if !closed {
			return expanded + value, missing
		}
		name, fallback, optional := SplitReference(reference)
		found := cmp.Or(getenv(name), fallback)
		if found == "" && !optional {
			missing = name
		}
		expanded, value = expanded+before+found, after
	}
}

// SplitReference reads what stands between the braces.
func SplitReference(reference string) (name, fallback string, optional bool) {
	end := strings.IndexAny(reference, "?:-")
	if end < 0 {
		return reference, "", false
	}
	_, fallback, _ = strings.Cut(reference[end:], "-")
	return reference[:end], fallback, true
}
