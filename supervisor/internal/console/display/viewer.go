package display

import (
	"slices"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"

	"agent-supervisor/internal/control"
)

// viewer holds what is still to be sent on a connection. The display's mu guards it.
type viewer struct {
	conn *control.Viewer
	// queue keeps a frame until it has been sent, and behind counts the bytes of output in it.
	queue  []control.Frame
	behind int
	// stale says that output was dropped, so that a picture has to come next.
	stale bool
	// undo is that of the last output that was taken for sending.
	undo string

	wake, progress chan struct{}
	gone           chan struct{}
	leave          func()
}

// Attach gives the terminal to a viewer, and takes it from the one before.
func (d *Display) Attach(conn *control.Viewer) {
	v := &viewer{conn: conn, wake: make(chan struct{}, 1), progress: make(chan struct{}, 1), gone: make(chan struct{})}
	v.leave = sync.OnceFunc(func() {
		conn.Close()
		d.mu.Lock()
		defer d.mu.Unlock()
		close(v.gone)
		if d.viewer == v {
			d.viewer = nil
			d.watched.Store(false)
		}
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	if before := d.viewer; before != nil {
		before.dropOutput()
		before.push(control.Frame{End: control.TakenOver})
		d.work.Go(func() { d.dismiss(before, patience) })
	}
	d.viewer = v
	d.watched.Store(true)
	d.resize(conn.Size)
	if d.screen != nil {
		v.stale = true
		v.push(control.Frame{Start: d.unit})
	}
	d.work.Go(func() { d.send(v) })
	d.work.Go(func() { d.listen(v) })
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// push queues a copy of a frame, if there is a viewer.
func (v *viewer) push(f control.Frame) {
	if v == nil {
		return
	}
	v.behind += len(f.Output)
	// Small frames are joined, but not to the first, which may be on its way.
	if last := len(v.queue) - 1; last > 0 && f.Output != nil && v.queue[last].Output != nil && len(v.queue[last].Output) < frameSize {
		v.queue[last].Output, v.queue[last].Undo = append(v.queue[last].Output, f.Output...), f.Undo
		return
	}
	f.Output, f.Words = slices.Clone(f.Output), slices.Clone(f.Words)
	v.queue = append(v.queue, f)
	signal(v.wake)
}

func (v *viewer) dropOutput() {
	for i := range v.queue {
		v.queue[i].Output = nil
	}
	// What was sent last may end inside a sequence.
	v.behind, v.stale, v.undo = 0, true, string(rune(ansi.CAN))+v.undo
}

// refresh queues a picture for the current viewer, if that has missed something.
func (d *Display) refresh(v *viewer) {
	if v != nil && v == d.viewer && v.stale && d.screen != nil {
		v.stale = false
		for piece := range slices.Chunk([]byte(v.undo+d.redact(d.screen.Paint())), frameSize) {
			v.push(control.Frame{Output: piece, Undo: d.screen.Undo()})
		}
		d.watched.Store(true)
	}
}

func (d *Display) send(v *viewer) {
	defer v.leave()
	for {
		f, ok := d.next(v)
		if !ok {
			select {
			case <-v.wake:
				continue
			case <-v.gone:
				return
			}
		}
		if v.conn.Show(f) != nil {
			return
		}
		d.mu.Lock()
		v.behind -= len(v.queue[0].Output)
		v.queue = slices.Delete(v.queue, 0, 1)
		d.mu.Unlock()
		signal(v.progress)
	}
}

func (d *Display) next(v *viewer) (control.Frame, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(v.queue) == 0 {
		d.refresh(v)
	}
	if len(v.queue) == 0 {
		return control.Frame{}, false
	}
	if v.queue[0].Output != nil {
		v.undo = v.queue[0].Undo
	}
	return v.queue[0], true
}

func (d *Display) listen(v *viewer) {
	defer v.leave()
	for {
		keys, size, err := v.conn.Next()
		if err != nil {
			return
		}
		d.mu.Lock()
		current := v == d.viewer
		if current {
			d.resize(size)
		}
		d.mu.Unlock()
		if current && len(keys) > 0 {
			select {
			case d.typed <- keys:
			case <-d.ended:
			case <-v.gone:
			}
		}
	}
}

// dismiss lets a viewer go once it has all its frames, or has taken none for a while.
func (d *Display) dismiss(v *viewer, limit time.Duration) {
	if v == nil {
		return
	}
	defer v.leave()
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(v.queue) > 0 && d.await(v, limit) {
		select {
		case <-v.gone:
			return
		default:
		}
	}
}
