package toolchains

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/policy"
)

// stores hold further versions, which a project chooses by a file or a link of
// its own. They are shown whether or not they are on PATH.
var stores = []struct{ env, dir string }{
	{"RUSTUP_HOME", "~/.rustup"},
	{"UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"},
	{"PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright"},
	{"", "~/.pyenv/versions"},
	{"", "$XDG_DATA_HOME/mise/installs"},
}

// runtimes are the variables that choose one, each with the program that must be there.
var runtimes = []struct{ env, program string }{{"JAVA_HOME", "bin/java"}, {"GOROOT", "bin/go"}, {"DOTNET_ROOT", "dotnet"}}

// searchLists are the variables that tell programs where to look for libraries.
var searchLists = strings.Fields(`LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH PYTHONPATH NODE_PATH RUBYLIB PERL5LIB CLASSPATH`)

// homeLibraries are found by their place in the home alone.
var homeLibraries = strings.Fields(`R/*-library .node_modules .luarocks/share .luarocks/lib`)

func (s *set) addStores() {
	for _, store := range stores {
		if dir := s.site.Place(store.env, store.dir); s.show(dir) && store.env != "" {
			s.Env[store.env] = dir
		}
	}
}

// addLibraries shows what the user has installed for programs to load. A unit can still install more, in its own home.
func (s *set) addLibraries() {
	for _, runtime := range runtimes {
		s.addRuntime(runtime.env, runtime.program)
	}
	for _, variable := range searchLists {
		s.addSearchList(variable)
	}
	s.addUserSite()
	s.addGems()
	for _, pattern := range homeLibraries {
		for _, dir := range s.glob("~/" + pattern) {
			s.showAt(dir, policy.UnitHome+strings.TrimPrefix(dir, filepath.Clean(s.site.Caller.Home)))
		}
	}
}

func (s *set) addRuntime(variable, program string) {
	named := s.site.Place(variable, "")
	if root := s.resolve(named); root != "" && s.addProgram(filepath.Join(root, program)) == nil {
		s.Env[variable] = root
	} else if named != "" && s.site.InWorkspace(named) {
		s.Env[variable] = named
	}
}

func isLibrary(name string) bool {
	return slices.Contains([]string{"lib", "lib32", "lib64", "include", "site-packages", "node_modules", "pkgconfig"}, name) || strings.HasSuffix(name, ".jar")
}

// addSearchList passes a list on. It shows no entry that may as well be another project of the user's.
func (s *set) addSearchList(variable string) {
	var kept []string
	for _, dir := range filepath.SplitList(s.site.Getenv(variable)) {
		clean := filepath.Clean(dir)
		switch {
		case !filepath.IsAbs(dir) || s.site.InWorkspace(clean) || s.visible(clean):
		case !exists(clean):
			continue
		case !slices.ContainsFunc(strings.Split(s.site.Short(s.resolve(clean)), "/"), isLibrary) || !s.show(clean):
			s.Differ(variable, "%s is left out of %s, since it may hold more than libraries; %s would show it", s.site.Short(clean), variable, mountFlag(clean))
			continue
		}
		kept = append(kept, dir)
	}
	if len(kept) > 0 {
		s.Env[variable] = strings.Join(kept, ":")
	}
}

// addUserSite has Python find what "pip install --user" has installed.
func (s *set) addUserSite() {
	base := s.site.Place("PYTHONUSERBASE", "~/.local")
	if s.site.Getenv("PYTHONNOUSERSITE") != "" {
		return
	}
	for _, dir := range s.glob(glob.Literal(base) + "/lib/python*/site-packages") {
		inUnit := policy.UnitHome + "/.local" + strings.TrimPrefix(dir, base)
		if !s.visible(inUnit) && s.show(dir) {
			s.Files[inUnit+"/host.pth"] = []byte("import site; site.addsitedir(" + strconv.Quote(dir) + ")\n")
		}
	}
}

// addGems has Ruby find the gems in the user's GEM_HOME and GEM_PATH, and those of "gem install --user-install".
func (s *set) addGems() {
	own := slices.Concat(s.glob("~/.gem/ruby/*"), s.glob(glob.Literal(s.site.Place("", "$XDG_DATA_HOME/gem"))+"/ruby/*"))
	var dirs []string
	for _, dir := range slices.Concat([]string{s.site.Getenv("GEM_HOME")}, filepath.SplitList(s.site.Getenv("GEM_PATH")), s.ofCurrentRuby(own)) {
		dir = filepath.Clean(dir)
		if filepath.IsAbs(dir) && !slices.Contains(dirs, dir) && (s.site.InWorkspace(dir) || exists(dir+"/specifications") && s.show(dir)) {
			dirs = append(dirs, dir)
		}
	}
	if len(dirs) > 0 {
		s.Env["GEM_PATH"] = strings.Join(dirs, ":") + ":" // The colon keeps Ruby's own places.
	}
	if home := s.site.Place("GEM_HOME", ""); s.site.InWorkspace(home) {
		s.Env["GEM_HOME"] = home
	} else if home != "" {
		s.Env["GEM_HOME"] = policy.UnitHome + "/.gems"
	}
}

// ofCurrentRuby drops the directories that an older Ruby has left behind, if it can tell them.
func (s *set) ofCurrentRuby(dirs []string) []string {
	if len(dirs) < 2 {
		return dirs
	}
	ruby, _ := s.find("ruby")
	current := slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		return !exists(filepath.Join(prefixOf(s.resolve(ruby)), "lib/ruby", filepath.Base(dir)))
	})
	if len(current) == 0 {
		return dirs
	}
	return current
}
