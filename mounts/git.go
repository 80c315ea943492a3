package mounts

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// repository is a git directory, and the work tree whose .git leads to it, if known.
type repository struct {
	gitdir.Repo
	workTree string
}

func (p *planner) guardRepos(s *scan) error {
	if !p.policy.Git {
		p.workTrees = s.workTrees
		return nil
	}
	// The user's own settings hold in every repository, also in one that is yet to be made.
	none := gitdir.Repo{Dir: os.DevNull, Common: os.DevNull}
	for _, named := range rules.Configured(none, p.policy.Workspace, p.options.Home, p.userFiles()) {
		p.noteNamed(named, p.policy.Workspace, OwnRepo)
	}
	var errs []error
	for _, b := range p.binds {
		if b.Origin == rules.Rest {
			errs = append(errs, p.guardWorkTree(b.Source))
		}
	}
	for _, workTree := range s.workTrees {
		errs = append(errs, p.guardWorkTree(workTree))
	}
	for _, dir := range s.bare {
		errs = append(errs, p.guardRepo(dir, ""))
	}
	return errors.Join(errs...)
}

func (p *planner) protect(path string, rule policy.Rule) error {
	return p.guard(path, reason{Kind: Protect, Rule: rule})
}

// pin keeps a directory, and the way to it, in place.
func (p *planner) pin(path string, rule policy.Rule) safefs.Way {
	r, why := safefs.Trace(path), reason{Kind: Pin, Rule: rule}
	p.holdWay(r, why)
	if r.Info.Type == dirType {
		p.set(r.Path, r.Info, why)
	}
	return r
}

func (p *planner) guardWorkTree(workTree string) error {
	if slices.Contains(p.workTrees, workTree) || p.unitMade(workTree+"/.git") {
		return nil
	}
	p.workTrees = append(p.workTrees, workTree)
	dir := workTree + "/.git"
	if safefs.Trace(dir).Info.Type != dirType {
		if err := p.protect(dir, rules.Pointer); err != nil {
			return err
		}
		// A pointer that git cannot read leads nowhere, and is now fixed.
		dir, _ = gitdir.Pointer(dir)
		if dir == "" {
			return nil
		}
	}
	return errors.Join(p.guardRepo(dir, workTree), p.guardListed(workTree))
}

// guardListed covers the submodules that keep their git directories in their
// own work trees, where the walk may not go.
func (p *planner) guardListed(workTree string) error {
	var errs []error
	settings, _ := gitdir.ReadConfig(workTree + "/.gitmodules") // most repositories have none
	for _, s := range settings {
		if section, _, name := s.Parts(); section != "submodule" || name != "path" {
			continue
		}
		inner := safefs.Trace(workTree + "/" + s.Value).Path
		if inner != workTree && safefs.Within(workTree, inner) && safefs.Trace(inner+"/.git").Err == nil {
			errs = append(errs, p.guardWorkTree(inner))
		}
	}
	return errors.Join(errs...)
}

func (p *planner) guardRepo(dir, workTree string) error {
	if p.unitMade(dir) {
		return nil
	}
	r := p.pin(dir, rules.Pointer)
	if r.Info.Type != dirType {
		return p.protect(dir, rules.Pointer)
	}
	dir = r.Path
	if known, ok := p.repos[dir]; ok && (workTree == "" || known.workTree == workTree) {
		return nil
	}
	repo := repository{gitdir.Repo{Dir: dir, Common: dir}, workTree}
	errs := []error{p.protect(dir+"/commondir", rules.Pointer), p.protect(dir+"/config.worktree", rules.Config)}
	common, err := gitdir.Pointer(dir + "/commondir")
	if err == nil {
		repo.Common = safefs.Trace(common).Path
	}
	p.repos[dir] = repo
	if repo.Common != dir {
		errs = append(errs, p.protect(dir+"/gitdir", rules.Pointer), p.guardRepo(common, ""))
	} else {
		errs = append(errs, p.protect(dir+"/config", rules.Config), p.protect(dir+"/hooks", rules.Hooks), p.guardWorktrees(dir))
	}
	return errors.Join(append(errs, p.guardConfigured(repo), p.guardModules(dir))...)
}

// guardModules covers the submodules, whose work trees may lie where the walk
// does not go, as under vendor.
func (p *planner) guardModules(dir string) error {
	if len(p.view.places(dir, true)) == 0 {
		return nil
	}
	var errs []error
	for _, module := range gitdir.Modules(dir) {
		// The unit may be making it, and is only known to have made it once it is whole.
		if p.revising && (!exists(module+"/objects") || !exists(module+"/refs")) {
			continue
		}
		errs = append(errs, p.guardRepo(module, ""))
		if workTree := p.workTreeOf(module); workTree != "" {
			errs = append(errs, p.guardWorkTree(workTree))
		}
	}
	return errors.Join(errs...)
}

// workTreeOf returns the work tree of a git directory, if the unit can write there.
func (p *planner) workTreeOf(dir string) string {
	repo, err := gitdir.At(dir)
	if err != nil {
		return ""
	}
	if workTree := repo.WorkTree(); workTree != "" && p.view.writable(workTree) {
		return workTree
	}
	return ""
}

// guardWorktrees leaves the unit only the worktrees that it can see. To its git
// the others look abandoned, and ready to be pruned.
func (p *planner) guardWorktrees(dir string) error {
	if !p.view.writable(dir) {
		return nil
	}
	var errs []error
	var foreign []string
	all := gitdir.Linked(dir)
	if p.revising && !p.brokered(dir) {
		// The unit may be making one, and has said where its work tree is only once it is whole.
		all = slices.DeleteFunc(all, func(linked string) bool { return !exists(linked + "/index") })
	}
	for _, linked := range all {
		if workTree := p.workTreeOf(linked); workTree != "" {
			errs = append(errs, p.guardRepo(linked, workTree), p.guardWorkTree(workTree))
		} else if p.view.writable(linked) && !p.unitMade(linked) {
			foreign = append(foreign, linked)
		}
	}
	// Without a broker, only a mount on their directory covers those that the host adds.
	if len(all) > 0 && len(foreign) == len(all) && !p.brokered(dir) {
		foreign = []string{dir + "/worktrees"}
	}
	if dir == p.repo.Common && dir != p.repo.Dir && !p.view.writable(filepath.Dir(dir)) {
		// These belong to the main worktree.
		foreign = append(foreign, dir+"/HEAD", dir+"/index", dir+"/modules")
	}
	for _, path := range foreign {
		errs = append(errs, p.guard(path, reason{Kind: Protect, Rule: rules.Worktree, Volatile: true}))
	}
	return errors.Join(errs...)
}

// userFiles has the usual ones even where a variable names others, as it may not in the user's next shell.
func userFiles(home string) []string {
	return append(gitdir.User{Home: home, LookupEnv: os.LookupEnv}.Files(), home+"/.config/git/config", home+"/.gitconfig")
}

// guardConfigured protects the files that a repository's configuration brings in.
func (p *planner) guardConfigured(repo repository) error {
	var errs []error
	user := p.userFiles()
	for _, file := range user {
		// Dotfile repositories link these into a work tree.
		if r := safefs.Trace(file); filepath.IsAbs(file) && r.Err == nil && r.Info.Type == fileType && (len(r.Links) > 0 || p.view.writable(r.Path)) {
			errs = append(errs, p.protect(file, rules.Config))
		}
	}
	for _, named := range rules.Configured(repo.Repo, repo.workTree, p.options.Home, user) {
		p.noteNamed(named, cmp.Or(repo.workTree, repo.Dir), Linked)
		if named.Key == "core.hookspath" {
			errs = append(errs, p.guardHooksPath(repo, named.Path))
		} else {
			errs = append(errs, p.protect(named.Path, named.Rule))
		}
	}
	return errors.Join(errs...)
}

func (p *planner) guardHooksPath(repo repository, path string) error {
	if r := safefs.Trace(path); r.Err != nil && repo.workTree != "" && p.view.writable(r.Path) {
		p.warn("core.hooksPath names %s, which does not exist, and a unit may not create hooks; first run %q on the host",
			r.Path, installCommand(repo.workTree, r.Path))
	}
	return p.guard(path, reason{Kind: Protect, Rule: rules.Hooks, Via: "core.hooksPath"})
}

func installCommand(workTree, hooks string) string {
	if strings.HasSuffix(hooks, "/.husky/_") {
		return "npx husky"
	}
	if _, err := os.Lstat(workTree + "/package.json"); err == nil {
		return "npm install"
	}
	return "mkdir -p " + hooks
}

// linksInRepos lists the links that a sweep must not take for the unit's.
func (p *planner) linksInRepos() (found []string) {
	for dir := range p.repos {
		if p.view.exposed(dir) && !p.brokered(dir) {
			found = append(found, rules.Links(dir)...)
		}
	}
	return found
}
