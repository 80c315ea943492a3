package continuity

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/identity/receipt"
)

// A save is several steps. The check waits for quiet, and longer when the last
// step left a file missing or half written; but it never waits past maxSettle.
const (
	settleWhole = 40 * time.Millisecond
	settleTorn  = 750 * time.Millisecond
	maxSettle   = 2 * time.Second
)

const (
	// A directory above a facet is the unit's to write in, so its watch leaves
	// out the events that each write would raise.
	nameEvents    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_CLOSE_WRITE
	contentEvents = nameEvents | unix.IN_MODIFY | unix.IN_ATTRIB
	tornEvents    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MODIFY
)

type watch struct {
	file      *os.File
	fd        int
	workspace string
	// facets are the watches whose every event counts; names, for the others,
	// the entries that lead to a facet.
	facets map[int]bool
	names  map[int]map[string]bool
}

// Watch checks whenever a facet changes, until Finish. It calls report from
// another goroutine, and never after Finish has returned.
func (g *Guard) Watch(report func(Outcome)) error {
	if len(g.seen.extent.Roots) == 0 {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return watchError(err)
	}
	w := &watch{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, workspace: g.agent.policy.Workspace}
	if err := w.arm(g.seen.extent); err != nil {
		w.file.Close()
		return watchError(err)
	}
	stop, stopped, saves := make(chan struct{}), make(chan struct{}), make(chan []byte)
	go w.read(saves, stop)
	go func() {
		g.serve(w, saves, stop, report)
		close(stopped)
		w.file.Close() // slow, so nobody waits for it
	}()
	g.stopWatch = func() { close(stop); <-stopped; g.stopWatch = func() {} }
	return nil
}

func watchError(err error) error {
	return fmt.Errorf("cannot watch the identity's files: %w; raise fs.inotify.max_user_instances and max_user_watches", err)
}

func (g *Guard) serve(w *watch, batches <-chan []byte, stop <-chan struct{}, report func(Outcome)) {
	// The first check covers the time between Begin and the watch.
	timer, pause, due := time.NewTimer(settleWhole), settleWhole, time.Time{}
	defer timer.Stop()
	for {
		select {
		case <-stop:
			return
		case batch := <-batches:
			var concerns bool
			if pause, concerns = w.settle(batch, pause); concerns {
				if due.IsZero() {
					due = time.Now().Add(maxSettle)
				}
				timer.Reset(min(pause, time.Until(due)))
			}
		case <-timer.C:
			pause, due = settleWhole, time.Time{}
			if g.checkAndArm(w, report) {
				timer.Reset(settleWhole)
			}
		}
	}
}

// checkAndArm says whether a directory was new, and so went unwatched for a while.
func (g *Guard) checkAndArm(w *watch, report func(Outcome)) bool {
	armErr := w.arm(g.seen.extent)
	digest, extent := g.seen.digest, receipt.SumJSON(g.seen.extent)
	o, err := g.check(during) // the outcome tells of the error too
	if armErr != nil {
		g.failed, g.halt, o.Failed, o.Halt = true, true, true, true
		o.Notes = append(o.Notes, "identity: "+watchError(armErr).Error())
	}
	if err != nil || armErr != nil || g.seen.digest != digest {
		report(o)
	}
	return err == nil && extent != receipt.SumJSON(g.seen.extent)
}

func (w *watch) read(batches chan<- []byte, stop <-chan struct{}) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := w.file.Read(buffer)
		if err != nil {
			return
		}
		select {
		case batches <- bytes.Clone(buffer[:n]):
		case <-stop:
			return
		}
	}
}

// settle says whether a batch of events concerns a facet, and how long to wait for more.
func (w *watch) settle(batch []byte, pause time.Duration) (_ time.Duration, concerns bool) {
	for len(batch) >= unix.SizeofInotifyEvent {
		wd, mask := int(int32(binary.NativeEndian.Uint32(batch))), binary.NativeEndian.Uint32(batch[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(batch[12:]))
		name := string(bytes.TrimRight(batch[unix.SizeofInotifyEvent:end], "\x00"))
		batch = batch[end:]
		if mask&unix.IN_Q_OVERFLOW == 0 && !w.names[wd][name] && (!w.facets[wd] || receipt.Ignored(name)) {
			continue
		}
		concerns = true
		if mask&tornEvents != 0 {
			pause = settleTorn
		} else if mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) != 0 {
			pause = settleWhole
		}
	}
	return pause, concerns
}

// arm watches the files that are there now; a save by rename brings a new one.
func (w *watch) arm(extent receipt.Extent) error {
	if w.facets == nil {
		w.facets, w.names = map[int]bool{}, map[int]map[string]bool{}
	}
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
func (w *watch) add(name string, mask uint32) (int, error) {
	wd, err := unix.InotifyAddWatch(w.fd, filepath.Join(w.workspace, name), mask|unix.IN_MASK_ADD)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return 0, nil
	}
	return wd, err
}
