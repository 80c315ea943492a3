// Package judge decides what becomes of each change that a unit asks for.
//
// A mount guards a file, and not its name. The judge guards names: it decides
// from the change, the plan and a read-only view of the files. It changes
// nothing. Package broker makes the calls, and package guard keeps the mounts.
//
// The adversary is the unit. The caller keeps it from renaming or linking
// between a decision and its effect; see Exclusive.
package judge

import (
	"cmp"
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
)

// Judge serves one unit. It is safe for concurrent use.
type Judge struct {
	files     fileop.Files
	repos     *repos.Tracker
	fresh     freshFiles
	configs   configs
	recent    directories
	surveyors surveyors
}

// New makes a judge that knows of no change yet.
func New(files fileop.Files, tracker *repos.Tracker, host Host) *Judge {
	return &Judge{
		files: files, repos: tracker,
		fresh:   freshFiles{now: time.Now, made: map[string]time.Time{}, seen: map[string]time.Time{}},
		configs: configs{host: host, byPath: map[string]*configFile{}},
	}
}

// Exclusive says whether a change must be judged and made while no other is. Those are
// the ones that can give other names a new meaning: renames, links and git's own names.
// So is the binding of a socket, whose path is looked up a second time.
func Exclusive(c *fileop.Change) bool {
	switch {
	case c.Op == fileop.Read:
		return false
	case c.Op == fileop.Rename, c.Op == fileop.Link, c.Op == fileop.Make && c.Mode == unix.S_IFSOCK, c.Op == fileop.Open && c.Dir < 0:
		return true
	}
	return rules.IsGitName(c.Name)
}

// Decide judges a change whose entries have their Path. It fills in their Host.
func (j *Judge) Decide(plan *mounts.Plan, c *fileop.Change) Decision {
	q := question{Judge: j, plan: plan, Change: c, decision: Decision{Action: Allow}}
	q.to = j.place(plan, &c.Entry)
	if c.From != nil {
		q.from = j.place(plan, c.From)
	}
	err := q.check()
	if surveyor, ok := errors.AsType[*Surveyor](err); ok {
		return Decision{Action: Survey, Surveyor: surveyor}
	}
	j.surveyors.note(c)
	if err == nil {
		return q.decision
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		if changesNothing(c) {
			return Decision{Action: Fail} // With no error, the call succeeds and is not made.
		}
		errno := cmp.Or(c.FailsAnyway(j.files, refusal.Kind == mounts.Pin), unix.EROFS)
		return Decision{Action: Refuse, Refusal: refusal, Err: errno, Shared: q.to.shared()}
	}
	if wait, ok := errors.AsType[tooFresh](err); ok {
		return Decision{Action: Wait, Wait: time.Duration(wait)}
	}
	return Decision{Action: Fail, Err: err}
}

// question is one change while it is judged.
type question struct {
	*Judge
	*fileop.Change
	plan     *mounts.Plan
	to, from name
	decision Decision
	// byFile says that it renames to or from a place in a git directory whose files are judged one by one.
	byFile bool
}

// check returns the first reason against the change, and notes in the decision how to make it.
func (q *question) check() error {
	if q.Op == fileop.Read {
		return q.checkRead()
	}
	if err := q.checkNames(); err != nil {
		return err
	}
	if _, guarded := q.to.at.Refusal(); q.Op == fileop.Rename && q.MountRoot && !guarded {
		return q.checkOverwrite()
	}
	// What the unit puts on an overlay is judged when it is applied, and its scratch files never.
	if q.to.bind.Staged || q.Host == "" && (q.From == nil || q.From.Host == "") {
		return nil
	}
	q.decision.Shared = true
	if err := q.checkAccess(); err != nil {
		return err
	}
	if err := q.checkGit(); err != nil {
		return err
	}
	if err := q.checkMove(); err != nil {
		return err
	}
	if err := q.checkNewTree(); err != nil {
		return err
	}
	if err := q.checkLinks(); err != nil {
		return err
	}
	if err := q.checkWhole(); err != nil {
		return err
	}
	return q.checkFresh()
}

// Made tells the judge that a change has been made as it decided.
func (j *Judge) Made(plan *mounts.Plan, c *fileop.Change, d *Decision) {
	if d.adopts != "" {
		j.adopt(plan, d.adopts)
	}
	j.repos.Follow(c)
	j.noteWritten(plan, c, d)
	if d.Reshapes || rules.Is(c.Name, ".git") {
		j.recent.forget()
	}
	j.configs.follow(c)
	j.fresh.note(c, d.besideGuard)
}

// name is an entry, with what the plan says of it.
type name struct {
	*fileop.Entry
	parent, at mounts.Place
	bind       mounts.Bind
	// founds says that its arrival makes its directory a repository.
	founds bool
	// plain says that nothing on the way to it means anything to git.
	plain bool
}

// shared says whether a change to the name reaches the host at once.
func (n *name) shared() bool { return n.Host != "" && !n.bind.Staged }

// names lists the names in the change, the source first.
func (q *question) names() []*name {
	if q.From != nil {
		return []*name{&q.from, &q.to}
	}
	return []*name{&q.to}
}

func (j *Judge) place(plan *mounts.Plan, entry *fileop.Entry) name {
	if entry.Path == "" {
		return name{Entry: entry, parent: plan.At("/"), at: plan.At("/")}
	}
	path := filepath.Dir(entry.Path)
	dir := j.directory(plan, path)
	n := name{Entry: entry, parent: j.repos.Enter(plan, dir.at, path, entry.Name)}
	n.at = n.parent.Entry(entry.Name)
	n.plain = dir.plain && !rules.IsGitName(entry.Name) && entry.Name != "packed-refs"
	entry.Host, n.bind = n.at.Host()
	return n
}
