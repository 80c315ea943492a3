package redact

// blank reports whether matching passes over a byte: spaces, line breaks and
// the other controls, among them the zero bytes of UTF-16.
func blank(c byte) bool { return c <= ' ' }

// visible counts the bytes that are not blank.
func visible(text []byte) int {
	n := 0
	for _, c := range text {
		if !blank(c) {
			n++
		}
	}
	return n
}

// squeeze copies src without its blanks to dst, which must be as long as src.
func squeeze(dst, src []byte) []byte {
	n := 0
	for _, c := range src {
		dst[n] = c
		n += int(uint(' '-int(c)) >> 63)
	}
	return dst[:n]
}
