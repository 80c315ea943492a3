package continuity

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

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
func (c *Checker) blame(now observation) author {
	var by author
	files := receipt.Files(c.seen.State, now.State)
	for _, file := range files {
		one := byUnknown
		if c.actor != nil {
			// Not since the last look: a writer may have opened the file long before it wrote.
			since := cmp.Or(c.changed[file.Path], c.began)
			one.actor, one.unit = c.actor(filepath.Join(c.agent.policy.Workspace, file.Name()), since)
			one.actor = cmp.Or(one.actor, audit.ByUnknown)
		}
		by = graver(by, one)
	}
	for _, file := range files {
		c.changed[file.Path] = now.time
	}
	return cmp.Or(by, byUnknown)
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
	return !c.agent.policy.Identity.Declared && c.expect == "" && (by.actor == audit.ByHost || by.actor == audit.ByGit)
}

// phrase ends a sentence on a change. It is empty if the author is unknown.
func (a author) phrase() string {
	if words := audittext.Actor(a.actor, a.unit); a.actor != audit.ByUnknown && words != "" {
		return " by " + words
	}
	return ""
}
