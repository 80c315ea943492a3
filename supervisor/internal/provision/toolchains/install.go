package toolchains

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// trees are known by a part of a program's path. All up to the end of keep is one installation.
var trees = []struct{ mark, keep string }{
	{"/nix/store/", "/nix/store"}, {"/gnu/store/", "/gnu/store"}, {"/Cellar/", ""}, {"/.pnpm/", ""},
	{"/node_modules/", "/node_modules"}, {"/composer/vendor/", "/composer/vendor"}, {"/.store/", "/.store"},
}

// prefixMarks show that the parent of a bin directory is one installation.
var prefixMarks = strings.Fields(`pyvenv.cfg conda-meta/history lib/node_modules pkg/tool specifications Cellar lib/ruby lib/jvm.cfg
	jre/lib lib/rustlib lib/cli.js lib/python3* boot/plexus-classworlds* lib/gradle-launcher* share/cmake-*`)

// prefixParts are what programs keep beside their bin directory. Of any other prefix, a unit gets only these.
var prefixParts = strings.Fields(`lib lib64 libexec share include`)

// neighbours are what programs keep in their own directory, which a mark there shows.
var neighbours = []struct{ mark, parts string }{
	{"host/fxr", "host shared sdk sdk-manifests packs library-packs templates metadata"}, // .NET, without its store of keys
	{".store", ".store"},                                            // .NET's tools
	{"global/*/node_modules", "global"}, {".tools/pnpm*", ".tools"}, // pnpm
	{"lib/std/std.zig", "lib"},
	{"_internal/base_library.zip", "_internal"}, // PyInstaller
}

// managers are version managers, whose programs choose a version as they start.
var managers = []struct {
	env, root string   // the variable that names its root, and the usual root
	shims     string   // its programs, below the root
	others    []string // more that it reads, below the home
}{
	{"PYENV_ROOT", "~/.pyenv", "shims", nil},
	{"RBENV_ROOT", "~/.rbenv", "shims", nil},
	{"NODENV_ROOT", "~/.nodenv", "shims", nil},
	{"GOENV_ROOT", "~/.goenv", "shims", nil},
	{"JENV_ROOT", "~/.jenv", "shims", nil},
	{"ASDF_DATA_DIR", "~/.asdf", "shims", []string{".tool-versions"}},
	{"MISE_DATA_DIR", "$XDG_DATA_HOME/mise", "shims", []string{".tool-versions"}},
	{"VOLTA_HOME", "~/.volta", "bin", nil},
}

// private are the places in the home that hold more than installations. A
// directory inside one may be mounted, but never the whole, nor one above it.
func private() []string {
	logins := agents.Collect(func(a agents.Agent) []string { return a.Private })
	return slices.Concat(strings.Fields(`. .local/share .config .cache .gem/credentials .dotnet/corefx`), credential.HomePlaces, logins)
}

// addManager mounts the version manager whose shims are in a directory, if there is one.
func (s *set) addManager(dir string) bool {
	for _, manager := range managers {
		if filepath.Base(dir) != manager.shims {
			continue
		}
		root := s.site.Place(manager.env, manager.root)
		if filepath.Dir(dir) != root || !s.showInstallation(root) {
			continue
		}
		s.Env[manager.env] = root
		for _, name := range manager.others {
			s.showAt(filepath.Join(s.site.Caller.Home, name), filepath.Join(policy.UnitHome, name))
		}
		return true
	}
	return false
}

// prefixOf returns the parent of a program's bin directory, or "" if it lies in none.
func prefixOf(program string) string {
	if dir := filepath.Dir(program); filepath.Base(dir) == "bin" || filepath.Base(dir) == "sbin" {
		return filepath.Dir(dir)
	}
	return ""
}

// addInstallation mounts the installation that a program lies in, if it lies in one that holds nothing else.
func (s *set) addInstallation(program string) {
	if s.visible(program) {
		return
	}
	for _, tree := range trees {
		if before, _, ok := strings.Cut(program, tree.mark); ok && s.showInstallation(before+tree.keep) {
			return
		}
	}
	if prefix := prefixOf(program); prefix != "" && s.once("installation", prefix) && len(marksIn(prefix, 1)) > 0 && !isProject(prefix) {
		s.showInstallation(prefix)
	}
}

// once is true the first time that it is asked about a step for a directory.
func (s *set) once(step, dir string) bool {
	done := s.done[step+dir]
	s.done[step+dir] = true
	return !done
}

// marksIn returns up to limit of the marks that a prefix has.
func marksIn(prefix string, limit int) (found []string) {
	for _, mark := range slices.Concat(prefixMarks, agents.Collect(func(a agents.Agent) []string { return a.InstallMarks })) {
		matches, _ := filepath.Glob(filepath.Join(glob.Literal(prefix), mark))
		if found = append(found, matches...); len(found) >= limit {
			break
		}
	}
	return found
}

// isProject says that somebody works in a prefix, as after "python -m venv .". Homebrew's own is a repository too.
func isProject(prefix string) bool {
	return exists(prefix+"/.env") || exists(prefix+"/.git") && !exists(prefix+"/Cellar")
}

// addParts shows the code that lies around a program whose installation cannot be shown whole.
func (s *set) addParts(program string, f facts) {
	const maxMarks = 100
	if dir := filepath.Dir(program); s.once("neighbours", dir) {
		for _, n := range neighbours {
			if marks, _ := filepath.Glob(filepath.Join(glob.Literal(dir), n.mark)); len(marks) > 0 {
				s.showParts(dir, strings.Fields(n.parts))
			}
		}
	}
	prefix := prefixOf(program)
	if prefix == "" || !s.once("parts"+string(f.Kind), prefix) {
		return
	}
	// In the home itself, such a name may mean anything.
	if prefix != s.home {
		s.showParts(prefix, slices.DeleteFunc(slices.Clone(prefixParts), func(name string) bool {
			return f.Kind == script && hasCredentialFile(filepath.Join(prefix, name))
		}))
	}
	for _, mark := range marksIn(prefix, maxMarks) {
		name, _ := safefs.Rel(prefix, mark)
		s.showParts(prefix, []string{name})
	}
}

// showParts follows no link out of the directory, which may be a project that an earlier unit has worked in.
func (s *set) showParts(dir string, names []string) {
	for _, name := range names {
		if part := filepath.Join(dir, name); safefs.Within(dir, s.resolve(part)) {
			s.show(part)
		}
	}
}

// hasCredentialFile looks at the top of a directory, for a name such as "secrets.sh".
func hasCredentialFile(dir string) bool {
	entries, _ := os.ReadDir(dir) // It need not exist.
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return !entry.IsDir() && credential.MayHold(strings.TrimSuffix(entry.Name(), ".sh"))
	})
}

func (s *set) showInstallation(top string) bool {
	shown := s.show(top)
	if shown && !slices.Contains(s.installations, top) {
		s.installations = append(s.installations, top)
	}
	return shown
}

func (s *set) show(path string) bool { return s.showAt(path, path) }

// showAt mounts a path unless the unit sees it already. It refuses one that holds more than an installation.
func (s *set) showAt(path, target string) bool {
	source := s.resolve(path)
	if source == "" {
		return false
	}
	if s.visible(target) {
		return true
	}
	if slices.ContainsFunc(s.private, func(place string) bool { return safefs.Within(source, place) }) {
		return false
	}
	s.Mounts = slices.DeleteFunc(s.Mounts, func(m policy.Mount) bool { return safefs.Within(target, m.Target) })
	s.mount(source, target)
	return true
}

// resolve is Site.Resolve, with "" for a path that is absent or not to be trusted. It looks at each name once.
func (s *set) resolve(path string) string {
	resolved, known := s.resolved[path]
	if known || !filepath.IsAbs(path) {
		return resolved
	}
	if path == "/" {
		return path
	}
	if dir := s.resolve(filepath.Dir(path)); dir != "" {
		resolved = filepath.Join(dir, filepath.Base(path))
		if info, err := os.Lstat(resolved); err != nil || s.site.Writable(resolved) {
			resolved = ""
		} else if info.Mode()&os.ModeSymlink != 0 {
			s.resolved[path] = "" // Links may form a loop.
			resolved = s.resolve(linkTarget(resolved))
		}
	}
	s.resolved[path] = resolved
	return resolved
}

// visible says whether the unit has a path, among the host's own programs or the mounts so far.
func (s *set) visible(path string) bool {
	return hostimage.Has(path) || safefs.Within("/etc/alternatives", path) || kit.Covered(s.Mounts, path) || kit.Covered(s.site.Policy.Mounts, path)
}

func (s *set) mount(source, target string) {
	s.Mounts = append(s.Mounts, policy.Mount{Source: source, Target: target, Origin: policy.Origin{Source: policy.ToolchainSource}})
}
