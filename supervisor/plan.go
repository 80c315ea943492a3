package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/rulewatch"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/caches"
	"agent-supervisor/supervisor/internal/provision/certificates"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/preset"
	"agent-supervisor/supervisor/internal/provision/toolchains"
	"agent-supervisor/supervisor/internal/provision/toolsettings"
	"agent-supervisor/supervisor/internal/relay"
	"agent-supervisor/supervisor/internal/service"
)

// proposalsDir is where a unit may leave changes that it asks for.
const proposalsDir = "/run/supervisor/proposals"

// plan is what a run will do. Making one changes nothing, so Explain shares it.
type plan struct {
	kit.Site
	launcher sandbox.Launcher
	mode     mode
	argv     []string

	kit     kit.Kit // all kits, merged
	creates []func(context.Context) (func() error, error)
	layout  *mounts.Layout
	trust   *certificates.Trust
	// trustEnv wins over the workload's variables, whose certificates it has too.
	trustEnv map[string]string
	// guard is the one that this host can give, which need not be the one that was asked for.
	guard    policy.Guard
	warnings []string
	// watch is set once the unit has an ID.
	watch    *rulewatch.Watch
	services []service.Plan
}

// planKits lists what a unit is given beyond its workload. Earlier kits come first on its PATH.
var planKits = []func(kit.Site) (kit.Kit, error){preset.Plan, toolchains.Plan, caches.Plan, planGit, planCredentials}

// plan works out what to run and what it is shown, and gives the unit its ID.
func (u *Unit) plan(ctx context.Context) (*plan, error) {
	if !initialised.Load() {
		return nil, errNoInit
	}
	if level := u.options.FailOnLevel; level != "" && !level.OfFinding() {
		return nil, fmt.Errorf("FailOnLevel %q: use stumble, alert, bypass or breach", level)
	}
	p, err := loadWithOrganization(ctx, u.options)
	if err != nil {
		return nil, err
	}
	if err := u.openNotifier(p); err != nil {
		return nil, err
	}
	if err := p.launcher.Check(p.Policy); err != nil {
		return nil, err
	}
	if p, err = u.setUp(ctx, p); err != nil {
		return nil, err
	}
	if err := u.openImage(p); err != nil {
		return nil, err
	}
	if len(p.argv) == 0 {
		return nil, errors.New("nothing to run; name a workload, or give a command after --")
	}
	// From here on, a refusal is recorded in the unit's log.
	if err := u.reserve(p); err != nil {
		return nil, err
	}
	if err := p.lay(); err != nil {
		return nil, err
	}
	if err := u.planServices(p); err != nil {
		return nil, err
	}
	return p, p.watchRules()
}

// loadWithOrganization is loadPolicy with the latest rules of the organization that manages the preset's agent.
func loadWithOrganization(ctx context.Context, o Options) (*plan, error) {
	p, err := loadPolicy(o)
	if err != nil {
		return nil, err
	}
	changed, notes := preset.FetchRules(ctx, p.Site)
	if changed && o.Policy != nil {
		notes = append(notes, "your organization's path rules came after this unit's policy was made, so they bind the agent's own tools and not its shell")
	} else if changed {
		if p, err = loadPolicy(o); err != nil {
			return nil, err
		}
	}
	p.warnings = append(p.warnings, notes...)
	return p, nil
}

// loadPolicy resolves the workload for the caller, as far as the options have not.
func loadPolicy(o Options) (_ *plan, err error) {
	p := &plan{Site: kit.Site{Policy: o.Policy}, launcher: o.Launcher, guard: policy.MountsGuard}
	if o.Caller != nil {
		p.Caller = *o.Caller
	} else if p.Caller, err = policy.LocalCaller(); err != nil {
		return nil, err
	}
	if p.User, err = caller.Current(); err != nil {
		return nil, err
	}
	if p.Profile, err = parseProfile(o.Profile); err != nil {
		return nil, err
	}
	if p.Policy == nil {
		p.Caller.HasImage = images.Store(p.Caller.StateDir).Has
		if p.Policy, err = policy.Load(o.Workload, p.Caller); err != nil {
			return nil, err
		}
	} else if p.Policy, err = applyManaged(o, p.Caller); err != nil {
		return nil, err
	}
	p.State, p.argv, p.warnings = state.Dir(p.Caller.StateDir), p.Policy.Command, slices.Clone(p.Policy.Warnings)
	p.mode = modeOf(p.Policy)
	p.chooseGuard()
	if err := p.checkManaged(o); err != nil {
		return nil, err
	}
	if p.launcher == nil {
		sources := []string{p.Policy.Workspace}
		for _, m := range p.Policy.Mounts {
			sources = append(sources, m.Source)
		}
		p.launcher, err = sandbox.Containerd(p.Caller.StateDir, o.Address, o.Runtime, sources...)
	}
	p.launcher = supervisedLauncher{Launcher: p.launcher}
	return p, err
}

// openImage also settles the command, in which an image has a say.
func (u *Unit) openImage(p *plan) (err error) {
	if p.Policy.Image == policy.HostImage {
		return nil
	}
	p.Image = u.options.Image
	if p.Image == nil {
		if p.Image, err = images.Store(p.State).Open(p.Policy.Image); err != nil {
			return err
		}
		u.onClose(p.Image.Close)
	}
	if len(p.argv) == 0 {
		p.argv = p.Image.Cmd
	}
	p.argv = slices.Concat(p.Image.Entrypoint, p.argv)
	return nil
}

func (u *Unit) reserve(p *plan) error {
	name, err := p.unitName(u.options.Name)
	if err != nil {
		return err
	}
	unit, running, err := p.State.Reserve(state.Unit{
		Name: name, Labels: u.options.Labels, Workspace: p.Policy.Workspace, Staged: p.Policy.Mode == policy.Staged, Undo: p.hasUndo(),
	})
	if err != nil {
		return err
	}
	p.Unit = unit
	u.site, u.console.unit = p.Site, unit.ID
	u.record.begin(p, userOf(u.options, p.User), running)
	u.onClose(func() error { return prune.Scratch(unit) })
	return nil
}

func (p *plan) reachesHost() bool {
	return p.Policy.Mode == policy.Direct || slices.ContainsFunc(p.Policy.Mounts, func(m policy.Mount) bool { return m.Writable })
}

func (p *plan) chooseGuard() {
	// A stage keeps the workspace from the unit without one.
	if !p.reachesHost() {
		return
	}
	const noUndo = "there is no undo, so what it destroys is gone"
	if p.Policy.Guard == policy.MountsGuard {
		if !p.Policy.Undo.Disabled {
			p.warnings = append(p.warnings, "only mounts guard the unit, and "+noUndo)
		}
		return
	}
	if err := sandbox.CheckBroker(); err != nil {
		p.warnings = append(p.warnings, fmt.Sprintf("%v, so only mounts guard the unit: it can create a protected path, "+
			"or change one at the moment when you save it, and %s; --staged prevents all that", err, noUndo))
		return
	}
	p.guard = cmp.Or(p.Policy.Guard, policy.BrokerGuard)
}

// brokered says whether a broker makes the unit's changes.
func (p *plan) brokered() bool { return p.guard != policy.MountsGuard }

// unitName is the name that was asked for, or else the workload's or the command's.
func (p *plan) unitName(asked string) (string, error) {
	if asked != "" {
		return asked, state.CheckName(asked)
	}
	if name := cmp.Or(p.Policy.Name, filepath.Base(p.argv[0])); state.CheckName(name) == nil {
		return name, nil
	}
	return "unit", nil
}

// lay plans the kits, and which of the host's paths the unit is shown.
func (p *plan) lay() (err error) {
	o := mounts.Options{Home: p.User.Home, Deny: p.launcher.Private(), Broker: p.brokered()}
	if p.Policy.Image == policy.HostImage {
		o.Own = sandbox.HostMounts()
	}
	o.Own = append(o.Own, policy.Mount{Source: p.Unit.Path(prune.ProposalsDir), Target: proposalsDir, Writable: true})
	for _, planKit := range planKits {
		k, err := planKit(p.Site)
		if err != nil {
			return err
		}
		p.add(k)
	}
	p.add(toolsettings.Plan(p.Site, p.kit))
	p.trust = certificates.New(p.Site, p.Image)
	workspace := policy.Mount{Source: p.Policy.Workspace, Target: p.Policy.Workspace, Writable: true}
	trust := p.planTrust(p.kit.APIs, slices.Concat(p.kit.Mounts, []policy.Mount{workspace}, p.Policy.Mounts))
	p.add(trust)
	p.trustEnv = trust.Env
	o.Own = append(o.Own, p.kit.Mounts...)
	p.layout, err = mounts.Lay(p.Policy, o)
	// On NTFS and the like, a stage too needs a broker: a short name leads past a mount.
	if err == nil && !o.Broker && p.layout.Aliased() && p.Policy.Guard != policy.MountsGuard && sandbox.CheckBroker() == nil {
		p.guard, o.Broker = policy.BrokerGuard, true
		p.layout, err = mounts.Lay(p.Policy, o)
	}
	return err
}

func (p *plan) add(k kit.Kit) {
	p.kit.Add(k)
	if k.Create != nil {
		p.creates = append(p.creates, k.Create)
	}
	if k.Command != nil {
		p.argv = k.Command
		if p.Image != nil {
			p.argv = slices.Concat(p.Image.Entrypoint, p.argv)
		}
	}
}

// boxConfig lacks the observer and the overlays.
func (p *plan) boxConfig() sandbox.Config {
	c := sandbox.Config{
		ID: p.Unit.ID, Dir: p.Unit.Dir, StateDir: string(p.State), Policy: p.Policy, Caller: p.Caller, Layout: p.layout,
		Links: map[string]string{}, Hosts: relay.Addresses(p.Policy.Services),
	}
	if p.Image != nil {
		c.Rootfs = p.Image.Rootfs
	}
	maps.Copy(c.Links, p.kit.Links)
	if link := p.Policy.WorkspaceLink; link != "" {
		c.Links[link] = p.Policy.Workspace
	}
	return c
}

// Explanation is what a run of a workload would be given.
type Explanation struct {
	Policy *policy.Policy
	Plan   *mounts.Plan
	// Guard is the one that the run would get on this host.
	Guard    policy.Guard
	Warnings []string
	// Differences say what the unit lacks of the user's tools and their settings.
	Differences []string
	// Setup is nil if the workload has none.
	Setup *Setup
}

// Explain plans a workload exactly as Start does, and starts nothing.
func Explain(ctx context.Context, w Workload) (Explanation, error) {
	p, err := loadPolicy(Options{Workload: w})
	if err != nil {
		return Explanation{}, err
	}
	p.Unit = p.State.Name(state.Unit{Workspace: p.Policy.Workspace, Staged: p.Policy.Mode == policy.Staged})
	// One that has not been pulled yet can still be explained.
	if p.Policy.Image != policy.HostImage {
		if p.Image, err = images.Store(p.State).Open(p.Policy.Image); err == nil {
			defer p.Image.Close()
		}
	}
	if err := p.lay(); err != nil {
		return Explanation{}, err
	}
	guards, err := p.layout.Plan(ctx)
	if err != nil {
		return Explanation{}, err
	}
	setup, err := p.explainSetup(ctx)
	return Explanation{p.Policy, guards, p.guard, slices.Concat(p.warnings, guards.Warnings()), p.kit.Details(), setup}, err
}
