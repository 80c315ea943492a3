package continuity

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/supervisor/identity/ledger"
	"agent-supervisor/supervisor/identity/receipt"
)

const (
	// A directory above a facet is the unit's to write in, so its watch leaves
	// out the events that each write would raise.
	nameEvents    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_CLOSE_WRITE
	contentEvents = nameEvents | unix.IN_MODIFY | unix.IN_ATTRIB
	tornEvents    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MODIFY
)

// inotify tells of the events that concern a facet.
type inotify struct {
	file      *os.File
	conn      syscall.RawConn
	fd        int
	workspace string
	// facets are the watches whose every event counts; names, for the others,
	// the entries that lead to a facet.
	facets map[int]bool
	names  map[int]map[string]bool
	// torn says that the last event left a file missing or half written.
	torn   bool
	buffer [4096]byte
}

// newInotify also tells of each new step in ledgerDir, if that is set.
func newInotify(workspace string, extent receipt.Extent, ledgerDir string) (*inotify, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	w := &inotify{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, workspace: workspace, facets: map[int]bool{}, names: map[int]map[string]bool{}}
	if w.conn, err = w.file.SyscallConn(); err == nil {
		err = w.arm(extent)
	}
	if err == nil && ledgerDir != "" {
		var wd int
		wd, err = unix.InotifyAddWatch(fd, ledgerDir, unix.IN_CLOSE_WRITE)
		w.names[wd] = map[string]bool{ledger.ChainFile: true}
	}
	if err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	return w, nil
}

// drain reads all that is queued, without waiting, and says whether any of it counts.
func (w *inotify) drain() (counts bool) {
	for {
		n, err := unix.Read(w.fd, w.buffer[:])
		if err != nil {
			return counts
		}
		for batch := w.buffer[:n]; len(batch) > 0; {
			wd, mask := int(int32(binary.NativeEndian.Uint32(batch))), binary.NativeEndian.Uint32(batch[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(batch[12:]))
			name := string(bytes.TrimRight(batch[unix.SizeofInotifyEvent:end], "\x00"))
			batch = batch[end:]
			if mask&unix.IN_Q_OVERFLOW != 0 || w.names[wd][name] || w.facets[wd] && !receipt.Ignored(name) {
				counts = true
				w.torn = mask&tornEvents != 0 || w.torn && mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) == 0
			}
		}
	}
}

// arm watches the files that are there now; a save by rename brings a new one.
func (w *inotify) arm(extent receipt.Extent) error {
	parents := map[string]int{}
	for _, root := range extent.Roots {
		for name := root; name != "."; name = path.Dir(name) {
			wd, ok := parents[path.Dir(name)]
			if !ok {
				var err error
				if wd, err = w.add(path.Dir(name), nameEvents); err != nil {
					return err
				}
				parents[path.Dir(name)] = wd
			}
			if w.names[wd] == nil {
				w.names[wd] = map[string]bool{}
			}
			w.names[wd][path.Base(name)] = true
		}
	}
	for _, list := range [][]string{extent.Roots, extent.Dirs} {
		for _, name := range list {
			wd, err := w.add(name, contentEvents|unix.IN_DONT_FOLLOW)
			if err != nil {
				return err
			}
			w.facets[wd] = true
		}
	}
	return nil
}

// add passes over a path that is gone or unreadable, which the check reports.
func (w *inotify) add(name string, mask uint32) (int, error) {
	wd, err := unix.InotifyAddWatch(w.fd, filepath.Join(w.workspace, name), mask|unix.IN_MASK_ADD)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return 0, nil
	}
	return wd, err
}
