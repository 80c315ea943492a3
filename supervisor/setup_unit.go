package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/images"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/setup"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// run runs the setup's unit to its end. It calls begin before anything can change, and again with the unit's ID.
func (s *setupRun) run(ctx context.Context, begin func(unit string) error) error {
	o, err := s.options()
	if err != nil {
		return err
	}
	if s.plan.Policy.Image != policy.HostImage {
		if o.Image == nil {
			if o.Image, err = images.Store(s.plan.State).Open(s.plan.Policy.Image); err != nil {
				return err
			}
			defer o.Image.Close()
		}
		// The entry point may be the agent, and the setup is a whole command.
		bare := *o.Image
		bare.Entrypoint, o.Image = nil, &bare
	}
	if err := begin(""); err != nil {
		return err
	}
	s.unit, _ = Start(ctx, o) // Wait has the error too.
	s.parent.console.setup = s.unit.ID()
	recorded := begin(s.unit.ID())
	result, err := s.unit.Wait()
	if usage := s.unit.Usage(); usage != nil {
		s.parent.setupTokens = usage.Total
	}
	s.tellOfReplaced()
	s.remindOfFindings(result)
	if ctx.Err() != nil {
		s.say("the setup was cut short, so the next run begins with it again")
	}
	return errors.Join(s.judge(result, err), recorded)
}

func (s *setupRun) options() (Options, error) {
	o, p := s.parent.options, s.plan
	if o.Name != "" {
		if err := state.CheckName(o.Name); err != nil {
			return o, err
		}
	}
	name := cmp.Or(o.Name, p.Policy.Name) + "-setup"
	if state.CheckName(name) != nil {
		name = "setup"
	}
	// Stdin and stdout are the command's. With --quiet the output is only kept, for a failure.
	var output io.Writer = setupOutput{s.parent.console}
	if o.Quiet {
		output = &s.tail
	}
	return Options{
		isSetup: true, Policy: p.Policy.ForSetup(), Caller: &p.Caller, Launcher: o.Launcher, Image: o.Image, Address: o.Address, Runtime: o.Runtime,
		Name: name, Labels: o.Labels, User: o.User, Stdout: output, Stderr: output, Notify: o.Notify, parent: s.parent.console,
		FailOnBlocked: o.FailOnBlocked, FailOnCanary: o.FailOnCanary, FailOnLevel: o.FailOnLevel,
	}, nil
}

// setupOutput is among the supervisor's own words, and like them goes on if nobody reads.
type setupOutput struct{ *console }

func (o setupOutput) Write(p []byte) (int, error) {
	o.flush()
	_, _ = o.write(o.stderr, p)
	return len(p), nil
}

// tellOfReplaced speaks up because undo raises no alert for packages, though the user may have patched or linked some.
func (s *setupRun) tellOfReplaced() {
	changes := s.unit.verdict.Changes
	if len(s.status.Installed) == 0 || s.staged() || changes == nil || changes.Deleted+changes.Modified+changes.Renamed == 0 {
		return
	}
	s.say("if the setup has replaced changes of yours in %s, this brings them back: supervisor undo %s", setup.Name(s.status.Installed), s.unit.ID())
}

// remindOfFindings adds to the command's summary, which may come hours after the setup's and must not read as all clear.
func (s *setupRun) remindOfFindings(result Result) {
	destroyed := slices.ContainsFunc(s.unit.record.events, func(e audit.Event) bool { return e.Kind == audit.WorkDestroyed })
	if destroyed || result.Blocked+result.Leaks > 0 {
		v := &s.parent.verdict
		v.lines = append(v.lines, fmt.Sprintf("the setup has findings of its own; see \"supervisor audit %s\"", result.Unit))
	}
}

// setupFailed is the error for a setup that keeps the command from starting.
type setupFailed struct {
	cause cause
	words string
}

func (f setupFailed) Error() string { return f.words }

func (s *setupRun) judge(result Result, err error) error {
	failure := setupFailed{cause: refused}
	var fate string
	switch {
	case err != nil:
		fate = "could not run: " + err.Error()
	case result.Reason == tokenLimit.reason:
		failure.cause, fate = tokenLimit, s.unit.fate(s.unit.verdict.Exit)
	case result.Status == statusCheckFailed && result.Reason != exited.reason:
		failure.cause, fate = cause{result.Reason, result.Status}, "failed a check ("+result.Reason+")"
	case result.Status != 0 || result.Reason != exited.reason:
		fate = s.unit.fate(s.unit.verdict.Exit)
	case s.wasUndone():
		fate = "was undone as it ran"
	default:
		return nil
	}
	failure.words = fmt.Sprintf("the setup (%s) %s\nthe command was not started; \"--setup never\" starts it without", text.Command(s.plan.Policy.Setup), fate)
	if s.unit.ran {
		failure.words += fmt.Sprintf(", and \"supervisor logs %s\" has the setup's output", result.Unit)
	}
	if output := strings.TrimSpace(s.tail.String()); output != "" {
		const shown = 20
		lines := strings.Split(output, "\n")
		failure.words += ", which ends:\n" + strings.Join(lines[max(0, len(lines)-shown):], "\n")
	}
	return failure
}

func (s *setupRun) wasUndone() bool {
	return slices.ContainsFunc(s.unit.record.events, func(e audit.Event) bool { return e.Kind == audit.PathReverted && e.Actor == audit.ByHost })
}

// wrote asks undo's log whether the setup changed anything at or below a path. Without a log, every change counts as the setup's.
func (s *setupRun) wrote(ctx context.Context) func(path string) bool {
	steps := sync.OnceValues(func() ([]undo.Step, error) { return undo.Steps(ctx, s.unit.site.Unit) })
	return func(path string) bool {
		within := func(name string) bool { return strings.HasPrefix(name+"/", path+"/") }
		all, err := steps()
		return err != nil || slices.ContainsFunc(all, func(step undo.Step) bool {
			return slices.ContainsFunc(step.Files, func(f undo.File) bool { return within(f.Path) || within(f.From) })
		})
	}
}

// identityPolicy keeps a setup apart from the agent's history, which is found by the workload's name.
func (u *Unit) identityPolicy(p *plan) *policy.Policy {
	if !u.options.isSetup {
		return p.Policy
	}
	apart := *p.Policy
	apart.Name += "/setup"
	return &apart
}
