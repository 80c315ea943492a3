package enforce

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// settling is how long a file that the host has just made beside a guarded one
// is kept from the unit. Editors save by writing such a file and renaming it,
// and a unit that got at it in between would choose what the guarded name holds.
const settling = 250 * time.Millisecond

// tooFresh is how much longer a call must wait.
type tooFresh time.Duration

func (tooFresh) Error() string { return "the host may be saving this file" }

// freshFiles are the paths beside guarded ones that the unit itself has just made.
type freshFiles struct {
	mu   sync.Mutex
	made map[string]time.Time
}

func (f *freshFiles) check(c *Change) error {
	for _, entry := range c.entries() {
		if _, holds := entry.parent.Holds(); !holds || entry == &c.Entry && c.creates() && c.Op != Rename || c.GitDir != "" {
			continue
		}
		if err := entry.look(); err != nil {
			return err
		}
		left := settling - time.Since(time.Unix(0, entry.info.Born))
		if entry.Type == unix.DT_REG && left > 0 && left <= settling+time.Second && !f.has(entry.Path) {
			return tooFresh(min(left, settling))
		}
		// The host may make its file between this look and the rename.
		if c.Op == Rename && entry.Type == 0 && entry == &c.Entry && c.Flags == 0 {
			c.Flags = unix.RENAME_NOREPLACE
		}
	}
	return nil
}

func (f *freshFiles) has(path string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.made[path]) < 2*settling
}

func (f *freshFiles) note(c *Change) {
	_, holds := c.parent.Holds()
	if !holds && c.Op != Rename {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.Op == Rename && c.Flags&unix.RENAME_EXCHANGE == 0 {
		delete(f.made, c.From.Path)
	}
	switch {
	case c.Op == Remove:
		delete(f.made, c.Path)
	case holds && c.creates():
		if f.made == nil {
			f.made = map[string]time.Time{}
		}
		if f.made[c.Path] = time.Now(); len(f.made)%4096 == 0 {
			maps.DeleteFunc(f.made, func(_ string, at time.Time) bool { return time.Since(at) > 2*settling })
		}
	}
}
