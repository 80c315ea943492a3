package safefs

import (
	"net/url"
	"strings"
)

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
