package journal

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

// notes are the changes to guarded names that were made for git in this unit. It is allowed no others.
type notes struct {
	mu     sync.Mutex
	byPath map[string]note
}

type note struct {
	actor audit.Actor
	// left is what the change left at the path. It is nil until the change is complete.
	left *state
}

// state tells what stands at a path from anything that the host could make of it.
type state struct {
	file     safefs.ID
	size     int64
	modified unix.Timespec
}

// stateOf is zero where nothing is.
func stateOf(path string) state {
	info, _ := safefs.Stat(unix.AT_FDCWD, path)
	var stat unix.Stat_t
	if info.Type != unix.DT_DIR {
		_ = unix.Lstat(path, &stat)
	}
	return state{info.ID, stat.Size, stat.Mtim}
}

// Note says that a guarded path of the host is about to be changed for this unit.
func (j *Journal) Note(host string, actor audit.Actor) {
	j.add(host, changed)
	j.notes.mu.Lock()
	defer j.notes.mu.Unlock()
	j.notes.byPath[host] = note{actor: actor}
}

// Settle remembers what the noted changes left, so that a later change by the host is told from them.
func (j *Journal) Settle() {
	j.notes.mu.Lock()
	defer j.notes.mu.Unlock()
	for path, n := range j.notes.byPath {
		if n.left == nil {
			j.notes.byPath[path] = note{n.actor, new(stateOf(path))}
		}
	}
}

// noted says who changed a path, if it is still as a noted change left it.
func (j *Journal) noted(host string) (audit.Actor, bool) {
	j.notes.mu.Lock()
	defer j.notes.mu.Unlock()
	n, ok := j.notes.byPath[host]
	return n.actor, ok && (n.left == nil || *n.left == stateOf(host))
}

// ThisOrHost tells this unit from the host, for a guarded name that the unit has been let change.
func (j *Journal) ThisOrHost(host string, since time.Time) audit.Actor {
	answer := newQuestion(host, since).ask(entry{path: j.handle.Name()})
	return [...]audit.Actor{didNot: audit.ByHost, mayHave: audit.ByUnknown, did: audit.ByUnit}[answer]
}

// Actor says who has changed a path of the host since a time. If it was
// another unit, the second result is its ID.
func (j *Journal) Actor(host string, since time.Time) (audit.Actor, string) {
	other, certain := j.blame(host, since)
	if other != "" && certain {
		return audit.ByUnit, other
	}
	if actor, ok := j.noted(host); ok {
		return actor, ""
	}
	if !certain || !j.Complete && j.covers(host) {
		return audit.ByUnknown, ""
	}
	return audit.ByHost, ""
}
