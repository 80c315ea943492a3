package outbox

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/program"
	"agent-supervisor/internal/safefs"
)

// Patience bounds one attempt.
const Patience = 15 * time.Second

// Sender delivers in the background, and retries until it is closed.
type Sender struct {
	host   program.Host
	ctx    context.Context
	cancel context.CancelFunc
	// fresh counts the first rounds that are worth waiting for.
	fresh, all sync.WaitGroup
	sent       []string
}

// NewSender returns a sender that finds webhook secrets and programs on the host.
func NewSender(host program.Host) *Sender {
	s := &Sender{host: host}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Send starts on the items, each party's in order. Unless urgent, Close does
// not wait for a party that failed a moment ago.
func (s *Sender) Send(items []Item, key ed25519.PrivateKey, urgent bool) {
	queues := map[string][]Item{}
	for _, item := range items {
		// An address that is gone for good must not hold up the party's new one.
		line := item.Message.Party + "\x00" + item.To.String()
		queues[line] = append(queues[line], item)
		if !slices.Contains(s.sent, item.path) {
			s.sent = append(s.sent, item.path)
		}
	}
	for _, queue := range queues {
		tried := func() {}
		if tries := queue[0].Tries; urgent || time.Since(tries.Last) > tries.pause() {
			s.fresh.Add(1)
			tried = sync.OnceFunc(s.fresh.Done)
		}
		s.all.Go(func() { s.work(queue, key, tried) })
	}
}

func (s *Sender) work(queue []Item, key ed25519.PrivateKey, tried func()) {
	defer tried()
	for len(queue) > 0 {
		if s.attempt(&queue[0], key) == nil {
			queue = queue[1:]
			continue
		}
		tried()
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(queue[0].Tries.pause()):
		}
	}
}

func (s *Sender) attempt(item *Item, key ed25519.PrivateKey) error {
	lock, err := safefs.WaitLock(s.ctx, item.path, safefs.Exclusive)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // another run delivered it
	} else if err != nil {
		return err
	}
	defer lock.Close()
	item.Tries.Count++
	item.note("no answer yet")
	ctx, cancel := context.WithTimeout(s.ctx, Patience)
	defer cancel()
	if err := s.deliver(ctx, item, key); err != nil {
		if ctx.Err() == nil {
			item.note(err.Error())
		}
		return err
	}
	_ = os.Remove(item.triesPath()) // left behind, it means nothing
	return os.Remove(item.path)
}

// Close gives first attempts this long to end, stops, and returns how many of
// its items still wait.
func (s *Sender) Close(grace time.Duration) int {
	defer s.cancel()
	if len(s.sent) == 0 {
		return 0
	}
	waitAtMost(&s.fresh, grace)
	s.cancel()
	waitAtMost(&s.all, 100*time.Millisecond) // for a command to be killed
	return len(slices.DeleteFunc(s.sent, func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	}))
}

func waitAtMost(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() { group.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
