package missing

import "sync"

// tailSize holds the errors of a failed build, and is searched in a few milliseconds.
const tailSize = 16 << 10

// Tail keeps the end of what is written to it.
type Tail struct {
	mu   sync.Mutex
	last []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.last) > 4*tailSize {
		t.last = append(t.last[:0], end(t.last)...)
	}
	t.last = append(t.last, end(p)...)
	return len(p), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(end(t.last))
}

func end(p []byte) []byte { return p[max(0, len(p)-tailSize):] }
