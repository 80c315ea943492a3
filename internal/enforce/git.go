package enforce

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// The rules here keep one promise: no directory that git would take for a
// repository has a hook, or a setting that runs a program, that the unit put
// there. They go by names and by what lies beside them, so they also hold for
// repositories that the host or the unit makes during the run.

// same compares git's names, which a file system may take in any case.
func same(name, gits string) bool { return strings.EqualFold(name, gits) }

func isAny(name string, names ...string) bool {
	return slices.ContainsFunc(names, func(gits string) bool { return same(name, gits) })
}

func isConfig(name string) bool { return isAny(name, "config", "config.worktree") }

// isConfigLock recognises the file that git is about to rename onto its configuration.
func isConfigLock(name string) bool {
	return isAny(name, "config.lock", "config.worktree.lock", vettedName)
}

// isSign says whether a name can help to make its directory a repository.
func isSign(name string) bool { return isAny(name, "HEAD", "objects", "refs", "worktrees") }

// isSensitive says whether a name in a git directory decides what git runs.
func isSensitive(name string) bool {
	return isConfig(name) || isConfigLock(name) || isAny(name, "hooks", "commondir", "gitdir")
}

func isGitName(name string) bool { return same(name, ".git") || isSign(name) || isSensitive(name) }

func (e *Enforcer) guardsGit() bool { return e.Layout().GuardsGit() }

// isGitDir says whether git could take dir for a git directory, if it also had
// an entry named extra. A directory that cannot be looked into counts as one.
func (e *Enforcer) isGitDir(dir, extra string) bool {
	has := func(name string) bool {
		if same(extra, name) {
			return true
		}
		_, err := e.ns.stat(dir + "/" + name)
		return !safefs.Gone(err)
	}
	return same(filepath.Base(dir), ".git") || e.isLinked(dir) || has("objects") && has("refs") && (has("HEAD") || has("worktrees"))
}

// isLinked says whether dir is where git keeps a linked worktree's own files.
func (e *Enforcer) isLinked(dir string) bool {
	parent := filepath.Dir(dir)
	return same(filepath.Base(parent), "worktrees") && e.isGitDir(filepath.Dir(parent), "worktrees")
}

// gitPart is a path's place in a git directory.
type gitPart struct {
	// dir is the innermost git directory that is known to hold the path, or "".
	dir string
	// name is the entry of dir that the path is or lies in, and rest what follows it.
	name, rest string
}

// findGit looks beside a name only if that name matters to git.
func (e *Enforcer) findGit(entry *Entry) (part gitPart) {
	if entry.Host == "" {
		return part
	}
	path := entry.Path
	for start := len(entry.bind.Target) + 1; start < len(path); {
		dir := path[:start-1]
		name, rest, _ := strings.Cut(path[start:], "/")
		if start += len(name) + 1; isSensitive(part.name) {
			break
		}
		if same(filepath.Base(dir), ".git") || (isGitName(name) || name == "packed-refs" || part.dir != "" && same(part.name, "worktrees")) && e.isGitDir(dir, "") ||
			e.Plan().HasRepo(dir) {
			part = gitPart{dir, name, rest}
		}
	}
	return part
}

// checkGit refuses what git's rules forbid, and otherwise returns how to make the change.
func (e *Enforcer) checkGit(c *Change, do Do) (Do, error) {
	var from gitPart
	for _, entry := range c.entries() {
		if err := e.checkSpared(c, entry); err != nil {
			return nil, err
		}
		part := e.findGit(entry)
		if entry == c.From {
			from = part
		} else if part.dir != "" && part.dir != from.dir && isAny(from.name, "refs", "HEAD", "packed-refs", "reftable") {
			// Git is told of one repository for each change, and would miss what happens to the other's refs.
			return nil, unix.EXDEV
		}
		if part.dir != "" {
			c.GitDir, _ = e.Plan().At(part.dir).Host()
		}
		if !e.guardsGit() || entry.Host == "" {
			continue
		}
		var err error
		if part.dir != "" {
			do, err = e.checkInside(c, entry, part, do)
		} else if r, guarded := entry.at.Refusal(); guarded && r.Rule == rules.Config {
			err = &refusal{Refusal: r, path: entry.Path}
		}
		if err == nil {
			do, err = e.checkShape(c, entry, part, do)
		}
		if err != nil {
			return nil, err
		}
	}
	return do, nil
}

func (e *Enforcer) refuseGit(path string, rule policy.Rule) *refusal {
	return &refusal{path: path, Refusal: mounts.Refusal{Kind: mounts.Protect, Rule: rule, Top: path, Expected: e.Plan().Expects(path)}}
}

// checkInside judges a change to an entry of a git directory.
func (e *Enforcer) checkInside(c *Change, entry *Entry, part gitPart, do Do) (Do, error) {
	if e.isLinked(part.dir) && !e.owns(part.dir) && !e.Plan().HasRepo(part.dir) && !e.seesWorkTree(part.dir) {
		r := e.refuseGit(entry.Path, rules.Worktree)
		r.detail = "worktrees that a unit cannot see are read-only in it; remove and prune them on the host"
		return nil, r
	}
	if !isSensitive(part.name) {
		return do, nil
	}
	own := e.owns(part.dir)
	arrives := entry == &c.Entry && (c.Op != Rename || c.Flags&unix.RENAME_EXCHANGE == 0)
	leaves := c.Op == Remove || c.Op == Rename && entry == c.From && c.Flags&unix.RENAME_EXCHANGE == 0
	switch {
	case isConfigLock(part.name):
		return e.checkLock(c, entry, own, do)
	case own && (leaves || c.Op == Alter || same(part.name, "gitdir")):
		return do, nil
	case same(part.name, "hooks"):
		isSample := strings.HasSuffix(part.rest, ".sample") && !strings.Contains(part.rest, "/")
		if own && (isSample || part.rest == "" && c.makesDir()) {
			return do, nil
		}
		return nil, e.refuseGit(entry.Path, rules.Hooks)
	case isConfig(part.name) && part.rest == "" && arrives && c.Op == Rename && (own || c.From.Path == entry.Path+".lock"):
		return func(c *Change) (int, error) { return -1, e.saveConfig(c, own) }, nil
	case own && part.rest == "" && c.Op == Open && (isConfig(part.name) || e.isLinked(part.dir)):
		return func(c *Change) (int, error) { return e.draft(c, do) }, nil
	case isConfig(part.name):
		return nil, e.refuseGit(entry.Path, rules.Config)
	}
	return nil, e.refuseGit(entry.Path, rules.Pointer)
}

// seesWorkTree says whether the work tree of a linked git directory is in the unit's sight.
func (e *Enforcer) seesWorkTree(dir string) bool {
	pointer, _, err := readEntry(e.ns.root, "."+dir+"/gitdir", unix.PathMax)
	if err != nil {
		return false
	}
	_, bind := e.Plan().At(filepath.Clean(gitdir.From(dir, strings.TrimSpace(string(pointer))))).Host()
	return bind.Writable
}

// checkLock keeps the unit from a lock file of the host's git, which is about to become the configuration.
func (e *Enforcer) checkLock(c *Change, entry *Entry, own bool, do Do) (Do, error) {
	r := &e.judge.repos
	if c.Op == Open && c.File < 0 && !same(entry.Name, vettedName) && isConfigLock(entry.Name) {
		return func(c *Change) (int, error) {
			fd, err := do(c)
			if err != nil {
				return fd, err
			}
			dir, name := safefs.Handle(fd)
			held, err := unix.Openat(dir, name, unix.O_PATH|unix.O_CLOEXEC, 0)
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.locks == nil {
				r.locks = map[string]int{}
			}
			if old, ok := r.locks[entry.Path]; ok {
				unix.Close(old)
			}
			r.locks[entry.Path] = held
			return fd, err
		}, nil
	}
	r.mu.RLock()
	fd, held := r.locks[entry.Path]
	ours, _ := safefs.StatEntry(fd, "")
	r.mu.RUnlock()
	mine := held && entry.look() == nil && entry.info.ID == ours.ID
	if (mine || own && c.Op == Remove) && c.Op != Link && (c.Op != Rename || entry == c.From && c.Flags&unix.RENAME_EXCHANGE == 0) {
		return do, nil
	}
	return nil, e.refuseGit(entry.Path, rules.Config)
}

// checkShape judges a change that makes, unmakes or moves a git directory.
func (e *Enforcer) checkShape(c *Change, entry *Entry, part gitPart, do Do) (Do, error) {
	dir := filepath.Dir(entry.Path)
	exchange := c.Op == Rename && c.Flags&unix.RENAME_EXCHANGE != 0
	arrives := entry == &c.Entry && c.creates() || exchange
	// A worktree's directory counts as a git directory by its place, so nothing is moved there or away.
	linked := part.dir != "" && same(part.name, "worktrees") && !strings.Contains(part.rest, "/")
	switch {
	case !isGitName(entry.Name) && !linked:
		return do, nil
	case entry.look() != nil:
		return nil, entry.look()
	case same(entry.Name, "commondir") && !e.isLinked(dir) && (arrives || c.Op == Open):
		return nil, e.refuseGit(entry.Path, rules.Pointer)
	case linked && e.setsAside(c):
		// Elsewhere, its "../.." could name a directory that nobody has vetted.
		if err := unix.Unlinkat(c.From.Dir, c.From.Name+"/commondir", 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, err
		}
		return do, nil
	case linked && (c.Op == Rename || c.Op == Symlink || c.Op == Link):
		return nil, e.refuseGit(entry.Path, rules.Worktree)
	case linked && part.rest != "" && c.makesDir():
		c.adopts = entry.Path
	case same(entry.Name, ".git") && entry.Type != 0 && !e.owns(entry.Path) && (c.Op != Alter || entry.Type != unix.DT_DIR):
		return nil, e.refuseGit(entry.Path, rules.Pointer)
	case same(entry.Name, ".git") && exchange:
		return nil, unix.EINVAL
	case same(entry.Name, ".git") && arrives:
		if c.Op == Rename && c.From.Type == unix.DT_DIR {
			if err := e.vet(c.From.Path); err != nil {
				return nil, err
			}
		}
		c.adopts = entry.Path
	case isSign(entry.Name) && arrives && entry.Type == 0 && !e.isGitDir(dir, "") && e.isGitDir(dir, entry.Name):
		if same(entry.Name, "worktrees") && !c.makesDir() {
			return nil, e.refuseGit(entry.Path, rules.Worktree)
		}
		c.GitDir, _ = entry.parent.Host()
		c.adopts = dir
		return do, e.vet(dir)
	}
	return do, nil
}

// setsAside says whether a change renames the git directory of one of the
// unit's own worktrees to a free name, as some tools do before they delete it.
func (e *Enforcer) setsAside(c *Change) bool {
	return c.Op == Rename && c.Flags&unix.RENAME_EXCHANGE == 0 && c.From.look() == nil && c.From.Type == unix.DT_DIR &&
		c.look() == nil && c.Type == 0 && !same(c.Name, ".git") && e.isLinked(c.From.Path) && e.owns(c.From.Path)
}
