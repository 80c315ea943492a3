package judge

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// MaxConfig bounds the configuration of a repository.
const MaxConfig = 8 << 20

// Host tells of the repositories and their user as the host has them.
type Host interface {
	// Repos returns those of the workspace as they were at the start, by their work trees. It must take no lock.
	Repos() map[string]*history.Repo
	Site() history.Site
	// Now says where the host has a path that it had at the start.
	Now(host string) string
}

// configs remembers what the unit has done to each configuration file.
type configs struct {
	host Host

	mu     sync.Mutex
	byPath map[string]*configFile
}

type configFile struct {
	rules.ConfigFile
	own bool
}

// CheckConfig judges the content that a decision to Install or Draft left open. It returns nil if that may be installed.
func (j *Judge) CheckConfig(plan *mounts.Plan, path string, before, after []byte, own bool) *Refusal {
	// A worktree that the unit adds to one of the host's repositories shares its branches and remotes.
	if dir := filepath.Dir(path); own && j.repos.IsLinked(dir) {
		own = j.repos.Owns(plan, repos.Common(dir))
	}
	facts := j.configs.facts(plan, path, own)
	facts.IsWorkTree = func(value string) bool { return j.mayBeWorkTree(plan, filepath.Dir(path), value) }

	j.configs.mu.Lock()
	defer j.configs.mu.Unlock()
	file := cmp.Or(j.configs.byPath[path], &configFile{})
	if err := file.Check(before, after, facts); err != nil {
		return refuse(plan, path, rules.Config, err.Error())
	}
	file.own, j.configs.byPath[path] = own, file
	return nil
}

func (c *configs) facts(plan *mounts.Plan, path string, own bool) rules.ConfigFacts {
	facts := rules.ConfigFacts{Own: own, PerWorktree: !own && !rules.Is(filepath.Base(path), "config")}
	if own {
		return facts
	}
	dir := c.onHost(plan, filepath.Dir(path))
	common, user := repos.Common(dir), c.host.Site().User
	facts.Others = slices.Concat(user.Config(), user.Read(common+"/config", common+"/config.worktree")).All()
	facts.WorkTree = cmp.Or(gitdir.Repo{Dir: common, Common: common}.WorkTree(), filepath.Dir(common))
	hadBranch := func() func(string) bool { return func(string) bool { return false } }
	if repo := c.recorded(common); repo != nil {
		facts.WorkTree, hadBranch = c.host.Now(repo.WorkTree()), sync.OnceValue(repo.HadBranch)
	}
	facts.HadBranch = func(name string) bool { return hadBranch()(name) }
	facts.Modules, _ = gitdir.ReadConfig(facts.WorkTree + "/.gitmodules") // most have none
	return facts
}

// mayBeWorkTree judges the core.worktree of a git directory of the unit's. MendConfigs looks again.
func (j *Judge) mayBeWorkTree(plan *mounts.Plan, dir, value string) bool {
	workTree := filepath.Clean(gitdir.From(dir, value))
	// In a copy that is being made, a submodule's directory may come before its work tree.
	if top, _, ok := strings.Cut(dir, "/.git/modules/"); ok && workTree != top && safefs.Within(top, workTree) && j.repos.Owns(plan, top+"/.git") {
		return true
	}
	pointer, _, _ := j.files.Read(fileop.At(workTree+"/.git"), unix.PathMax) // Without one it is another's.
	target, ok := strings.CutPrefix(strings.TrimSpace(string(pointer)), "gitdir: ")
	return ok && filepath.Clean(gitdir.From(workTree, target)) == dir || workTree+"/.git" == dir
}

// checkRemoval stops "git remote remove" at its first lock, before it has deleted anything.
// It spares an honest unit the loss; the remote itself is kept by CheckConfig.
func (q *question) checkRemoval(n *name, part repos.Part) error {
	isLock := slices.Contains([]string{"config.lock", "packed-refs.lock", "tables.list.lock"}, n.Name)
	if !isLock || q.Op != fileop.Open || q.Caller == nil {
		return nil
	}
	argv, common := q.Caller.Argv(), repos.Common(part.Dir)
	if command.Of(argv) != "remote" || q.repos.Owns(q.plan, common) {
		return nil
	}
	path := common + "/config"
	config, _, _ := q.files.Read(fileop.At(path), MaxConfig) // Without one there is no remote.
	q.configs.mu.Lock()
	defer q.configs.mu.Unlock()
	if err := cmp.Or(q.configs.byPath[path], &configFile{}).CheckRemoval(config, argv[slices.Index(argv, "remote")+1:]); err != nil {
		return refuse(q.plan, path, rules.Config, err.Error())
	}
	return nil
}

// follow takes in the unit's renaming of a directory.
func (c *configs) follow(change *fileop.Change) {
	if change.Op != fileop.Rename || change.From.Type != unix.DT_DIR && !change.Exchanges() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	moved := map[string]*configFile{}
	for path, file := range c.byPath {
		if now, ok := safefs.Moved(path, change.From.Path, change.Path, change.Exchanges()); ok {
			moved[now] = file
			delete(c.byPath, path)
		}
	}
	maps.Copy(c.byPath, moved)
}

// Mend is what a configuration file of the host is to hold instead, with a sentence for each change.
type Mend struct {
	File
	Host    string
	Details []string
	// Err says that the file could not be read, and so may hold anything that was once allowed.
	Err error
}

// MendConfigs is for when the unit is dead. It says what of the unit's settings would mislead the host's git.
func (j *Judge) MendConfigs(plan *mounts.Plan) (mends []Mend) {
	j.configs.mu.Lock()
	defer j.configs.mu.Unlock()
	// The host's repositories come first, since their submodules go by them.
	for _, own := range []bool{false, true} {
		for _, path := range slices.Sorted(maps.Keys(j.configs.byPath)) {
			file := j.configs.byPath[path]
			if file.own != own {
				continue
			}
			host := j.configs.onHost(plan, path)
			config, mode, err := safefs.ReadAt(unix.AT_FDCWD, host, MaxConfig)
			if safefs.Gone(err) || errors.Is(err, safefs.ErrSpecial) {
				continue
			}
			facts := j.configs.endFacts(plan, path, own)
			if own && filepath.Base(host) == "config" {
				facts.Module = j.configs.module(filepath.Dir(host), mends)
			}
			if content, details := file.Mend(config, facts); details != nil || err != nil {
				mends = append(mends, Mend{File{path, content, mode}, host, details, err})
			}
		}
	}
	return mends
}

// module returns the submodule of the host's that a git directory serves, by its place or by its work tree.
func (c *configs) module(dir string, mends []Mend) rules.Module {
	workTree := cmp.Or(gitdir.Repo{Dir: dir, Common: dir}.WorkTree(), strings.TrimSuffix(dir, "/.git"))
	for _, repo := range c.host.Repos() {
		top, path := c.host.Now(repo.WorkTree()), c.host.Now(string(repo.CommonDir))+"/config"
		name, isKept := safefs.Rel(c.host.Now(string(repo.GitDir))+"/modules", dir)
		if !isKept && !safefs.Within(top, workTree) {
			continue
		}
		// What cannot be read lists no submodule.
		listed, _ := gitdir.ReadConfig(top + "/.gitmodules")
		config, _ := gitdir.ReadConfig(path)
		if i := slices.IndexFunc(mends, func(m Mend) bool { return m.Host == path }); i >= 0 {
			config, _ = gitdir.ParseConfig(string(mends[i].Content))
		}
		for _, module := range rules.Modules(top, config, listed) {
			if isKept && module.Name == name || module.WorkTree == workTree {
				return module
			}
		}
	}
	return rules.Module{}
}

func (c *configs) onHost(plan *mounts.Plan, path string) string {
	host, _ := plan.At(path).Host()
	return c.host.Now(host)
}

// recorded returns a repository as it was at the start, by its common directory, or nil.
func (c *configs) recorded(common string) *history.Repo {
	repos := c.host.Repos()
	// The workspace's own work tree is above those that are nested in it.
	for _, top := range slices.Sorted(maps.Keys(repos)) {
		if repo := repos[top]; c.host.Now(string(repo.CommonDir)) == common {
			return repo
		}
	}
	return nil
}

func (c *configs) endFacts(plan *mounts.Plan, path string, own bool) rules.EndFacts {
	dir := c.onHost(plan, filepath.Dir(path))
	facts := rules.EndFacts{ConfigFacts: c.facts(plan, path, own), HasBranch: func(string) bool { return false }}
	if repo := c.recorded(dir); repo != nil {
		facts.HasBranch = repo.HasBranch()
	}
	facts.IsWorkTree = func(value string) bool { return gitdir.IsWorkTree(dir, value) }
	facts.IsUnseen = func(address string) bool {
		return slices.ContainsFunc(gitdir.Reached(dir, address), func(reached string) bool {
			host, _ := plan.At(reached).Host()
			return host != reached && !safefs.Within(c.host.Now(plan.Workspace()), reached)
		}) || strings.HasPrefix(address, "~")
	}
	return facts
}
