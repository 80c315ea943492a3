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

	"agent-supervisor/internal/safefs"
)

// Patience bounds one attempt.
const Patience = 15 * time.Second

// Courier delivers in the background, and retries until it is closed.
type Courier struct {
	lookupEnv func(string) (string, bool)
	ctx       context.Context
	cancel    context.CancelFunc
	// fresh counts the first rounds that are worth waiting for.
	fresh, all sync.WaitGroup
	sent       []string
}

// NewCourier returns a courier that finds webhook secrets with lookupEnv.
func NewCourier(lookupEnv func(string) (string, bool)) *Courier {
	c := &Courier{lookupEnv: lookupEnv}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Send starts on the items, each party's in order. Unless urgent, Close does
// not wait for a party that failed a moment ago.
func (c *Courier) Send(items []Item, key ed25519.PrivateKey, urgent bool) {
	queues := map[string][]Item{}
	for _, item := range items {
		// An address that is gone for good must not hold up the party's new one.
		line := item.Message.Party + "\x00" + item.To.String()
		queues[line] = append(queues[line], item)
		if !slices.Contains(c.sent, item.path) {
			c.sent = append(c.sent, item.path)
		}
	}
	for _, queue := range queues {
		tried := func() {}
		if tries := queue[0].Tries; urgent || time.Since(tries.Last) > tries.pause() {
			c.fresh.Add(1)
			tried = sync.OnceFunc(c.fresh.Done)
		}
		c.all.Go(func() { c.work(queue, key, tried) })
	}
}

func (c *Courier) work(queue []Item, key ed25519.PrivateKey, tried func()) {
	defer tried()
	for len(queue) > 0 {
		if c.attempt(&queue[0], key) == nil {
			queue = queue[1:]
			continue
		}
		tried()
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(queue[0].Tries.pause()):
		}
	}
}

func (c *Courier) attempt(item *Item, key ed25519.PrivateKey) error {
	lock, err := safefs.WaitLock(c.ctx, item.path, safefs.Exclusive)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // another run delivered it
	} else if err != nil {
		return err
	}
	defer lock.Close()
	item.Tries.Count++
	item.note("no answer yet")
	ctx, cancel := context.WithTimeout(c.ctx, Patience)
	defer cancel()
	if err := c.deliver(ctx, item, key); err != nil {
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
func (c *Courier) Close(grace time.Duration) int {
	defer c.cancel()
	if len(c.sent) == 0 {
		return 0
	}
	waitAtMost(&c.fresh, grace)
	c.cancel()
	waitAtMost(&c.all, 100*time.Millisecond) // for a command to be killed
	return len(slices.DeleteFunc(c.sent, func(path string) bool {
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
