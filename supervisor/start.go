package supervisor

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/requests"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox"
)

// start takes a unit from its plan to a running command. Each step leaves
// its own end with onStop or onClose, so a start can fail anywhere.
func (u *Unit) start(ctx context.Context, p *plan) (*sandbox.Process, error) {
	if err := u.prepare(ctx, p); err != nil {
		return nil, err
	}
	s := &session{unit: u, plan: p, gitSettings: newGitSettings(p.Caller)}
	s.asking.Board = requests.NewBoard(u.record.Record)
	services := u.createServices(ctx, p, s)
	// Creating the box is mostly waiting for the keeper, so the workspace is read meanwhile.
	var creating errgroup.Group
	creating.Go(func() error { return s.createBox(ctx) })
	guards, err := u.survey(ctx, p, s)
	if created := creating.Wait(); created != nil {
		return nil, cmp.Or(err, created)
	}
	u.onClose(s.box.Close)
	u.record.start.Witness = s.box.Witness()
	if task := s.box.TaskID(); task != p.Unit.ID {
		u.record.start.Task = task
	}
	if err != nil {
		return nil, err
	}
	if err := p.checkServiceSources(guards); err != nil {
		return nil, err
	}
	searched := s.searchHistory(ctx, guards)
	defer searched()
	if err := u.record.open(); err != nil {
		return nil, err
	}
	if err := u.guard(ctx, s, guards); err != nil {
		return nil, err
	}
	if err := u.startBox(ctx, p, s, guards); err != nil {
		return nil, err
	}
	searched()
	s.screenChanges()
	u.announce(p, s, guards)
	if err := u.listen(p, s); err != nil {
		return nil, err
	}
	if err := u.startServices(ctx, s, services); err != nil {
		return nil, err
	}
	// No command starts for a caller who has given up.
	u.leaveSignals()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	process, err := u.startCommand(ctx, p, s)
	return process, s.explainRefusal(err)
}

// prepare makes the sources of the supervisor's own mounts.
func (u *Unit) prepare(ctx context.Context, p *plan) error {
	if err := os.Mkdir(p.Unit.Path(prune.ProposalsDir), 0o700); err != nil {
		return err
	}
	for _, create := range p.creates {
		release, err := create(ctx)
		if release != nil {
			u.onClose(release)
		}
		if err != nil {
			return err
		}
	}
	return p.mode.prepare(p.Site)
}

func (s *session) createBox(ctx context.Context) (err error) {
	p := s.plan
	config := p.boxConfig()
	config.Observer = watched{observer{&s.unit.record, s}, p.watch}
	if config.Overlays, err = p.mode.overlays(p.Site); err != nil {
		return err
	}
	s.box, err = sandbox.Create(ctx, p.launcher, config)
	return err
}

// survey reads the workspace before the unit can change it, and returns the guards that it needs.
func (u *Unit) survey(ctx context.Context, p *plan, s *session) (*mounts.Plan, error) {
	began := time.Now()
	guards, err := p.layout.Plan(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.checkMounts(guards); err != nil {
		return nil, err
	}
	if err := u.gatherSecrets(p, s, guards, time.Since(began)); err != nil {
		return nil, err
	}
	u.openUndo(p, s)
	if err := u.openNetwork(ctx, p, s); err != nil {
		return nil, err
	}
	return guards, u.openIdentity(p, s, guards)
}

// guard protects the workspace from here on.
func (u *Unit) guard(ctx context.Context, s *session, guards *mounts.Plan) error {
	if err := s.box.Guard(ctx, guards, s.canaryFiles()); err != nil {
		return err
	}
	u.session = s
	return u.watchIdentity(s)
}

func (s *session) canaryFiles() map[string][]byte {
	canaries := map[string][]byte{}
	for _, file := range s.secrets.Files {
		canaries[file.Path] = file.Content
	}
	return canaries
}

// startBox starts the unit's init, and all that serves the unit from outside.
func (u *Unit) startBox(ctx context.Context, p *plan, s *session, guards *mounts.Plan) error {
	files := p.kitFiles()
	for _, canary := range s.secrets.Files {
		// Inside a bind, a guard shows it.
		if host, _ := guards.At(canary.Path).Host(); host == "" {
			files = append(files, sandbox.File{Path: canary.Path, Content: canary.Content})
		}
	}
	if err := u.serveAgent(ctx, p, s); err != nil {
		return err
	}
	for _, serve := range []func(context.Context, *session) error{u.serveRemotes, u.serveSigning, u.watchInstalls, u.watchDifferences} {
		if err := serve(ctx, s); err != nil {
			return err
		}
	}
	u.onStop(s.lastLook)
	u.onStop(s.finish)
	// Both mostly wait for the init.
	var starting errgroup.Group
	starting.Go(func() error { return s.box.Start(ctx, files...) })
	variables, err := u.startNetwork(ctx, s)
	if err := cmp.Or(starting.Wait(), err); err != nil {
		return err
	}
	s.env = p.environment(variables, s.secrets.Env)
	return nil
}

func (p *plan) kitFiles() (files []sandbox.File) {
	for _, path := range slices.Sorted(maps.Keys(p.kit.Files)) {
		files = append(files, sandbox.File{Path: path, Content: p.kit.Files[path], Optional: true})
	}
	return files
}

// heedSignals lets a signal that would end the command cut the start short, through the context that it returns.
func (u *Unit) heedSignals(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	heed := func(signal os.Signal) {
		if ends(signal) {
			cancel(interrupted(signal.(syscall.Signal)))
		}
	}
	started, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case signal := <-u.options.Signals:
				heed(signal)
			case <-u.stops:
				heed(syscall.SIGTERM)
			case <-started:
				for len(u.options.Signals) > 0 {
					heed(<-u.options.Signals)
				}
				return
			}
		}
	}()
	u.leaveSignals = sync.OnceFunc(func() {
		close(started)
		<-done
	})
	return ctx, cancel
}

// announce says what the operator should know before the unit speaks.
func (u *Unit) announce(p *plan, s *session, guards *mounts.Plan) {
	warnings := slices.Concat(p.warnings, guards.Warnings())
	for _, warning := range warnings {
		u.console.say("warning: " + warning)
	}
	for _, note := range slices.Concat(p.kit.Notes, s.network.notes()) {
		u.console.say(note)
	}
	u.console.say(p.kit.Notice())
}
