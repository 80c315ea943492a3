package supervisor

import (
	"context"
	"fmt"
	"io"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/supervisor/internal/service"
	"agent-supervisor/supervisor/redact"
)

// createServices begins to make the boxes of the unit's services, beside its own. It returns nil if there are none.
func (u *Unit) createServices(ctx context.Context, p *plan, s *session) *service.Group {
	if len(p.services) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	group := service.Create(ctx, p.launcher, p.services, servedUnit{&u.record, s})
	u.onClose(group.Close)
	u.onStop(func() error {
		cancel()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dying)
		defer cancel()
		if err := group.Stop(ctx); err != nil {
			return fmt.Errorf("end the unit's services: %w", err)
		}
		return nil
	})
	return group
}

// checkServiceSources refuses a file that services come from, or are shown, and that is a hidden one by another name.
// The policy has left out those that it could tell by their names.
func (p *plan) checkServiceSources(guards *mounts.Plan) error {
	var paths []string
	for _, file := range p.Policy.Compose {
		paths = append(paths, file.Path)
	}
	for _, s := range p.Policy.Services {
		for _, view := range s.Views {
			paths = append(paths, view.Source)
		}
	}
	for _, path := range paths {
		refusal, refused := guards.At(safefs.Trace(path).Path).Refusal()
		if refused && refusal.Kind == mounts.Hide {
			return fmt.Errorf("services would get the content of %s, which is a hidden file by another name; hide this name too, or make it a file of its own", path)
		}
	}
	return nil
}

// startServices returns when all are ready.
func (u *Unit) startServices(ctx context.Context, s *session, group *service.Group) error {
	if group == nil {
		return nil
	}
	// A service may need what the setup is about to install.
	return group.Start(ctx, s.box.Socket, s.canaryFiles(), u.options.isSetup)
}

// servedUnit is a unit as its services see it.
type servedUnit struct {
	*record
	session *session
}

func (u servedUnit) Redact(name string, to io.Writer) io.WriteCloser {
	return u.session.redactTo(to, redact.Options{OnMatch: func(match redact.Match) { u.session.leaked(match, "service:"+name) }})
}

func (u servedUnit) Store(name string) (func(stream string) io.Writer, io.Closer, error) {
	return u.log.ServiceOutput(u.site.Unit, name)
}

func (u servedUnit) Say(note string) { u.console.say(note) }

func (u servedUnit) Died(f *service.Failure) { u.console.alert(u.console.redact(f.Error())) }
