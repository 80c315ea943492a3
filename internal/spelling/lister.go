package spelling

import (
	"cmp"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Lister finds the names under which directories list what a path reaches. It is safe for concurrent use.
type Lister struct {
	root   int
	prefix string

	mu sync.RWMutex
	// known holds the paths whose last name needs no second look.
	known map[string]bool
	// first is for First, by the path that ends in the loosest spelling.
	first map[string]string
}

// maxKnown bounds what a Lister remembers.
const maxKnown = 1 << 17

// Below returns a Lister for the paths that start at an open directory.
func Below(root int) *Lister { return newLister(root, ".") }

// OnHost returns a Lister for the paths of this process.
func OnHost() *Lister { return newLister(unix.AT_FDCWD, "") }

func newLister(root int, prefix string) *Lister {
	return &Lister{root: root, prefix: prefix, known: map[string]bool{}, first: map[string]string{}}
}

func isSlash(r rune) bool { return r == '/' }

// Reach is where a path leads.
type Reach struct {
	// Listed is the path with each name that reaches a file as its directory lists it.
	Listed string
	// Bare is that of the file to which a stream belongs, or which would be made if the file
	// system drops trailing dots and takes a colon for a stream. Mostly it is the same as Listed.
	Bare string
}

// Knows says, without a look at the files, that a path is its own Reach below top. It does not keep the path.
func (l *Lister) Knows(top, path string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for ; len(path) > len(top); path = path[:strings.LastIndexByte(path, '/')] {
		if !l.known[path] {
			return false
		}
	}
	return true
}

// Find follows a clean path from the directory top, which it begins with. It fails with
// EACCES if a name reaches a file, and no listing says which.
func (l *Lister) Find(top, path string) (Reach, error) {
	reach := Reach{top, top}
	for name := range strings.FieldsFuncSeq(path[len(top):], isSlash) {
		last, err := l.findName(reach.Bare, name)
		if err != nil {
			return Reach{}, &fs.PathError{Op: "find the listed name of", Path: path, Err: safefs.Cause(err)}
		}
		reach = Reach{safefs.Join(reach.Listed, last.Listed), safefs.Join(reach.Bare, last.Bare)}
	}
	return reach, nil
}

// findName returns a Reach of single names.
func (l *Lister) findName(dir, name string) (Reach, error) {
	if l.Knows(dir, safefs.Join(dir, name)) {
		return Reach{name, name}, nil
	}
	fd, err := safefs.Open(l.root, l.prefix+dir, unix.O_PATH|unix.O_DIRECTORY)
	if safefs.Gone(err) {
		return Reach{name, bare(name)}, nil
	} else if err != nil {
		return Reach{}, err
	}
	defer unix.Close(fd)
	file, err := safefs.StatEntry(fd, name)
	if err != nil {
		return l.findAbsent(dir, name, err)
	}
	entries, err := l.list(fd, dir)
	if err != nil || isListed(entries, name) {
		return Reach{name, name}, err
	}
	if base, stream, cut := strings.Cut(name, ":"); cut && base != "" {
		owner, err := l.findName(dir, base)
		if isMain := stream == "" || stream[0] == ':' || file.Type == unix.DT_DIR; !isMain {
			owner.Listed += ":" + stream
		}
		return owner, err
	}
	listed, err := match(fd, entries, name, file)
	return Reach{listed, listed}, err
}

func (l *Lister) findAbsent(dir, name string, cause error) (Reach, error) {
	if !safefs.Gone(cause) && safefs.Cause(cause) != unix.ENAMETOOLONG { //nolint:errorlint // Cause unwraps it
		return Reach{}, cause
	}
	if bare(name) == name {
		// Otherwise whoever unpacks an archive would have the directory listed for each file.
		l.remember(dir, []safefs.Entry{{Name: name}})
		return Reach{name, name}, nil
	}
	owner, err := l.findName(dir, bare(name))
	return Reach{name, owner.Bare}, err
}

// bare is a name as Windows takes it.
func bare(name string) string {
	base, _, _ := strings.Cut(name, ":")
	return cmp.Or(strings.TrimRight(base, ". "), name)
}

func (l *Lister) list(handle int, dir string) ([]safefs.Entry, error) {
	fd, err := safefs.Open(handle, ".", unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	entries, err := safefs.ReadDir(fd)
	l.remember(dir, entries)
	return entries, err
}

// remember passes over the names that may come to mean another file: any new file can get a short name with a tilde.
func (l *Lister) remember(dir string, entries []safefs.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.known) > maxKnown {
		clear(l.known)
	}
	for _, entry := range entries {
		if !strings.Contains(entry.Name, "~") && bare(entry.Name) == entry.Name {
			l.known[safefs.Join(dir, entry.Name)] = true
		}
	}
}

// match picks the entry that an unlisted name has reached. Some file systems give each
// name a number of its own, so the spelling is asked first.
func match(dir int, entries []safefs.Entry, name string, file safefs.Info) (string, error) {
	spelledAlike := func(entry safefs.Entry) bool { return Alike(bare(entry.Name), bare(name)) }
	isSameFile := func(entry safefs.Entry) bool {
		if entry.Ino != file.Inode {
			return false
		}
		// The numbers in an overlay's listing are those of its layers.
		info, err := safefs.StatEntry(dir, entry.Name)
		return err == nil && (info.ID == file.ID || info.MountRoot)
	}
	for _, fits := range []func(safefs.Entry) bool{spelledAlike, isSameFile} {
		if i := slices.IndexFunc(entries, fits); i >= 0 && !slices.ContainsFunc(entries[i+1:], fits) {
			return entries[i].Name, nil
		}
	}
	return "", unix.EACCES
}
