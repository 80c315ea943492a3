package egress

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// maxConnections holds for each direction. Further ones wait their turn.
	maxConnections = 512
	maxHeaderBytes = 64 << 10
	idleTimeout    = 90 * time.Second
)

// quiet keeps net/http's complaints about a unit's requests off the terminal.
func quiet() *log.Logger { return log.New(io.Discard, "", 0) }

// boundedListener hands out connections that each hold one of the slots, and
// that end with ctx.
type boundedListener struct {
	net.Listener
	ctx   context.Context
	slots chan struct{}
}

func (g *Gateway) bound(listener net.Listener, slots chan struct{}) net.Listener {
	context.AfterFunc(g.ctx, func() { _ = listener.Close() })
	return boundedListener{listener, g.ctx, slots}
}

func (l boundedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	// Anything else, such as a want of descriptors, passes.
	for err != nil && !errors.Is(err, net.ErrClosed) {
		time.Sleep(50 * time.Millisecond)
		conn, err = l.Listener.Accept()
	}
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	select {
	case l.slots <- struct{}{}:
		return &stream{Conn: conn, release: sync.OnceFunc(func() { stop(); <-l.slots })}, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// stream is a connection that holds a slot, or has bytes that were read early.
type stream struct {
	net.Conn
	early   bytes.Reader
	release func()
}

// withBuffered puts back what reader took from conn beyond an HTTP header.
func withBuffered(conn net.Conn, reader *bufio.Reader) net.Conn {
	early, _ := reader.Peek(reader.Buffered())
	return &stream{Conn: conn, early: *bytes.NewReader(early), release: func() {}}
}

func (s *stream) Read(p []byte) (int, error) {
	if s.early.Len() > 0 {
		return s.early.Read(p)
	}
	return s.Conn.Read(p)
}

func (s *stream) Close() error {
	defer s.release()
	return s.Conn.Close()
}

func (s *stream) CloseWrite() error { return closeWrite(s.Conn) }

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// drain copies src to dst. One is always a stream, which keeps io.Copy from
// splicing: a large pipe for each idle tunnel would use up the user's quota, and
// shrink the pipes of all their other programs.
func drain(dst, src net.Conn) error {
	if _, err := io.Copy(dst, src); err != nil {
		return err
	}
	return closeWrite(dst)
}

// join copies each way until both have ended, and closes the connections.
func (g *Gateway) join(a, b net.Conn) {
	hangUp := func() { _, _ = a.Close(), b.Close() }
	defer hangUp()
	defer context.AfterFunc(g.ctx, hangUp)()
	var ways sync.WaitGroup
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		ways.Go(func() {
			if drain(pair[0], pair[1]) != nil {
				// What the broken end sent before is still on its way to the other.
				end := time.Now().Add(lastWords)
				_, _, _ = closeWrite(pair[0]), a.SetDeadline(end), b.SetDeadline(end)
			}
		})
	}
	ways.Wait()
}

// lastWords is how long one direction may outlive a failure of the other.
const lastWords = 5 * time.Second

// relay joins each connection of the listener to one that open makes.
func (g *Gateway) relay(listener net.Listener, open func() (net.Conn, error)) {
	g.spawn(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			g.spawn(func() {
				defer near.Close()
				if far, err := open(); err == nil {
					g.join(near, far)
				}
			})
		}
	})
}

func (g *Gateway) serveHTTP(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !g.enter() {
				panic(http.ErrAbortHandler)
			}
			defer g.busy.Done()
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return g.ctx },
		ReadHeaderTimeout: idleTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          quiet(),
	}
	listener = g.bound(listener, g.outbound)
	g.spawn(func() { _ = server.Serve(listener) })
}
