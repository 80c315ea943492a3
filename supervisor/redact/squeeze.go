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

// shown is 0 for a blank and 1 for any other byte, without a branch to mispredict.
func shown(c byte) int { return int(uint(' '-int(c)) >> 63) }

// squeeze copies src without its blanks to dst, which must be as long as src.
func squeeze(dst, src []byte) []byte {
	n, read := squeezeFast(dst[:len(src)], src)
	for _, c := range src[read:] {
		dst[n] = c
		n += shown(c)
	}
	return dst[:n]
}
