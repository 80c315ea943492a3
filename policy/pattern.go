package policy

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/pattern/glob"
)

// pattern is a clean glob. Until it is made a Rule, it may be absolute.
type pattern string

func (p *pattern) UnmarshalText(text []byte) error {
	s := string(text)
	if err := glob.CheckSize(s); err != nil {
		return err
	}
	switch {
	case s == "" || strings.ContainsRune(s, 0):
		return errors.New("a pattern is empty or holds a NUL; \".\" is the whole workspace")
	case s[0] == '!':
		return fmt.Errorf("%q: patterns cannot be negated; \"unprotect\" lifts a default, and a name that starts so is written \\!name", s)
	case s == "~" || strings.HasPrefix(s, "~/") || slices.Contains(strings.Split(s, "/"), ".."):
		return fmt.Errorf("%q may lead out of the workspace; write patterns from its root, with no .. or ~", s)
	case !doublestar.ValidatePattern(s):
		return fmt.Errorf("%q is not a valid pattern; close its brackets, or put \\ before them", s)
	}
	*p = pattern(path.Clean(s))
	return nil
}

// Literal returns the pattern that matches just this path.
func Literal(name string) string { return glob.Literal(name) }
