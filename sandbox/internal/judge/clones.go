package judge

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// guardInTree judges a guarded name again, as it may lie in a work tree of the unit's making.
//
// In a repository of the unit's own, the default patterns are lifted, and repos.Tracker.Left looks at what came of that.
// In a worktree of the user's repository, and at a path that git would run, the refusal stands and names its Tree.
// Package follow then lets in what is a copy of the user's.
func (q *question) guardInTree(n *name, r mounts.Refusal) (mounts.Refusal, bool) {
	if r.Kind == mounts.Pin || r.Tree == "" && !strings.HasPrefix(r.Rule.Pattern, "**/") {
		return r, true
	}
	held, holds := q.repos.At(q.plan, n.Path).Refusal()
	if holds {
		r = held
	}
	top := q.repos.UnitsTree(r)
	if top == "" || holds && (top != r.Tree || r.Via == "") {
		r.Tree = ""
		return r, true
	}
	r.Tree = top
	switch {
	case q.Op == fileop.Remove, q.MakesDir(), q.Op == fileop.Alter && n.Type == unix.DT_DIR:
		return r, false
	case holds || !q.repos.HasOwnRepo(q.plan, top):
		return r, true
	}
	q.decision.noted = true
	isDefault := r.Kind == mounts.Protect && r.Rule.Origin.Source == policy.DefaultSource
	return r, !isDefault && writerOf(q.Change) != repos.ItsGit
}

// rereads says whether git is reading a hidden file that it has checked out in a work tree of the unit's.
// It would take an empty one for changed, and the unit learns nothing that "git show" would not tell it.
func (q *question) rereads() bool {
	return q.Look(q.files) == nil && q.repos.Writer(q.ID) == repos.ItsGit && command.Of(q.Caller.Argv()) != ""
}

func writerOf(c *fileop.Change) repos.Writer {
	makesNew := c.Op == fileop.Symlink || c.Op == fileop.Open && c.Flags&unix.O_EXCL != 0
	if makesNew && command.ChecksOut(c.Caller.Argv()) {
		return repos.ItsGit
	}
	return repos.ItsOther
}

// noteWritten tells the tracker of each link, and of each file that a rule matches and the unit has been let write.
func (j *Judge) noteWritten(plan *mounts.Plan, c *fileop.Change, d *Decision) {
	movesLink := c.From != nil && c.From.Type == unix.DT_LNK
	if c.Op != fileop.Symlink && !movesLink && !d.noted || c.Op == fileop.Alter || c.Op == fileop.Remove || c.MakesDir() {
		return
	}
	at := plan.At(c.Path)
	if _, bind := at.Host(); at.IsUsers() {
		j.repos.AddWritten(&c.Entry, bind, writerOf(c))
		if c.Exchanges() {
			j.repos.AddWritten(c.From, bind, repos.ItsOther)
		}
	}
}

// checkNewTree judges the arrival of a .git. Until now the unit could put anything at the names that it gives a meaning.
func (q *question) checkNewTree() error {
	if !q.plan.GuardsGit() || !rules.Is(q.Name, ".git") || !q.Creates() {
		return nil
	}
	if err := q.Look(q.files); err != nil || q.Type != 0 {
		return err
	}
	dir, kind := filepath.Dir(q.Path), mounts.Checkout
	if q.MakesDir() || q.From != nil && q.From.Type == unix.DT_DIR {
		kind = mounts.OwnRepo
	} else if repos.AmongPackages(q.plan, dir) {
		kind = mounts.Linked
	}
	at := q.repos.At(q.plan, dir)
	if err := checkOutside(at, kind); err != nil {
		return err
	}
	return q.checkVacant(fileop.At(dir), at.Bare().AsTop(kind))
}

func checkOutside(top mounts.Place, kind mounts.Tree) error {
	if r, open := top.Outside(kind); open {
		return &Refusal{Refusal: r, Path: r.Top, Detail: r.Via + " would lead git here from the new work tree; make that path absolute"}
	}
	return nil
}

// checkVacant refuses if anything protected stands below a directory.
func (q *question) checkVacant(dir *fileop.Entry, at mounts.Place) error {
	if !at.Live() {
		return nil
	}
	return q.files.List(dir, func(entry *fileop.Entry) error {
		next := at.Step(entry.Name)
		r, guarded := next.Refusal()
		switch {
		case guarded && r.Kind == mounts.Protect:
			return &Refusal{Refusal: r, Path: entry.Path, Detail: "a .git would make this a protected path of a work tree; move it away first"}
		case entry.Type == unix.DT_LNK && at.Leads(entry.Name):
			return refuseWay(q.plan, entry.Path)
		case entry.Type == unix.DT_DIR:
			return q.checkVacant(entry, next)
		}
		return nil
	})
}

// adopt marks a git directory or a .git file as the unit's, and its work tree too if that is unused.
func (j *Judge) adopt(plan *mounts.Plan, path string) {
	workTree := filepath.Dir(path)
	if rules.Is(filepath.Base(path), ".git") && j.isUnused(plan, fileop.At(workTree)) {
		j.repos.AddClone(workTree)
	}
	j.repos.AddRepo(path)
}

// isUnused says whether a directory holds only its .git, or is new and holds nothing that is guarded.
func (j *Judge) isUnused(plan *mounts.Plan, dir *fileop.Entry) bool {
	if dir.Path == plan.Workspace() || dir.Look(j.files) != nil {
		return false
	}
	at := j.repos.At(plan, dir.Path)
	stays := move{Judge: j, plan: plan, toPath: dir.Path, from: at, to: at, depth: commonDepth}
	return nil == j.files.List(dir, func(entry *fileop.Entry) error {
		next := stays.step(entry)
		_, guarded := next.from.Refusal()
		switch {
		case rules.Is(entry.Name, ".git"):
			return nil
		case guarded || !j.repos.IsNew(dir.Info):
			return unix.ENOTEMPTY
		case entry.Type == unix.DT_DIR:
			return next.check(entry)
		}
		return nil
	})
}
