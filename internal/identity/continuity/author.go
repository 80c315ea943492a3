package continuity

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/safefs"
)

// author is who made a change.
type author struct {
	actor audit.Actor
	// unit is the ID of another unit, if that made it.
	unit string
	// allowed says that the operator had unprotected the file for this unit.
	allowed bool
}

var (
	byUnknown = author{actor: audit.ByUnknown}
	byHost    = author{actor: audit.ByHost}
)

// graver returns whichever of two authors is more cause for concern.
func graver(a, b author) author {
	weight := func(a author) int {
		switch {
		case a.allowed:
			return 2
		case a.actor == audit.ByUnit && a.unit == "":
			return 5
		}
		return map[audit.Actor]int{"": -1, audit.ByGit: 1, audit.ByUnit: 3, audit.ByUnknown: 4}[a.actor]
	}
	if weight(b) > weight(a) {
		return b
	}
	return a
}

// blame says who made the changes since the last look. The gravest one decides.
func (c *Checker) blame(now observation) author {
	var by author
	files := receipt.Files(c.seen.State, now.State)
	for _, file := range files {
		one := byUnknown
		if c.actor != nil {
			// Not since the last look: a writer may have opened the file long before it wrote.
			since := cmp.Or(c.changed[file.Path], c.began)
			host := filepath.Join(c.agent.policy.Workspace, file.Name())
			one.actor, one.unit = c.actor(host, since)
			one.actor = cmp.Or(one.actor, audit.ByUnknown)
			if target, ok := c.unprotectedAt(host); ok {
				one = c.authorOfUnprotected(target, since)
			}
		}
		by = graver(by, one)
	}
	for _, file := range files {
		c.changed[file.Path] = now.time
	}
	return cmp.Or(by, byUnknown)
}

// unprotectedAt returns the unprotected path that a facet's file is, or leads to.
func (c *Checker) unprotectedAt(host string) (string, bool) {
	if c.unprotected == nil {
		return "", false
	}
	if c.unprotected(host) {
		return host, true
	}
	target := safefs.Trace(host).Path
	return target, c.unprotected(target)
}

func (c *Checker) authorOfUnprotected(host string, since time.Time) author {
	actor, unit := c.actor(host, since)
	return author{actor: actor, unit: unit, allowed: unit == "" && (actor == audit.ByUnit || actor == audit.ByUnknown)}
}

// cameWithAUnit says whether a new file is for the check of paths to judge, and no change of identity: it lies in
// a unit's clone, or in a new directory where a unit without a broker works. InRepo says that a nested repository holds it.
func (c *Checker) cameWithAUnit(name string, inRepo bool) bool {
	if c.actor == nil {
		return false
	}
	host, file := filepath.Join(c.agent.policy.Workspace, name), filepath.Join(c.agent.workspace(), name)
	if c.cloned != nil && c.cloned(host) {
		return true
	}
	// The unit may have taken its clone away since the file was found.
	if _, err := os.Lstat(file); safefs.Gone(err) {
		return true
	}
	actor, _ := c.actor(host, c.began)
	return actor == audit.ByUnit && inRepo || actor == audit.ByUnknown && safefs.Trace(filepath.Dir(file)).Info.Born >= c.began.UnixNano()
}

// excuses says that the change is the user's own business. With no identity
// declared, the instruction files belong to the person at the keyboard.
func (c *Checker) excuses(by author) bool {
	return !c.agent.policy.Identity.Declared && c.expect == "" && (by.actor == audit.ByHost || by.actor == audit.ByGit || by.allowed)
}

// phrase ends a sentence on a change. It is empty if the author is unknown.
func (a author) phrase() string {
	if words := audittext.Actor(a.actor, a.unit); a.actor != audit.ByUnknown && words != "" {
		if a.allowed {
			words += ", as you had allowed"
		}
		return " by " + words
	}
	return ""
}
