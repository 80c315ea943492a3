package text

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// WithoutBOM reads text as an editor saved it: it drops a byte order mark, and
// turns the UTF-16 that one announces into UTF-8.
func WithoutBOM(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode is WithoutBOM for content that has been read.
func Decode(content []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // What is malformed is replaced.
	return decoded
}
