package follow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/internal/git/history"
)

const (
	// lastWord is how long a server may take to move a branch after the unit has hung up.
	lastWord = time.Second
	// maxAsked bounds the remotes that are asked before one connection.
	maxAsked = 8
)

// server counts the unit's connections to one remote. A visit lasts from the first until after the last.
type server struct {
	*history.Server
	ask bool

	mu       sync.Mutex
	visiting bool
	open     int
}

func (w *Watch) findServers() (servers []*server, err error) {
	for _, dir := range w.dirs {
		repo, err := w.site.Open(w.policy.Workspace, dir)
		if err != nil {
			return nil, err
		} else if repo == nil {
			continue
		}
		found, err := repo.Servers()
		if err != nil {
			return nil, err
		}
		for _, s := range found {
			servers = append(servers, &server{Server: s, ask: len(servers) < maxAsked})
		}
	}
	return servers, nil
}

// Visit must come before each connection of the unit to a host, and done after it.
// What a remote there gains meanwhile vouches for nothing, since the unit may have pushed it.
// An empty host stands for all. After an error the connection must not be made.
func (w *Watch) Visit(host string) (done func(), err error) {
	servers, err := w.servers()
	var arriving errgroup.Group
	var reached []*server
	for _, s := range servers {
		if s.MayBe(host) {
			reached = append(reached, s)
			arriving.Go(func() error { return s.enter(w.ctx) })
		}
	}
	done = func() {
		for _, s := range reached {
			w.leaving.Go(func() { s.leave(context.WithoutCancel(w.ctx)) })
		}
	}
	if err == nil {
		err = arriving.Wait()
	}
	if err != nil {
		done()
		return nil, fmt.Errorf("cannot note that the unit reaches a repository's server: %w", err)
	}
	return done, nil
}

func (s *server) enter(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open++
	if !s.visiting {
		err = s.Arrive(ctx, s.ask)
		s.visiting = err == nil
	}
	return err
}

func (s *server) leave(ctx context.Context) {
	time.Sleep(lastWord)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if s.open == 0 && s.visiting {
		s.visiting = false
		_ = s.Leave(ctx, s.ask) // The visit then stays open, which only doubts more.
	}
}
