package safefs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on the links in one path.
const maxLinks = 40

// Follow resolves, unlike the rest of this package, the links of an absolute
// path. It asks may about each name on the way before it looks at that, and
// fails if the answer is no or the name is absent.
func Follow(path string, may func(step string) bool) (resolved string, ok bool) {
	resolved = "/"
	for links := 0; path != ""; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(resolved, name)
		if next == resolved {
			continue
		}
		if links > maxLinks || !may(next) {
			return "", false
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL): // not a link
			resolved = next
		case err != nil:
			return "", false
		case filepath.IsAbs(target):
			resolved = "/"
			fallthrough
		default:
			links, path = links+1, target+"/"+path
		}
	}
	return resolved, true
}
