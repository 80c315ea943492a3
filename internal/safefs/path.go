package safefs

import (
	"net/url"
	"strings"
)

// Join is filepath.Join for a clean path and a clean, possibly empty, remainder.
func Join(dir, rel string) string {
	if rel == "" {
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + rel
}

// Rel returns what path adds to dir, if it is dir or lies below it. Both are clean.
func Rel(dir, path string) (string, bool) {
	rest, ok := strings.CutPrefix(path, dir)
	if !ok || rest == "" || dir == "/" {
		return rest, ok
	}
	return rest[1:], rest[0] == '/'
}

// Within says whether path is dir or lies below it.
func Within(dir, path string) bool {
	_, ok := Rel(dir, path)
	return ok
}

// Moved says where a path is once from has been renamed to to, or exchanged with it. It is false for one that stays.
func Moved(path, from, to string, exchanged bool) (string, bool) {
	if rel, inside := Rel(from, path); inside {
		return Join(to, rel), true
	}
	if rel, inside := Rel(to, path); inside && exchanged {
		return Join(from, rel), true
	}
	return path, false
}

// Name is a path as the kernel has it: any bytes. In JSON, which holds only
// UTF-8, its elements are percent-encoded.
type Name string

// MarshalText encodes the name.
func (n Name) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(n)), "%2F", "/")), nil
}

// UnmarshalText decodes the name.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*n = Name(name)
	return err
}
