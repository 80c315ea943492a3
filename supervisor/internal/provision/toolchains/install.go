package toolchains

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// prefixMarks show that the parent of a bin directory is one installation.
var prefixMarks = strings.Fields(`lib/node_modules pkg/tool pyvenv.cfg lib/python3* lib/ruby lib/jvm.cfg jre/lib lib/rustlib
	boot/plexus-classworlds* lib/gradle-launcher* share/cmake-* lib/cli.js`)

// managers are version managers, whose programs choose a version as they start.
var managers = []struct {
	env, root string   // the variable that names its root, and the usual root
	shims     string   // its programs, below the root
	program   string   // what its shims call by name
	others    []string // more that it reads, below the home
}{
	{"PYENV_ROOT", "~/.pyenv", "shims", "", nil},
	{"RBENV_ROOT", "~/.rbenv", "shims", "", nil},
	{"NODENV_ROOT", "~/.nodenv", "shims", "", nil},
	{"GOENV_ROOT", "~/.goenv", "shims", "", nil},
	{"JENV_ROOT", "~/.jenv", "shims", "", nil},
	{"ASDF_DATA_DIR", "~/.asdf", "shims", "asdf", []string{".tool-versions"}},
	{"MISE_DATA_DIR", "$XDG_DATA_HOME/mise", "shims", "mise", []string{".tool-versions"}},
	{"VOLTA_HOME", "~/.volta", "bin", "", nil},
}

// private are directories of the home that hold more than installations. A
// directory inside one may be mounted, but never the whole, nor one above it.
var private = strings.Fields(`. .local/share .config .cache .cargo`)

// set gathers installations.
type set struct {
	kit.Kit
	site kit.Site
	home string   // with links resolved
	dirs []string // where programs are looked for
	// standIns gives, for one of dirs, the directories that take its place on the unit's PATH.
	standIns map[string][]string
	links    map[string]string // what linkDir holds
}

func newSet(site kit.Site) *set {
	s := &set{site: site, standIns: map[string][]string{}, links: map[string]string{}}
	s.Env, s.dirs = map[string]string{}, s.searchPath()
	s.home, _ = filepath.EvalSymlinks(site.Caller.Home)
	return s
}

func (s *set) finish() kit.Kit {
	slices.SortStableFunc(s.Mounts, func(a, b policy.Mount) int { return strings.Compare(a.Target, b.Target) })
	return s.Kit
}

// addProgram mounts what a program needs, and puts it on the unit's PATH.
func (s *set) addProgram(program string) {
	dir, name := filepath.Dir(program), filepath.Base(program)
	resolved, trusted := s.site.Resolve(program)
	if !trusted || s.addManager(program) {
		return
	}
	root := s.addInstallation(resolved)
	s.addInterpreter(resolved)
	holds := func(dir string) bool { same, _ := s.site.Resolve(filepath.Join(dir, name)); return same == resolved }
	switch {
	case hostimage.Has(dir) && hostimage.Has(resolved):
		s.standIn(dir, dir)
	case exists(filepath.Join(dir, "../pyvenv.cfg")):
		// Python knows a virtual environment by the link that it was started through.
		s.addChain(program)
		s.standIn(dir, dir)
	case slices.ContainsFunc(s.standIns[dir], func(d string) bool { return !hostimage.Has(d) && holds(d) }):
	case root != resolved && holds(filepath.Dir(resolved)):
		s.standIn(dir, filepath.Dir(resolved))
	default:
		s.links[name] = resolved
		s.standIn(dir, linkDir)
	}
}

// standIn keeps a directory that stands for itself last, because links in it may lead nowhere in the unit.
func (s *set) standIn(dir, inUnit string) {
	switch {
	case slices.Contains(s.standIns[dir], inUnit):
	case dir == inUnit:
		s.standIns[dir] = append(s.standIns[dir], inUnit)
	default:
		s.standIns[dir] = slices.Insert(s.standIns[dir], 0, inUnit)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// addManager mounts the version manager that a program is a shim of, if it is one.
func (s *set) addManager(program string) bool {
	dir := filepath.Dir(program)
	// Not the parent of Cargo's programs, which has the registry's token.
	if dir == filepath.Join(s.site.Place("CARGO_HOME", "~/.cargo"), "bin") && s.show(dir) {
		s.standIn(dir, dir)
		return true
	}
	for _, manager := range managers {
		root := s.site.Place(manager.env, manager.root)
		if dir != filepath.Join(root, manager.shims) || !s.show(root) {
			continue
		}
		s.Env[manager.env] = root
		s.standIn(dir, dir)
		s.addChain(linkTarget(program))
		if own, found := s.find(manager.program); found && filepath.Dir(own) != dir {
			s.addProgram(own)
		}
		for _, name := range manager.others {
			s.showAt(filepath.Join(s.site.Caller.Home, name), filepath.Join(policy.UnitHome, name))
		}
		return true
	}
	return false
}

// Interpreter returns what follows "#!" on a script's first line. It is empty for any other file.
func Interpreter(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	if rest, ok := strings.CutPrefix(string(line), "#!"); ok {
		return rest
	}
	return ""
}

// addInterpreter mounts the program that a script's first line names.
func (s *set) addInterpreter(script string) {
	if words := strings.Fields(Interpreter(script)); len(words) > 0 && filepath.IsAbs(words[0]) {
		s.addChain(filepath.Clean(words[0]))
	}
}

// addChain mounts a program, and each link on the way to it, where the host has them.
func (s *set) addChain(program string) {
	const maxLinks = 8
	for i := 0; i < maxLinks && program != ""; i++ {
		s.addInstallation(program)
		program = linkTarget(program)
	}
}

func linkTarget(path string) string {
	target, err := os.Readlink(path)
	if err != nil || filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(filepath.Dir(path), target)
}

// addInstallation mounts what a program needs to run, and returns the top of that.
func (s *set) addInstallation(program string) string {
	if hostimage.Has(program) || safefs.Within("/etc", program) {
		return program
	}
	for _, layout := range []struct{ mark, keep string }{
		{"/nix/store/", "/nix/store"}, {"/Cellar/", ""}, {"/.pnpm/", ""}, {"/node_modules/", "/node_modules"},
	} {
		if before, _, ok := strings.Cut(program, layout.mark); ok && s.show(before+layout.keep) {
			return before + layout.keep
		}
	}
	if prefix := filepath.Dir(filepath.Dir(program)); filepath.Base(filepath.Dir(program)) == "bin" {
		ofAgents := agents.Collect(func(a agents.Agent) []string { return a.InstallMarks })
		for _, mark := range slices.Concat(prefixMarks, ofAgents) {
			parts, _ := filepath.Glob(filepath.Join(glob.Literal(prefix), mark))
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

func (s *set) show(path string) bool { return s.showAt(path, path) }

// showAt mounts a path unless the unit sees it already. It refuses one that
// holds more than an installation.
func (s *set) showAt(path, target string) bool {
	source, trusted := s.site.Resolve(path)
	if !trusted {
		return false
	}
	if hostimage.Has(target) {
		return true
	}
	logins := agents.Collect(func(a agents.Agent) []string { return a.Private })
	inside := func(name string) bool { return safefs.Within(source, filepath.Join(s.home, name)) }
	if slices.ContainsFunc(slices.Concat(private, logins), inside) || safefs.Within(source, s.site.Caller.StateDir) || safefs.Within(source, s.site.Policy.Workspace) {
		return false
	}
	if !s.visible(target) {
		s.Mounts = slices.DeleteFunc(s.Mounts, func(m policy.Mount) bool { return safefs.Within(target, m.Target) })
		s.mount(source, target)
	}
	return true
}

func (s *set) visible(path string) bool {
	return kit.Covered(s.Mounts, path) || kit.Covered(s.site.Policy.Mounts, path)
}

func (s *set) mount(source, target string) {
	s.Mounts = append(s.Mounts, policy.Mount{Source: source, Target: target, Origin: policy.Origin{Source: "toolchain"}})
}
