// Package rulewatch looks at a unit's changes for those that steer a later run: to the
// files that rules come from, and to the .env files that agents load.
package rulewatch

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/imports"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// Watch is for one unit. It does no work until the unit changes something.
type Watch struct {
	unit   string
	policy *policy.Policy
	caller policy.Caller
	store  held.Store

	// changing is shared by the changes to watched files, and keeps those from being settled.
	changing sync.RWMutex

	mu sync.Mutex
	// ways leads from each path on the way to a source of the workspace's, to that source. It is nil until it is needed.
	ways map[string][]string
	// changed holds the sources that have a record, and worktrees the directories that got a .git file.
	changed, worktrees map[string]bool
	// absent are the workload files that a unit with no broker could make.
	absent  []string
	dotenvs map[string]*dotenvFile
	// writing holds the files that the unit may still be writing. The timer is for the next look at them.
	writing map[string]bool
	timer   *time.Timer
	pause   time.Duration
}

// New watches a unit that runs under a policy.
func New(unit string, p *policy.Policy, c policy.Caller) *Watch {
	return &Watch{
		unit: unit, policy: p, caller: c, store: held.In(c.StateDir),
		changed: map[string]bool{}, worktrees: map[string]bool{}, dotenvs: map[string]*dotenvFile{}, writing: map[string]bool{},
	}
}

// Keep is a fileop.Keeper.
func (w *Watch) Keep(c *fileop.Change, do func() error) error {
	switch {
	case c.Host == "" || safefs.Within(w.caller.StateDir, c.Host):
		return do()
	case c.Name == "HEAD" && isGitDir(filepath.Dir(c.Host)):
		return w.store.Switch(c.Host, c.Op != fileop.Open, do)
	case c.Op == fileop.Alter || c.MakesDir() || c.RemovesDir():
		return do()
	}
	movesDir := movesDir(c)
	if err := w.noteWorktree(c, movesDir); err != nil {
		return err
	}
	paths := w.touched(c, movesDir)
	if len(paths) == 0 {
		return do()
	}
	w.changing.RLock()
	defer w.changing.RUnlock()
	sources, dotenvs := w.note(paths, c.Caller)
	defer w.awaitClose(dotenvs)
	if c.Op != fileop.Open {
		defer w.forgetWays()
	}
	switch {
	case len(sources) == 0:
		return do()
	case c.Op == fileop.Remove || c.Caller == nil: // With no caller, the supervisor writes it whole.
		return w.store.Change(w.unit, sources, do)
	}
	defer w.awaitClose(sources)
	if err := w.store.Begin(w.unit, sources); err != nil {
		return err
	}
	return do()
}

func isGitDir(dir string) bool {
	_, err := os.Lstat(dir + "/index")
	return err == nil
}

func movesDir(c *fileop.Change) bool {
	if c.Op != fileop.Rename || c.From.Host == "" {
		return false
	}
	if c.From.Type != 0 && !c.Exchanges() {
		return c.From.Type == unix.DT_DIR
	}
	return slices.ContainsFunc(c.Entries(), func(e *fileop.Entry) bool {
		info, err := os.Lstat(e.Host)
		return err == nil && info.IsDir()
	})
}

// noteWorktree has a worktree that the unit makes, or moves, keep the workspace's rules.
func (w *Watch) noteWorktree(c *fileop.Change, movesDir bool) error {
	dir := filepath.Dir(c.Host)
	if movesDir {
		if !held.Read(c.From.Host + "/.git").Exists {
			return nil
		}
		dir = c.Host
	} else if c.Name != ".git" || c.Op == fileop.Remove {
		return nil
	}
	top, _ := gitdir.Enclosing(w.policy.Workspace, w.caller.Home)
	if top == "" {
		return nil
	}
	w.mu.Lock()
	w.worktrees[dir] = true
	w.mu.Unlock()
	return w.store.Derive(dir, top, true)
}

// touched returns the sources and the .env files that a change may alter.
func (w *Watch) touched(c *fileop.Change, movesDir bool) (paths []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ways == nil {
		w.ways = waysTo(append(w.sources(), w.policy.Workspace+"/"+dotenvName))
	}
	for _, e := range c.Entries() {
		paths = append(paths, w.ways[e.Host]...)
		if hasSourceName(e.Host) && !inPackages(w.policy.Workspace, e.Host) {
			paths = append(paths, e.Host)
		}
	}
	if movesDir && !inPackages(w.policy.Workspace, c.Host) {
		paths = append(paths, w.movedWith(c.From.Host, c.Host)...)
	}
	return paths
}

// note comes before a change to some files, and returns those of each kind that are worth watching.
func (w *Watch) note(paths []string, by fileop.Caller) (sources, dotenvs []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range paths {
		switch {
		case filepath.Base(path) == dotenvName:
			if !w.isCheckout(path, by) {
				w.noteDotenv(path)
				dotenvs = append(dotenvs, path)
			}
		case !w.changed[path] && imports.Agent(path) != "" && !bytes.Contains(held.Read(path).Content, []byte("@")):
			// No rule comes from instructions that import nothing.
		case !slices.Contains(sources, path):
			w.changed[path], sources = true, append(sources, path)
		}
	}
	return sources, dotenvs
}

// movedWith lists the files of interest that a directory takes along, by both their names.
func (w *Watch) movedWith(from, to string) (paths []string) {
	names := literalNames()
	for path := range w.dotenvs {
		if rel, ok := safefs.Rel(from, path); ok {
			names = append(slices.Clip(names), rel)
		}
	}
	for _, name := range names {
		was, will := safefs.Join(from, name), safefs.Join(to, name)
		if _, err := os.Lstat(was); err != nil {
			continue
		}
		if filepath.Base(name) == dotenvName {
			w.moveDotenv(was, will)
		}
		paths = append(paths, was, will)
	}
	return paths
}

func inPackages(workspace, path string) bool {
	return slices.ContainsFunc(strings.Split(strings.TrimPrefix(path, workspace), "/"), pattern.Skipped)
}

// forgetWays follows a change that may have put a link on one.
func (w *Watch) forgetWays() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ways = nil
}

// Unseen is for a unit with no broker, and comes before its start. It takes every
// source that the unit can write for one that it will.
func (w *Watch) Unseen(reaches, protects func(path string) bool) error {
	if path := w.policy.Workspace + "/" + dotenvName; reaches(path) {
		w.noteDotenv(path)
	}
	return w.Exposed(reaches, protects)
}

// Exposed is the part of Unseen that is also for paths which such a unit is about to be given.
func (w *Watch) Exposed(reaches, protects func(path string) bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var exposed []string
	for _, path := range slices.DeleteFunc(w.sources(), func(path string) bool { return !reaches(path) || w.changed[path] }) {
		_, err := os.Lstat(path)
		if err == nil && !protects(path) {
			w.changed[path], exposed = true, append(exposed, path)
		} else if err != nil && slices.Contains(held.WorkloadNames, filepath.Base(path)) {
			w.absent = append(w.absent, path)
		}
	}
	if len(exposed) == 0 {
		return nil
	}
	return w.store.Begin(w.unit, exposed)
}

// End is for when the unit is dead.
func (w *Watch) End() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.writing)
	w.store.Tidy(slices.Collect(maps.Keys(w.worktrees)))
	for _, path := range w.absent {
		if !held.Read(path).Exists {
			continue
		}
		if err := w.store.Appeared(w.unit, path); err != nil {
			return err
		}
	}
	if len(w.changed) == 0 {
		return nil
	}
	return w.store.End(w.unit, slices.Collect(maps.Keys(w.changed)))
}
