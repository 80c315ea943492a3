// Package toolchains gives a unit the compilers, runtimes and package managers
// that the caller has installed outside the host's own programs, such as in the home.
//
// It mounts installations only, and read-only. What a unit can write to never
// has a say in what is mounted.
package toolchains

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// programs are those that a unit gets as the caller has them. A runtime comes
// before the tools that may lie beside it.
var programs = strings.Fields(`go node bun deno python3 python cargo java ruby
	npm npx pnpm yarn bunx uv uvx poetry pdm mvn gradle cmake just git-lfs`)

// stores hold further versions, which a project chooses by a file or a link of
// its own. They are shown whether or not they are on PATH.
var stores = []struct{ env, dir string }{
	{"RUSTUP_HOME", "~/.rustup"},
	{"UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"},
	{"PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright"},
	{"", "~/.pyenv/versions"},
	{"", "$XDG_DATA_HOME/mise/installs"},
}

// linkDir is where a unit finds the programs whose own directory it does not get.
const linkDir = "/opt/supervisor/tools"

// Plan returns the caller's toolchains. A unit that runs in an image gets none.
func Plan(site kit.Site) (kit.Kit, error) {
	if site.Policy.Image != policy.HostImage {
		return kit.Kit{}, nil
	}
	s := newSet(site)
	for _, name := range programs {
		if program, found := s.find(name); found {
			s.addProgram(program)
		}
	}
	for _, store := range stores {
		if dir := s.site.Place(store.env, store.dir); s.show(dir) && store.env != "" {
			s.Env[store.env] = dir
		}
	}
	if jdk := s.site.Place("JAVA_HOME", ""); isProgram(jdk+"/bin/java") && s.show(jdk) {
		s.Env["JAVA_HOME"] = jdk
	}
	s.Path = s.unitPath()
	scratch := site.Unit.Path(state.ScratchDir, "toolchains")
	covers := s.coverCredentials(scratch)
	if len(s.links) > 0 {
		s.mount(filepath.Join(scratch, "bin"), linkDir)
	}
	if len(s.links) > 0 || len(covers) > 0 {
		s.Create = func(context.Context) (func() error, error) { return nil, create(scratch, s.links, covers) }
	}
	return s.finish(), nil
}

func create(scratch string, links map[string]string, files map[string][]byte) error {
	err := os.MkdirAll(filepath.Join(scratch, "bin"), 0o755)
	if err != nil {
		return err
	}
	for name, target := range links {
		err = errors.Join(err, os.Symlink(target, filepath.Join(scratch, "bin", name)))
	}
	for path, content := range files {
		err = errors.Join(err, os.WriteFile(path, content, 0o644))
	}
	return err
}

// Program finds one program, given by name or by path, as the caller's shell
// would. It returns its path in the unit, and a kit that needs no Create.
func Program(site kit.Site, named string) (path string, k kit.Kit, found bool) {
	s := newSet(site)
	program, found := named, isProgram(named)
	if !strings.Contains(named, "/") {
		program, found = s.find(named)
	} else if _, trusted := s.site.Resolve(named); !filepath.IsAbs(named) || !trusted && (found || safefs.Within(site.Policy.Workspace, named)) {
		return named, kit.Kit{}, true
	}
	if !found {
		return "", kit.Kit{}, false
	}
	path = program
	if !s.addManager(program) {
		path, _ = s.site.Resolve(program)
		s.addInstallation(path)
		s.addInterpreter(path)
		// The Node that it was installed with, for a caller whose PATH has none.
		if node := filepath.Join(filepath.Dir(program), "node"); isProgram(node) && !hostimage.Has(node) {
			s.addProgram(node)
		}
	}
	s.Path = slices.DeleteFunc(s.standIns[filepath.Dir(program)], func(dir string) bool { return dir == linkDir })
	return path, s.finish(), true
}
