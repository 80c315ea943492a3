package continuity

import (
	"os"
	"path"

	"agent-supervisor/internal/mounts/pattern"
)

// glob returns each pattern's topmost matches.
func glob(workspace string, patterns []string) (map[string][]string, error) {
	matches := map[string][]string{}
	var walk func(string, pattern.Cursor)
	walk = func(dir string, at pattern.Cursor) {
		entries, _ := os.ReadDir(path.Join(workspace, dir))
		for _, entry := range entries {
			name, next := path.Join(dir, entry.Name()), at.Step(entry.Name())
			for _, i := range next.Matched() {
				matches[patterns[i]] = append(matches[patterns[i]], name)
			}
			if entry.IsDir() && next.Live() {
				walk(name, next)
			}
		}
	}
	root, err := pattern.Compile(patterns)
	walk(".", root)
	return matches, err
}
