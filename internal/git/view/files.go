package view

import (
	"bytes"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
)

// maxContent bounds a file that is compared with its entry.
const maxContent = 256 << 20

// sum is the outcome of comparing a file with an entry.
type sum struct {
	file  unix.Stat_t
	id    []byte
	equal bool
}

// file is what stands at a path of the work tree. Its Mode is zero if that is no file or link.
func (t *tree) file(name string) unix.Stat_t { return t.fileAt(t.root + "/" + name) }

func (s *Set) fileAt(path string) (st unix.Stat_t) {
	fd, err := safefs.Open(unix.AT_FDCWD, s.Now(path), unix.O_PATH)
	if err != nil {
		return st
	}
	defer unix.Close(fd)
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.Stat_t{}
	}
	return st
}

// isClean says whether the file holds an entry of the host's index, and goes by its times where git would.
func (t *tree) isClean(e index.Entry, st unix.Stat_t) bool {
	return e.Saw(st) && e.Modified().Unix() < t.stamp.Mtim.Sec || t.holds(e, st)
}

// holds says whether the file has an entry's content.
func (t *tree) holds(e index.Entry, st unix.Stat_t) bool {
	if st.Mode&unix.S_IFMT != e.Mode()&unix.S_IFMT || st.Mode&unix.S_IFMT == unix.S_IFREG && (st.Mode^e.Mode())&0o100 != 0 && t.heedsModes() {
		return false
	}
	if known := t.sums[e.Name]; same(known.file, st) && bytes.Equal(known.id, e.ID()) {
		return known.equal
	}
	data, err := t.content(e.Name, st)
	equal := err == nil && e.Holds(data)
	// A file that has just changed may change again with the same times.
	if time.Since(time.Unix(st.Ctim.Unix())) > time.Second {
		t.sums[strings.Clone(e.Name)] = sum{st, bytes.Clone(e.ID()), equal}
	}
	return equal
}

func (t *tree) content(name string, st unix.Stat_t) ([]byte, error) {
	root, err := safefs.OpenDir(t.Now(t.root))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		target, err := root.Target(name)
		return []byte(target), err
	}
	data, _, err := safefs.ReadAt(root.Fd(), name, maxContent)
	return data, err
}

func (t *tree) heedsModes() bool {
	settings, _ := gitdir.ReadConfig(t.Now(t.Common) + "/config") // Git cannot use a broken one either.
	value := gitdir.Settings(settings).Get("core.filemode")
	return value == "" || gitdir.IsTrue(value)
}
