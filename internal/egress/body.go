package egress

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"agent-supervisor/internal/loopback"
)

const (
	// maxBody is twice what the model APIs accept.
	maxBody = 64 << 20
	// bodyBudget bounds all the requests of one unit that are under way.
	bodyBudget = 2 * maxBody
	// zstdWindow is the most that RFC 9659 lets HTTP use.
	zstdWindow = 8 << 20
)

var (
	errBusy     = errors.New("too many large requests at once; try again")
	errTooLarge = refusal{http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d MiB", maxBody>>20)}
)

// heldBody is a request's decoded body. It is held whole, so that nothing is
// sent of one that turns out unreadable, and so that its length is known.
type heldBody struct {
	budget *semaphore.Weighted
	bytes  []byte
}

func (b *heldBody) release() { b.budget.Release(int64(len(b.bytes))) }

func (b *heldBody) Write(p []byte) (int, error) {
	if len(b.bytes)+len(p) > maxBody {
		return 0, errTooLarge
	}
	if !b.budget.TryAcquire(int64(len(p))) {
		return 0, errBusy
	}
	b.bytes = append(b.bytes, p...)
	return len(p), nil
}

func (b *heldBody) fill(in *http.Request) error {
	if in.ContentLength > maxBody {
		return errTooLarge
	}
	encoding := strings.ToLower(strings.Join(in.Header.Values("Content-Encoding"), ","))
	if encoding == "zstd" {
		if !b.budget.TryAcquire(zstdWindow) {
			return errBusy
		}
		defer b.budget.Release(zstdWindow)
	}
	decoded, err := decode(in.Body, encoding)
	if err != nil {
		return err
	}
	defer decoded.Close()
	_, err = io.Copy(b, decoded)
	return err
}

func decode(body io.ReadCloser, encoding string) (io.ReadCloser, error) {
	switch encoding {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	case "zstd":
		decoder, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, refuse(http.StatusUnsupportedMediaType, "a body in this Content-Encoding cannot be redacted; use gzip, deflate, zstd or none")
}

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

func (s sender) CloseWrite() error { return loopback.CloseWrite(s.Conn) }

func (s sender) NetConn() net.Conn { return s.Conn }

func (g *Gateway) flush() {
	ctx, cancel := context.WithTimeout(g.work.ctx, flushPatience)
	defer cancel()
	_ = g.sending.Acquire(ctx, maxConnections) // The rest is cut off.
	// These end with their clients, but for the renewal of a login, which is lost if its reply is.
	ctx, cancel = context.WithTimeout(g.work.ctx, dialTimeout)
	defer cancel()
	_ = g.wrapped.Acquire(ctx, maxConnections)
}
