package preset

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// maxExport bounds the files that go to another machine, whose supervisor holds them in memory.
const maxExport = 16 << 20

// Exported is the user's set-up of an agent, for a unit on another machine.
type Exported struct {
	Profile kit.AgentProfile
	// Own says that the user has any, and Guarded that a guard hook is part of it.
	Own, Guarded bool
	// Needed are the workspace's files that steer the agent or guard it, by their names there.
	Needed []string
	Notes  []string
}

// Export vets the user's set-up as Plan does, and refuses what Plan would. It takes no login.
func Export(site kit.Site, move *kit.Move) (e Exported, err error) {
	if site.Policy.Preset == "" {
		return e, nil
	}
	p := newPlanner(site)
	p.move, p.room = move, maxExport
	for _, step := range []func() error{p.addVariables, p.addFiles, p.addSettings, p.checkProject} {
		if err := step(); err != nil {
			return e, err
		}
	}
	profile := kit.AgentProfile{Home: p.home, Dir: p.dir, Settings: map[string][]byte{}, Env: p.Env}
	maps.DeleteFunc(profile.Env, func(name, _ string) bool { return !slices.Contains(p.agent.Inherited, name) })
	for name := range p.given {
		_, unit := p.place(name)
		profile.Settings[name] = move.Content(p.files[unit].content)
		delete(p.files, unit)
	}
	if profile.Files, err = p.exportFiles(); err != nil {
		return e, err
	}
	for _, program := range p.required {
		profile.Programs = append(profile.Programs, move.Text(program))
	}
	for _, script := range p.scripts {
		profile.Scripts = append(profile.Scripts, move.Text(script))
	}
	e = Exported{Own: len(profile.Settings)+len(profile.Files)+len(profile.Env) > 0, Guarded: p.guarded, Needed: p.inWorkspace(), Notes: p.Notes}
	if e.Own {
		e.Profile = profile
	}
	return e, nil
}

// exportSettings leaves the preset's own settings to the other machine, which knows whether there is a key.
func (p *planner) exportSettings(f agents.SettingsFile, own table, chosen []choice, order keyOrder) error {
	settings := table{}
	merge(settings, own)
	hasLogin := slices.ContainsFunc(p.agent.Logins(), func(l agents.Login) bool { return l.File == f.Name })
	for _, c := range chosen {
		// What the agent notes beside a login is about that account, which stays here.
		if !hasLogin || slices.Contains(c.Key, "projects") {
			c.apply(f, own, settings)
		}
	}
	if len(settings) == 0 {
		_, unit := p.place(f.Name)
		delete(p.files, unit) // A copy of its directory has it unvetted.
		return nil
	}
	// There the workspace lies below none of the directories that the user trusts.
	if projects, ok := settings["projects"].(table); ok && projects[p.site.Policy.Workspace] == nil {
		for _, dir := range slices.Sorted(maps.Keys(projects)) {
			if !p.site.InWorkspace(dir) {
				projects[p.site.Policy.Workspace] = projects[dir]
			}
		}
	}
	return p.give(f, own, settings, order)
}

func (p *planner) exportFiles() (map[string]kit.File, error) {
	for _, m := range p.Mounts {
		p.files[m.Target] = file{source: m.Source}
	}
	files, room := map[string]kit.File{}, int64(2*maxExport) // The scripts that hooks name come on top.
	for unit, f := range p.files {
		switch {
		case f.mode.IsDir():
			files[unit] = kit.File{Mode: fs.ModeDir}
		case f.link != "":
			files[unit] = kit.File{Link: p.move.Text(f.link)}
		case f.source != "":
			content, err := safefs.ReadFile(f.source, room)
			info, statErr := os.Stat(f.source)
			if err := errors.Join(err, statErr); err != nil {
				return nil, fmt.Errorf("cannot send the set-up of %s: %w", p.site.Policy.Preset, err)
			}
			room -= int64(len(content))
			files[unit] = kit.File{Mode: info.Mode().Perm(), Content: p.move.Content(content)}
		}
	}
	return files, nil
}

// inWorkspace lists the agent's files at the top of the workspace, and the scripts there that its guard hooks run.
func (p *planner) inWorkspace() (names []string) {
	workspace := p.site.Policy.Workspace
	paths := slices.Concat(p.scripts, p.required)
	for _, pattern := range slices.Concat(p.agent.Protected, p.agent.Project, agents.Instructions) {
		found, _ := filepath.Glob(filepath.Join(glob.Literal(workspace), strings.TrimPrefix(pattern, "**/"))) // The patterns are constant.
		paths = append(paths, found...)
	}
	for _, top := range paths {
		if !safefs.Within(workspace, top) {
			continue
		}
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
			name, _ := safefs.Rel(workspace, path)
			switch {
			case entry == nil: // It is not there. What cannot be listed here could not be read by a unit either.
			case name == p.agent.Worktrees && entry.IsDir():
				return fs.SkipDir
			case !entry.IsDir() && !credential.IsDotenv(entry.Name()):
				names = append(names, name)
			}
			return nil
		})
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// stranded says why a command or a server that works here would not on the other machine.
func (v *vetter) stranded(words, addresses []string) error {
	if v.move == nil {
		return nil
	}
	if slices.ContainsFunc(addresses, isLoopback) {
		return errors.New("it calls a server on this machine, and the unit runs on another")
	}
	// Only the user's own settings are respelled, and an agent that has approved a hook's text would skip the new one.
	line := strings.Join(words, " ")
	if v.move.Text(line) != line && (!v.own || v.agent.ApprovesHooks) {
		return errors.New("it names the workspace by its path on this machine; name its files from the workspace's top")
	}
	return nil
}
