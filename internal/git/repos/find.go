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
		if rules.Is(filepath.Base(dir), ".git") || plan.HasRepo(dir) || matters && t.IsGitDir(dir) {
			part = next
		}
	}
	return part
}

// Search is Find for the rules that hold for every name. It looks at each directory on the way.
func (t *Tracker) Search(top, path string) (part Part) {
	for dir, next := range parts(top, path) {
		inside, _ := safefs.Rel(part.Dir, dir)
		switch {
		case part.Dir != "" && rules.IsStore(inside+"/"):
			return part
		case t.IsGitDir(dir):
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

// IsGitDir says whether git could take dir for a git directory. One that cannot be looked into counts as one.
func (t *Tracker) IsGitDir(dir string) bool { return t.WouldBeGitDir(dir, "") }

// WouldBeGitDir is IsGitDir for a directory that also had an entry of this name.
func (t *Tracker) WouldBeGitDir(dir, extra string) bool {
	has := func(name string) bool {
		if rules.Is(extra, name) {
			return true
		}
		_, err := t.files.Stat(fileop.At(dir + "/" + name))
		return !safefs.Gone(err)
	}
	return rules.Is(filepath.Base(dir), ".git") || t.IsLinked(dir) || has("objects") && has("refs") && (has("HEAD") || has("worktrees"))
}

// IsLinked says whether dir is where git keeps a linked worktree's own files.
func (t *Tracker) IsLinked(dir string) bool {
	parent := filepath.Dir(dir)
	return rules.Is(filepath.Base(parent), "worktrees") && t.WouldBeGitDir(filepath.Dir(parent), "worktrees")
}

func (t *Tracker) surelyHas(dir, name string) bool {
	_, err := t.files.Stat(fileop.At(dir + "/" + name))
	return err == nil
}

// InPlan says whether a path lies in a git directory that the plan guards.
func InPlan(plan *mounts.Plan, path string) bool {
	return path != "/" && (plan.HasRepo(path) || InPlan(plan, filepath.Dir(path)))
}
