package journal

import (
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

// notes are the changes to guarded names that this unit was allowed.
type notes struct {
	mu     sync.Mutex
	byPath map[string]note
}

type note struct {
	actor audit.Actor
	at    time.Time
	// file is what the change left at the path, once that is known.
	file *safefs.ID
}

// Note says that a guarded path of the host is about to be changed for this unit.
func (j *Journal) Note(host string, actor audit.Actor) {
	j.add(host, changed)
	j.notes.mu.Lock()
	defer j.notes.mu.Unlock()
	j.notes.byPath[host] = note{actor: actor, at: time.Now()}
}

// Settle remembers what the noted changes left, so that a later change by the host is told from them.
func (j *Journal) Settle() {
	j.notes.mu.Lock()
	defer j.notes.mu.Unlock()
	for path, n := range j.notes.byPath {
		if n.file == nil && n.actor == audit.ByGit {
			info, _ := safefs.Stat(unix.AT_FDCWD, path) // It may have been removed.
			n.file = &info.ID
			j.notes.byPath[path] = n
		}
	}
}

func (j *Journal) noted(host string, since time.Time) (audit.Actor, bool) {
	j.notes.mu.Lock()
	defer j.notes.mu.Unlock()
	for path := host; path != "/"; path = filepath.Dir(path) {
		n, ok := j.notes.byPath[path]
		if !ok {
			continue
		}
		// A look that began during the change has seen only a part of it.
		if n.file == nil {
			return n.actor, n.actor == audit.ByGit || !n.at.Before(since)
		}
		info, _ := safefs.Stat(unix.AT_FDCWD, path)
		return n.actor, info.ID == *n.file && n.at.After(since.Add(-time.Second))
	}
	return "", false
}

// Actor says who has changed a path of the host since a time. If it was
// another unit, the second result is its ID.
func (j *Journal) Actor(host string, since time.Time) (audit.Actor, string) {
	other, certain := j.blame(host, since)
	if other != "" && certain {
		return audit.ByUnit, other
	}
	if actor, ok := j.noted(host, since); ok {
		return actor, ""
	}
	if !certain || !j.Complete && j.covers(host) {
		return audit.ByUnknown, ""
	}
	return audit.ByHost, ""
}
