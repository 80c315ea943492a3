package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/policy"
)

// Limits bound one fetch or push.
type Limits struct {
	// Answer is how long a remote may take to begin, and Silence how long it may pause after that.
	Answer, Silence time.Duration
	// Judging bounds the receiving and checking of a push, and Pack its size.
	Judging time.Duration
	Pack    int64
	// Held bounds all the objects of Git LFS that wait for a push.
	Held int64
}

// UsualLimits are those that the manual states.
func UsualLimits() Limits {
	return Limits{Answer: 30 * time.Second, Silence: 2 * time.Minute, Judging: 10 * time.Minute, Pack: 2 << 30, Held: 20 << 30}
}

const (
	// maxConnections are served at once, and maxJudged of them may be filling the disk with a pack.
	maxConnections = 64
	maxJudged      = 2
)

// Outcome is one ref that a unit pushed, or tried to.
type Outcome struct {
	Remote, Ref, Commit string
	// WorkTree is the one whose remote it is.
	WorkTree string
}

// Observer hears what a unit does. Its methods are called concurrently.
type Observer interface {
	Fetched(remote, host string)
	// Pushed says how the branch was moved.
	Pushed(o Outcome, how string)
	Refused(Outcome, *Refusal)
	// Redact is applied to all text for the unit.
	Redact(string) string
}

// Options describe one unit's remotes.
type Options struct {
	// Site has the user whose git is used. Its Writable lists all that the unit can write at the start, and Writable by now.
	Site     history.Site
	Writable func() []string
	// Repos begins with the workspace's own.
	Repos []Repo
	// Dir is a directory that the unit has, read-only, at Shown. Program is the unit's path of one that calls Helper.
	Dir, Shown, Program string
	Checker             Checker
	Observer            Observer
	Limits              Limits
	// Managed bounds the hosts and the branches. It may be nil.
	Managed *policy.Managed
}

// Server does the fetching and pushing of one unit. It lets it push nothing until AllowPush is called.
type Server struct {
	Options
	places   *places
	branches branches
	held     held
	// scratch holds our own repositories.
	scratch string
	// reading is held while a submodule's addresses are read.
	reading sync.Mutex
	judging chan struct{}

	listener *os.File
	cancel   context.CancelFunc
	serving  sync.WaitGroup
}

// Serve leads the unit's git to the host from now on, until Close.
func Serve(ctx context.Context, o Options) (_ *Server, err error) {
	s := &Server{Options: o, judging: make(chan struct{}, maxJudged)}
	if s.places, err = findPlaces(ctx, o.Site, o.Repos); err != nil {
		return nil, err
	}
	if s.scratch, err = os.MkdirTemp(o.Site.Unit.Path(state.ScratchDir), "git"); err != nil {
		return nil, err
	}
	s.held.dir = filepath.Join(s.scratch, "lfs")
	if s.listener, err = wire.Listen(filepath.Join(o.Dir, socketName)); err != nil {
		return nil, err
	}
	ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if err := s.show(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.serving.Go(func() { s.accept(ctx) })
	return s, nil
}

// Empty says that there is no remote to reach.
func (s *Server) Empty() bool {
	s.places.mu.Lock()
	defer s.places.mu.Unlock()
	return len(s.places.all) == 0
}

// Close ends all that is under way.
func (s *Server) Close() error {
	s.cancel()
	_ = s.listener.Close() // It has been if accepting failed.
	s.serving.Wait()
	return os.RemoveAll(s.scratch)
}

func (s *Server) accept(ctx context.Context) {
	defer s.listener.Close() // So that those who ask are refused, and do not wait.
	room := make(chan struct{}, maxConnections)
	for {
		room <- struct{}{}
		socket, _, err := wire.Accept(s.listener)
		if err != nil {
			return
		}
		s.serving.Go(func() {
			defer func() { <-room }()
			defer socket.Close()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })
			c := newChannel(socket, io.Discard)
			if err := s.serve(ctx, c); err != nil {
				_ = c.put(frameError, []byte(s.Observer.Redact(err.Error()))) // The unit may be gone.
			}
		})
	}
}

func (s *Server) serve(ctx context.Context, c *channel) error {
	r, err := receive[request](c)
	if err != nil {
		return err
	}
	p := s.find(ctx, r)
	switch {
	case r.Service == probing:
		return send(c, p != nil)
	case p == nil:
		return errors.New("the supervisor reaches only the remotes that the repository had when the unit started")
	case r.Service == uploading:
		return s.held.receive(c, s.Limits.Held)
	case r.Service == pushing && p.pushTo == nil:
		return fmt.Errorf("the supervisor cannot reach the address that %s pushes to", s.label(p))
	case r.Service == pushing:
		p = p.pushTo
	}
	t, err := s.newTrip(ctx, p, c)
	if err != nil {
		return fmt.Errorf("%s: %w", s.label(p), err)
	}
	defer t.close()
	switch r.Service {
	case fetching:
		err = t.fetch()
	case pushing:
		err = t.push()
	case downloading:
		err = t.download()
	default:
		err = errOutOfTurn
	}
	if err != nil {
		return fmt.Errorf("%s: %s", s.label(p), t.conceal(cmp.Or(context.Cause(ctx), err).Error()))
	}
	return nil
}

func (s *Server) label(p *place) string { return p.label(string(p.top.Workspace)) }
