package repos

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Place is Plan.At, with the rules that hold from the top of each work tree on the way.
func (t *Tracker) Place(plan *mounts.Plan, path string) mounts.Place {
	return t.walk(plan, path, false)
}

// At is Place, less the rules that are lifted in the work trees of the unit's making.
func (t *Tracker) At(plan *mounts.Plan, path string) mounts.Place { return t.walk(plan, path, true) }

func (t *Tracker) walk(plan *mounts.Plan, path string, lifted bool) mounts.Place {
	at, dir := plan.At("/"), ""
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if lifted && t.has(t.clones, dir) {
			at = at.InClone()
		}
		at = t.enter(plan, at, dir, name, lifted).Step(name)
		dir += "/" + name
	}
	return at
}

// Enter readies the Place of a directory for a step to one of its entries.
func (t *Tracker) Enter(plan *mounts.Plan, at mounts.Place, dir, name string) mounts.Place {
	return t.enter(plan, at, dir, name, false)
}

// enter looks for a .git only if the name could matter there, or if the unit has made one.
func (t *Tracker) enter(plan *mounts.Plan, at mounts.Place, dir, name string, lifted bool) mounts.Place {
	t.mu.RLock()
	id, made := t.made[dir+"/.git"]
	t.mu.RUnlock()
	if !made && (!plan.GuardsGit() || !at.NamedAtTop(name)) {
		return at
	}
	info, err := t.files.Stat(fileop.At(dir + "/.git"))
	// Below a closed directory, a doubt counts.
	made = made && (err != nil || info.ID == id)
	switch {
	case safefs.Gone(err):
		return at
	case !made && !AmongPackages(plan, dir):
		return at.AsTop(mounts.UsersTree)
	case info.Type == unix.DT_DIR:
		return at.AsTop(mounts.OwnRepo)
	case !made || lifted:
		return at.AsTop(mounts.Linked)
	case t.HasOwnRepo(plan, dir):
		return at.AsTop(mounts.OwnLinked)
	}
	return at.AsTop(mounts.Checkout)
}

// UnitsTree returns the top of the work tree of the unit's making in which a rule holds, or "".
func (t *Tracker) UnitsTree(r mounts.Refusal) string {
	if t.has(t.made, r.Tree+"/.git") {
		return r.Tree
	}
	for dir := filepath.Dir(r.Top); len(dir) > 1; dir = filepath.Dir(dir) {
		if t.has(t.clones, dir) {
			return dir
		}
	}
	return ""
}

// HasOwnRepo says whether a work tree of the unit's making is something else than a checkout of the user's repository.
func (t *Tracker) HasOwnRepo(plan *mounts.Plan, top string) bool {
	dotGit := fileop.At(top + "/.git")
	if err := dotGit.Look(t.files); err != nil || dotGit.Type != unix.DT_REG {
		return err == nil && dotGit.Type != unix.DT_LNK
	}
	text, _, err := t.files.Read(dotGit, unix.PathMax)
	dir, isPointer := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: ")
	if err != nil || !isPointer {
		return err == nil && AmongPackages(plan, top) // uv keeps git out of its cache with an empty one.
	}
	return t.Owns(plan, Common(filepath.Clean(gitdir.From(top, dir))))
}

// InClone says whether a path lies in a directory that the unit has made a work tree, even if the .git has gone since.
func (t *Tracker) InClone(path string) bool {
	t.Steady.Lock()
	defer t.Steady.Unlock()
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if t.IsClone(dir) {
			return true
		}
	}
	return false
}

// AmongPackages says whether what lies at a path comes and goes with packages: under vendor and the like, or in a cache.
func AmongPackages(plan *mounts.Plan, path string) bool {
	rel, inside := safefs.Rel(plan.Workspace(), path)
	if !inside {
		at := plan.At(path)
		host, bind := at.Host()
		if !at.IsUsers() || pattern.InCache(host) {
			return true
		}
		rel, _ = safefs.Rel(bind.Target, path)
	}
	rel, _, _ = strings.Cut("/"+rel+"/", "/.git/")
	return slices.ContainsFunc(strings.Split(rel, "/"), pattern.Skipped)
}
