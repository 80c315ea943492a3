package mounts

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/tree"
)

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
	if err != nil || repo.Dir == repo.Common || repo.WorkTree() == "" || !f.open(dir) || f.targets[dir] != nil && f.targets[dir].volatile {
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

// judgeUnwalked looks for repositories in the directories that walks skip. The
// host's "git status" runs git in each one that an index lists, so the search,
// which is slow, is made when an index has changed.
func (f *finder) judgeUnwalked(s *scan) error {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(f.judged)), func(dir string) bool { return f.changed(dir + "/index") }) {
		return nil
	}
	var errs []error
	for next := s.skipped; len(next) > 0; next = next[1:] {
		closed, err := tree.Walk(next[0], func(_ int, dir string, entry tree.Entry) bool {
			if entry.Name == ".git" && f.touched(dir) {
				f.judgeWorkTree(dir)
			}
			return entry.Name != ".git"
		})
		errs = append(errs, err)
		for _, dir := range closed {
			if f.unlock(dir) {
				next = append(next, dir)
			}
		}
	}
	return errors.Join(errs...)
}

// touched tells a work tree that the unit may have made or altered from one that was there before.
func (f *finder) touched(workTree string) bool {
	repo, err := gitdir.Find(workTree)
	paths := []string{workTree + "/.git", repo.Dir, repo.Dir + "/commondir", repo.Dir + "/config.worktree", repo.Common + "/config", repo.Common + "/hooks"}
	hooks, _ := tree.List(repo.Common + "/hooks") // there need be none
	for _, hook := range hooks {
		paths = append(paths, repo.Common+"/hooks/"+hook.Name)
	}
	return err != nil || slices.ContainsFunc(paths, f.changed)
}

func (f *finder) changed(path string) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Ctim.Nano() >= f.began
}

// fileClock lags the precise clock, as the times on files do.
func fileClock() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // at zero, everything counts as changed
	return now.Nano()
}
