package enforce

import (
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/journal"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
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

// Note says that the supervisor is about to change a guarded path of the host for this unit.
func (e *Enforcer) Note(host string, actor audit.Actor) {
	e.journal.Add(host, journal.Changed)
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	if e.notes.byPath == nil {
		e.notes.byPath = map[string]note{}
	}
	e.notes.byPath[host] = note{actor: actor, at: time.Now()}
}

// settleNotes remembers what the noted changes left, so that a later change by the host is told from them.
func (e *Enforcer) settleNotes() {
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	for path, n := range e.notes.byPath {
		if n.file == nil && n.actor == audit.ByGit {
			info, _ := safefs.Stat(unix.AT_FDCWD, path) // It may have been removed.
			n.file = &info.ID
			e.notes.byPath[path] = n
		}
	}
}

func (e *Enforcer) noted(host string, since time.Time) (audit.Actor, bool) {
	e.notes.mu.Lock()
	defer e.notes.mu.Unlock()
	for path := host; path != "/"; path = filepath.Dir(path) {
		n, ok := e.notes.byPath[path]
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
func (e *Enforcer) Actor(host string, since time.Time) (audit.Actor, string) {
	other, certain := e.journal.Blame(host, since)
	if other != "" && certain {
		return audit.ByUnit, other
	}
	if actor, ok := e.noted(host, since); ok {
		return actor, ""
	}
	if !certain || !e.o.Brokered && slices.ContainsFunc(e.exposed(), func(dir string) bool { return safefs.Within(dir, host) }) {
		return audit.ByUnknown, ""
	}
	return audit.ByHost, ""
}

func (e *Enforcer) changeEvent(kind audit.Kind, host string, rule policy.Rule, since time.Time) audit.Event {
	event := audit.Event{Kind: kind, Source: audit.FromWatch, Path: host, Rule: rule.Pattern, Origin: rule.Origin.String()}
	event.Actor, event.By = e.Actor(host, since)
	return event
}
