package enforce

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// repos are the repositories that the unit itself has made, by its paths.
type repos struct {
	// settled is held from the making, moving or removal of a repository until the maps
	// below say so. A revision holds it throughout, or it could take one for the host's.
	settled sync.Mutex

	mu sync.RWMutex
	// made holds git directories and .git files; clones, the work trees that were new when they got one.
	made, clones map[string]safefs.ID
	// locks holds the unit's config.lock files. They are kept open, so that no file of the host gets their number.
	locks map[string]int
}

func (r *repos) clone(path string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	_, ok := r.clones[path]
	return ok
}

func (r *repos) release() {
	for _, fd := range r.locks {
		unix.Close(fd)
	}
}

// stillThere says whether the host has left alone what the unit made at a path.
func (e *Enforcer) stillThere(known map[string]safefs.ID, path string) bool {
	id, ok := known[path]
	if !ok {
		return false
	}
	info, err := e.ns.stat(path)
	return err == nil && info.ID == id
}

// hostsRepos says whether the repositories in a directory are the user's own
// work. Those among packages and in caches come and go with them.
func (e *Enforcer) hostsRepos(dir string) bool {
	rel, inside := safefs.Rel(e.Layout().Workspace(), dir)
	for name := range strings.SplitSeq(rel, "/") {
		if same(name, ".git") {
			break
		} else if pattern.Skipped(name) {
			return false
		}
	}
	return inside && e.guardsGit()
}

// owns says whether the unit may do more with a git directory than with the user's: set it up, and remove it.
func (e *Enforcer) owns(dir string) bool {
	if e.Plan().HasRepo(dir) {
		return false
	} else if !e.hostsRepos(dir) && !e.inKnownRepo(dir) {
		return true
	}
	e.judge.mu.RLock()
	defer e.judge.mu.RUnlock()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if e.stillThere(e.judge.made, dir) {
			return true
		}
	}
	return false
}

func (e *Enforcer) inKnownRepo(dir string) bool {
	return dir != "/" && (e.Plan().HasRepo(dir) || e.inKnownRepo(filepath.Dir(dir)))
}

// revision is the next plan, which mounts nothing in the unit's own repositories.
func (e *Enforcer) revision(ctx context.Context, layout *mounts.Layout, news mounts.News) (*mounts.Plan, error) {
	e.judge.settled.Lock()
	defer e.judge.settled.Unlock()
	news.UnitMade = e.unitMade
	return layout.Revise(ctx, e.Plan(), news)
}

func (e *Enforcer) unitMade(host string) bool {
	r := &e.judge.repos
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, known := range []map[string]safefs.ID{r.made, r.clones} {
		for path := range known {
			if made, _ := e.Plan().At(path).Host(); safefs.Within(made, host) && e.stillThere(known, path) {
				return true
			}
		}
	}
	return false
}

// placeInRepo is Plan.At, less the patterns that do not apply in the unit's clones.
func (e *Enforcer) placeInRepo(path string) mounts.Place {
	r := &e.judge.repos
	r.mu.RLock()
	defer r.mu.RUnlock()
	at, walked := e.Plan().At("/"), ""
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if e.stillThere(r.clones, walked) {
			at = at.Spare()
		}
		at, walked = at.Step(name), walked+"/"+name
	}
	return at
}

// spare judges a guarded name again, as it may lie in a clone of the unit's.
func (e *Enforcer) spare(entry *Entry, r mounts.Refusal) (mounts.Refusal, bool) {
	if !strings.HasPrefix(r.Rule.Pattern, "**/") {
		return r, true
	}
	r, guarded := e.placeInRepo(entry.Path).Refusal()
	if !guarded {
		e.Note(entry.Host, audit.ByUnit)
	}
	return r, guarded
}

// checkSpared takes back most of what spare gave, where the files are the
// user's after all: in a worktree or a submodule, and under a rule that is no
// default. There they may only be removed, or checked out by git.
//
// A unit can pose as git. That gains it a file in a directory of its own
// making, and the commit check finds the change if it reaches a branch.
func (e *Enforcer) checkSpared(c *Change, entry *Entry) error {
	r, guarded := entry.at.Refusal()
	if !guarded || r.Kind == mounts.Pin || entry.bind.Staged || c.Op == Remove {
		return nil
	}
	if _, still := e.placeInRepo(entry.Path).Refusal(); still || r.Rule.Origin.Source == policy.DefaultSource && e.inWholeClone(entry.Path) {
		return nil
	}
	if c.makesDir() || c.Op == Symlink || c.Op == Open && c.Flags&unix.O_EXCL != 0 {
		if p := c.Caller.Process(); p != nil && p.Comm == "git" && !slices.Contains(p.Argv, "apply") {
			return nil
		}
	}
	return &refusal{Refusal: r, path: entry.Path}
}

// inWholeClone says whether a path lies in a clone that has a git directory of its own.
func (e *Enforcer) inWholeClone(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if e.judge.clone(path) {
			if info, _ := e.ns.stat(path + "/.git"); info.Type == unix.DT_DIR {
				return true
			}
		}
	}
	return false
}

// adopt marks a git directory or a .git file as the unit's.
func (e *Enforcer) adopt(path string) {
	info, err := e.ns.stat(path)
	if err != nil {
		return
	}
	workTree := filepath.Dir(path)
	top, err := e.ns.stat(workTree)
	isClone := err == nil && same(filepath.Base(path), ".git") && e.isUnused(workTree, top)
	r := &e.judge.repos
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.made == nil {
		r.made, r.clones = map[string]safefs.ID{}, map[string]safefs.ID{}
	}
	if r.made[path] = info.ID; isClone {
		r.clones[workTree] = top.ID
	}
}

// isUnused says whether a directory is empty or new, and holds nothing that is guarded.
func (e *Enforcer) isUnused(dir string, info safefs.Info) bool {
	fd, err := safefs.Open(e.ns.root, "."+dir, unix.O_DIRECTORY)
	if err != nil || dir == e.Layout().Workspace() {
		return false
	}
	defer unix.Close(fd)
	entries, err := safefs.ReadDir(fd)
	if err != nil || len(entries) == 1 {
		return err == nil
	}
	at := e.placeInRepo(dir)
	return info.Born >= e.watch.began.UnixNano() && !slices.ContainsFunc(entries, func(entry safefs.Entry) bool {
		next := load{dir, dir, at, at, 2}.step(entry.Name)
		_, guarded := next.from.Refusal()
		return guarded || entry.Type == unix.DT_DIR && !same(entry.Name, ".git") && e.carry(fd, entry.Name, next) != nil
	})
}

// doTracked makes a change, and follows what it does to the unit's repositories.
func (e *Enforcer) doTracked(c *Change, do Do) (int, error) {
	var gone *Entry
	switch c.Op {
	case Remove:
		gone = &c.Entry
	case Rename:
		gone = c.From
	}
	if c.adopts != "" || gone != nil && (gone.Type == unix.DT_DIR || same(gone.Name, ".git")) {
		e.judge.settled.Lock()
		defer e.judge.settled.Unlock()
	}
	fd, err := do(c)
	if err == nil && c.adopts != "" {
		e.adopt(c.adopts)
	}
	if err == nil && gone != nil {
		e.noteGone(c, gone)
	}
	return fd, err
}

func (e *Enforcer) noteGone(c *Change, gone *Entry) {
	r := &e.judge.repos
	r.mu.Lock()
	defer r.mu.Unlock()
	if fd, ok := r.locks[gone.Path]; ok {
		unix.Close(fd)
		delete(r.locks, gone.Path)
	}
	for _, known := range []map[string]safefs.ID{r.made, r.clones} {
		if c.Op == Remove {
			delete(known, gone.Path)
		} else if gone.Type == unix.DT_DIR {
			for _, path := range slices.Collect(maps.Keys(known)) {
				if rel, ok := safefs.Rel(gone.Path, path); ok {
					known[safefs.Join(c.Path, rel)] = known[path]
					delete(known, path)
				}
			}
		}
	}
}
