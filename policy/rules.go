package policy

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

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
		text := string(p.value)
		if filepath.IsAbs(text) {
			rel, ok := b.inWorkspace(text)
			if !ok {
				return nil, p.at.errorf("%q is outside the workspace; write patterns from its root, as %q", text, text[1:])
			}
			text = rel
		}
		rules = append(rules, Rule{Pattern: text, Origin: p.at})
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
	for _, path := range b.filesAround() {
		if path == b.File {
			continue
		}
		file, err := readFile(b.caller.files, path, true)
		// A worktree may have its own copy of the file that is being run.
		if err == nil && (b.file == nil || file.dir != b.file.dir || !bytes.Equal(file.Content, b.file.Content)) {
			err = b.borrowFrom(file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// filesAround returns the workload files in the workspace and above it.
func (b builder) filesAround() (paths []string) {
	for dir := b.Workspace; dir != "/" && dir != b.home; dir = filepath.Dir(dir) {
		for _, path := range filesIn(b.caller.files, dir) {
			if dir == b.Workspace || !isAnothers(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// isAnothers keeps other users from stopping every run with a file in /tmp.
func isAnothers(path string) bool {
	var info syscall.Stat_t
	return syscall.Lstat(path, &info) == nil && info.Uid != 0 && int(info.Uid) != os.Getuid()
}

func (b builder) borrowFrom(file *File) error {
	var agents agentNames
	for _, name := range file.Workloads() {
		s, _, err := file.flatten(name)
		if err != nil {
			return err
		}
		root := b.rootOf(file, s)
		if err := b.borrow(&b.Protect, root, slices.Concat(append(s.Identity.facets(), s.Protect)...)); err != nil {
			return err
		}
		if err := b.borrow(&b.Hide, root, s.Hide); err != nil {
			return err
		}
		agents = append(agents, s.RulesFrom...)
	}
	for _, agent := range values(agents) {
		if _, err := b.takeRules(string(agent)); err != nil {
			return err
		}
	}
	if file.Found {
		b.Files = append(b.Files, WorkloadFile{BorrowedFile, file.Path, file.Content})
	}
	b.warnf("no workload of %s is being run, so only its protected and hidden paths apply", file.Path)
	return nil
}

// rootOf is the workspace of one of a file's workloads.
func (b builder) rootOf(file *File, s workloadSpec) string {
	root := absolute(file.dir, s.Workspace.value)
	if rest, ok := fromHome(s.Workspace.value); ok {
		root = filepath.Join(b.caller.Home, rest)
	}
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		return resolved
	}
	return root
}

func (b builder) borrow(rules *[]Rule, root string, patterns []setting[pattern]) error {
	for _, p := range patterns {
		if p.at.isPreset() {
			continue
		}
		text, from := string(p.value), root
		if filepath.IsAbs(text) {
			text, from = text[1:], "/"
		}
		moved, err := glob.Reroot(text, from, b.Workspace)
		if err != nil {
			return p.at.errorf("%w", err)
		}
		for _, text := range moved {
			*rules = append(*rules, Rule{Pattern: text, Origin: p.at})
		}
		// A unit that works in part of a project may see the rest of it, for git's sake.
		whole := filepath.Join(glob.Literal(from), text)
		if root != b.Workspace && safefs.Within(root, b.Workspace) && !safefs.Within(b.Workspace, glob.Base(whole)) {
			*rules = append(*rules, Rule{Pattern: whole, Origin: p.at})
		}
	}
	*rules = unique(*rules)
	return nil
}
