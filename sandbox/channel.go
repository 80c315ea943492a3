package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/unitinit"
)

// ErrInitGone says that the unit ended with no word from its init: it was killed.
var ErrInitGone = errors.New("the unit was killed")

// channel is the supervisor's end of its connection to the init.
type channel struct {
	conn   *wire.Conn[unitinit.Request, unitinit.Reply]
	closed chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan answer
}

type answer struct {
	unitinit.Reply
	file *os.File
}

func newChannel(socket *os.File) *channel {
	c := &channel{
		conn:   wire.New[unitinit.Request, unitinit.Reply](socket),
		closed: make(chan struct{}), waiting: map[uint64]chan answer{},
	}
	go c.receive()
	return c
}

func (c *channel) receive() {
	defer close(c.closed)
	for {
		reply, files, err := c.conn.Receive()
		if err != nil {
			return
		}
		a := answer{Reply: reply}
		if len(files) > 0 {
			a.file = files[0]
		}
		c.mu.Lock()
		select {
		case c.waiting[reply.ID] <- a:
		default:
		}
		c.mu.Unlock()
	}
}

// call returns the first reply. After a Spawn that worked, next returns the second.
func (c *channel) call(ctx context.Context, request unitinit.Request, files ...*os.File) (answer, error) {
	c.mu.Lock()
	c.lastID++
	request.ID = c.lastID
	c.waiting[request.ID] = make(chan answer, 2)
	c.mu.Unlock()
	if c.conn.Send(request, files...) != nil {
		return answer{}, ErrInitGone
	}
	return c.next(ctx, request.ID, request.Spawn == nil)
}

func (c *channel) next(ctx context.Context, id uint64, last bool) (a answer, err error) {
	c.mu.Lock()
	answers := c.waiting[id]
	c.mu.Unlock()
	select {
	case a = <-answers:
	case <-ctx.Done():
		return a, ctx.Err()
	case <-c.closed:
		if len(answers) == 0 {
			return a, ErrInitGone
		}
		a = <-answers
	}
	if a.Error != "" {
		err = initError{a.Error, a.Errno}
		a.file.Close()
	}
	if last || err != nil {
		c.mu.Lock()
		delete(c.waiting, id)
		c.mu.Unlock()
	}
	return a, err
}

// initError is a failure in the init, with the errno behind it if there was one.
type initError struct {
	text  string
	errno syscall.Errno
}

func (e initError) Error() string { return e.text }

func (e initError) Unwrap() error {
	if e.errno == 0 {
		return nil
	}
	return e.errno
}

func (c *channel) close() {
	c.conn.Close()
	<-c.closed
}

// Socket makes a socket in the unit's network, as socket(2) would there. It
// stays in that network, whoever holds it. The box must have been guarded.
func (b *Box) Socket(ctx context.Context, family, kind, protocol int) (*os.File, error) {
	if family != unix.AF_NETLINK || protocol != unix.NETLINK_NETFILTER {
		return b.socket(ctx, family, kind, protocol)
	}
	if b.netfilter == nil {
		return nil, cmp.Or(b.netfilterErr, errors.ErrUnsupported)
	}
	fd, err := unix.FcntlInt(b.netfilter.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "netfilter"), nil
}

func (b *Box) socket(ctx context.Context, family, kind, protocol int) (*os.File, error) {
	a, err := b.channel.call(ctx, unitinit.Request{Socket: &unitinit.Socket{Family: family, Type: kind, Protocol: protocol}})
	return a.file, err
}
