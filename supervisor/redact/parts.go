package redact

import (
	"encoding/json"
	"strings"
	"unicode"
)

const (
	minPart = 8
	// A part this long is taken for a secret even if it reads like words.
	minWordyPart = 16
)

// parts returns the pieces of a structured secret that are secrets alone: the
// strings of a JSON document, or the lines of a text and the values that they set.
func parts(value string) []string {
	if !isJSON(value) {
		return lineParts(value)
	}
	var found []string
	for _, text := range jsonStrings(value) {
		found = append(appendPart(found, strings.TrimSpace(text)), lineParts(text)...)
	}
	return found
}

func isJSON(value string) bool {
	return (strings.HasPrefix(value, "{") || strings.HasPrefix(value, "[")) && json.Valid([]byte(value))
}

func lineParts(value string) []string {
	if !strings.ContainsAny(value, "\r\n") {
		return nil
	}
	var found []string
	for line := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == '\r' || r == '\n' }) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, armour) && strings.HasSuffix(line, armour) {
			continue // the same in every key of its kind
		}
		found = appendPart(found, line)
		if i := strings.IndexAny(line, "=:"); i >= 0 {
			found = appendPart(found, strings.Trim(line[i+1:], " \t\"',"))
		}
	}
	return found
}

// jsonStrings returns the strings of a document, less its keys.
func jsonStrings(document string) []string {
	var found []string
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return found
		}
		isKey := strings.HasPrefix(strings.TrimSpace(document[decoder.InputOffset():]), ":")
		if value, ok := token.(string); ok && !isKey {
			found = append(found, value)
		}
	}
}

func appendPart(found []string, part string) []string {
	if n := visible([]byte(part)); n >= minWordyPart || n >= minPart && !wordy(part) {
		return append(found, part)
	}
	return found
}

// wordy reports whether a text has no digit, and no capital in the middle of a word.
func wordy(text string) bool {
	previous := ' '
	for _, r := range text {
		if unicode.IsDigit(r) || unicode.IsUpper(r) && unicode.IsLower(previous) {
			return false
		}
		previous = r
	}
	return true
}
