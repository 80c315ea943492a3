package guard

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/safefs"
)

// Covers says whether an open file is one that a guard shows in place of a hidden one.
func Covers(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && isCover(fs)
}

// isCover recognises the file systems of which hidden files and canaries are made.
func isCover(fs unix.Statfs_t) bool {
	return fs.Type == unix.TMPFS_MAGIC && fs.Flags&unix.ST_RDONLY != 0 && fs.Files == coverInodes
}

// OpenCover opens what an entry would show, if the guard at top were not away.
func (gs *Guards) OpenCover(entry *fileop.Entry, top string) (int, error) {
	host, _ := gs.Plan().At(top).Host()
	gs.watch.hint(filepath.Dir(host))
	if err := entry.Look(fileop.Root(gs.ns.root)); err != nil {
		return -1, err
	}
	switch {
	case top != entry.Path:
		return -1, unix.ENOENT
	case entry.Type == unix.DT_DIR:
		// Once anything has been hidden or pinned, this is an empty directory.
		return safefs.Open(gs.ns.root, "."+PrivateDir, unix.O_DIRECTORY)
	}
	var content []byte
	for _, g := range gs.Plan().Guards() {
		if g.Path == entry.Path {
			content = gs.o.Canaries[g.Canary]
		}
	}
	return draft.Detached(content, unix.O_RDONLY)
}
