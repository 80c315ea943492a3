package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// ReadManaged reads this machine's managed policy, and returns nil if it has none. It refuses
// one that it cannot read or understand in full, or that anyone but root could have written.
func ReadManaged() (*Managed, error) {
	m, err := managedReader{dir: ManagedDir}.read()
	if err != nil {
		return nil, fmt.Errorf("the managed policy cannot be used, so no unit starts: %w", err)
	}
	return m, nil
}

// managedReader reads a directory that must be its owner's alone.
type managedReader struct {
	dir   string
	owner uint32
}

func (r managedReader) read() (*Managed, error) {
	if _, err := os.Lstat(r.dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names, err := r.list(r.dir)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, name := range names {
		if isPolicyName(name) && strings.TrimSuffix(name, filepath.Ext(name)) == "policy" {
			paths = append(paths, filepath.Join(r.dir, name))
		}
	}
	if slices.Contains(names, "policy.d") {
		more, err := r.list(filepath.Join(r.dir, "policy.d"))
		if err != nil {
			return nil, err
		}
		for _, name := range slices.DeleteFunc(more, func(name string) bool { return !isPolicyName(name) }) {
			paths = append(paths, filepath.Join(r.dir, "policy.d", name))
		}
	}
	files := make([]ManagedFile, len(paths))
	for i, path := range paths {
		files[i].Path = path
		if files[i].Content, err = r.content(path); err != nil {
			return nil, err
		}
	}
	return ParseManaged(files...)
}

// isPolicyName leaves out what editors, package managers and a ConfigMap keep beside the files.
func isPolicyName(name string) bool {
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func (r managedReader) list(dir string) (names []string, err error) {
	if err := r.vet(dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot list %s: %w; it must be a directory that every user can read", dir, safefs.Cause(err))
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, nil
}

func (r managedReader) content(path string) ([]byte, error) {
	if err := r.vet(path); err != nil {
		return nil, err
	}
	content, err := safefs.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; it must be a file of at most %d KiB that every user can read", path, safefs.Cause(err), maxFileSize>>10)
	}
	return content, nil
}

// vet refuses a path that another user could change, or lead elsewhere. Whoever can change the directories above ours has the machine.
func (r managedReader) vet(path string) error {
	way := safefs.Trace(path)
	if way.Err != nil {
		return fmt.Errorf("cannot follow %s to %s: %w; mend it or remove it", path, way.Path, safefs.Cause(way.Err))
	}
	for _, hop := range slices.Concat(way.Dirs, way.Links, []safefs.Hop{{Path: way.Path}}) {
		if safefs.Within(hop.Path, filepath.Dir(r.dir)) {
			continue
		}
		var info unix.Stat_t
		if err := unix.Lstat(hop.Path, &info); err != nil {
			return fmt.Errorf("cannot look at %s: %w", hop.Path, err)
		}
		name := hop.Path
		if name != path {
			name += ", on the way to " + path + ","
		}
		if info.Uid != r.owner {
			return fmt.Errorf("%s belongs to user %d; give it to root, with chown", name, info.Uid)
		}
		if othersMayWrite(hop.Path, info.Mode, hop.Path != way.Path) {
			return fmt.Errorf("%s can be written by others than root; take that right away with chmod go-w", name)
		}
	}
	return nil
}

// othersMayWrite lets the way pass through a sticky directory, in which nobody else can replace root's entries.
func othersMayWrite(path string, mode uint32, passed bool) bool {
	switch kind := mode & unix.S_IFMT; {
	case mode&0o022 == 0, kind == unix.S_IFLNK, passed && mode&unix.S_ISVTX != 0:
		return false
	case kind == unix.S_IFDIR:
		// Kubernetes gives a ConfigMap's directory every right, and mounts it read-only.
		var mount unix.Statfs_t
		return unix.Statfs(path, &mount) != nil || mount.Flags&unix.ST_RDONLY == 0
	}
	return true
}

// underManaged applies the managed policy to what resolve returns. It reads the policy meanwhile, which keeps that out of a start's time.
func underManaged(c Caller, resolve func(Caller) (*Policy, error)) (*Policy, error) {
	read := sync.OnceValues(c.readManaged)
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = read() }) // It gives the same answer again.
	c.managed = read
	p, resolveErr := resolve(c)
	reading.Wait()
	m, err := read()
	if err := cmp.Or(err, resolveErr); err != nil {
		return nil, err
	}
	return m.Apply(p, c)
}

func (c Caller) readManaged() (*Managed, error) {
	if c.managed != nil {
		return c.managed()
	}
	return ReadManaged()
}
