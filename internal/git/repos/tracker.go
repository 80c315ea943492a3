// Package repos keeps track of the repositories that a unit can see: where they
// are, and which of them the unit made. All its paths are the unit's.
//
// It goes by names and by what lies beside them, so it also knows the
// repositories that the host or the unit makes during a run.
package repos

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Tracker serves one unit. It is safe for concurrent use.
type Tracker struct {
	files fileop.Files
	began time.Time
	// Steady is held from the making, moving or removal of a repository until the tracker has
	// been told. Whoever revises the plan holds it throughout, or could take one for the host's.
	Steady sync.Mutex

	mu sync.RWMutex
	// made holds git directories and .git files; clones, the work trees that were new when they got one.
	made, clones map[string]safefs.ID
	// locks holds the unit's config.lock files. They are kept open, so that no file of the host gets their number.
	locks map[string]int
	// written is for AddWritten, and roots holds a handle of each bind that it was told of, by target.
	written map[safefs.ID]Writer
	roots   map[string]int
	// dirs holds the directories that the unit has made where no time of birth tells of that.
	dirs map[safefs.ID]bool
}

// New begins to track, before the unit starts.
func New(files fileop.Files) *Tracker {
	return &Tracker{
		files: files, began: time.Now(), made: map[string]safefs.ID{}, clones: map[string]safefs.ID{},
		locks: map[string]int{}, written: map[safefs.ID]Writer{}, roots: map[string]int{}, dirs: map[safefs.ID]bool{},
	}
}

// Close releases the tracker.
func (t *Tracker) Close() {
	for _, fd := range t.locks {
		unix.Close(fd)
	}
	for _, fd := range t.roots {
		unix.Close(fd)
	}
}

// has is stillThere for one who holds no lock.
func (t *Tracker) has(known map[string]safefs.ID, path string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.stillThere(known, path)
}

// stillThere says whether the host has left alone what the unit made at a path.
func (t *Tracker) stillThere(known map[string]safefs.ID, path string) bool {
	id, ok := known[path]
	if !ok {
		return false
	}
	info, err := t.files.Stat(fileop.At(path))
	return err == nil && info.ID == id
}

// AreUsers says whether the repositories in a directory are the user's own
// work. Those among packages and in caches come and go with them.
func AreUsers(plan *mounts.Plan, dir string) bool {
	rel, inside := safefs.Rel(plan.Workspace(), dir)
	for name := range strings.SplitSeq(rel, "/") {
		if rules.Is(name, ".git") {
			break
		}
		if pattern.Skipped(name) {
			return false
		}
	}
	return inside && plan.GuardsGit()
}

// Owns says whether the unit may do more with a git directory than with the user's: set it up, and remove it.
func (t *Tracker) Owns(plan *mounts.Plan, dir string) bool {
	if plan.HasRepo(dir) {
		return false
	}
	if (!plan.GuardsGit() || AmongPackages(plan, dir)) && !InPlan(plan, dir) {
		return true
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	for made := dir; made != "/"; made = filepath.Dir(made) {
		if keeps(made, dir) && t.stillThere(t.made, made) {
			return true
		}
	}
	return false
}

// keeps says whether a path is a git directory itself, or one of those that it keeps for its submodules and worktrees.
// Any other repository below it may have been there first.
func keeps(gitDir, path string) bool {
	rel, inside := safefs.Rel(gitDir, path)
	first, _, _ := strings.Cut(rel, "/")
	return inside && (rel == "" || rules.Is(first, "modules", "worktrees") && !strings.Contains(rel+"/", "/.git/"))
}

// UnitMade returns a test for whether a path of the host lies in one of the repositories or clones that the unit has made so far.
func (t *Tracker) UnitMade(plan *mounts.Plan) func(host string) bool {
	repos, clones := t.byHost(plan, t.made), t.byHost(plan, t.clones)
	return func(host string) bool {
		for dir := host; len(dir) > 1; dir = filepath.Dir(dir) {
			isRepo := func(path string) bool { return keeps(dir, host) && t.has(t.made, path) }
			isClone := func(path string) bool { return t.has(t.clones, path) }
			if slices.ContainsFunc(repos[dir], isRepo) || slices.ContainsFunc(clones[dir], isClone) {
				return true
			}
		}
		return false
	}
}

// byHost sorts the unit's paths by where the host has them.
func (t *Tracker) byHost(plan *mounts.Plan, known map[string]safefs.ID) map[string][]string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	paths := map[string][]string{}
	for path := range known {
		host, _ := plan.At(path).Host()
		paths[host] = append(paths[host], path)
	}
	return paths
}

// IsClone says whether a directory is a work tree that the unit made.
func (t *Tracker) IsClone(dir string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	_, ok := t.clones[dir]
	return ok
}

// IsNew says whether a file was made during the run. Without a time of birth, only the unit's directories are known to be.
func (t *Tracker) IsNew(info safefs.Info) bool {
	if info.Born != 0 {
		return info.Born >= t.began.UnixNano()
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.dirs[info.ID]
}

// IsOld says whether a file is known to have been there before the run.
func (t *Tracker) IsOld(info safefs.Info) bool {
	return (info.Born != 0 || info.Type == unix.DT_DIR) && !t.IsNew(info)
}

func (t *Tracker) addDir(dir *fileop.Entry) {
	info, err := t.files.Stat(dir)
	if err != nil || info.Born != 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dirs[info.ID] = true
}

// AddRepo marks a git directory or a .git file as the unit's.
func (t *Tracker) AddRepo(path string) { t.add(t.made, path) }

// AddClone marks a work tree as the unit's.
func (t *Tracker) AddClone(dir string) { t.add(t.clones, dir) }

func (t *Tracker) add(known map[string]safefs.ID, path string) {
	info, err := t.files.Stat(fileop.At(path))
	if err != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known[path] = info.ID
}

// AddLock marks a config.lock, which the unit has just made and has open as fd, as its own.
func (t *Tracker) AddLock(path string, fd int) error {
	held, err := safefs.Reopen(fd, unix.O_PATH)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropLock(path)
	t.locks[path] = held
	return nil
}

func (t *Tracker) dropLock(path string) {
	if fd, ok := t.locks[path]; ok {
		unix.Close(fd)
		delete(t.locks, path)
	}
}

// OwnsLock says whether the file at a path is a config.lock that the unit made.
func (t *Tracker) OwnsLock(path string, file safefs.ID) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	fd, ok := t.locks[path]
	if !ok {
		return false
	}
	held, err := safefs.StatEntry(fd, "")
	return err == nil && held.ID == file
}

// Follow takes in a change that the unit has made.
func (t *Tracker) Follow(c *fileop.Change) {
	if c.MakesDir() {
		t.addDir(&c.Entry)
	}
	gone := c.Gone()
	if gone == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropLock(gone.Path)
	if c.Op == fileop.Remove {
		delete(t.dirs, gone.ID)
	}
	if c.Op == fileop.Remove && gone.Links == 1 {
		delete(t.written, gone.ID)
	}
	for _, known := range []map[string]safefs.ID{t.made, t.clones} {
		if c.Op == fileop.Remove {
			delete(known, gone.Path)
		} else if gone.Type == unix.DT_DIR || c.Exchanges() {
			move(known, gone.Path, c.Path, c.Exchanges())
		} else if id, ok := known[gone.Path]; ok && id == gone.ID {
			delete(known, gone.Path)
		}
	}
}

func move(known map[string]safefs.ID, from, to string, exchange bool) {
	moved := map[string]safefs.ID{}
	for path, id := range known {
		if rel, ok := safefs.Rel(from, path); ok {
			moved[safefs.Join(to, rel)] = id
			delete(known, path)
		} else if rel, ok := safefs.Rel(to, path); ok && exchange {
			moved[safefs.Join(from, rel)] = id
			delete(known, path)
		}
	}
	maps.Copy(known, moved)
}
