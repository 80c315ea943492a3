package judge

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// settling is how long a file that the host has just made beside a guarded one
// is kept from the unit. Editors save by writing such a file and renaming it,
// and a unit that got at it in between would choose what the guarded name holds.
const settling = 250 * time.Millisecond

// tooFresh is how much longer a call must wait.
type tooFresh time.Duration

func (tooFresh) Error() string { return "the host may be saving this file" }

// checkFresh has a change wait while the host may be saving its file.
func (q *question) checkFresh() error {
	_, q.decision.besideGuard = q.to.parent.Holds()
	for _, n := range q.names() {
		_, besideGuard := n.parent.Holds()
		isNew := n == &q.to && q.Creates() && q.Op != fileop.Rename
		if !besideGuard || isNew || q.decision.CommonDir != "" {
			continue
		}
		if err := n.Look(q.files); err != nil {
			return err
		}
		if left := q.fresh.left(q.fresh.dated(n.Entry)); left > 0 && !q.fresh.has(n.Path) {
			return tooFresh(left)
		}
		// The host may make its file between this look and the rename.
		if q.Op == fileop.Rename && n == &q.to && n.Type == 0 && q.Flags == 0 {
			q.decision.NoReplace = true
		}
	}
	return nil
}

// freshFiles are the paths beside guarded ones that the unit itself has just made.
type freshFiles struct {
	now  func() time.Time
	mu   sync.Mutex
	made map[string]time.Time
	// seen holds the times of birth that dated has given out lately.
	seen map[string]time.Time
}

// dated gives a file that has no time of birth that of its last change. The first answer
// stands for a while, or a file that the host keeps writing would never be old enough.
func (f *freshFiles) dated(e *fileop.Entry) safefs.Info {
	file := e.Info
	if file.Born != 0 || file.Type != unix.DT_REG {
		return file
	}
	changed, now := lastChange(e), f.now()
	if now.Sub(changed) >= settling {
		return file
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.seen, func(_ string, at time.Time) bool { return now.Sub(at) > 2*settling })
	if _, known := f.seen[e.Path]; !known {
		f.seen[e.Path] = changed
	}
	file.Born = f.seen[e.Path].UnixNano()
	return file
}

func lastChange(e *fileop.Entry) time.Time {
	fd, name := e.Dir, e.Name
	if e.File >= 0 {
		fd, name = e.File, ""
	}
	var st unix.Statx_t
	_ = safefs.Statx(fd, name, unix.STATX_CTIME, &st) // Nobody is saving a file that has gone.
	return time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))
}

// left is for how much longer the host may be saving a file, if it is the host's.
func (f *freshFiles) left(file safefs.Info) time.Duration {
	left := settling - f.now().Sub(time.Unix(0, file.Born))
	// A file from further in the future has a wrong time, as on a network file system.
	if file.Type != unix.DT_REG || left > settling+time.Second {
		return 0
	}
	return min(left, settling)
}

func (f *freshFiles) has(path string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.now().Sub(f.made[path]) < 2*settling
}

func (f *freshFiles) note(c *fileop.Change, besideGuard bool) {
	if !besideGuard && c.Op != fileop.Rename {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if gone := c.Gone(); gone != nil && !c.Exchanges() {
		delete(f.made, gone.Path)
	}
	// Without a time of birth, a file that the unit has changed looks as new as one that it has made.
	redates := c.Born == 0 && c.Type == unix.DT_REG && c.Op != fileop.Remove
	if !besideGuard || !c.Creates() && !redates {
		return
	}
	now := f.now()
	f.made[c.Path] = now
	if len(f.made)%4096 == 0 {
		maps.DeleteFunc(f.made, func(_ string, at time.Time) bool { return now.Sub(at) > 2*settling })
	}
}
