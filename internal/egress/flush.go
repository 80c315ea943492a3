package egress

import (
	"context"
	"net"
	"sync"
	"time"
)

// flushPatience bounds the wait for a host that is slow to take a unit's last data.
const flushPatience = 2 * time.Second

// toTheEnd has flush wait until handle has read all of its connection. A direct
// connection opens before the host is dialled, so a command can send its data
// and exit before any of that has left.
func (g *Gateway) toTheEnd(handle func(net.Conn)) func(net.Conn) {
	return func(conn net.Conn) {
		if g.sending.TryAcquire(1) {
			ended := sync.OnceFunc(func() { g.sending.Release(1) })
			defer ended()
			conn = sender{conn, ended}
		}
		handle(conn)
	}
}

type sender struct {
	net.Conn
	ended func()
}

func (s sender) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil {
		s.ended()
	}
	return n, err
}

func (s sender) CloseWrite() error { return closeWrite(s.Conn) }

func (g *Gateway) flush() {
	ctx, cancel := context.WithTimeout(g.work.ctx, flushPatience)
	defer cancel()
	_ = g.sending.Acquire(ctx, maxConnections) // The rest is cut off.
}
