package guard

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/inotify"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

const (
	appears    = unix.IN_CREATE | unix.IN_MOVED_TO
	disappears = unix.IN_DELETE | unix.IN_MOVED_FROM
)

// maxPassing is the number of changed paths past which a hidden name that comes and goes is not recorded.
// The verdict is in doubt long before.
const maxPassing = 1024

// notifier watches the few directories that hold guarded names, and no others.
type notifier struct {
	fd      int
	ns      *namespace
	mask    uint32
	dirs    map[int]string // as the unit sees them
	failure error          // the first watch that could not be set
	// finished holds the paths that the host has replaced and is done with;
	// written, those of them that were then written to.
	finished, written map[string]bool
}

func newNotifier(ns *namespace, mode Mode) *notifier {
	n := &notifier{ns: ns, mask: appears | disappears | mode.events(), dirs: map[int]string{}, finished: map[string]bool{}, written: map[string]bool{}}
	n.fd, n.failure = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	return n
}

// follow watches the plan's directories, and says whether any is new.
func (n *notifier) follow(plan *mounts.Plan) (fresh bool) {
	for _, dir := range plan.Ways() {
		// The unit's view follows a workspace that the host renames, but an overlay hides the host's changes.
		path, bind := plan.At(dir).Host()
		if !bind.Staged {
			path = fmt.Sprintf("/proc/self/fd/%d%s", n.ns.root, dir)
		}
		wd, err := unix.InotifyAddWatch(n.fd, path, n.mask|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW|unix.IN_EXCL_UNLINK)
		if err == nil {
			fresh = fresh || n.dirs[wd] == ""
			n.dirs[wd] = dir
		} else if n.failure == nil && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM)) {
			n.failure = err
		}
	}
	return fresh
}

// read takes in all waiting events, and says whether one concerns a guarded name.
func (n *notifier) read(plan *mounts.Plan, w *watch) (concerns bool) {
	places := map[string]mounts.Place{}
	for event := range inotify.Pending(n.fd) {
		dir, known := n.dirs[event.Watch]
		if event.Mask&unix.IN_IGNORED != 0 {
			delete(n.dirs, event.Watch)
		}
		if event.Mask&unix.IN_Q_OVERFLOW != 0 {
			n.hintAll(plan, w)
			concerns = true
		}
		if !known || event.Name == "" {
			continue
		}
		at, found := places[dir]
		if !found {
			at = plan.At(dir)
			places[dir] = at
		}
		// Any unit in the workspace can cause millions of events, so most must cost next to nothing.
		if !at.Names(event.Name) && !amongWorktrees(plan, dir, event.Name) {
			continue
		}
		path := safefs.Join(dir, event.Name)
		switch {
		case event.Mask&(appears|disappears) != 0:
			host, _ := at.Host()
			w.hint(host)
			n.finished[path] = event.Mask&unix.IN_MOVED_TO != 0
			delete(n.written, path)
			concerns = true
			if r, _ := at.Entry(event.Name).Refusal(); r.Kind >= mounts.Hide && event.Mask&appears != 0 && len(w.changed) < maxPassing {
				host = safefs.Join(host, event.Name)
				w.came[host] = mounts.Guard{Kind: r.Kind, Path: path, Host: host, Rule: r.Rule}
			}
		case event.Mask&unix.IN_MODIFY != 0 && n.finished[path]:
			n.written[path] = true
		case event.Mask&unix.IN_CLOSE_WRITE != 0:
			if _, replaced := n.finished[path]; replaced {
				n.finished[path] = true
			}
		}
	}
	return concerns
}

// hintAll makes up for the events that a full queue has lost.
func (n *notifier) hintAll(plan *mounts.Plan, w *watch) {
	for _, dir := range n.dirs {
		host, _ := plan.At(dir).Host()
		w.hint(host)
	}
}

// amongWorktrees says whether a name is a repository's list of worktrees, one of those, or a file of one.
func amongWorktrees(plan *mounts.Plan, dir, name string) bool {
	if name == "worktrees" {
		return true
	}
	for range 2 {
		if repo, ok := strings.CutSuffix(dir, "/worktrees"); ok && plan.HasRepo(repo) {
			return true
		}
		dir = filepath.Dir(dir)
	}
	return false
}

var errWritten = errors.New("it was written to before it could be protected again")

// checkWritten fails if a file was written to between the host's finishing it and its guard's return.
func (n *notifier) checkWritten(restored []mounts.Guard) error {
	defer clear(n.finished)
	defer clear(n.written)
	for _, g := range restored {
		if n.written[g.Path] && !g.Staged {
			return fmt.Errorf("%s was replaced, and %w; review it", g.Path, errWritten)
		}
	}
	return nil
}
