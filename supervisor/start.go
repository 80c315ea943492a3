package supervisor

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/images"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
)

// start takes a unit from its options to a running command. Each step leaves
// its own undoing with onUndo, so a start can fail anywhere.
func (u *Unit) start(ctx context.Context) (*sandbox.Process, error) {
	// The first key of a process takes milliseconds, for a table that all later ones share.
	var warming sync.WaitGroup
	defer warming.Wait()
	warming.Go(func() { ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) })
	p, err := u.plan(ctx)
	if err != nil {
		return nil, err
	}
	staged, err := u.prepare(ctx, p)
	if err != nil {
		return nil, err
	}
	s := &session{unit: u, workspace: p.Policy.Workspace}
	// Creating the box is mostly waiting for the keeper, so the workspace is read meanwhile.
	var creating errgroup.Group
	creating.Go(func() error { return s.createBox(ctx, p) })
	found, err := u.survey(ctx, p, s, staged)
	if created := creating.Wait(); created != nil {
		return nil, cmp.Or(err, created)
	}
	u.onUndo(s.box.Close)
	u.record.start.Witness = s.box.Witness()
	if task := s.box.TaskID(); task != p.Unit.ID {
		u.record.start.Task = task
	}
	if err != nil {
		return nil, err
	}
	if err := u.record.open(); err != nil {
		return nil, err
	}
	if err := u.guard(ctx, s, found); err != nil {
		return nil, err
	}
	if err := u.startBox(ctx, p, s, found); err != nil {
		return nil, err
	}
	if err := u.interruption(ctx); err != nil {
		return nil, err
	}
	u.explainFailure(p, s)
	u.announce(p, s, found)
	process, err := u.startCommand(ctx, p, s)
	return process, p.explainRefusal(s, err)
}

// plan works out what to run and what it is shown, and gives the unit its ID.
func (u *Unit) plan(ctx context.Context) (*plan, error) {
	p, err := u.load(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.launcher.Check(p.Policy); err != nil {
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
	return p, p.lay()
}

// openImage also settles the command, in which an image has a say.
func (u *Unit) openImage(p *plan) (err error) {
	if p.Policy.Image == policy.HostImage || p.image != nil {
		return nil
	}
	if p.image, err = images.Store(p.State).Open(p.Policy.Image); err != nil {
		return err
	}
	u.onUndo(p.image.Close)
	if len(p.argv) == 0 {
		p.argv = p.image.Cmd
	}
	p.argv = slices.Concat(p.image.Entrypoint, p.argv)
	return nil
}

func (u *Unit) reserve(p *plan) error {
	name, err := p.unitName(u.options.Name)
	if err != nil {
		return err
	}
	unit, running, err := p.State.Reserve(state.Unit{
		Name: name, Labels: u.options.Labels, Workspace: p.Policy.Workspace, Staged: p.Policy.Mode == policy.Staged,
	})
	if err != nil {
		return err
	}
	p.Unit = unit
	u.site, u.console.unit = p.Site, unit.ID
	u.record.begin(p, running)
	u.onUndo(func() error { return prune.Scratch(unit) })
	return nil
}

// prepare makes the sources of the supervisor's own mounts. It returns the stage, if the unit has one.
func (u *Unit) prepare(ctx context.Context, p *plan) (*stage.Stage, error) {
	if err := os.Mkdir(p.Unit.Path(prune.ProposalsDir), 0o700); err != nil {
		return nil, err
	}
	for _, create := range p.creates {
		undo, err := create(ctx)
		if undo != nil {
			u.onUndo(undo)
		}
		if err != nil {
			return nil, err
		}
	}
	if !p.Unit.Staged {
		return nil, nil
	}
	return stage.Dir(p.Unit.Dir).Create(p.Policy)
}

func (s *session) createBox(ctx context.Context, p *plan) error {
	config, err := p.boxConfig(&s.unit.record)
	if err == nil {
		s.box, err = sandbox.Create(ctx, p.launcher, config)
	}
	return err
}

// findings are what a run depends on in the workspace and the caller's environment.
type findings struct {
	guards  *mounts.Plan
	network *network
	// stage is nil unless the unit writes to one.
	stage *stage.Stage
}

// survey reads the workspace before the unit can change it.
func (u *Unit) survey(ctx context.Context, p *plan, s *session, staged *stage.Stage) (found findings, err error) {
	if found.guards, err = p.layout.Plan(ctx); err != nil {
		return found, err
	}
	if s.secrets, err = secrets.Gather(p.Policy, found.guards.Hidden(), p.Caller.LookupEnv); err != nil {
		return found, err
	}
	u.record.redactWith(s.secrets.Set, p.argv)
	found.stage = staged
	p.warnings = append(p.warnings, hiddenYetTracked(p.Policy.Workspace, p.Caller.Home, found.guards.Hidden())...)
	if found.network, err = u.checkNetwork(p, s); err != nil {
		return found, err
	}
	return found, u.checkIdentity(p, s, found.guards)
}

// guard protects the workspace from here on, and sets the checks that follow the unit's death.
func (u *Unit) guard(ctx context.Context, s *session, found findings) error {
	canaries := map[string][]byte{}
	for _, file := range s.secrets.Files {
		canaries[file.Path] = file.Content
	}
	if err := s.box.Guard(ctx, found.guards, canaries); err != nil {
		return err
	}
	u.checks = []func(context.Context, *verdict){s.checkPaths, func(ctx context.Context, v *verdict) { u.checkCommits(ctx, s, found.stage, v) }}
	u.onUndo(func() error { u.judge(context.WithoutCancel(ctx)); return nil })
	return u.watchIdentity(s)
}

// startBox starts the unit's init, and all that serves the unit from outside.
func (u *Unit) startBox(ctx context.Context, p *plan, s *session, found findings) error {
	var files []sandbox.File
	for _, path := range slices.Sorted(maps.Keys(p.kit.Files)) {
		files = append(files, sandbox.File{Path: path, Content: p.kit.Files[path], Optional: true})
	}
	for _, canary := range s.secrets.Files {
		// Inside a bind, a guard shows it.
		if host, _ := found.guards.At(canary.Path).Host(); host == "" {
			files = append(files, sandbox.File{Path: canary.Path, Content: canary.Content})
		}
	}
	if err := u.serveAgent(ctx, p, s); err != nil {
		return err
	}
	u.onUndo(s.finish)
	if err := s.box.Start(ctx, files...); err != nil {
		return err
	}
	variables, err := u.startNetwork(ctx, s, found.network)
	if err != nil {
		return err
	}
	s.env = p.environment(variables, s.secrets.Env)
	return nil
}

// interruption keeps a command from starting for a caller who has given up.
func (u *Unit) interruption(ctx context.Context) error {
	for ctx.Err() == nil {
		select {
		case signal := <-u.options.Signals:
			if ends(signal) {
				return interrupted(signal.(syscall.Signal))
			}
		default:
			return nil
		}
	}
	return ctx.Err()
}

// announce says what the operator should know before the unit speaks.
func (u *Unit) announce(p *plan, s *session, found findings) {
	warnings := slices.Concat(p.warnings, found.guards.Warnings(), s.secrets.Warnings)
	for _, warning := range warnings {
		u.console.say("warning: " + warning)
	}
	for _, note := range slices.Concat(p.kit.Notes, found.network.notes()) {
		u.console.say(note)
	}
}
