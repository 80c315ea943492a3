package keeper

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/stall"
)

// maxSpares is how many kinds of container have a spare. Each service of a unit is a kind of its own.
const maxSpares = 8

// kind stands for all containers that are the same in every detail.
type kind [sha256.Size]byte

func kindOf(c *Container) kind {
	encoded, _ := json.Marshal(c) // It holds only text and numbers. Unlike gob, JSON sorts maps.
	return sha256.Sum256(encoded)
}

// spare is a blank task that waits for its one unit.
type spare struct {
	*task
	kind kind
	// made is closed when the creation has ended, with err.
	made chan struct{}
	err  error
}

// pool holds a spare of each kind of container that was lately asked for, so
// that a start need not wait for containerd and runc.
type pool struct {
	keeper *keeper

	mu     sync.Mutex
	spares []*spare // oldest first
	closed bool
}

// take returns a spare that nobody else will get, or nil.
func (p *pool) take(c *Container) *task {
	wanted := kindOf(c)
	p.mu.Lock()
	i := slices.IndexFunc(p.spares, func(s *spare) bool { return s.kind == wanted })
	if i < 0 {
		p.mu.Unlock()
		return nil
	}
	s := p.spares[i]
	p.spares = slices.Delete(p.spares, i, i+1)
	p.mu.Unlock()
	<-s.made
	if s.err != nil || !s.waits() {
		p.discard(s)
		return nil
	}
	return s.task
}

// waits says whether the task's init and its shim are alive, and not stopped. Containerd kills the init of a dead shim.
func (t *task) waits() bool {
	init := stall.Look(int(t.task.Pid()))
	now, err := os.Stat(fmt.Sprintf("/proc/%d/ns/mnt", init.PID))
	then, _ := t.namespace.Stat()
	return init.Sound && init.Parent == t.shim && stall.Look(t.shim).Sound && err == nil && os.SameFile(now, then)
}

// refill starts to make a spare, unless there is one.
func (p *pool) refill(c *Container) {
	s := &spare{kind: kindOf(c), made: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || slices.ContainsFunc(p.spares, func(other *spare) bool { return other.kind == s.kind }) {
		return
	}
	s.task = p.keeper.newTask(sparePrefix(p.keeper.dir) + strings.ToLower(rand.Text()[:10]))
	p.spares = append(p.spares, s)
	if len(p.spares) > maxSpares {
		p.discard(p.spares[0])
		p.spares = slices.Delete(p.spares, 0, 1)
	}
	go func() {
		defer close(s.made)
		if s.err = s.create(c); s.err != nil {
			log.Printf("make a spare task: %v", s.err)
		}
	}()
}

func (p *pool) discard(s *spare) {
	p.keeper.deleting.Go(func() {
		<-s.made
		s.delete()
	})
}

func (p *pool) ids() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	ids := []string{}
	for _, s := range p.spares {
		ids = append(ids, s.id)
	}
	return ids
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.spares {
		p.discard(s)
	}
	p.spares, p.closed = nil, true
}
