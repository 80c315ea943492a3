package judge

import (
	"hash/maphash"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
)

// remembered is how long a directory is taken to lie in the same work tree. Nothing says when the host makes one.
const remembered = 100 * time.Millisecond

// directories are those that were looked up lately. Changes come in runs.
type directories struct {
	slots [512]atomic.Pointer[directory]
	// shapes counts the times that the unit may have made, moved or removed a work tree.
	shapes atomic.Uint64
}

type directory struct {
	plan   *mounts.Plan
	shapes uint64
	found  time.Time
	path   string
	at     mounts.Place
	plain  bool
	// sieve is made when a file is first read there.
	sieve func() mounts.Sieve
}

var slotSeed = maphash.MakeSeed()

func (d *directories) forget() { d.shapes.Add(1) }

func (j *Judge) directory(plan *mounts.Plan, path string) *directory {
	shapes := j.recent.shapes.Load()
	slot := &j.recent.slots[maphash.String(slotSeed, path)%uint64(len(j.recent.slots))]
	dir := slot.Load()
	if dir != nil && dir.plan == plan && dir.shapes == shapes && dir.path == path && time.Since(dir.found) < remembered {
		return dir
	}
	path = strings.Clone(path)
	dir = &directory{plan: plan, shapes: shapes, path: path}
	if path == "/" {
		dir.found, dir.at, dir.plain = time.Now(), plan.At(path), true
	} else {
		parent, name := j.directory(plan, filepath.Dir(path)), filepath.Base(path)
		dir.found, dir.at = parent.found, j.repos.Enter(plan, parent.at, parent.path, name).Step(name)
		dir.plain = parent.plain && !rules.IsGitName(name) && !plan.HasRepo(path)
	}
	dir.sieve = sync.OnceValue(func() mounts.Sieve { return dir.at.Sieve() })
	slot.Store(dir)
	return dir
}
