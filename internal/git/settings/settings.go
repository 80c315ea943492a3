// Package settings gives a unit its user's git configuration, less
// credentials. It reads files, and runs nothing.
package settings

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

const (
	global = policy.UnitHome + "/.gitconfig"
	// copies holds the included files, and those that settings name.
	copies  = policy.UnitHome + "/.config/git/host/"
	maxCopy = 1 << 20
)

// The directories in which a unit finds the supervisor's remote helper, and its signing program, once they are granted.
// They lie in one that every unit has, since a mount for each would slow every start.
const (
	RemoteDir = agents.WhyDir + "/.remote"
	SignDir   = agents.WhyDir + "/.sign"
)

// SignLast is the file in SignDir that git reads after a repository's own settings.
const SignLast = "last"

// own is what every unit's git needs.
var own = []gitdir.Setting{
	// Other worktrees are read-only, so "git gc" must leave their records alone.
	{Key: "gc.reflogexpire", Value: "never"},
	{Key: "gc.reflogexpireunreachable", Value: "never"},
	{Key: "gc.worktreepruneexpire", Value: "never"},
	// What is fetched stays packed, so that a loose commit is one that the unit made.
	{Key: "fetch.unpacklimit", Value: "1"},
	// Each fetch then adds a pack, and git would soon repack in the background, where it trips up "git gc" and dies with the unit.
	{Key: "maintenance.auto", Value: "false"},
	{Key: "include.path", Value: gitdir.UnitViews},
	// The supervisor writes these when it is to fetch, push or sign for the unit.
	{Key: "include.path", Value: RemoteDir + "/config"},
	{Key: "include.path", Value: SignDir + "/config"},
}

// Unit is what a unit's git gets.
type Unit struct {
	Files  map[string][]byte // by their paths in the unit
	Env    map[string]string
	Mounts []policy.Mount
	Notes  []string // for the operator
}

type planner struct {
	view
	unit Unit
	root string // the work tree, if the workspace is in one
	// users and local are the settings in effect there, the user's and the repository's.
	users, local gitdir.Settings
	canSign      bool
}

// Plan works out the unit's files. The includes keep their conditions, so each
// repository in the unit gets what it would get on the host.
func Plan(pol *policy.Policy, caller policy.Caller, stateDir string) Unit {
	user := gitdir.User{Home: caller.Home, LookupEnv: caller.LookupEnv}
	p := &planner{view: view{user, pol, stateDir}, unit: Unit{Files: map[string][]byte{}, Env: map[string]string{}}}
	config := user.Config()
	root, repo := gitdir.Enclosing(pol.Workspace, user.Home)
	p.root = root
	p.users, p.local = user.Effective(config, repo)
	p.canSign = p.keyOffered()

	// The usual ignore and attribute files are named outright, so that they are copied like any other.
	usual := gitdir.Config{
		{Setting: gitdir.Setting{Key: "core.excludesfile", Value: user.XDG("ignore")}},
		{Setting: gitdir.Setting{Key: "core.attributesfile", Value: user.XDG("attributes")}},
	}
	p.unit.Files[global] = gitdir.FormatConfig(append(p.translate(append(usual, config...)), own...))
	// A workload may mount a ~/.gitconfig of its own.
	p.unit.Files[gitdir.UnitSettings] = gitdir.FormatConfig(own)
	if email := user.Getenv("EMAIL"); email != "" {
		p.unit.Env["EMAIL"] = email
	}
	// A repository's own settings would win over those that send its commits to the host, now or after a grant.
	if pol.Sign || slices.ContainsFunc(p.local, decidesSigning) {
		p.unit.Env["GIT_CONFIG_PARAMETERS"] = "'include.path=" + SignDir + "/" + SignLast + "'"
	}
	if root != "" && root != pol.Workspace && pol.Mode == policy.Staged {
		// The overlay is a file system of its own.
		p.unit.Env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
	}
	if root != "" {
		p.noteSigning()
		p.noteDrivers(repo)
		p.noteLocalFiles(repo)
	}
	return p.unit
}

// translate returns the settings as the unit is to have them.
func (p *planner) translate(config gitdir.Config) []gitdir.Setting {
	var settings []gitdir.Setting
	for _, line := range config {
		s, keep := line.Setting, true
		switch {
		case s.IsInclude():
			included := p.translate(line.Included)
			if s.Key == "include.path" {
				settings = append(settings, included...)
				continue
			}
			keep = len(included) > 0 && !credential.InGitSetting(s.Key, "")
			if keep {
				s.Value = p.add(gitdir.FormatConfig(included))
			}
		case !carried(s):
			keep = false
		case slices.Contains(fileKeys, s.Name()):
			s.Value, keep = p.carryFile(s)
		case s.Key == "core.hookspath":
			s.Value = p.carryHooks(s.Value)
		case s.Key == "user.signingkey":
			s.Value, keep = p.carryKey(s.Value)
		case signs(s):
			keep = p.canSign
		case isViewer(s):
			keep = p.hasProgram(s.Value)
		case rewritesToSSH(s):
			keep = p.hasAgent() || p.hasTarget(".ssh")
		}
		if keep {
			settings = append(settings, s)
		}
	}
	return settings
}

// add gives the unit a file, and returns its path there.
func (p *planner) add(content []byte) string {
	path := copies + strconv.Itoa(len(p.unit.Files))
	p.unit.Files[path] = content
	return path
}

func (p *planner) note(format string, args ...any) {
	if note := "git: " + text.Line(fmt.Sprintf(format, args...)); !slices.Contains(p.unit.Notes, note) {
		p.unit.Notes = append(p.unit.Notes, note)
	}
}

// carryFile copies the file that a setting names.
func (p *planner) carryFile(s gitdir.Setting) (value string, keep bool) {
	path := p.Expand(s.Value)
	if !filepath.IsAbs(path) {
		return s.Value, true
	}
	path, trusted := p.resolve(path)
	if !trusted {
		// A unit could have put a link there, so git is left to follow it in the unit.
		target, _ := p.shown(path)
		return target, true
	}
	content, err := gitdir.ReadFile(path)
	if s.Key == "core.attributesfile" && !gitdir.IsTrue(p.Getenv("GIT_ATTR_NOSYSTEM")) {
		if system, _ := gitdir.ReadFile(p.System() + "/gitattributes"); len(system) > 0 {
			content, err = slices.Concat(system, []byte("\n"), content), nil
		}
	}
	switch {
	case len(content) > maxCopy:
		p.note("%s is over %d MiB, so %s has no effect in the unit", path, maxCopy>>20, s.Name())
	case err == nil:
		return p.add(content), true
	}
	// A missing file still overrides what an earlier line named.
	return "/dev/null", s.Value != p.XDG("ignore") && s.Value != p.XDG("attributes") && s.Name() != "http.sslcainfo"
}

// carryHooks shows the unit the user's own hooks, read-only.
func (p *planner) carryHooks(value string) string {
	path := p.Expand(value)
	if !filepath.IsAbs(path) {
		return value
	}
	path, trusted := p.resolve(path)
	if target, ok := p.shown(path); ok || !trusted || !isDir(path) {
		return target
	}
	if !p.selfContained(path) {
		p.note("the hooks in %s may not run in the unit, since they lead to other files of yours; mount what they need with --mount", path)
	}
	if p.narrow(path) {
		p.unit.Mounts = append(p.unit.Mounts, policy.Mount{Source: path, Target: path, Origin: policy.Origin{Source: "core.hooksPath"}})
	}
	return path
}
