package continuity

import (
	"cmp"
	"path/filepath"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/receipt"
)

// author is who made a change.
type author struct {
	actor audit.Actor
	// unit is the ID of another unit, if that made it.
	unit string
}

var (
	byUnknown = author{actor: audit.ByUnknown}
	byHost    = author{actor: audit.ByHost}
)

// graver returns whichever of two authors is more cause for concern.
func graver(a, b author) author {
	weight := func(a author) int {
		if a.actor == audit.ByUnit && a.unit == "" {
			return 4
		}
		return slices.Index([]audit.Actor{audit.ByHost, audit.ByGit, audit.ByUnit, audit.ByUnknown}, a.actor)
	}
	if weight(b) > weight(a) {
		return b
	}
	return a
}

// blame says who made the changes since the last look. The gravest one decides.
func (g *Guard) blame(now sight) author {
	var by author
	files := receipt.Files(g.seen.State, now.State)
	for _, file := range files {
		one := byUnknown
		if g.actor != nil {
			// Not since the last look: a writer may have opened the file long before it wrote.
			since := cmp.Or(g.changed[file.Path], g.began)
			one.actor, one.unit = g.actor(filepath.Join(g.agent.policy.Workspace, file.Name()), since)
			one.actor = cmp.Or(one.actor, audit.ByUnknown)
		}
		by = graver(by, one)
	}
	for _, file := range files {
		g.changed[file.Path] = now.time
	}
	return cmp.Or(by, byUnknown)
}

func (g *Guard) unitMade(name string) bool {
	if g.actor == nil {
		return false
	}
	actor, _ := g.actor(filepath.Join(g.agent.policy.Workspace, name), g.began)
	return actor == audit.ByUnit
}

// excuses says that the change is the user's own business. With no identity
// declared, the instruction files belong to the person at the keyboard.
func (g *Guard) excuses(by author) bool {
	return !g.agent.policy.Identity.Declared && g.expect == "" && (by.actor == audit.ByHost || by.actor == audit.ByGit)
}

// phrase ends a sentence on a change. It is empty if the author is unknown.
func (a author) phrase() string {
	if words := (&audit.Event{Actor: a.actor, By: a.unit}).Author(); a.actor != audit.ByUnknown && words != "" {
		return " by " + words
	}
	return ""
}
