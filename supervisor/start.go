package supervisor

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/mounts"
	"agent-supervisor/mounts/commits"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/sandbox/egress"
	"agent-supervisor/sandbox/unitinit"
	"agent-supervisor/supervisor/identity/continuity"
)

// interrupted is the error of a start that a signal cut short.
type interrupted syscall.Signal

func (i interrupted) Error() string { return syscall.Signal(i).String() }

// start creates the task, guards and verifies it, and starts the command.
func (r *run) start(ctx context.Context) error {
	if err := r.box.Create(r.survey); err != nil {
		return err
	}
	if err := r.openLog(); err != nil {
		return err
	}
	files, err := r.guard()
	if err != nil {
		return err
	}
	if err := r.box.Start(files, sandbox.Observer{Rule: r.mounts.Rule, Record: r.log.Append, Failed: r.ending.fail}); err != nil {
		return err
	}
	network, err := r.gateway.Start(egress.Namespace{Listen: r.box.Listen, Dial: r.box.Dial})
	if err != nil {
		return err
	}
	r.env = r.environment(network)
	if r.control, err = control.Listen(r.unit); err != nil {
		return err
	}
	if err := r.interruption(ctx); err != nil {
		return err
	}
	r.announce()
	r.console.yield()
	if r.restore, err = r.terminal.Raw(); err != nil {
		return err
	}
	r.command, err = r.box.Spawn(unitinit.Spawn{
		Argv: r.argv, Env: r.env, Dir: r.policy.Workspace, Terminal: r.terminal.Streams, Size: r.terminal.Size(), Main: true,
	})
	return err
}

// survey reads what the run depends on from the workspace and the caller.
func (r *run) survey() (err error) {
	if err := r.mounts.Walk(); err != nil {
		return err
	}
	if r.secrets, err = secrets.Gather(r.policy, r.mounts.Hidden(), r.caller.LookupEnv); err != nil {
		return err
	}
	r.gateway, err = egress.New(r.policy.Network, egress.Options{
		LookupEnv: r.caller.LookupEnv, Redactor: r.secrets.Set, OnMatch: r.leaked,
		Record: func(event audit.Event) { r.log.Append(event) },
	})
	if err != nil {
		return err
	}
	if r.stage == nil {
		if r.refs, err = commits.Snapshot(r.policy.Workspace, r.mounts.WorkTrees()...); err != nil {
			return err
		}
		r.refs.Under(r.policy)
	}
	r.gitConfig = gitConfig(r.policy.Workspace)
	r.identity, err = continuity.Begin(r.policy, r.state, continuity.Options{
		Expect: r.ExpectIdentity, Matches: r.mounts.Matches, LookupEnv: r.caller.LookupEnv,
	})
	return err
}

// guard protects the workspace from here on, and returns the files that the init is to write.
func (r *run) guard() (files []unitinit.File, err error) {
	files = []unitinit.File{{Path: policy.UnitHome + "/.gitconfig", Content: r.gitConfig, Optional: true}}
	for _, canary := range r.secrets.Files {
		covered, err := r.mounts.Cover(canary.Path, canary.Content)
		if err != nil {
			return nil, err
		}
		if !covered {
			files = append(files, unitinit.File{Path: canary.Path, Content: canary.Content})
		}
	}
	task := mounts.Task{PID: r.box.PID, Arm: r.box.Arm, Others: sandbox.OwnMounts()}
	if err := r.mounts.Enforce(task); err != nil {
		return nil, err
	}
	r.guards, err = r.mounts.Watch(task, r.unit, mounts.Hooks{
		Record: r.log.Append, Stop: func(err error) { r.ending.stop(protectionLost, err) },
	})
	if err != nil {
		return nil, err
	}
	return files, r.identity.Watch(r.judgeIdentity)
}

// interruption keeps a command from starting for a caller who has given up.
func (r *run) interruption(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return interrupted(syscall.SIGTERM)
		case signal := <-r.Signals:
			if ends(signal) {
				return interrupted(signal.(syscall.Signal))
			}
		default:
			return nil
		}
	}
}

// announce says what the operator should know before the unit speaks.
func (r *run) announce() {
	warnings := slices.Concat(r.policy.Warnings, r.mounts.Warnings(), r.secrets.Warnings)
	if r.box.NoEBPF != nil {
		warnings = append(warnings, fmt.Sprintf("refused writes are inferred, since eBPF is not available: %v", r.box.NoEBPF))
	}
	for _, warning := range warnings {
		r.console.say("warning: " + warning)
	}
	for _, note := range slices.Concat(r.agent.Notes, r.gateway.Notes()) {
		r.console.say(note)
	}
}
