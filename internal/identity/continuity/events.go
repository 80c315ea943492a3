package continuity

import (
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/inotify"
	"agent-supervisor/internal/pattern"
)

const (
	// A directory above a facet is the unit's to write in, so its watch leaves
	// out the events that each write would raise.
	nameEvents    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_CLOSE_WRITE
	contentEvents = nameEvents | unix.IN_MODIFY | unix.IN_ATTRIB
	tornEvents    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MODIFY
)

// events tells of what happens to a facet. It watches the facets, the
// directories above them and the top of the workspace, and no other directory.
type events struct {
	// fd is kept from the runtime's poller, which would wake at each event. wake is an eventfd that ends wait.
	fd, wake  int
	workspace string
	patterns  pattern.Cursor
	// ledger is the ledger's directory, if each new step in it counts.
	ledger string
	// facets are the watches whose every event counts.
	facets  map[int]bool
	parents map[int]parent
	// torn says that the last event left a file missing or half written.
	torn bool
}

// parent is a watched directory in which only some names count.
type parent struct {
	// names lead to a facet now, and patterns says which others could.
	names    map[string]bool
	patterns pattern.Cursor
}

// newEvents watches nothing until arm.
func newEvents(workspace string, patterns []string, ledgerDir string) (*events, error) {
	cursor, err := pattern.Compile(patterns)
	if err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &events{
		fd: fd, wake: wake, workspace: workspace, patterns: cursor, ledger: ledgerDir,
		facets: map[int]bool{}, parents: map[int]parent{},
	}, nil
}

// wait returns when there may be events, or false once interrupt has been called.
func (w *events) wait() bool {
	fds := []unix.PollFd{{Fd: int32(w.wake), Events: unix.POLLIN}, {Fd: int32(w.fd), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds, -1) // After a signal, drain finds nothing.
	return fds[0].Revents == 0
}

func (w *events) interrupt() {
	_, _ = unix.Write(w.wake, []byte{0: 1, 7: 0}) // It cannot fail the first time.
}

func (w *events) close() {
	unix.Close(w.wake)
	unix.Close(w.fd)
}

// drain reads all that is queued, without waiting, and says whether any of it counts.
func (w *events) drain() (counts bool) {
	for e := range inotify.Pending(w.fd) {
		p := w.parents[e.Watch]
		named := p.patterns.Names(e.Name)
		switch {
		case e.Mask&unix.IN_Q_OVERFLOW != 0, p.names[e.Name], w.facets[e.Watch] && !receipt.Ignored(e.Name),
			named && len(p.patterns.Step(e.Name).Matched()) > 0:
			counts = true
			w.torn = e.Mask&tornEvents != 0 || w.torn && e.Mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) == 0
		case named && e.Mask&unix.IN_ISDIR != 0:
			counts = true // a facet may lie in it
		}
	}
	return counts
}

// arm watches the files that are there now; a save by rename brings a new one.
func (w *events) arm(extent receipt.Extent) error {
	if w.ledger != "" {
		wd, err := unix.InotifyAddWatch(w.fd, w.ledger, unix.IN_CLOSE_WRITE)
		if err != nil {
			return err
		}
		w.parents[wd] = parent{names: map[string]bool{ledger.ChainFile: true}}
	}
	above := map[string]map[string]bool{".": {}}
	for _, root := range extent.Roots {
		for name := root; name != "."; name = path.Dir(name) {
			if above[path.Dir(name)] == nil {
				above[path.Dir(name)] = map[string]bool{}
			}
			above[path.Dir(name)][path.Base(name)] = true
		}
	}
	for dir, names := range above {
		wd, err := w.add(dir, nameEvents)
		if err != nil {
			return err
		}
		maps.Copy(names, w.parents[wd].names) // a link can give one directory two paths
		w.parents[wd] = parent{names, w.patternsAt(dir)}
	}
	for _, name := range slices.Concat(extent.Roots, extent.Dirs) {
		wd, err := w.add(name, contentEvents|unix.IN_DONT_FOLLOW)
		if err != nil {
			return err
		}
		w.facets[wd] = true
	}
	return nil
}

func (w *events) patternsAt(dir string) pattern.Cursor {
	cursor := w.patterns
	if dir != "." {
		for name := range strings.SplitSeq(dir, "/") {
			cursor = cursor.Step(name)
		}
	}
	return cursor
}

// add passes over a path that is gone or unreadable, which the check reports.
func (w *events) add(name string, mask uint32) (int, error) {
	wd, err := unix.InotifyAddWatch(w.fd, filepath.Join(w.workspace, name), mask|unix.IN_MASK_ADD)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return 0, nil
	}
	return wd, err
}
