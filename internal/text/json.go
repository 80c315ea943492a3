package text

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf16"
)

// JSON returns a value as one line of JSON, with no newline, that is safe to
// print: encoding/json alone lets C1 controls and direction marks through.
func JSON[T any](value T) ([]byte, error) {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	line := bytes.TrimSuffix(plain.Bytes(), []byte("\n"))
	if !bytes.ContainsFunc(line, invisible) {
		return line, nil
	}
	var safe bytes.Buffer
	for _, r := range string(line) {
		if !invisible(r) {
			safe.WriteRune(r)
			continue
		}
		for _, half := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, half)
		}
	}
	return safe.Bytes(), nil
}

func invisible(r rune) bool { return r > '~' && !unicode.IsGraphic(r) }
