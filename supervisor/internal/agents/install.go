package agents

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/policy"
)

// toolchains are the programs that a unit gets as the caller has them.
var toolchains = []string{"node", "go", "python3", "cargo", "ruby", "java", "bun", "deno", "uv", "pnpm"}

// homeBins are where installers put programs. sudo replaces PATH, so they are searched after it.
var homeBins = []string{
	".local/bin", ".npm-global/bin", ".bun/bin", ".volta/bin", ".cargo/bin", ".local/share/pnpm",
	".local/share/fnm/aliases/default/bin", ".nvm/versions/node/*/bin", ".local/share/mise/installs/node/latest/bin",
}

// prefixMarks show that the parent of a bin directory is one installation.
var prefixMarks = []string{"lib/node_modules", "pkg/tool", "pyvenv.cfg", "lib/python3*", "lib/ruby", "lib/jvm.cfg", "codex-package.json"}

// shimDirs are version managers whose programs choose a version as they start.
var shimDirs = []struct {
	dir    string   // the end of the entry on PATH
	root   string   // what the variable names, relative to that
	env    string   // the variable
	others []string // more that they read, relative to the home
}{
	{".pyenv/shims", "..", "PYENV_ROOT", nil},
	{".rbenv/shims", "..", "RBENV_ROOT", nil},
	{".nodenv/shims", "..", "NODENV_ROOT", nil},
	{".goenv/shims", "..", "GOENV_ROOT", nil},
	{".asdf/shims", "..", "ASDF_DATA_DIR", []string{".tool-versions"}},
	{"mise/shims", "..", "MISE_DATA_DIR", []string{".tool-versions"}},
	{".volta/bin", "..", "VOLTA_HOME", nil},
	{".cargo/bin", "../../.rustup", "RUSTUP_HOME", nil}, // not .cargo, which has the registry's token
}

// find looks a program up as the caller's shell would. It passes over the
// workspace, where a unit could plant a link and so choose what is mounted.
func (s *preparer) find(name string) (string, bool) {
	path, _ := s.caller.LookupEnv("PATH")
	dirs := filepath.SplitList(path)
	for _, glob := range homeBins {
		matches, _ := filepath.Glob(filepath.Join(policy.Literal(s.caller.Home), glob))
		// The last of v9, v10 and v20 is the newest once longer names sort later.
		slices.SortStableFunc(matches, func(a, b string) int { return len(a) - len(b) })
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	for _, dir := range dirs {
		if program := filepath.Join(dir, name); filepath.IsAbs(dir) && isProgram(program) && !s.inWorkspace(program) {
			return program, true
		}
	}
	return "", false
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && unix.Access(path, unix.X_OK) == nil
}

// inWorkspace says whether a path passes through the workspace.
func (s *preparer) inWorkspace(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil && within(s.policy.Workspace, resolved) {
			return true
		}
	}
	return false
}

// addAgent mounts the agent, given by name or path, and returns its path in the unit.
func (s *preparer) addAgent(named string) (string, bool) {
	program, found := named, isProgram(named)
	switch {
	case !strings.Contains(named, "/"):
		program, found = s.find(named)
	case !filepath.IsAbs(named) || s.inWorkspace(named):
		return named, true
	}
	if !found || s.addShims(program) {
		return program, found
	}
	resolved, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", false
	}
	s.addInstallation(resolved)
	// The Node that it was installed with, for a caller whose PATH has none.
	if node := filepath.Join(filepath.Dir(program), "node"); isProgram(node) {
		s.addToPath(node)
	}
	for hop, i := interpreter(resolved), 0; hop != "" && i < 8 && !s.inWorkspace(hop); hop, i = linkTarget(hop), i+1 {
		s.addInstallation(hop)
	}
	return resolved, true
}

// interpreter returns the absolute path on a script's first line.
func interpreter(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	if rest, ok := strings.CutPrefix(string(line), "#!"); ok {
		if words := strings.Fields(rest); len(words) > 0 && filepath.IsAbs(words[0]) {
			return filepath.Clean(words[0])
		}
	}
	return ""
}

func linkTarget(path string) string {
	target, err := os.Readlink(path)
	if err != nil || filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(filepath.Dir(path), target)
}

func (s *preparer) addToolchains() error {
	for _, name := range toolchains {
		program, found := s.find(name)
		if !found || s.addShims(program) || s.addToPath(program) {
			continue
		}
		resolved, err := filepath.EvalSymlinks(program)
		if err == nil {
			err = os.Symlink(resolved, filepath.Join(s.scratch, "bin", name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addToPath mounts a program's installation, and says whether that has put it on PATH.
func (s *preparer) addToPath(program string) bool {
	if slices.Contains([]string{"/usr/local/bin", "/usr/bin", "/bin"}, filepath.Dir(program)) {
		if resolved, err := filepath.EvalSymlinks(program); err == nil {
			s.addInstallation(resolved)
		}
		return true
	}
	resolved, err := filepath.EvalSymlinks(program)
	if err != nil {
		return false
	}
	dir := filepath.Dir(resolved)
	if root := s.addInstallation(resolved); root == resolved || dir == "/usr/bin" || !isProgram(filepath.Join(dir, filepath.Base(program))) {
		return false
	}
	s.appendPath(dir)
	return true
}

func (s *preparer) appendPath(dir string) {
	if !slices.Contains(s.Path, dir) {
		s.Path = append(s.Path, dir)
	}
}

// addShims mounts the version manager that a program is a shim of, if it is one.
func (s *preparer) addShims(program string) bool {
	dir := filepath.Dir(program)
	for _, manager := range shimDirs {
		if !strings.HasSuffix(dir, "/"+manager.dir) {
			continue
		}
		root := filepath.Join(dir, manager.root)
		s.Env[manager.env] = root
		s.show(root)
		s.show(dir)
		s.appendPath(dir)
		if target := linkTarget(program); target != "" {
			s.show(target)
		}
		// asdf's shims call it by name.
		if own, found := s.find(strings.TrimPrefix(filepath.Base(root), ".")); found {
			s.show(own)
			s.appendPath(filepath.Dir(own))
		}
		for _, name := range manager.others {
			s.showAt(filepath.Join(s.caller.Home, name), filepath.Join(policy.UnitHome, name))
		}
		return true
	}
	return false
}

// addInstallation mounts what a program needs to run, and returns the top of that.
func (s *preparer) addInstallation(program string) string {
	for _, tree := range []struct{ mark, keep string }{
		{"/nix/store/", "/nix/store"}, {"/Cellar/", ""}, {"/.pnpm/", ""}, {"/node_modules/", "/node_modules"},
	} {
		if before, _, ok := strings.Cut(program, tree.mark); ok && s.show(before+tree.keep) {
			return before + tree.keep
		}
	}
	if prefix := filepath.Dir(filepath.Dir(program)); filepath.Base(filepath.Dir(program)) == "bin" {
		for _, mark := range prefixMarks {
			parts, _ := filepath.Glob(filepath.Join(policy.Literal(prefix), mark))
			if len(parts) > 0 && s.show(prefix) {
				return prefix
			}
			for _, part := range parts { // of a shared prefix such as ~/.local
				s.show(part)
			}
		}
	}
	s.show(program)
	return program
}

func (s *preparer) show(path string) bool { return s.showAt(path, path) }

// showAt mounts a path read-only unless the unit sees it already. It refuses
// one that holds more than an installation.
func (s *preparer) showAt(path, target string) bool {
	source, err := filepath.EvalSymlinks(path)
	if err != nil {
		return false
	}
	if slices.ContainsFunc([]string{"/usr", "/bin", "/sbin", "/lib"}, func(dir string) bool { return within(dir, target) }) {
		return true
	}
	home, _ := filepath.EvalSymlinks(s.caller.Home)
	for _, private := range []string{home, filepath.Join(home, ".local/share"), filepath.Join(home, s.agent.home), s.caller.StateDir, s.policy.Workspace} {
		if within(source, private) {
			return false
		}
	}
	covers := func(m policy.Mount) bool { return within(m.Target, target) }
	if !slices.ContainsFunc(s.Mounts, covers) && !slices.ContainsFunc(s.policy.Mounts, covers) {
		s.Mounts = slices.DeleteFunc(s.Mounts, func(m policy.Mount) bool { return within(target, m.Target) })
		s.mount(source, target, false)
	}
	return true
}
