package egress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// TLS makes a system call for each record of 16 KiB, and those calls would take most of a
// download's time. So a reply that arrives fast is read, and passed on, many records at once.
const (
	batchSize = 256 << 10
	// A piece of this size or more is likely to be followed at once by another.
	fullPiece = 8 << 10
	// batchDelay is how long that is waited for.
	batchDelay = 2 * time.Millisecond
)

var batches = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, batchSize+2*fullPiece) }}

func borrowBatch(w io.Writer) (batch *bufio.Writer, giveBack func()) {
	batch = batches.Get().(*bufio.Writer)
	batch.Reset(w)
	return batch, func() {
		batch.Reset(nil)
		batches.Put(batch)
	}
}

// readAhead takes all that has arrived on a connection with one call.
type readAhead struct {
	net.Conn
	reader *bufio.Reader
}

func (r readAhead) Read(p []byte) (int, error) { return r.reader.Read(p) }

// corkable is a connection that can gather writes into one.
type corkable struct {
	net.Conn
	mu    sync.Mutex
	batch *bufio.Writer
}

func (c *corkable) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batch != nil {
		return c.batch.Write(p)
	}
	return c.Conn.Write(p)
}

// gather sends all that write writes at once. It is for HTTP/1, where a connection has one reply at a time.
func (c *corkable) gather(write func() error) error {
	batch, giveBack := borrowBatch(c.Conn)
	defer giveBack()
	c.mu.Lock()
	c.batch = batch
	c.mu.Unlock()
	err := write()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.batch = nil
	if err != nil {
		return err
	}
	return batch.Flush()
}

// replyWriter passes a small piece on at once, and full ones in batches. It must be closed.
type replyWriter struct {
	reply http.ResponseWriter
	// conn is nil if its writes cannot be gathered.
	conn *corkable

	mu      sync.Mutex
	pending []byte
	timer   *time.Timer
	err     error
}

func (w *replyWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first := len(w.pending) == 0
	w.pending = append(w.pending, p...)
	switch {
	case first && len(p) < fullPiece, len(w.pending) >= batchSize-4*fullPiece:
		w.send()
	case w.timer == nil:
		w.timer = time.AfterFunc(batchDelay, func() { _ = w.Close() }) // The next call has the error.
	case first:
		w.timer.Reset(batchDelay)
	}
	return len(p), w.err
}

// Close sends what is pending. After it, the timer finds nothing to do.
func (w *replyWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.send()
	return w.err
}

func (w *replyWriter) send() {
	write := func() error {
		if _, err := w.reply.Write(w.pending); err != nil {
			return err
		}
		return http.NewResponseController(w.reply).Flush()
	}
	switch {
	case len(w.pending) == 0 || w.err != nil:
	case w.conn != nil && len(w.pending) >= fullPiece:
		w.err = w.conn.gather(write)
	default:
		w.err = write()
	}
	w.pending = w.pending[:0]
}
