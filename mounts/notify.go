package mounts

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/tree"
)

const (
	appears    = unix.IN_CREATE | unix.IN_MOVED_TO
	disappears = unix.IN_DELETE | unix.IN_MOVED_FROM
)

// watched is why a directory is watched. There may be several reasons.
type watched struct {
	scans []directory // as the patterns see it
	near  string      // its path, if it is on the way to a target
	repos []string    // the git directories that it matters to
}

// notifier turns inotify events into work for the watch.
type notifier struct {
	fd int

	mu      sync.Mutex
	dirs    map[int32]*watched
	ways    map[string]bool // targets and their ancestors
	failure error           // the first watch that could not be set

	pending
	// finished holds the targets that the host has replaced and is done with;
	// written, those of them that were then written to.
	finished, written map[string]bool
	buffer            [16 << 10]byte
}

// pending is what the next sweep must look at.
type pending struct {
	all   bool
	scans map[string]directory
	repos map[string]bool
}

func newNotifier() *notifier {
	n := &notifier{dirs: map[int32]*watched{}, finished: map[string]bool{}, written: map[string]bool{}}
	n.take()
	n.all = true
	n.fd, n.failure = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	return n
}

func (n *notifier) take() pending {
	n.mu.Lock()
	defer n.mu.Unlock()
	work := n.pending
	n.pending = pending{scans: map[string]directory{}, repos: map[string]bool{}}
	return work
}

func (n *notifier) err() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.failure == nil {
		return nil
	}
	return fmt.Errorf("inotify: %w", n.failure)
}

// add needs the lock. A directory that cannot be watched gets a record that nobody reads.
func (n *notifier) add(dir string, mask uint32) *watched {
	wd, err := unix.InotifyAddWatch(n.fd, dir, mask|unix.IN_MASK_ADD|unix.IN_ONLYDIR|unix.IN_EXCL_UNLINK)
	if err != nil {
		if n.failure == nil && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM)) {
			n.failure = err
		}
		return &watched{}
	}
	if n.dirs[int32(wd)] == nil {
		n.dirs[int32(wd)] = &watched{}
	}
	return n.dirs[int32(wd)]
}

// watchScan says whether the directory is new to it.
func (n *notifier) watchScan(d directory) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	w := n.add(d.path, appears)
	if slices.ContainsFunc(w.scans, func(old directory) bool { return old.path == d.path }) {
		return false
	}
	// A directory that was renamed has left its old path.
	w.scans = append(slices.DeleteFunc(w.scans, func(old directory) bool { return resolve(old.path).path != resolve(d.path).path }), d)
	return true
}

func (n *notifier) watchRepo(dir, repo string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w := n.add(dir, appears|unix.IN_CLOSE_WRITE); !slices.Contains(w.repos, repo) {
		w.repos = append(w.repos, repo)
	}
}

// watchTargets watches the way to every target that the unit can see. It needs the plan's lock.
func (n *notifier) watchTargets(p *Plan) {
	ways, masks := map[string]bool{}, map[string]uint32{}
	for path, t := range p.targets {
		if t.kind != Pin && t.info.Type == fileType && !t.volatile {
			masks[filepath.Dir(path)] |= unix.IN_MODIFY | unix.IN_CLOSE_WRITE
		}
		for ; path != "/" && !ways[path]; path = filepath.Dir(path) {
			ways[path] = true
			masks[filepath.Dir(path)] |= appears | disappears
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ways = ways
	for dir, mask := range masks {
		if len(p.view.places(dir, false)) > 0 {
			n.add(dir, mask).near = dir
		}
	}
}

// read takes in all waiting events. It says whether one concerns a target, and
// whether there is anything to sweep.
func (n *notifier) read() (target, sweep bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// A unit can keep the queue full for ever, and the guards must have their turn.
	for range 64 {
		size, err := unix.Read(n.fd, n.buffer[:])
		if err != nil {
			break
		}
		for rest := n.buffer[:size]; len(rest) > 0; {
			wd, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00")
			switch w := n.dirs[wd]; {
			case mask&unix.IN_Q_OVERFLOW != 0:
				n.all, target = true, true
			case mask&unix.IN_IGNORED != 0:
				delete(n.dirs, wd)
			case w != nil:
				n.queue(w, mask, name)
				target = n.concernsTarget(w, mask, name) || target
			}
			rest = rest[end:]
		}
	}
	return target, n.all || len(n.scans)+len(n.repos) > 0
}

func (n *notifier) queue(w *watched, mask uint32, name string) {
	for _, d := range w.scans {
		isDir := mask&unix.IN_ISDIR != 0 && !pattern.Skipped(name)
		if mask&appears != 0 && (isDir || d.cursor.Names(name) || slices.Contains(repoSigns, name)) {
			n.scans[d.path] = d
		}
	}
	for _, repo := range w.repos {
		// Git's own traffic in these directories is lock files and the index.
		if mask&(appears|unix.IN_CLOSE_WRITE) != 0 && !strings.HasSuffix(name, ".lock") && name != "index" {
			n.repos[repo] = true
		}
	}
}

// repoSigns are the names whose appearance can make a directory a repository.
var repoSigns = []string{".git", "HEAD", "commondir", "objects", "refs"}

func (n *notifier) concernsTarget(w *watched, mask uint32, name string) bool {
	if w.near == "" {
		return false
	}
	path := tree.Join(w.near, name)
	switch {
	case !n.ways[path]:
	case mask&(appears|disappears) != 0:
		n.finished[path] = mask&unix.IN_MOVED_TO != 0
		delete(n.written, path)
		return true
	case mask&unix.IN_MODIFY != 0 && n.finished[path]:
		n.written[path] = true
	case mask&unix.IN_CLOSE_WRITE != 0:
		if _, replaced := n.finished[path]; replaced {
			n.finished[path] = true
		}
	}
	return false
}

// takeWritten returns the targets that were written to after the host had
// finished replacing them, and starts afresh.
func (n *notifier) takeWritten() map[string]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	written := n.written
	n.finished, n.written = map[string]bool{}, map[string]bool{}
	return written
}
