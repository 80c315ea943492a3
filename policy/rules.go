package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// DefaultSource is the origin of what is protected unasked.
const DefaultSource = "default"

// instructionFiles steer an agent from any directory.
var instructionFiles = []string{"**/AGENTS.md", "**/CLAUDE.md", "**/GEMINI.md", "**/SOUL.md", "**/IDENTITY.md"}

// hostFiles configure an agent, or run later on the host.
var hostFiles = []string{
	".mcp.json", ".claude", ".codex", ".agents", ".cursor", ".gemini", // agents' settings, hooks and tool servers
	".vscode", ".idea", // tasks that an editor starts
	".envrc",            // run by direnv
	".husky",            // git hooks
	".github/workflows", // run with the repository's secrets
}

// gitDefault stands in "unprotect" for the hooks, config and pointers of git directories.
const gitDefault = ".git"

// setDefaults protects what is protected unasked, less what is lifted.
func (b builder) setDefaults() error {
	defaults := slices.Concat(instructionFiles, hostFiles, []string{gitDefault})
	kept := slices.Clone(defaults)
	for _, lift := range b.spec.Unprotect {
		name := string(lift.value)
		lifts := func(glob string) bool {
			return glob == name || glob == "**/"+name || strings.HasPrefix(glob, name+"/")
		}
		if !slices.ContainsFunc(defaults, lifts) {
			return lift.at.errorf("%q is not a default protection that can be lifted, and each is lifted whole; %s", name, suggest(name, defaults))
		}
		kept = slices.DeleteFunc(kept, lifts)
	}
	at := Origin{Source: DefaultSource}
	if slices.Contains(kept, ".claude") {
		b.Except = []Rule{{".claude/worktrees", at}}
	}
	// A file that a unit left under one of these names would set the next unit's rules.
	for _, glob := range slices.Concat(kept, fileNames, b.filePatterns()) {
		if glob == gitDefault {
			b.Git = true
		} else {
			b.Protect = append(b.Protect, Rule{glob, at})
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
	var globs []string
	for _, name := range []string{b.File, target} {
		if rel, ok := below(b.Workspace, name); ok {
			globs = append(globs, Literal(rel))
		}
	}
	return globs
}

func (b builder) setRules() error {
	for _, list := range []struct {
		rules    *[]Rule
		patterns []setting[pattern]
	}{{&b.Protect, b.spec.Protect}, {&b.Hide, b.spec.Hide}, {&b.Expect, b.spec.Expect}} {
		rules, err := b.rules(list.patterns)
		if err != nil {
			return err
		}
		*list.rules = append(*list.rules, rules...)
	}
	return nil
}

func (b builder) rules(patterns []setting[pattern]) ([]Rule, error) {
	var rules []Rule
	for _, p := range patterns {
		glob := string(p.value)
		if filepath.IsAbs(glob) {
			rel, ok := b.inWorkspace(glob)
			if !ok {
				return nil, p.at.errorf("%q is outside the workspace; write patterns from its root, as %q", glob, glob[1:])
			}
			glob = rel
		}
		rules = append(rules, Rule{glob, p.at})
	}
	return rules, nil
}

// borrowRules keeps the protections of a workload file that is not the one
// being run: because a preset or a bare command was asked for, or because the
// file lies in a directory above. They only restrict, so they need no trust.
func (b builder) borrowRules() error {
	if b.file != nil && !b.chosen {
		if err := b.borrowFrom(b.file); err != nil {
			return err
		}
	}
	if b.file != nil && !b.file.Found {
		return nil
	}
	for dir, home := b.Workspace, b.resolvedHome(); dir != "/" && dir != home; dir = filepath.Dir(dir) {
		for _, path := range FilesIn(dir) {
			if path == b.File || dir != b.Workspace && isAnothers(path) {
				continue
			}
			file, err := readFile(path, true)
			if err == nil {
				err = b.borrowFrom(file)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// isAnothers keeps other users from stopping every run with a file in /tmp.
func isAnothers(path string) bool {
	var info syscall.Stat_t
	return syscall.Lstat(path, &info) == nil && info.Uid != 0 && int(info.Uid) != os.Getuid()
}

func (b builder) borrowFrom(file *File) error {
	for _, name := range file.Workloads() {
		s, _, err := file.flatten(name)
		if err != nil {
			return err
		}
		root := absolute(filepath.Dir(file.Path), s.Workspace.value)
		if rest, ok := fromHome(s.Workspace.value); ok {
			root = filepath.Join(b.caller.Home, rest)
		}
		if resolved, err := filepath.EvalSymlinks(root); err == nil {
			root = resolved
		}
		if err := b.borrow(&b.Protect, root, slices.Concat(append(s.Identity.facets(), s.Protect)...)); err != nil {
			return err
		}
		if err := b.borrow(&b.Hide, root, s.Hide); err != nil {
			return err
		}
	}
	b.warnf("no workload of %s is being run, so only its protected and hidden paths apply", file.Path)
	return nil
}

func (b builder) borrow(rules *[]Rule, root string, patterns []setting[pattern]) error {
	for _, p := range patterns {
		if p.at.isPreset() {
			continue
		}
		glob, from := string(p.value), root
		if filepath.IsAbs(glob) {
			glob, from = glob[1:], "/"
		}
		globs, err := reroot(glob, from, b.Workspace)
		if err != nil {
			return p.at.errorf("%w", err)
		}
		for _, glob := range globs {
			*rules = append(*rules, Rule{glob, p.at})
		}
	}
	*rules = unique(*rules)
	return nil
}
