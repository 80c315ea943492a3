package changes

// maxEdited bounds a file whose versions are compared as text.
const maxEdited = 1 << 20

// Edit is a file that was there before a unit, and that it has changed.
type Edit struct {
	// Path is the host's.
	Path          string
	Before, After Side
}

// Text returns the content of a small regular file, and else "".
func (s Side) Text() string {
	if s.Kind != Regular || s.Size > maxEdited {
		return ""
	}
	content, _, _ := s.read() // What was not kept cannot be compared.
	return content
}
