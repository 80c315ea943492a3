package redact

import (
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"
)

const (
	// pauseTime is how long a terminal waits for the rest of a possible secret.
	pauseTime = 30 * time.Millisecond
	// flushSize bounds the output that one large write keeps in memory.
	flushSize = 64 << 10
)

// Options adjust a Writer.
type Options struct {
	// Terminal says that a person is watching. Then a possible start of a secret
	// that is shorter than 8 characters is shown after 30 ms, and matching goes
	// on. Otherwise the result does not depend on timing, nor on the size of writes.
	Terminal bool
	// Download says that the stream may be compressed data, which then passes faster. A secret is
	// not found there if a byte that is no ASCII interrupts it, as the frame of a table would.
	Download bool
	// OnMatch, if set, is called for each match before its replacement is
	// written. It must not call the Writer.
	OnMatch func(Match)
}

// Writer redacts what is written to it. It holds back only what could be the
// start of a secret, so it must be closed. It is safe for concurrent use.
type Writer struct {
	mu       sync.Mutex
	to       io.Writer
	onMatch  func(Match)
	stream   *stream // nil if there is nothing to redact
	err      error
	terminal bool
	download bool
	timer    *time.Timer
	due      time.Time // zero unless the timer is running
}

// Writer returns a Writer that writes to w.
func (s *Set) Writer(w io.Writer, o Options) *Writer {
	writer := &Writer{to: w, onMatch: o.OnMatch, terminal: o.Terminal, download: o.Download}
	writer.Use(s)
	return writer
}

// Use goes on with another set, for a stream whose secrets have grown in number.
// What is held back is judged again by that set. An empty one changes nothing.
func (w *Writer) Use(s *Set) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.stream
	if s.machine == nil || old != nil && old.set == s {
		return
	}
	w.stream = newStream(s, w.onMatch)
	if old == nil {
		return
	}
	for piece := range slices.Chunk(old.between(old.written, old.end()), blockSize) {
		w.stream.window = append(w.stream.window, piece...)
		w.stream.advance()
	}
}

// Write redacts p. Once the underlying writer has failed, so does every call.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return 0, w.err
	}
	st := w.stream
	if st == nil {
		n, err := w.to.Write(p)
		w.err = err
		return n, err
	}
	n, settled := 0, st.settled
	if w.download && st.set.shortest > 0 {
		n = len(p) - len(st.skipNoise(p))
	}
	if n > 0 && n == len(p) {
		w.flush()
		return n, w.err
	}
	for piece := range slices.Chunk(p[n:], blockSize) {
		st.window = append(st.window, piece...)
		st.advance()
		if len(st.out) >= flushSize || n+len(piece) == len(p) {
			if w.flush(); w.err != nil {
				return n, w.err
			}
		}
		n += len(piece)
	}
	if w.terminal && st.settled < st.end() && (st.settled > settled || w.due.IsZero()) {
		w.startTimer()
	}
	return n, nil
}

// Close writes what was held back. It does not close the underlying writer.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.err == errClosed { //nolint:errorlint // only our own, not one from below
		return nil
	}
	if w.err == nil && w.stream != nil {
		w.stream.finish()
		w.flush()
	}
	err := w.err
	w.err = errClosed
	return err
}

var errClosed error = &fs.PathError{Op: "write", Path: "redactor", Err: fs.ErrClosed}

func (w *Writer) flush() {
	out := w.stream.out
	if len(out) == 0 {
		return
	}
	w.stream.out = out[:0]
	n, err := w.to.Write(out)
	if err == nil && n < len(out) {
		err = io.ErrShortWrite
	}
	w.err = err
}

func (w *Writer) startTimer() {
	w.due = time.Now().Add(pauseTime)
	if w.timer == nil {
		w.timer = time.AfterFunc(pauseTime, w.paused)
	} else {
		w.timer.Reset(pauseTime)
	}
}

func (w *Writer) paused() {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A write may have started the timer again while this call waited for the lock.
	if w.err != nil || time.Now().Before(w.due) {
		return
	}
	w.due = time.Time{}
	w.stream.pause()
	w.flush()
}
