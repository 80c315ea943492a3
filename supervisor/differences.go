package supervisor

import (
	"context"
	"maps"
	"slices"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/supervisor/internal/stranded"
)

// The bounds on what is kept of a unit that never stops.
const (
	maxHiddenRead = 1000
	// maxWritten holds for each depth, so that an unpacked tree leaves room for the files above it.
	maxWritten, maxDepth = 2000, 16
)

// differences notes what may give another result than on the host, although nothing was refused.
type differences struct {
	mu sync.Mutex
	// hiddenRead holds the hidden paths that were read, with the first program that read each.
	hiddenRead map[string]string
	// written holds names from the workspace by their depth. One that is true came by a rename, so it may be a whole tree.
	written [maxDepth]map[string]bool
}

// watchDifferences is called before the unit's init starts.
func (u *Unit) watchDifferences(_ context.Context, s *session) error {
	d := &u.verdict.differences
	d.hiddenRead = map[string]string{}
	u.record.observe(d.noteRead)
	u.record.observeActivity(func(a audit.Activity) {
		if name, inside := safefs.Rel(s.plan.Policy.Workspace, a.Path); inside && (a.Kind == audit.DidWrite || a.Kind == audit.DidRename) {
			d.noteWritten(name, a.Kind == audit.DidRename)
		}
	})
	return nil
}

func (d *differences) noteRead(e audit.Event) {
	if e.Kind != audit.HiddenRead {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.hiddenRead[e.Path]; known || len(d.hiddenRead) == maxHiddenRead {
		return
	}
	d.hiddenRead[e.Path] = ""
	if e.Process != nil {
		d.hiddenRead[e.Path] = e.Process.Comm
	}
}

func (d *differences) noteWritten(name string, whole bool) {
	depth := stranded.Depth(name)
	if depth >= maxDepth || stranded.IsHistory(name) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.written[depth] == nil {
		d.written[depth] = map[string]bool{}
	}
	if names := d.written[depth]; len(names) < maxWritten {
		names[name] = names[name] || whole
	}
}

func (d *differences) listWritten() (written []stranded.Written) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, names := range d.written {
		for name, whole := range names {
			written = append(written, stranded.Written{Name: name, Whole: whole})
		}
	}
	return written
}

// listRead returns the hidden paths that were read, in order, and who read them.
func (d *differences) listRead() (paths []string, readers map[string]string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.hiddenRead)), maps.Clone(d.hiddenRead)
}
