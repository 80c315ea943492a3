package supervisor

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/mounts/stage"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/sandbox/keeper"
	"agent-supervisor/sandbox/seccomp"
	"agent-supervisor/supervisor/internal/agents"
)

// proposalsDir is where a unit may leave changes that it asks for.
const proposalsDir = "/run/supervisor/proposals"

// plan works out all that is needed to create the task. It starts nothing.
func (r *run) plan() (err error) {
	if err := r.loadPolicy(); err != nil {
		return err
	}
	config := sandbox.Config{
		User: r.user, State: r.state, Address: r.Address, Runtime: r.Runtime,
		Network: r.policy.Network.Mode, Limits: r.policy.Limits,
	}
	if err := sandbox.CheckLimits(config.Limits, r.user); err != nil {
		return err
	}
	if config.Seccomp, err = seccomp.NewTable(r.policy.Seccomp); err != nil {
		return err
	}
	if err := r.chooseImage(&config); err != nil {
		return err
	}
	if err := r.createUnit(); err != nil {
		return err
	}
	if config.Address != "" {
		if config.Address, err = filepath.Abs(config.Address); err != nil {
			return err
		}
	}
	if config.Keeper, err = keeper.Locate(r.state, r.user, config.Address); err != nil {
		return err
	}
	if err := r.planMounts(config); err != nil {
		return err
	}
	config.Unit, config.Binds = r.unit, r.mounts.Binds()
	r.box = &sandbox.Box{Config: config}
	return nil
}

func (r *run) loadPolicy() (err error) {
	if r.user, err = caller.Current(); err != nil {
		return err
	}
	if r.state, err = state.Open(); err != nil {
		return err
	}
	if r.caller, err = policy.CurrentCaller(r.state); err != nil {
		return err
	}
	r.policy, err = policy.Load(r.Workload, r.caller)
	return err
}

// chooseImage also settles the command, in which an image has a say.
func (r *run) chooseImage(config *sandbox.Config) (err error) {
	r.argv = r.policy.Command
	if r.policy.Image == policy.HostImage {
		config.Host = images.ReadHost()
	} else {
		if r.image, err = images.Open(r.state, r.policy.Image); err != nil {
			return err
		}
		if config.Rootfs = r.image.Rootfs; len(r.argv) == 0 {
			r.argv = r.image.Cmd
		}
		r.argv = slices.Concat(r.image.Entrypoint, r.argv)
	}
	if len(r.argv) == 0 {
		return errors.New("nothing to run; name a workload, or give a command after --")
	}
	return nil
}

func (r *run) createUnit() error {
	name := r.Name
	if name == "" {
		name = cmp.Or(r.policy.Name, filepath.Base(r.argv[0]))
		if state.CheckName(name) != nil {
			name = "unit"
		}
	}
	if err := state.CheckName(name); err != nil {
		return err
	}
	unit, running, err := r.state.Reserve(state.Unit{
		Name: name, Labels: r.Labels, Workspace: r.policy.Workspace, Staged: r.policy.Mode == policy.Staged,
	})
	if err != nil {
		return err
	}
	r.unit, r.running = unit, running
	r.console.unit = unit.ID
	return os.Mkdir(unit.Path(prune.ProposalsDir), 0o700)
}

func (r *run) planMounts(config sandbox.Config) (err error) {
	o := mounts.Options{Home: r.user.Home, Deny: keeper.Places(r.state, config.Keeper, config.Address)}
	for _, dir := range config.Host.Dirs {
		o.Own = append(o.Own, mounts.Bind{Source: dir, Target: dir})
	}
	o.Own = append(o.Own, mounts.Bind{Source: r.unit.Path(prune.ProposalsDir), Target: proposalsDir, Writable: true})
	if r.agent, err = agents.Prepare(r.policy, r.state, r.unit, r.caller); err != nil {
		return err
	}
	if r.agent.Command != nil {
		r.argv = r.agent.Command
		if r.image != nil {
			r.argv = slices.Concat(r.image.Entrypoint, r.argv)
		}
	}
	for _, m := range r.agent.Mounts {
		o.Own = append(o.Own, mounts.Bind{Source: m.Source, Target: m.Target, Writable: m.Writable, Origin: m.Origin})
	}
	if r.unit.Staged {
		if r.stage, err = stage.Create(r.unit, r.policy); err != nil {
			return err
		}
		o.Overlay = r.stage.Overlay()
		_, o.GitOverlay = r.stage.GitOverlay()
	}
	r.mounts, err = mounts.New(r.policy, o)
	return err
}
