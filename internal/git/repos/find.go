package repos

import (
	"iter"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Part is a path's place in the innermost git directory that holds it. It is zero if none does.
type Part struct {
	Dir string
	// Name is the entry of Dir that the path is or lies in, and Rest what follows it.
	Name, Rest string
}

// Rel is the path from the git directory.
func (p Part) Rel() string { return safefs.Join(p.Name, p.Rest) }

// Step is the place of an entry of the directory at p.
func (p Part) Step(name string) Part {
	if p.Name == "" {
		return Part{Dir: p.Dir, Name: name}
	}
	return Part{p.Dir, p.Name, filepath.Join(p.Rest, name)}
}

// Common returns the git directory that has the objects and the branches of another.
func Common(dir string) string {
	if parent := filepath.Dir(dir); filepath.Base(parent) == "worktrees" {
		return filepath.Dir(parent)
	}
	return dir
}

// Find places a path of the unit. To be quick, it looks beside a name only if that name matters to git.
func (t *Tracker) Find(plan *mounts.Plan, top, path string) (part Part) {
	for dir, next := range parts(top, path) {
		if rules.IsSensitive(part.Name) {
			break
		}
		matters := rules.IsGitName(next.Name) || next.Name == "packed-refs" || rules.Is(part.Name, "worktrees")
		if rules.Is(filepath.Base(dir), ".git") || plan.HasRepo(dir) || matters && t.MayBeGitDir(dir, "") {
			part = next
		}
	}
	return part
}

// Search is Find for the rules that hold for every name. It looks at each directory on the way.
func (t *Tracker) Search(plan *mounts.Plan, top, path string) (part Part) {
	for dir, next := range parts(top, path) {
		inside, _ := safefs.Rel(part.Dir, dir)
		switch {
		case part.Dir != "" && rules.IsStore(inside+"/"):
			return part
		// The plan does not know the repositories among packages and in other mounts, so there a doubt counts.
		case t.MayBeGitDir(dir, "") && (!AreUsers(plan, dir) || t.IsGitDir(plan, dir)):
			part = next
		case part.Dir != "" && rules.MayBeWorkTree(part.Dir, inside) && t.surelyHas(dir, ".git"):
			part = Part{}
		}
	}
	return part
}

// parts yields each directory from top down to a path, and the path's place if that were a git directory.
func parts(top, path string) iter.Seq2[string, Part] {
	return func(yield func(string, Part) bool) {
		for start := len(top) + 1; start < len(path); {
			dir := path[:start-1]
			name, rest, _ := strings.Cut(path[start:], "/")
			if !yield(dir, Part{dir, name, rest}) {
				return
			}
			start += len(name) + 1
		}
	}
}

// IsGitDir says whether git takes dir for a git directory. One that cannot be
// looked into, as below a closed directory, is one if it was when we last could.
func (t *Tracker) IsGitDir(plan *mounts.Plan, dir string) bool {
	if !t.MayBeGitDir(dir, "") {
		return false
	}
	t.mu.RLock()
	_, made := t.made[dir]
	t.mu.RUnlock()
	return made || plan.HasRepo(dir) || isGitDir(dir, t.surelyHas)
}

// MayBeGitDir says whether dir could be a git directory, if it also had an entry
// named extra. One that cannot be looked into could.
func (t *Tracker) MayBeGitDir(dir, extra string) bool {
	return isGitDir(dir, func(in, name string) bool { return in == dir && rules.Is(extra, name) || t.mayHave(in, name) })
}

// IsLinked says whether dir could be where git keeps a linked worktree's own files.
func (t *Tracker) IsLinked(dir string) bool { return isLinked(dir, t.mayHave) }

func isGitDir(dir string, has func(dir, name string) bool) bool {
	return rules.Is(filepath.Base(dir), ".git") || isLinked(dir, has) ||
		has(dir, "objects") && has(dir, "refs") && (has(dir, "HEAD") || has(dir, "worktrees"))
}

func isLinked(dir string, has func(dir, name string) bool) bool {
	parent := filepath.Dir(dir)
	common := filepath.Dir(parent)
	return rules.Is(filepath.Base(parent), "worktrees") &&
		isGitDir(common, func(in, name string) bool { return in == common && name == "worktrees" || has(in, name) })
}

func (t *Tracker) mayHave(dir, name string) bool {
	_, err := t.files.Stat(fileop.At(dir + "/" + name))
	return !safefs.Gone(err)
}

func (t *Tracker) surelyHas(dir, name string) bool {
	_, err := t.files.Stat(fileop.At(dir + "/" + name))
	return err == nil
}

// InPlan says whether a path lies in a git directory that the plan guards.
func InPlan(plan *mounts.Plan, path string) bool {
	return path != "/" && (plan.HasRepo(path) || InPlan(plan, filepath.Dir(path)))
}
