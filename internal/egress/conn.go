package egress

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"agent-supervisor/internal/loopback"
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
// that end with the gateway.
type boundedListener struct {
	net.Listener
	work  *work
	slots chan struct{}
}

func (g *Gateway) bound(listener net.Listener, slots chan struct{}) net.Listener {
	g.work.own(listener)
	return boundedListener{listener, g.work, slots}
}

func (l boundedListener) Accept() (net.Conn, error) {
	conn, err := loopback.Accept(l.Listener)
	if err != nil {
		return nil, err
	}
	release := l.work.own(conn)
	select {
	case l.slots <- struct{}{}:
		return &stream{Conn: conn, release: sync.OnceFunc(func() { release(); <-l.slots })}, nil
	case <-l.work.ctx.Done():
		return nil, net.ErrClosed
	}
}

// owned returns conn, to be closed with the gateway at the latest.
func (w *work) owned(conn net.Conn) net.Conn { return &stream{Conn: conn, release: w.own(conn)} }

// stream is a connection that the gateway keeps count of, or that has bytes that were read early.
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

func (s *stream) CloseWrite() error { return loopback.CloseWrite(s.Conn) }

func (s *stream) NetConn() net.Conn { return s.Conn }

// serve handles each connection of a bounded listener, and then closes it.
func (g *Gateway) serve(listener net.Listener, handle func(net.Conn)) {
	g.work.spawn(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			g.work.spawn(func() {
				defer conn.Close()
				handle(conn)
			})
		}
	})
}

// serveHTTP serves a listener whose connections end with the gateway.
func (g *Gateway) serveHTTP(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// A handler that takes over its connection outlasts the count below.
			if !g.work.enter() {
				panic(http.ErrAbortHandler)
			}
			defer g.work.leave()
			handler.ServeHTTP(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				// This runs within Serve, which is counted itself.
				g.work.busy.Add(1)
			case http.StateHijacked, http.StateClosed:
				g.work.leave()
			}
		},
		BaseContext:       func(net.Listener) context.Context { return g.work.ctx },
		ConnContext:       withConnection,
		Protocols:         bothVersions(),
		ReadHeaderTimeout: idleTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          quiet(),
	}
	g.work.spawn(func() { _ = server.Serve(listener) })
}

func bothVersions() *http.Protocols {
	versions := new(http.Protocols)
	versions.SetHTTP1(true)
	versions.SetHTTP2(true)
	return versions
}
