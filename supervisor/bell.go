package supervisor

import (
	"io"
	"sync/atomic"

	"agent-supervisor/internal/terminal"
)

// ringer rings the bell of the caller's own terminal. The console's writing guards it.
type ringer struct {
	bell *terminal.Bell
	// to is nil if no stream is a terminal.
	to     io.Writer
	queued atomic.Bool
}

// watch returns a stream, such that the bell sees all that reaches a terminal through it.
func (r *ringer) watch(stream io.Writer) io.Writer {
	if !terminal.Is(stream) {
		return stream
	}
	if r.to == nil {
		r.bell, r.to = terminal.NewBell(), stream
	}
	return belled{r.bell, stream}
}

type belled struct {
	bell *terminal.Bell
	to   io.Writer
}

func (b belled) Write(p []byte) (int, error) {
	n, err := b.to.Write(b.bell.Pass(p))
	return min(n, len(p)), err
}

// ring sounds the bell wherever the unit is shown. It does not wait.
func (c *console) ring() {
	if c.parent != nil {
		c.parent.ring()
	}
	if c.display != nil {
		c.display.Ring()
	}
	r := &c.ringer
	if r.to == nil || r.queued.Swap(true) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueue(func() {
		c.writing.Lock()
		defer c.writing.Unlock()
		r.queued.Store(false)
		_, _ = r.to.Write(r.bell.Ring()) // The terminal may be gone.
	})
}
