package rules

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/text"
)

// EndFacts is what more the rules need to know once the unit is dead.
type EndFacts struct {
	ConfigFacts
	// HasBranch says whether one of the host's repositories has a branch now.
	HasBranch func(name string) bool
	// IsUnseen says whether a path, which may be relative, leads the host's git to a place that the unit was not shown.
	IsUnseen func(path string) bool
	// Module is set if the unit made the repository for a submodule of one of the host's.
	Module Module
}

// Mend returns the file without what served the unit but would mislead the host's git, and a sentence
// for each change. It touches only what the unit did. Without a sentence, the file can stay.
func (f *ConfigFile) Mend(config []byte, facts EndFacts) (mended []byte, said []string) {
	settings, err := gitdir.ParseConfig(string(config))
	if err != nil {
		return config, nil // Only the host can have left it so, and git stops at it.
	}
	m := mending{ConfigFile: f, routes: f.routes(settings, facts.ConfigFacts), facts: facts, settings: settings, dropped: map[gitdir.Setting]bool{}}
	if facts.Module.Source != "" {
		m.keepSource()
	}
	m.dropOutsiders()
	if !facts.Own || facts.Module.Source != "" {
		chosen := m.markRemotes()
		m.dropTracking(chosen)
		m.restoreTracking()
	}
	return m.edit(config), m.said
}

// mending is one file while it is mended.
type mending struct {
	*ConfigFile
	routes   routes
	facts    EndFacts
	settings gitdir.Settings

	dropped  map[gitdir.Setting]bool
	appended []gitdir.Setting
	said     []string
}

func (m *mending) say(format string, args ...any) {
	m.said = append(m.said, WithoutLogins(fmt.Sprintf(format, args...)))
}

// units lists the unit's settings that are still to stay.
func (m *mending) units() []gitdir.Setting {
	return slices.DeleteFunc(slices.Clone(m.settings), func(s gitdir.Setting) bool { return !m.added[s] || m.dropped[s] })
}

// keepSource has a submodule fetch from where its superproject says, since git does not look there again.
func (m *mending) keepSource() {
	source := m.facts.Module.Source
	m.routes.remotes, m.routes.trusted[defaultRemote] = []string{source}, true
	for _, s := range m.units() {
		switch {
		case !isRemoteURL(s) || subsection(s) != defaultRemote:
		case WithoutLogins(anchored(m.facts.Module.WorkTree, s.Value)) == WithoutLogins(source):
			m.routes.remotes, m.routes.trusted[WithoutLogins(s.Value)] = append(m.routes.remotes, s.Value), true
		default:
			m.dropped[s] = true
			m.say("took back %s, since the submodule's source is %s", s.Key, source)
		}
	}
	origin := gitdir.Setting{Key: "remote." + defaultRemote + ".url", Value: source}
	if !slices.ContainsFunc(m.settings, func(s gitdir.Setting) bool { return s.Key == origin.Key && !m.dropped[s] }) {
		m.appended = append(m.appended, origin)
		m.say("set %s to the submodule's source", origin.Key)
	}
}

// Module is a submodule as its superproject describes it.
type Module struct{ Name, WorkTree, Source string }

// Modules lists the submodules of the work tree top, whose repository has a configuration.
func Modules(top string, config, listed gitdir.Settings) (modules []Module) {
	values := lastValues(listed)
	for _, s := range listed {
		if s.Name() != "submodule.path" {
			continue
		}
		key := "submodule." + subsection(s) + ".url"
		source := values[key]
		if gitdir.IsRelative(source) {
			source = gitdir.RelativeTo(cmp.Or(config.Get("remote."+defaultRemote+".url"), top), source)
		}
		if source = cmp.Or(config.Get(key), source); source != "" && needsNoHelper(source) {
			modules = append(modules, Module{subsection(s), filepath.Join(top, s.Value), anchored(top, source)})
		}
	}
	return modules
}

// anchored makes an address that is a path clean and absolute.
func anchored(dir, address string) string {
	if path, isLocal := gitdir.LocalPath(address); isLocal && path == address {
		return filepath.Clean(gitdir.From(dir, path))
	}
	return address
}

// dropOutsiders looks again at what depends on other files, since the unit may have changed those afterwards.
func (m *mending) dropOutsiders() {
	for _, s := range m.units() {
		path, isLocal := gitdir.LocalPath(s.Value)
		switch {
		case s.Key == "core.worktree" && !m.facts.IsWorkTree(s.Value):
			m.say("took back core.worktree, since %s is not this repository's work tree", s.Value)
		case isAddress(s) && isLocal && !m.routes.isHosts(s) && m.facts.IsUnseen(path):
			m.say("took back %s, since %s is a place that the unit was not shown", s.Key, s.Value)
		case s.Name() == "submodule.url" && !m.facts.Own && !m.routes.isListed(s):
			m.say("took back %s, since .gitmodules does not list %s", s.Key, s.Value)
		default:
			continue
		}
		m.dropped[s] = true
	}
}

func (r routes) isHosts(s gitdir.Setting) bool {
	return r.trusted[WithoutLogins(s.Value)] || s.Name() == "submodule.url" && !r.Own && r.isListed(s)
}

// markRemotes keeps "git fetch --all" from the unit's remotes. It says of each whether the unit chose its address.
func (m *mending) markRemotes() (chosen map[string]bool) {
	chosen = map[string]bool{}
	for _, s := range m.units() {
		name := subsection(s)
		if !isRemoteURL(s) || chosen[name] {
			continue
		}
		chosen[name] = !slices.ContainsFunc(m.routes.remotes, func(address string) bool { return WithoutLogins(address) == WithoutLogins(s.Value) })
		if mark := skipFetchAll(name); chosen[name] {
			m.appended = append(m.appended, mark)
			m.say(`the unit added the remote %s at %s, which "git fetch --all" will skip; to accept it: %s`,
				name, s.Value, text.Command([]string{"git", "config", "--unset", mark.Key}))
		}
	}
	return chosen
}

// dropTracking takes back what would have a plain "git pull" or "git push" go to an address that the unit chose.
func (m *mending) dropTracking(chosen map[string]bool) {
	// A renamed branch brings the host's value along.
	hosts := map[string]bool{}
	for _, s := range m.removed {
		hosts[s.Value] = hosts[s.Value] || isTracking(s) && isAddress(s)
	}
	for _, s := range m.units() {
		isChosen, isUnitsRemote := chosen[s.Value]
		if !isTracking(s) || !isAddress(s) || s.Value == "." || m.routes.isHosts(s) || hosts[s.Value] || isUnitsRemote && !isChosen {
			continue
		}
		m.dropped[s] = true
		m.say("took back %s, which led to an address that the unit chose; to accept it: %s",
			s.Key, text.Command([]string{"git", "config", s.Key, s.Value}))
	}
}

func isTracking(s gitdir.Setting) bool { return strings.HasPrefix(s.Key, "branch.") && routing.has(s) }

// restoreTracking puts back what the unit took from a branch that is still there.
func (m *mending) restoreTracking() {
	set := map[string]bool{}
	for _, s := range m.settings {
		set[s.Key] = set[s.Key] || !m.dropped[s]
	}
	for _, s := range m.removed {
		if isTracking(s) && !set[s.Key] && m.facts.HasBranch(subsection(s)) {
			m.appended = append(m.appended, s)
			m.say("put back %s, which the unit had removed", s.Key)
		}
	}
}

func (m *mending) edit(config []byte) []byte {
	var edited, space []byte
	for piece := range gitdir.Pieces(string(config)) {
		switch {
		case piece.Kind == gitdir.Space:
			space = append(space, piece.Text...)
			continue
		case !m.dropped[piece.Setting]:
			edited = append(append(edited, space...), piece.Text...)
		}
		space = nil
	}
	if m.appended == nil {
		return append(edited, space...)
	}
	// The empty line ends a value that was left to go on.
	return slices.Concat(edited, []byte("\n\n"), gitdir.FormatConfig(m.appended))
}
