package judge

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/policy"
)

// checkGit applies git's rules to the names in a change.
func (q *question) checkGit() error {
	if gone := q.Gone(); gone != nil {
		q.decision.Reshapes = gone.Type == unix.DT_DIR || rules.Is(gone.Name, ".git")
	}
	if q.to.plain && q.From == nil {
		return nil
	}
	var source repos.Part
	for _, n := range q.names() {
		if n.Host == "" {
			continue
		}
		part := q.repos.Find(q.plan, n.bind.Target, n.Path)
		if n == &q.from {
			source = part
		} else if part.Dir != "" && part.Dir != source.Dir && rules.HoldsRefs(source.Name) {
			// A change is charged to one repository, and what happens to the other's refs would be missed.
			return unix.EXDEV
		}
		if part.Dir != "" {
			host, _ := q.plan.At(part.Dir).Host()
			q.decision.CommonDir = repos.Common(host)
		}
		if err := q.checkPart(n, part); err != nil {
			return err
		}
	}
	return nil
}

func (q *question) checkPart(n *name, part repos.Part) error {
	if !q.plan.GuardsGit() {
		return nil
	}
	if part.Dir != "" {
		if err := q.checkRemoval(n, part); err != nil {
			return err
		}
		if err := q.checkInside(n, part); err != nil {
			return err
		}
	} else if r, guarded := n.at.Refusal(); guarded && r.Rule == rules.Config {
		return &Refusal{Refusal: r, Path: n.Path}
	}
	return q.checkShape(n, part)
}

func (q *question) refuse(path string, rule policy.Rule) error {
	return refuse(q.plan, path, rule, "")
}

// checkInside judges a change to an entry of a git directory.
func (q *question) checkInside(n *name, part repos.Part) error {
	linked := q.repos.IsLinked(part.Dir)
	if linked && !q.repos.Owns(q.plan, part.Dir) && !q.plan.HasRepo(part.Dir) && !q.seesWorkTree(part.Dir) {
		return refuse(q.plan, n.Path, rules.Worktree, "worktrees that a unit cannot see are read-only in it; remove and prune them on the host")
	}
	if !rules.IsSensitive(part.Name) {
		return nil
	}
	own := q.repos.Owns(q.plan, part.Dir)
	leaves := n.Entry == q.Gone() && !q.Exchanges()
	replaced := n == &q.to && q.Op == fileop.Rename && !q.Exchanges() && part.Rest == ""
	written := q.Op == fileop.Open && part.Rest == ""
	switch {
	case rules.IsConfigLock(part.Name):
		return q.checkLock(n, own)
	case own && (leaves || q.Op == fileop.Alter || rules.Is(part.Name, "gitdir")):
	case rules.Is(part.Name, "hooks"):
		if !own || !rules.IsSample(part.Rest) && (part.Rest != "" || !q.MakesDir()) {
			return q.refuse(n.Path, rules.Hooks)
		}
	case rules.IsConfig(part.Name) && replaced && (own || q.From.Path == n.Path+".lock"):
		q.decision.Action, q.decision.Own = Install, own
	case rules.IsConfig(part.Name) && written && own:
		q.decision.Action, q.decision.Own = Draft, own
	case rules.IsConfig(part.Name):
		return q.refuse(n.Path, rules.Config)
	case written && own && linked:
		q.decision.Action = Point
	default:
		return q.refuse(n.Path, rules.Pointer)
	}
	return nil
}

// seesWorkTree says whether the work tree of a linked git directory is in the unit's sight.
func (q *question) seesWorkTree(dir string) bool {
	pointer, _, err := q.files.Read(fileop.At(dir+"/gitdir"), unix.PathMax)
	if err != nil {
		return false
	}
	_, bind := q.plan.At(filepath.Clean(gitdir.From(dir, strings.TrimSpace(string(pointer))))).Host()
	return bind.Writable
}

// checkLock keeps the unit from a lock file of the host's git, which is about to become the configuration.
func (q *question) checkLock(n *name, own bool) error {
	if q.Op == fileop.Open && q.Creates() && rules.IsConfigLock(n.Name) && !rules.Is(n.Name, rules.VettedName) {
		q.decision.Action = Lock
		return nil
	}
	mine := n.Look(q.files) == nil && q.repos.OwnsLock(n.Path, n.ID)
	replaces := q.Op == fileop.Rename && (n == &q.to || q.Exchanges())
	if mine && q.Op != fileop.Link && !replaces || own && q.Op == fileop.Remove {
		return nil
	}
	return q.refuse(n.Path, rules.Config)
}
