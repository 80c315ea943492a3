// Package preset gives a preset's agent what it needs in a unit: its
// installation, the user's own set-up less its credentials, its vendor's
// services, and the little that lasts between units.
//
// The agent's directory is made anew for each unit. Only its login, its history
// and a list of harmless choices come back out, so nothing that a unit writes
// runs in a later one.
package preset

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/why"
)

// planner gathers the kit of one unit.
type planner struct {
	kit.Kit
	site  kit.Site
	agent agents.Agent
	// home is the user's, and dir the agent's directory there.
	home, dir string
	// move is set if the plan is for another machine, and imported if the user's files came from one.
	move     *kit.Move
	imported *kit.AgentProfile
	// room is what may still be copied.
	room int64
	// files is what Create writes, by its path in the unit.
	files map[string]file
	// given holds each settings file as the unit gets it, and own as the user has it.
	given, own map[string]table
	// required are programs of guard hooks, and scripts what those run. Only the unit can look for them.
	required, scripts []string
	// guarded says that the user's own settings have such a hook.
	guarded bool
	// leftOut names the MCP servers that the unit does not get, and guardServers those that guard hooks call.
	leftOut, guardServers []string
	// logins are the agent's, by name, and keys the caller's, by the unit's variable.
	logins map[string]*login
	keys   map[string]*keys.Key
}

// Plan returns "supervisor why", which every unit gets, and the kit of the policy's preset. It writes nothing.
func Plan(site kit.Site) (kit.Kit, error) {
	base := why.Kit(site.Unit)
	if site.Policy.Preset == "" {
		return base, nil
	}
	if agents.Named(site.Policy.Preset).Program == "" {
		return kit.Kit{}, fmt.Errorf("no preset %q", site.Policy.Preset)
	}
	p := newPlanner(site)
	p.Path = append([]string{agents.BinDir}, base.Path...)
	p.Mounts = base.Mounts
	for _, step := range []func() error{p.addServices, p.addVariables, p.addFiles, p.addImported, p.addSettings, p.checkProject, p.addLauncher} {
		if err := step(); err != nil {
			return kit.Kit{}, err
		}
	}
	p.addKept()
	p.noteSilencer()
	p.mountFiles()
	// What the workload mounts itself has the last word.
	p.Mounts = slices.DeleteFunc(p.Mounts, func(m policy.Mount) bool {
		return slices.ContainsFunc(site.Policy.Mounts, func(own policy.Mount) bool { return own.Target == m.Target })
	})
	slices.SortStableFunc(p.Mounts, func(a, b policy.Mount) int { return strings.Compare(a.Target, b.Target) })
	p.Create = func(ctx context.Context) (func() error, error) {
		if _, err := base.Create(ctx); err != nil {
			return nil, err
		}
		return p.create(ctx)
	}
	return p.Kit, nil
}

func newPlanner(site kit.Site) *planner {
	p := &planner{site: site, agent: agents.Named(site.Policy.Preset), files: map[string]file{}, given: map[string]table{}, own: map[string]table{}}
	p.Env, p.logins, p.keys = map[string]string{}, map[string]*login{}, map[string]*keys.Key{}
	p.home, p.dir, p.room = site.Caller.Home, site.Place(p.agent.HomeEnv, "~/"+p.agent.Home), math.MaxInt64
	if from := site.Profile.Agent; from.Dir != "" {
		p.home, p.dir, p.imported = from.Home, from.Dir, &from
	}
	for _, l := range p.agent.Logins() {
		p.logins[l.Name] = &login{Login: l, dir: p.kept("tokens")}
	}
	return p
}

// Hooked says whether the unit's command is an agent whose hook explains each refusal to it.
func Hooked(site kit.Site) bool {
	a := agents.Named(site.Policy.Preset)
	return a.Hooked && isCommand(a, site.Policy) && newPlanner(site).silencer() == ""
}

func isCommand(a agents.Agent, p *policy.Policy) bool {
	return len(p.Command) > 0 && filepath.Base(p.Command[0]) == a.Program
}

func (p *planner) create(ctx context.Context) (func() error, error) {
	if err := p.createKept(ctx); err != nil {
		return nil, fmt.Errorf("cannot prepare the state of %s: %w; to start afresh, remove %s", p.site.Policy.Preset, err, p.kept())
	}
	if err := p.writeFiles(ctx); err != nil {
		return nil, fmt.Errorf("cannot copy the set-up of %s: %w", p.site.Policy.Preset, err)
	}
	return p.keep, nil
}

func (p *planner) mount(source, target string, writable bool) {
	p.Mounts = append(p.Mounts, policy.Mount{Source: source, Target: target, Writable: writable, Origin: p.origin()})
}

func (p *planner) origin() policy.Origin {
	return policy.Origin{Source: "preset " + p.site.Policy.Preset}
}

func (p *planner) notef(format string, args ...any) {
	if note := text.Line(fmt.Sprintf(format, args...)); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// remedy says how a unit can have a file of the user's.
func (p *planner) remedy(host, unit string) string {
	switch {
	case p.move != nil || p.imported != nil:
		return "put it in the workspace or the image"
	case unit == host:
		return "add --mount " + host
	}
	return "add --mount " + host + ":" + unit
}

// place returns where a name of the agent's lies on the host and in the unit.
func (p *planner) place(name string) (host, unit string) {
	if filepath.IsAbs(name) {
		return filepath.Clean(name), filepath.Clean(name)
	}
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(p.home, rest), filepath.Join(policy.UnitHome, rest)
	}
	return filepath.Join(p.dir, name), filepath.Join(policy.UnitHome, p.agent.Home, name)
}

// short gives a host path as the user would write it.
func (p *planner) short(path string) string {
	if rel, ok := safefs.Rel(p.site.Policy.Workspace, path); ok && rel != "" {
		return rel
	}
	if rel, ok := safefs.Rel(p.home, path); ok {
		return filepath.Join("~", rel)
	}
	return path
}
