// Package toolchains gives a unit what runs from the caller's PATH, with the
// libraries that the caller has installed, and tells what it has to leave out.
//
// It mounts programs and their installations only, and read-only. What a unit
// can write to never has a say in what is mounted.
package toolchains

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// set gathers a kit.
type set struct {
	kit.Kit
	site kit.Site
	home string   // with links resolved
	dirs []string // where programs are looked for
	memo *memo
	// private has the places that no mount may show whole.
	private []string
	// These have the answers of resolve, addProgram and once.
	resolved map[string]string
	added    map[string]*obstacle
	done     map[string]bool
	// installations are mounted with all that is in them.
	installations []string
	// lacking has the programs on the caller's PATH that the unit does not get, by name.
	lacking map[string]*obstacle
	// made has the files that Create writes, by their paths on the host.
	made map[string][]byte
}

func newSet(site kit.Site) *set {
	s := &set{
		site: site, memo: &memo{dir: site.State}, resolved: map[string]string{}, done: map[string]bool{},
		added: map[string]*obstacle{}, lacking: map[string]*obstacle{}, made: map[string][]byte{},
	}
	s.Env, s.Files, s.Links = map[string]string{}, map[string][]byte{}, map[string]string{}
	s.home, _ = filepath.EvalSymlinks(site.Caller.Home)
	s.dirs, s.private = s.searchPath(), []string{site.Caller.StateDir, site.Policy.Workspace}
	for _, name := range private() {
		s.private = append(s.private, filepath.Join(s.home, name))
	}
	return s
}

// Plan returns the caller's programs. A unit that runs in an image gets none, and only has its hooks looked after.
func Plan(site kit.Site) (kit.Kit, error) {
	s := newSet(site)
	if site.Policy.Image == policy.HostImage {
		s.addStores()
		s.addPath()
		s.addLibraries()
		s.coverCredentials()
	}
	s.guardHooks()
	s.Create = s.create
	return s.finish(), nil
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
	if dir := filepath.Dir(program); s.addManager(dir) {
		s.Path = []string{dir}
		s.addLinksOut(s.resolve(dir), s.resolve(dir))
		return program, s.finish(), true
	}
	// It was asked for by name, so it is shown whatever it holds.
	path = s.resolve(program)
	s.addInstallation(path)
	s.addFile(path, s.memo.ofFile(path))
	// The Node that it was installed with, for a caller whose PATH has none.
	if node := s.resolve(filepath.Join(filepath.Dir(program), "node")); isProgram(node) && !hostimage.Has(node) && s.addProgram(node) == nil {
		s.Path = []string{filepath.Dir(node)}
	}
	return path, s.finish(), true
}

func (s *set) finish() kit.Kit {
	slices.SortStableFunc(s.Mounts, func(a, b policy.Mount) int { return strings.Compare(a.Target, b.Target) })
	maps.DeleteFunc(s.Links, func(name, _ string) bool { return s.visible(name) || s.Links[filepath.Dir(name)] != "" })
	return s.Kit
}

func (s *set) scratch(name string) string {
	return s.site.Unit.Path(state.ScratchDir, "toolchains", name)
}

// mountText shows a file of our own making.
func (s *set) mountText(target string, content []byte) {
	source := s.scratch(strconv.Itoa(len(s.made)))
	s.made[source] = content
	s.mount(source, target)
}

func (s *set) create(context.Context) (undo func() error, err error) {
	s.memo.save()
	for path, content := range s.made {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755))
	}
	return nil, err
}
