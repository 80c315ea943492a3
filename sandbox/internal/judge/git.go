package judge

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/pending"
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

// checkInside judges a change to an entry of a git directory, by the table in package rules.
func (q *question) checkInside(n *name, part repos.Part) error {
	own := q.repos.Owns(q.plan, part.Dir)
	if err := q.checkWhose(n, part, own); err != nil {
		return err
	}
	kind := rules.KindOf(part.Rel())
	q.byFile = q.byFile || q.Op == fileop.Rename && (rules.Holds(part.Rel()) || kind.IsPending())
	if pending.IsJudged(kind, own) && q.Op != fileop.Alter && !q.MakesDir() && !q.RemovesDir() {
		q.decision.Pending = append(q.decision.Pending, q.spot(part, kind, own))
	}
	leaves := n.Entry == q.Gone() && !q.Exchanges()
	switch kind {
	case rules.Refused:
		if !leaves || !own {
			return refuse(q.plan, n.Path, rules.Layout, "it would change what git runs, where it fetches, or what history says")
		}
	case rules.Borrowed:
		if !own {
			return refuse(q.plan, n.Path, rules.Objects, "only a repository of the unit's own may borrow objects")
		}
	case rules.Object:
		return q.checkObject(n, own)
	case rules.Hook:
		if !own || !leaves && q.Op != fileop.Alter && !rules.IsSample(part.Rest) && (part.Rest != "" || !q.MakesDir()) {
			return q.refuse(n.Path, rules.Hooks)
		}
	case rules.Setting:
		return q.checkSetting(n, own, leaves)
	case rules.Way:
		return q.checkWay(n, part, own, leaves)
	case rules.SettingLock:
		return q.checkLock(n, own, rules.Config)
	case rules.Vetted:
		if !own || !leaves {
			return q.refuse(n.Path, rules.Config)
		}
	case rules.Index, rules.IndexLock, rules.SharedIndex:
		if !own {
			return q.checkIndex(n, part, kind)
		}
	}
	return nil
}

func (q *question) spot(part repos.Part, kind rules.Kind, own bool) pending.Spot {
	dir, _ := q.plan.At(part.Dir).Host()
	return pending.Spot{Dir: dir, Name: part.Rel(), Kind: kind, Own: own, Clone: own && !repos.InPlan(q.plan, part.Dir)}
}

// checkWhose keeps the unit from the files of the work trees that it cannot see.
func (q *question) checkWhose(n *name, part repos.Part, own bool) error {
	if q.repos.IsLinked(part.Dir) && !own && !q.plan.HasRepo(part.Dir) && !q.seesWorkTree(part.Dir) {
		return refuse(q.plan, n.Path, rules.Worktree, "worktrees that a unit cannot see are read-only in it; remove and prune them on the host")
	}
	if r, _ := q.plan.At(part.Dir + "/HEAD").Refusal(); r.Rule == rules.Worktree && rules.IsPerWorkTree(part.Rel()) {
		return refuse(q.plan, n.Path, rules.Worktree, "it belongs to the main worktree")
	}
	return nil
}

// checkWhole has a directory copied file by file, where its files are judged one by one. Programs that get EXDEV do that.
func (q *question) checkWhole() error {
	if !q.byFile {
		return nil
	}
	for _, moved := range q.names() {
		if err := moved.Look(q.files); err != nil {
			return err
		} else if moved.Type == unix.DT_DIR && (moved == &q.from || q.Exchanges()) {
			return unix.EXDEV
		}
	}
	return nil
}

// checkObject refuses to write an object in place. In a local clone it has a second name, which is the user's.
func (q *question) checkObject(n *name, own bool) error {
	if q.Op != fileop.Open || q.Creates() && own {
		return nil
	}
	if err := n.Look(q.files); err != nil || own && n.Links == 1 || n.Type == 0 {
		return err
	}
	return refuse(q.plan, n.Path, rules.Objects, "an object is added, and never changed")
}

func (q *question) checkSetting(n *name, own, leaves bool) error {
	replaced := n == &q.to && q.Op == fileop.Rename && !q.Exchanges()
	switch {
	case own && (leaves || q.Op == fileop.Alter):
	case replaced && (own || q.From.Path == n.Path+".lock"):
		q.decision.Action, q.decision.Own = Install, own
	case q.Op == fileop.Open && own:
		q.decision.Action, q.decision.Own = Draft, own
	default:
		return q.refuse(n.Path, rules.Config)
	}
	return nil
}

func (q *question) checkWay(n *name, part repos.Part, own, leaves bool) error {
	switch {
	case rules.Is(part.Name, ".git"): // checkShape judges it.
	case own && (leaves || q.Op == fileop.Alter || rules.Is(part.Name, "gitdir")):
	case own && q.Op == fileop.Open && q.repos.IsLinked(part.Dir):
		q.decision.Action = Point
	default:
		return q.refuse(n.Path, rules.Pointer)
	}
	return nil
}

// checkIndex is for a work tree of the user's, who may use its index at any moment.
func (q *question) checkIndex(n *name, part repos.Part, kind rules.Kind) error {
	q.decision.GitDir, _ = q.plan.At(part.Dir).Host()
	replaced := n == &q.to && q.Op == fileop.Rename && !q.Exchanges()
	switch {
	case kind == rules.IndexLock:
		return q.checkLock(n, false, rules.Staging)
	case q.Op == fileop.Alter && kind == rules.SharedIndex:
	case kind == rules.SharedIndex && (replaced || q.Op == fileop.Remove || q.Op == fileop.Open):
		q.decision.Action = Share
	case replaced || q.Op == fileop.Remove || q.Op == fileop.Open || q.Op == fileop.Alter:
		q.decision.Action = Stage
	case q.Op == fileop.Rename || q.Op == fileop.Link:
		return unix.EXDEV
	default:
		return q.refuse(n.Path, rules.Staging)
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

// checkLock keeps the unit from a lock file of the host's git, which is about to become the configuration or the index.
func (q *question) checkLock(n *name, own bool, rule policy.Rule) error {
	if q.Op == fileop.Open && q.Creates() {
		q.decision.Action = Lock
		return nil
	}
	if err := n.Look(q.files); err != nil {
		return err
	}
	mine := q.repos.OwnsLock(n.Path, n.ID)
	replaces := q.Op == fileop.Rename && (n == &q.to || q.Exchanges())
	switch {
	case mine && q.Op != fileop.Link && !replaces:
	case mine && replaces && !q.Exchanges() && rule == rules.Staging:
		q.decision.Action = Lock // A hook stages a file for the commit that is being made.
	case q.Op == fileop.Remove && (own || rule == rules.Staging && q.repos.IsOld(n.Info)):
	case n.Type != 0 && rule == rules.Staging:
		return refuse(q.plan, n.Path, rule, "git on the host holds this lock; wait for it")
	default:
		return q.refuse(n.Path, rule)
	}
	return nil
}
