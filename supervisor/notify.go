package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/notify"
)

// briefly is how long the end of a run waits for the notification command, if someone waits for the run.
const briefly = time.Second

// notifying tells the user of what needs them. It has no Notifier unless their settings name a command.
type notifying struct {
	*notify.Notifier
	about notify.Unit
	// session is set once the command runs, and knows best what the unit can write.
	session atomic.Pointer[session]
	warning sync.Once

	// sealed ends the watching of the log.
	sealed   chan struct{}
	watching sync.WaitGroup
}

// openNotifier comes before the setup, which may fail long after the user has left.
func (u *Unit) openNotifier(p *plan) error {
	if !u.options.Notify {
		return nil
	}
	settings, err := p.Policy.Settings(p.Caller)
	if errors.Is(err, policy.ErrSettingsInWorkspace) {
		u.warnOnce(err.Error())
		return nil
	} else if err != nil || len(settings.Notify) == 0 {
		return err
	}
	n, writable, lookupEnv := &u.notifying, p.Policy.Writable(), p.Caller.LookupEnv
	command := notify.Command{Argv: settings.Notify, Home: p.Caller.Home, Host: func() program.Host {
		if s := n.session.Load(); s != nil {
			return program.Host{LookupEnv: lookupEnv, Writable: s.writableSources()}
		}
		return program.Host{LookupEnv: lookupEnv, Writable: writable}
	}}
	// This is the last moment at which the user of a detached unit can be told.
	if err := command.Check(); err != nil {
		u.warnOnce(fmt.Sprintf("you will get no notifications: %s: %v", settings.NotifyOrigin, err))
	}
	n.Notifier, n.sealed = notify.New(command, u.notifyFailed), make(chan struct{})
	n.about = notify.Unit{Name: cmp.Or(u.options.Name, p.Policy.Name, "unit"), Workspace: p.Policy.Workspace}
	return nil
}

// warnOnce leaves the warning to the unit that a setup is for.
func (u *Unit) warnOnce(words string) {
	if !u.options.isSetup {
		u.console.say("warning: " + words)
	}
}

func (u *Unit) notifyFailed(err error) {
	words := u.console.redact(err.Error())
	if dir := u.site.Unit.Dir; dir != "" {
		_ = state.SaveNotifyFailure(dir, words) // The unit may have been pruned by now.
	}
	u.notifying.warning.Do(func() { u.console.say("warning: your notification command failed: " + words) })
}

// subject is the unit, as far as it is known.
func (u *Unit) subject() notify.Unit {
	about := u.notifying.about
	about.ID, about.Name = u.site.Unit.ID, cmp.Or(u.site.Unit.Name, about.Name)
	return about
}

// callOperator is for a new request.
func (s *session) callOperator(want audit.Want, reason string) {
	u := s.unit
	u.console.ring()
	if n := &u.notifying; n.Notifier != nil {
		n.session.Store(s)
		n.Send(u.subject().Asks(requests.WantOf(s.redactRequest(requests.For(want))), reason))
	}
}

// watchFindings goes through the log from its first record, and sends each finding that is more than a stumble.
// It also tells of the limit on tokens, at which an interactive agent would wait all night.
func (u *Unit) watchFindings(ctx context.Context) {
	n := &u.notifying
	if n.Notifier == nil {
		return
	}
	if u.ran {
		n.session.Store(u.session)
	}
	watch := findings.NewWatch(u.logged())
	var limited sync.Once
	n.watching.Go(func() {
		for events := range u.record.batches(context.WithoutCancel(ctx), n.sealed) {
			if slices.ContainsFunc(events, func(e audit.Event) bool { return e.Kind == audit.LimitReached }) {
				limited.Do(func() { n.Send(u.subject().Limited()) })
			}
			for _, f := range watch.Add(events) {
				if f.Level.Above(findings.Stumble) {
					n.Send(u.subject().Found(f))
				}
			}
		}
	})
}

// closeNotifier comes after the seal, so that the command finds the unit ended and its log whole.
func (u *Unit) closeNotifier(exit audit.Exit) {
	n := &u.notifying
	if n.Notifier == nil {
		return
	}
	close(n.sealed)
	n.watching.Wait()
	var last []notify.Notification
	patience := briefly
	if u.unattended() {
		last = append(last, u.subject().Ended(u.describeEnd(exit)))
		if u.ran && u.options.Background {
			patience = 2 * notify.Patience // Each run is killed sooner, but may have to wait for its turn.
		}
	}
	if !n.Close(patience, last...) {
		u.console.say("your notification command has not ended yet, and is left running")
	}
}

// unattended says that the user has detached from the unit, or has lost the terminal that showed it.
func (u *Unit) unattended() bool {
	c := u.console
	if c.display != nil && c.display.HasViewer() {
		return false
	}
	return u.options.Background || c.terminal.Gone()
}

func (u *Unit) describeEnd(exit audit.Exit) notify.End {
	judged := u.judged()
	end := notify.End{Reason: exit.Reason, Status: exit.Status, Level: judged.Level, Requests: len(judged.Requests)}
	if err := errors.Join(u.ending.errors()...); err != nil {
		end.Error = u.console.redact(err.Error())
	}
	return end
}
