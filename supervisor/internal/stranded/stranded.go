// Package stranded finds the files that a unit has left, and that name a path which only the unit had.
// A package manager writes the place of its cache into a project, and a build on the host then fails.
package stranded

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// The bounds of a search, which every run pays for. What a tool writes about a project lies nearer
// the top than what it unpacks, so a search goes from the top down.
const (
	maxFiles   = 2000
	maxOfFile  = 1 << 20
	maxInAll   = 32 << 20
	maxLookups = 20_000
)

// informative are the files that tools name only to say where their settings came from.
var informative = []string{"NuGet.Config"}

// File is a file that names a path which the host lacks.
type File struct {
	// Name is from the top of the search.
	Name, Lacks string
}

// Written is a name from the top of a search. Whole says that all below it is the unit's work too.
type Written struct {
	Name  string
	Whole bool
}

// search is one look through a directory of the host.
type search struct {
	root *safefs.Dir
	// private are the unit's own directories.
	private []string
	// bytes and lookups are what is left to spend.
	bytes, lookups int
	content        bytes.Buffer
}

// Find looks at what a unit has written below top. It reports text that names something in one of
// the private directories, and links that lead to any absolute path, where the host has nothing.
func Find(top string, written []Written, private []string) (found []File) {
	root, err := safefs.OpenDir(top)
	if err != nil {
		return nil // With the workspace gone, nothing is left to fail.
	}
	defer root.Close()
	s := search{root: root, private: private, bytes: maxInAll, lookups: maxLookups}
	for _, name := range s.choose(written) {
		if lacks := s.lacked(name); lacks != "" {
			found = append(found, File{name, lacks})
		}
	}
	return found
}

// Depth is how far a name lies below the top.
func Depth(name string) int { return strings.Count(name, "/") }

// choose lists the names that are worth the look, the nearest first.
func (s *search) choose(written []Written) (names []string) {
	byDepth := func(a, b Written) int { return cmp.Or(Depth(a.Name)-Depth(b.Name), strings.Compare(a.Name, b.Name)) }
	queue := slices.SortedFunc(slices.Values(written), byDepth)
	for len(queue) > 0 && len(names) < maxFiles {
		next := queue[0]
		queue = queue[1:]
		if IsHistory(next.Name) || len(names) > 0 && names[len(names)-1] == next.Name && !next.Whole {
			continue
		}
		names = append(names, next.Name)
		if !next.Whole {
			continue
		}
		entries, _ := safefs.List(s.root.Path(next.Name)) // It may be a file, or gone.
		for _, entry := range entries[:min(len(entries), maxFiles)] {
			below := Written{path.Join(next.Name, entry.Name), entry.Type == unix.DT_DIR}
			at, _ := slices.BinarySearchFunc(queue, below, byDepth)
			queue = slices.Insert(queue[:min(len(queue), max(at, maxFiles))], at, below)
		}
	}
	return slices.Compact(names)
}

// IsHistory says whether a name lies in a repository's own directory.
func IsHistory(name string) bool {
	return strings.Contains("/"+name+"/", "/.git/") || strings.Contains("/"+name+"/", "/.jj/")
}

// lacked returns the first path that a file names in vain, or "".
func (s *search) lacked(name string) string {
	stat, err := s.root.Stat(name)
	switch {
	case err != nil:
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		if target, _ := s.root.Target(name); path.IsAbs(target) && s.isPrivate(target) && s.hostLacks(target) {
			return target
		}
	case stat.Mode&unix.S_IFMT == unix.S_IFREG:
		return s.lackedIn(s.readText(name))
	}
	return ""
}

// isPrivate is for a link, which is never mere words. So the unit's temporary directories count too.
func (s *search) isPrivate(target string) bool {
	return slices.ContainsFunc(slices.Concat(s.private, []string{"/tmp", "/var/tmp"}), func(dir string) bool { return safefs.Within(dir, target) })
}

// readText returns nothing for a binary file, where a path is mostly that of a source, for a debugger.
func (s *search) readText(name string) []byte {
	file, err := s.root.Read(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	s.content.Reset()
	for _, most := range []int{4 << 10, maxOfFile} {
		n, _ := s.content.ReadFrom(io.LimitReader(file, int64(min(most, s.bytes)))) // What could be read will do.
		s.bytes -= int(n)
		if bytes.IndexByte(s.content.Bytes(), 0) >= 0 {
			return nil
		}
	}
	return s.content.Bytes()
}

// ends are the characters at which a path in a text stops.
const ends = " \t\r\n\"'`<>()[]{},;:=|\\$*"

func (s *search) lackedIn(text []byte) string {
	for _, dir := range s.private {
		for from := 0; ; {
			at := bytes.Index(text[from:], []byte(dir))
			if at < 0 {
				break
			}
			start := from + at
			from = start + len(dir)
			rest := text[from:min(len(text), from+unix.PathMax)]
			if end := bytes.IndexAny(rest, ends); end >= 0 {
				rest = rest[:end]
			}
			from += len(rest)
			named := path.Clean(dir + string(rest))
			if beginsPath(text[:start]) && safefs.Within(dir, named) && !slices.Contains(informative, path.Base(named)) && s.hostLacks(named) {
				return named
			}
		}
	}
	return ""
}

// beginsPath says whether an absolute path can follow a text: as a word, in a file URL, or joined to an option such as -I.
func beginsPath(before []byte) bool {
	before = before[max(0, len(before)-64):]
	word := before[bytes.LastIndexAny(before, ends)+1:]
	return len(word) == 0 || string(word) == "//" || string(word) == "#!" || word[0] == '-' && !bytes.Contains(word, []byte("/"))
}

func (s *search) hostLacks(name string) bool {
	if s.lookups == 0 {
		return false
	}
	s.lookups--
	_, err := os.Stat(name)
	return errors.Is(err, fs.ErrNotExist)
}
