package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/setup"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/missing"
)

// SetupTime says when the workload's setup command runs.
type SetupTime string

// The times. The empty one is SetupAuto.
const (
	SetupAuto   SetupTime = "auto" // when it is due
	SetupAlways SetupTime = "always"
	SetupNever  SetupTime = "never"
)

// Setup is a workload's setup command, and how it stands in the worktree.
type Setup struct {
	Command []string `json:"command"`
	// Standing is "due", "done", or "left" where the user has installed the packages. Reason says why.
	Standing string `json:"standing"`
	Reason   string `json:"reason"`
}

func (p *plan) worktree() setup.Worktree {
	return setup.Worktree{State: p.State, Path: p.Policy.Workspace, User: gitdir.User{Home: p.Caller.Home, LookupEnv: p.Caller.LookupEnv}}
}

func (p *plan) checkSetup(ctx context.Context) (setup.Status, error) {
	return p.worktree().Check(ctx, setup.Job{Workload: p.Policy.Name, Command: p.Policy.Setup, Image: p.Policy.Image})
}

// explainSetup returns nil for a workload that has none.
func (p *plan) explainSetup(ctx context.Context) (*Setup, error) {
	if len(p.Policy.Setup) == 0 {
		return nil, nil
	}
	status, err := p.checkSetup(ctx)
	return &Setup{p.Policy.Setup, string(status.Standing), status.Reason}, err
}

// setUp runs the workload's setup if that is due, and returns the plan to go on with.
func (u *Unit) setUp(ctx context.Context, p *plan) (*plan, error) {
	switch when := cmp.Or(u.options.Setup, SetupAuto); {
	case when != SetupAuto && when != SetupAlways && when != SetupNever:
		return nil, fmt.Errorf("--setup %q: use auto, always or never", when)
	case when == SetupAlways && len(p.Policy.Setup) == 0:
		return nil, errors.New("--setup always: the workload has no \"setup\"; add one, such as setup: [npm, ci]")
	case u.options.isSetup && p.Policy.Mode == policy.Staged:
		p.mode = &staged{passesOn: true}
		return p, nil
	case when == SetupNever || len(p.Policy.Setup) == 0 || len(p.argv) == 0 && p.Policy.Image == policy.HostImage:
		return p, nil
	}
	s := &setupRun{parent: u, plan: p, worktree: p.worktree()}
	if err := s.ensure(ctx); err != nil || s.unit == nil {
		return p, err
	}
	// The setup may have made files that rules come from. A workload file that was a pipe cannot be read again.
	if info, err := os.Stat(p.Policy.File); err != nil || info.Mode().IsRegular() {
		if p, err = loadWithOrganization(ctx, u.options); err != nil {
			return nil, err
		}
	}
	return p, s.passOnStage(p)
}

// setupRun is the setup of one run.
type setupRun struct {
	parent   *Unit
	plan     *plan
	worktree setup.Worktree
	status   setup.Status
	// unit is nil until the setup runs.
	unit *Unit
	tail missing.Tail
}

func (s *setupRun) staged() bool { return s.plan.Policy.Mode == policy.Staged }

func (s *setupRun) say(format string, args ...any) {
	s.parent.console.say(fmt.Sprintf(format, args...))
}

// settled says whether there is nothing to run, and nothing to say.
func (s *setupRun) settled(ctx context.Context) (_ bool, err error) {
	if s.status, err = s.plan.checkSetup(ctx); err != nil {
		return false, fmt.Errorf("cannot tell whether the setup is due: %w; --setup never leaves it out", err)
	}
	if s.parent.options.Setup == SetupAlways {
		s.status.Standing, s.status.Known, s.status.Reason = setup.Due, false, "you asked for it"
	}
	return s.status.Standing == setup.Done || s.status.Known, nil
}

func (s *setupRun) ensure(ctx context.Context) error {
	if settled, err := s.settled(ctx); settled || err != nil {
		return err
	}
	lock, err := s.worktree.Lock(ctx, sync.OnceFunc(func() { s.say("waiting for another run's setup in this worktree") }))
	if err != nil {
		return err
	}
	defer lock.Close()
	if settled, err := s.settled(ctx); settled || err != nil {
		return err
	}
	command := text.Command(s.plan.Policy.Setup)
	if s.status.Standing == setup.Left {
		s.say("the setup (%s) is left out, since %s; \"--setup always\" runs it, and from then on it runs when it is due", command, s.status.Reason)
		if s.parent.options.Quiet {
			return nil
		}
		return s.worktree.Told(s.status)
	}
	s.say("running the setup, since %s: %s", s.status.Reason, command)
	if s.staged() {
		lock.Close()
		return s.runStaged(ctx)
	}
	return s.runDirect(ctx)
}

func (s *setupRun) runDirect(ctx context.Context) error {
	begin := func(unit string) error { return s.worktree.Begin(s.status, unit) }
	err := s.run(ctx, begin)
	if s.unit == nil {
		return err
	}
	// What has happened goes on record, even for a caller who has given up.
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		return errors.Join(err, s.worktree.Fail(ctx, s.unit.ID()))
	}
	return s.worktree.Finish(ctx, s.status, s.unit.ID(), s.wrote(ctx))
}

// runStaged leaves nothing on record, since the worktree stays as it is.
func (s *setupRun) runStaged(ctx context.Context) error {
	s.parent.onClose(func() error {
		if s.unit == nil || s.unit.ID() == "" {
			return nil
		}
		return stage.Dir(s.unit.site.Unit.Dir).Remove()
	})
	return s.run(ctx, func(string) error { return nil })
}

// passOnStage has the unit's stage begin with the changes of a staged setup.
func (s *setupRun) passOnStage(p *plan) error {
	mode, isStaged := p.mode.(*staged)
	if isStaged != s.staged() || p.Policy.Workspace != s.plan.Policy.Workspace {
		return errors.New("the workload's mode or workspace changed during its setup; run it again")
	}
	if isStaged {
		mode.inherit = func(holder state.Unit) error {
			if err := mode.stage.Inherit(stage.Dir(s.unit.site.Unit.Dir)); err != nil {
				return err
			}
			return setup.Stage(holder, s.status, s.unit.ID())
		}
	}
	return nil
}
