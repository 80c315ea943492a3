package loopback

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// ErrCut is the cause of a context's end on which Join resets its connections, so that neither end takes them for complete.
var ErrCut = errors.New("what the unit may reach has changed")

// lastWords is how long one direction may outlive a failure of the other.
const lastWords = 5 * time.Second

// Join copies each way until both have ended, or ctx has, and closes the connections.
func Join(ctx context.Context, a, b net.Conn) {
	defer a.Close()
	defer b.Close()
	cut := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(cut)
		if errors.Is(context.Cause(ctx), ErrCut) {
			Reset(a)
			Reset(b)
		}
		_, _ = a.Close(), b.Close()
	})
	defer func() {
		if !stop() {
			<-cut
		}
	}()
	var ways sync.WaitGroup
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		ways.Go(func() {
			if drain(pair[0], pair[1]) != nil {
				// What the broken end sent before is still on its way to the other.
				end := time.Now().Add(lastWords)
				_, _, _ = CloseWrite(pair[0]), a.SetDeadline(end), b.SetDeadline(end)
			}
		})
	}
	ways.Wait()
}

// drain copies src to dst, and keeps io.Copy from splicing: a large pipe for each idle
// connection would use up the user's quota, and shrink the pipes of all their other programs.
func drain(dst, src net.Conn) error {
	if _, err := io.Copy(struct{ io.Writer }{dst}, struct{ io.Reader }{src}); err != nil {
		return err
	}
	return CloseWrite(dst)
}

// CloseWrite ends one direction of conn if it can, and else both.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// Reset makes the closing of conn a failure for its client, not an empty reply.
func Reset(conn net.Conn) {
	switch conn := conn.(type) {
	case interface{ NetConn() net.Conn }:
		Reset(conn.NetConn())
	case interface{ SetLinger(int) error }:
		_ = conn.SetLinger(0)
	}
}
