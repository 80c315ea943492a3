package mounts

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mounts/gitdir"
	"agent-supervisor/internal/mounts/tree"
	"agent-supervisor/internal/policy"
)

// finding is something that appeared at a protected path.
type finding struct {
	rule   policy.Rule
	detail string
	// harmless is the part of a git configuration that can stay.
	harmless []byte
}

// finder judges what a scan saw against what was there before the unit.
// Its methods need the plan's lock.
type finder struct {
	*Plan
	// old says whether a directory was there before the unit.
	old func(dir string) bool
	// unlock, if set, is told of a directory that is in the way for its permissions.
	unlock func(dir string)
	// watch, if set, is told of each directory whose changes call for another look at repo.
	watch func(dir, repo string)

	found   map[string]finding // by host path
	adopted map[string]reason  // the host's own doing, to be guarded in turn
	judged  map[string]bool
}

func (f *finder) find(s *scan, repos []string) {
	f.found, f.adopted, f.judged = map[string]finding{}, map[string]reason{}, map[string]bool{}
	for _, m := range s.matches {
		if m.rule < len(f.policy.Protect) && !f.inNewRepo(m) {
			f.suspect(m.path, finding{rule: f.rules[m.rule]})
		}
	}
	for path, t := range f.targets {
		if t.vacant {
			f.suspect(path, finding{rule: t.rule})
		}
	}
	if !f.policy.Git {
		return
	}
	for _, workTree := range s.workTrees {
		f.judgeWorkTree(workTree)
	}
	for _, dir := range slices.Concat(s.bare, repos) {
		f.judgeRepo(dir)
	}
}

// inNewRepo spares the files of a repository that was cloned into a new
// directory, unless a pattern spells out the way there.
func (f *finder) inNewRepo(m match) bool {
	if !strings.HasPrefix(f.rules[m.rule].Pattern, "**/") {
		return false
	}
	for dir := filepath.Dir(m.path); tree.Within(f.policy.Workspace, dir) && !f.old(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir + "/.git"); err == nil {
			return true
		}
	}
	return false
}

func (f *finder) resolve(path string) resolution {
	r := resolve(path)
	for f.unlock != nil && errors.Is(r.err, fs.ErrPermission) && len(r.dirs) > 0 {
		depth, dir := len(r.dirs), r.dirs[len(r.dirs)-1].path
		if !f.view.exposed(dir) {
			break
		}
		f.unlock(dir)
		if r = resolve(path); r.err != nil && len(r.dirs) == depth {
			break
		}
	}
	return r
}

// suspect notes what makes path exist, if that is new. Of a way through a new
// link it is the link, since what that leads to may be anybody's.
func (f *finder) suspect(path string, why finding) {
	dir := f.resolve(filepath.Dir(path) + "/.")
	path = tree.Join(dir.path, filepath.Base(path))
	f.resolve(path)
	info, err := tree.Stat(unix.AT_FDCWD, path)
	if dir.err != nil || err != nil {
		return
	}
	for _, link := range dir.links {
		if f.links[link.path] != link.text && f.open(link.path) {
			path, info = link.path, link.info
			break
		}
	}
	switch {
	case !f.open(path):
	case f.guarded[info.ID] && info.Born.Sec != 0:
		// The host has moved a protected file here.
		f.adopted[path] = reason{kind: Protect, rule: why.rule}
	default:
		f.found[path] = why
	}
}

// open says whether a unit may have put something at a host path.
func (f *finder) open(path string) bool {
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		if t := f.targets[dir]; t != nil && t.kind != Pin && !t.vacant && (t.present() || dir == path) {
			return false
		}
	}
	return f.view.exposed(path)
}

func (f *finder) judgeWorkTree(workTree string) {
	dir := workTree + "/.git"
	if f.resolve(dir).info.Type == fileType {
		pointer, err := gitdir.Pointer(dir)
		if errors.Is(err, fs.ErrPermission) {
			f.suspect(dir, finding{rule: gitPointer})
		}
		dir = pointer
	}
	if dir != "" {
		f.judgeRepo(dir)
	}
}

// judgeRepo takes from a new git directory only what would run code on the host.
func (f *finder) judgeRepo(dir string) {
	r := f.resolve(dir)
	if dir = r.path; r.info.Type != dirType || f.judged[dir] || !f.open(dir) {
		return
	}
	f.judged[dir] = true
	if f.watch != nil {
		for _, sub := range slices.Concat([]string{dir, dir + "/hooks", dir + "/modules", dir + "/worktrees"}, worktrees(dir)) {
			if f.open(sub) {
				f.watch(sub, dir)
			}
		}
	}
	f.judgeConfig(dir + "/config")
	f.judgeConfig(dir + "/config.worktree")
	f.judgeHooks(dir + "/hooks")
	if common, err := gitdir.Pointer(dir + "/commondir"); err == nil {
		f.judgeRepo(common)
	} else if !tree.Gone(err) {
		f.suspect(dir+"/commondir", finding{rule: gitPointer})
	}
	for _, inner := range slices.Concat(modules(dir), worktrees(dir)) {
		f.judgeRepo(inner)
		if workTree := f.workTreeOf(inner); workTree != "" {
			f.judgeWorkTree(workTree)
		} else if f.isHostsWorktree(inner) {
			f.adopted[inner] = reason{kind: Protect, rule: gitWorktree, volatile: true}
		}
	}
}

// isHostsWorktree recognises a worktree that points back from where no unit can write.
func (f *finder) isHostsWorktree(dir string) bool {
	repo, err := gitdir.At(dir)
	if err != nil || repo.Dir == repo.Common || repo.WorkTree() == "" || !f.open(dir) {
		return false
	}
	back, err := gitdir.Find(repo.WorkTree())
	return err == nil && back == repo
}

func (f *finder) judgeConfig(path string) {
	if !f.open(path) {
		return
	}
	r := f.resolve(path)
	settings, err := gitdir.ReadConfig(path)
	if len(r.links) == 0 && tree.Gone(err) {
		return
	}
	keys := map[string]bool{}
	harmless := slices.DeleteFunc(settings, func(s gitdir.Setting) bool {
		if section, _, name := s.Parts(); !s.Inert() {
			keys[section+"."+name] = true // a subsection can be a URL with a password
		}
		return !s.Inert()
	})
	why := finding{rule: gitConfig, harmless: gitdir.FormatConfig(harmless)}
	switch {
	case len(r.links) > 0:
		f.suspect(path, finding{rule: gitConfig, detail: "it is a link"})
	case err != nil:
		why.detail = "it cannot be read as git configuration"
		f.suspect(path, why)
	case len(keys) > 0:
		why.detail = "the repository keeps its other settings, but not " + strings.Join(slices.Sorted(maps.Keys(keys)), ", ")
		f.suspect(path, why)
	}
}

func (f *finder) judgeHooks(dir string) {
	if !f.open(dir) {
		return
	}
	info, err := tree.Stat(unix.AT_FDCWD, dir)
	if err != nil {
		return
	}
	entries, err := tree.List(dir)
	if err != nil || f.guarded[info.ID] {
		f.suspect(dir, finding{rule: gitHooks})
		return
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name, ".sample") {
			f.suspect(dir+"/"+entry.Name, finding{rule: gitHooks})
		}
	}
}
