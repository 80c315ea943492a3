// Package display is the terminal of a unit that people can attach to and
// leave. It has one viewer at a time. That viewer gets the unit's output
// unchanged, so its own terminal answers the unit's queries; while there is
// none, an emulated screen answers them.
package display

import (
	"cmp"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/control"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/supervisor/internal/console/screen"
)

const (
	// maxBehind is how much output may wait for a viewer.
	maxBehind = 256 << 10
	// frameSize keeps frames small enough for a slow viewer to be seen taking them.
	frameSize = 16 << 10
	// patience is how long a viewer that is so far behind may take nothing. After
	// that the unit goes on, and the viewer gets a fresh picture when it is back.
	patience = time.Second
	// lastPatience is the same for the unit's last words.
	lastPatience = 5 * time.Second
	// maxTyped is how many pieces of input may wait for the unit to read them.
	maxTyped = 64
)

// Terminal is the unit's side.
type Terminal interface {
	io.Writer
	Resize(terminal.Size)
}

// Display is safe for concurrent use.
type Display struct {
	words io.Writer
	// mirrored says that a real terminal shows the output too, without being a viewer.
	mirrored bool
	watched  atomic.Bool
	typed    chan []byte
	ended    chan struct{}
	work     sync.WaitGroup

	mu       sync.Mutex
	size     terminal.Size
	viewer   *viewer
	bell     *terminal.Bell
	unit     string
	terminal Terminal
	redact   func(string) string
	// screen is nil unless the command runs.
	screen *screen.Screen
}

// New returns a display with a first viewer, or with none. While there is
// none, the supervisor's own words go to words. The size is that of a real
// terminal that gets a copy of the output, or else zero.
func New(first *control.Viewer, size terminal.Size, words io.Writer) *Display {
	d := &Display{
		words: words, mirrored: size.Rows > 0, size: cmp.Or(size, terminal.Size{Rows: 24, Columns: 80}),
		typed: make(chan []byte, maxTyped), ended: make(chan struct{}), bell: terminal.NewBell(),
	}
	if first != nil {
		d.Attach(first)
	}
	return d
}

// Size is the size that the unit's terminal should have.
func (d *Display) Size() terminal.Size {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.size
}

// Start connects the command's terminal. Output is redacted before it gets here,
// but a picture can join what was drawn in pieces, so that is redacted again.
func (d *Display) Start(unit string, t Terminal, redact func(string) string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unit, d.terminal, d.redact = unit, t, redact
	d.screen = screen.New(int(d.size.Columns), int(d.size.Rows), answers{d})
	t.Resize(d.size)
	d.viewer.push(control.Frame{Start: unit})
	d.work.Go(func() {
		for {
			select {
			case keys := <-d.typed:
				_, _ = t.Write(keys) // It fails once the command has ended.
			case <-d.ended:
				return
			}
		}
	})
}

type answers struct{ *Display }

func (a answers) Write(p []byte) (int, error) {
	if !a.mirrored && !a.watched.Load() {
		select {
		case a.typed <- slices.Clone(p):
		default: // The unit asks, but does not read.
		}
	}
	return len(p), nil
}

// Write takes the command's redacted output. It waits for a slow viewer, but not for one that has stalled.
func (d *Display) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for v := d.viewer; v != nil && v.behind > maxBehind; v = d.viewer {
		if !d.await(v, patience) && v == d.viewer {
			v.dropOutput()
			d.watched.Store(false)
		}
	}
	if d.screen == nil {
		return len(p), nil
	}
	d.screen.Write(p)
	shown := d.bell.Pass(p)
	if d.viewer != nil && !d.viewer.stale {
		d.viewer.push(control.Frame{Output: shown, Undo: d.screen.Undo()})
	}
	return len(p), nil
}

// Ring sounds the viewer's bell, as soon as the unit's output leaves room for that.
func (d *Display) Ring() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.viewer == nil {
		return
	}
	f := control.Frame{Output: d.bell.Ring()}
	if len(f.Output) == 0 {
		return
	}
	if d.screen != nil {
		f.Undo = d.screen.Undo()
	}
	// What a viewer that has missed output got last may end inside a sequence.
	d.refresh(d.viewer)
	d.viewer.push(f)
}

// HasViewer says whether someone is attached.
func (d *Display) HasViewer() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.viewer != nil
}

// await says whether a viewer took a frame in time. It lets go of mu meanwhile.
func (d *Display) await(v *viewer, limit time.Duration) bool {
	d.mu.Unlock()
	defer d.mu.Lock()
	select {
	case <-v.progress:
	case <-v.gone:
	case <-time.After(limit):
		return false
	}
	return true
}

// Words is where the supervisor's own words go.
func (d *Display) Words() io.Writer { return words{d} }

type words struct{ *Display }

func (w words) Write(p []byte) (int, error) {
	w.mu.Lock()
	v := w.viewer
	v.push(control.Frame{Words: p})
	w.mu.Unlock()
	if v == nil {
		return w.words.Write(p)
	}
	return len(p), nil
}

// Resize resizes the unit's terminal, unless the size is not known.
func (d *Display) Resize(size terminal.Size) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resize(size)
}

func (d *Display) resize(size terminal.Size) {
	if size.Rows == 0 || size.Columns == 0 {
		return
	}
	d.size = size
	if d.screen != nil {
		d.screen.Resize(int(size.Columns), int(size.Rows))
		d.terminal.Resize(size)
	}
}

// End is for when the command's output has ended. The viewer stays for the summary.
func (d *Display) End() {
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case <-d.ended:
		return
	default:
		close(d.ended)
	}
	if d.screen != nil {
		d.refresh(d.viewer)
		d.screen.Close()
		d.screen = nil
	}
	d.viewer.push(control.Frame{End: control.CommandEnded})
}

// Close sends the viewer what is left, and lets it go. No Attach may follow.
func (d *Display) Close() {
	d.End()
	d.mu.Lock()
	v := d.viewer
	d.mu.Unlock()
	d.dismiss(v, lastPatience)
	d.work.Wait()
}
