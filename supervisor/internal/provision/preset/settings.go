package preset

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// addSettings plans the unit's settings files: the user's own, vetted, with the choices that earlier units made.
func (p *planner) addSettings() error {
	chosen := p.readChoices()
	for _, f := range p.agent.Settings {
		names := []string{f.Name}
		if p.imported != nil && strings.Contains(f.Name, "*") {
			names = p.importedNames(f.Name)
		} else if strings.Contains(f.Name, "*") {
			names = p.matches(f.Name)
		}
		for _, f.Name = range names {
			if err := p.addSettingsFile(f, chosen); err != nil {
				return err
			}
		}
	}
	for _, server := range p.guardServers {
		if slices.Contains(p.leftOut, server) {
			return fmt.Errorf("a guard hook calls the MCP server %q, which cannot run in the unit:\n%s", server, strings.Join(p.Notes, "\n"))
		}
	}
	return nil
}

func (p *planner) addSettingsFile(f agents.SettingsFile, chosen []choice) error {
	order := keyOrder{}
	own, found, err := p.ownSettings(f, order)
	if err != nil || !found && f.Defaults == "" && f.Forced == "" {
		return err
	}
	if p.move != nil {
		return p.exportSettings(f, own, chosen, order)
	}
	settings := builtIn(f.Defaults)
	merge(settings, own)
	for _, c := range chosen {
		c.apply(f, own, settings)
	}
	merge(settings, builtIn(f.Forced))
	if p.hasKey() {
		merge(settings, builtIn(f.WithKey))
	}
	return p.give(f, own, settings, order)
}

func (p *planner) give(f agents.SettingsFile, own, settings table, order keyOrder) error {
	content, err := formatTable(f.Name, settings, order)
	if err != nil {
		return fmt.Errorf("cannot write the unit's %s: %w", f.Name, err)
	}
	_, unit := p.place(f.Name)
	p.own[f.Name], p.given[f.Name], p.files[unit] = own, settings, file{content: content, mode: 0o600}
	return nil
}

// builtIn parses a constant of a preset.
func builtIn(settings string) table {
	t, err := parseTable(".json", []byte(settings))
	if err != nil {
		panic(err)
	}
	return t
}

// ownSettings reads and vets the user's files. One that cannot be read may hold a deny rule, so it refuses the start.
func (p *planner) ownSettings(f agents.SettingsFile, order keyOrder) (own table, found bool, err error) {
	if p.imported != nil {
		return p.importedSettings(f.Name, order)
	}
	own = table{}
	sources := f.From
	if sources == nil {
		sources = []string{glob.Literal(f.Name)}
	}
	for _, pattern := range sources {
		for _, name := range p.matches(pattern) {
			host, _ := p.place(name)
			content, err := p.readOwn(host)
			var t table
			if err == nil {
				t, err = parseTable(host, content)
			}
			if err != nil {
				return nil, false, fmt.Errorf("cannot read the settings in %s: %w; correct the file, since %s would run without them", host, err, p.agent.Program)
			}
			if f.Only == nil {
				order.learn(content)
			}
			t = p.narrow(f, host, t)
			if err := (&vetter{planner: p, file: host, own: true}).vet(t, nil); err != nil {
				return nil, false, err
			}
			merge(own, t)
			found = true
		}
	}
	return own, found, nil
}

func (p *planner) readOwn(host string) ([]byte, error) {
	if _, trusted := p.site.Resolve(host); !trusted {
		resolved, err := filepath.EvalSymlinks(host)
		asked := func(m policy.Mount) bool { return safefs.Within(m.Source, resolved) }
		if err != nil || !safefs.Within(p.site.Policy.Workspace, resolved) && !slices.ContainsFunc(p.site.Policy.Mounts, asked) {
			return nil, errors.New("a link that a unit could have made leads to it")
		}
		p.noteUnprotected(resolved)
	}
	content, err := readFile(host)
	return content, safefs.Cause(err)
}

// narrow leaves of a file what concerns this unit.
func (p *planner) narrow(f agents.SettingsFile, host string, t table) table {
	if projects, ok := t["projects"].(table); ok {
		maps.DeleteFunc(projects, func(dir string, _ any) bool { return !p.concerns(dir) })
	}
	if f.Adapt != nil {
		unit := agents.Unit{Staged: p.site.Policy.Mode == policy.Staged, Reaches: p.reaches, Path: p.inUnit}
		for _, note := range f.Adapt(unit, p.short(host), t) {
			p.notef("%s", note)
		}
	}
	for _, path := range find(t, f.Dropped) {
		set(t, path, nil)
	}
	if f.Only == nil {
		return t
	}
	return pick(t, f.Only)
}

// concerns says whether what an agent notes for a directory applies in this workspace.
func (p *planner) concerns(dir string) bool {
	workspace := p.site.Policy.Workspace
	if safefs.Within(dir, workspace) || safefs.Within(workspace, dir) || dir == p.site.Policy.WorkspaceLink {
		return true
	}
	// Agents file a linked worktree under the main one.
	repo, err := gitdir.Find(workspace)
	return err == nil && repo.Common == filepath.Join(dir, ".git") && repo.Owns(workspace)
}

// checkProject looks at the repository's own hooks and servers. It is untrusted, so nothing is mounted for them.
func (p *planner) checkProject() error {
	for _, pattern := range p.agent.Project {
		paths, _ := filepath.Glob(filepath.Join(glob.Literal(p.site.Policy.Workspace), pattern)) // The patterns are constant.
		for _, path := range paths {
			content, err := readWritten(p.site.Policy.Workspace, p.short(path))
			if err != nil {
				continue // The agent cannot read it either.
			}
			if t, err := parseTable(path, content); err == nil {
				if err := (&vetter{planner: p, file: path}).vet(t, nil); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// hasKey says whether the caller has the API key of one of the routes.
func (p *planner) hasKey() bool {
	return slices.ContainsFunc(p.site.Policy.Network.Routes, func(route policy.Route) bool { return p.site.Getenv(route.KeyEnv) != "" })
}
