package spelling

import (
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Alike says whether any file system takes two names for one.
func Alike(a, b string) bool { return loosest.Spell(a) == loosest.Spell(b) }

// First returns a path below top with each name spelt as when First was first given it, where the file system
// ignores case. One who records changes by path would otherwise take "rm notes; touch Notes" for two files.
func (l *Lister) First(top, path string) string {
	first := top
	for name := range strings.FieldsFuncSeq(path[len(top):], isSlash) {
		if earlier := l.firstName(first, name); earlier != name && !l.heedsCaseIn(first) {
			name = earlier
		}
		first = safefs.Join(first, name)
	}
	return first
}

func (l *Lister) firstName(dir, name string) string {
	key := safefs.Join(dir, loosest.Spell(name))
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier, known := l.first[key]; known {
		return earlier
	}
	if len(l.first) < maxKnown {
		l.first[key] = strings.Clone(name)
	}
	return name
}

func (l *Lister) heedsCaseIn(dir string) bool {
	fd, err := safefs.Open(l.root, l.prefix+dir, unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	return heedsCase(fd)
}
