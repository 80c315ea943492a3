package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/imports"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

// DefaultSource is the origin of what is protected unasked.
const DefaultSource = "default"

func agentFiles() []string {
	return agents.Collect(func(a agents.Agent) []string { return a.Protected })
}

// hostFiles run later outside the unit, without anyone asking for that.
var hostFiles = []string{
	// Editors start the tasks and programs that these name.
	".vscode", "*.code-workspace", ".idea", ".run", ".fleet", ".zed", ".helix", ".theia", "*.sublime-project",
	".nvim.lua", ".nvimrc", ".exrc", ".vimrc", ".lvimrc", ".vim", ".lazy.lua", ".neoconf.json", "**/.dir-locals.el", "**/.dir-locals-2.el",
	".devcontainer", ".devcontainer.json", // its initializeCommand runs on the host
	".gdbinit", ".lldbinit", ".Rprofile", // run when the tool starts in the directory

	// A shell's hooks run these on entering the directory.
	".envrc", ".envrc.{local,private}", ".direnv/{bin,*.rc}", ".autoenv*", ".env.leave", ".shadowenv.d", ".rvmrc",
	"**/mise.toml", "**/.mise.toml", "**/{,.}mise.*.toml", "**/.mise", "**/mise/{config*.toml,conf.d}", "**/.config/mise*",
	"mise/tasks", "{,.}mise-tasks", ".miserc*.toml", ".rtx{,.*}.toml", ".tool-versions", // mise runs the templates in each

	// Git's hooks. prek also runs the files that it finds in subdirectories.
	".husky", "{.huskyrc*,husky.config.*}", "**/.pre-commit-config.yaml", "**/.pre-commit-config.yml", "**/prek.toml",
	"{,.}lefthook{,-local}.{yml,yaml,toml,json,jsonc}", ".config/lefthook*", ".lefthook", ".lefthook-local",
	"{.lintstagedrc*,lint-staged.config.*}", "{,.}simple-git-hooks.*", ".overcommit.yml", "hk{,.local}.pkl", ".config/hk*.pkl",

	".jj/repo/config.toml", ".jj/workspace-config.toml", // jj runs the pager and the tools that they name
	".github/workflows", ".github/actions", // run with the repository's secrets
}

// gitDefault stands in "unprotect" for the hooks, config and pointers of git directories.
const gitDefault = ".git"

func defaults() []string {
	return slices.Concat(agents.Instructions, agentFiles(), hostFiles, []string{gitDefault})
}

// liftsDefault says whether a name in "unprotect" stands for a default, or for a directory that holds it.
func liftsDefault(name, pattern string) bool {
	atTop := strings.TrimPrefix(pattern, "**/")
	return lifts(name, pattern) || strings.HasPrefix(atTop, name+"/") || strings.ContainsAny(atTop, "{*") && glob.Matches(atTop, name)
}

func lifts(name, pattern string) bool { return pattern == name || pattern == "**/"+name }

// setDefaults protects what is protected unasked, less what is lifted.
func (b builder) setDefaults() error {
	kept := defaults()
	for _, name := range values(b.spec.Unprotect) {
		kept = slices.DeleteFunc(kept, func(pattern string) bool { return liftsDefault(string(name), pattern) })
	}
	at := Origin{Source: DefaultSource}
	for _, a := range agents.All() {
		if a.Worktrees != "" && slices.ContainsFunc(kept, func(pattern string) bool { return lifts(filepath.Dir(a.Worktrees), pattern) }) {
			b.Except = append(b.Except, Rule{Pattern: a.Worktrees, Origin: at})
		}
	}
	// A file that a unit left under one of these names would set the next unit's rules.
	for _, pattern := range slices.Concat(kept, fileNames, b.filePatterns()) {
		if pattern == gitDefault {
			b.Git = true
		} else {
			b.Protect = append(b.Protect, Rule{Pattern: pattern, Origin: at})
		}
	}
	return nil
}

// filePatterns cover the workload file and what it links to, where those are in the workspace.
func (b builder) filePatterns() []string {
	if b.file == nil {
		return nil
	}
	target, _ := filepath.EvalSymlinks(b.File) // a pipe has none
	var patterns []string
	for _, name := range []string{b.File, target} {
		if rel, ok := safefs.Rel(b.Workspace, name); ok {
			patterns = append(patterns, glob.Literal(rel))
		}
	}
	return patterns
}

// isDefault says whether a default that was not lifted covers a host path.
func (b builder) isDefault(name string) bool {
	rel, ok := safefs.Rel(b.Workspace, name)
	excepted := slices.ContainsFunc(b.Except, func(r Rule) bool { return safefs.Within(r.Pattern, rel) })
	return ok && !excepted && slices.ContainsFunc(b.Protect, func(r Rule) bool {
		return r.Origin.Source == DefaultSource && glob.Covers(r.Pattern, rel)
	})
}

// waysToLifted lists the workspace, the directories above it, and those on the way to each name in "unprotect".
func (b builder) waysToLifted() (dirs []string) {
	for _, name := range append(values(b.spec.Unprotect), ".") {
		for dir := filepath.Join(b.Workspace, string(name)); dir != "/"; dir = filepath.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return unique(dirs)
}

// protectImports covers what the instruction files in and above the workspace
// root import. Those further down are left to the walk, except on the way to a
// name in "unprotect", which may be one of their imports.
func (b builder) protectImports() error {
	names := agents.Collect(func(a agents.Agent) []string { return a.Importers })
	for _, dir := range b.waysToLifted() {
		inside := safefs.Within(b.Workspace, dir)
		for _, name := range names {
			file := filepath.Join(dir, name)
			if !inside && isAnothers(file) {
				continue
			}
			found, err := imports.In(b.caller.files, file, b.home)
			if err != nil {
				return err
			}
			if len(found) > 0 && inside && !b.isDefault(file) {
				continue
			}
			for _, i := range found {
				b.protectAgentFile(i.Path, Origin{Source: i.From, Line: i.Line, Agent: imports.Agent(file)})
			}
		}
	}
	return nil
}

// protectScripts covers what the agents' settings have them run on the host, wherever a unit could write it.
// As with imports, the settings in subdirectories are left to the walk.
func (b builder) protectScripts() error {
	h := b.agentHost()
	writable := []string{b.Workspace}
	for _, m := range b.Mounts {
		if m.Writable {
			writable = append(writable, m.Source)
		}
	}
	scripts := agents.Scripts(h, unique(slices.Concat(h.Above, writable))...)
	for _, dir := range b.waysToLifted() {
		if dir != b.Workspace && safefs.Within(b.Workspace, dir) {
			scripts = append(scripts, agents.ProjectScripts(h, dir)...)
		}
	}
	for _, script := range scripts {
		// A link elsewhere may lead here.
		paths := []string{glob.Base(script.Pattern), safefs.Trace(glob.Base(script.Pattern)).Path}
		holds := func(dir string) bool { return safefs.Within(dir, paths[0]) || safefs.Within(dir, paths[1]) }
		if slices.ContainsFunc(writable, holds) && !b.underDefault(paths[0]) {
			b.addAgentRule(agents.Rule{Effect: agents.Protect, Pattern: script.Pattern}, Origin{Source: script.File, Line: script.Line, Agent: script.Agent})
		}
	}
	return nil
}

// underDefault is isDefault for the defaults that were lifted too.
func (b builder) underDefault(name string) bool {
	rel, ok := safefs.Rel(b.Workspace, name)
	return ok && slices.ContainsFunc(defaults(), func(pattern string) bool { return glob.Covers(pattern, rel) })
}

// liftAgentRules applies the names in "unprotect" that are not those of defaults.
func (b builder) liftAgentRules() error {
	known := defaults()
	for _, rule := range slices.Concat(b.Protect, b.Hide) {
		if rule.Origin.Agent != "" {
			known = append(known, rule.Pattern)
		}
	}
	for _, lift := range b.spec.Unprotect {
		name := string(lift.value)
		if slices.ContainsFunc(defaults(), func(pattern string) bool { return liftsDefault(name, pattern) }) {
			continue
		}
		if !slices.ContainsFunc(known, func(pattern string) bool { return lifts(name, pattern) }) {
			return lift.at.errorf("%q is not a default protection or an agent's rule that can be lifted, and each is lifted whole; %s", name, suggest(name, known))
		}
		b.Lifted = append(b.Lifted, name)
		lifted := func(r Rule) bool { return r.Origin.Agent != "" && lifts(name, r.Pattern) }
		b.Protect, b.Hide = slices.DeleteFunc(b.Protect, lifted), slices.DeleteFunc(b.Hide, lifted)
	}
	return nil
}

// Liftable says whether a pattern is a default protection that "unprotect" takes.
func Liftable(pattern string) bool { return slices.Contains(defaults(), pattern) }
