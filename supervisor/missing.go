package supervisor

import (
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/missing"
)

// explainFailure has the summary of a failed command name what the host has and the unit lacked.
func (u *Unit) explainFailure(p *plan, s *session) {
	var stdout, stderr missing.Tail
	u.taps = append(u.taps, func(stream string) io.Writer {
		if stream == "stderr" {
			return &stderr
		}
		return &stdout
	})
	u.hints = append(u.hints, func() []string { return p.lacked(s, stdout.String()+"\n"+stderr.String()) })
}

// explainRefusal does the same for the error of a command that could not be started.
func (p *plan) explainRefusal(s *session, err error) error {
	if err == nil {
		return nil
	}
	for _, line := range p.lacked(s, p.argv[0]+": not found") {
		err = errors.Join(err, errors.New(line))
	}
	return err
}

func (p *plan) lacked(s *session, output string) []string {
	unit, guards, private := missing.Unit{Site: p.Site}, s.box.Plan(), p.launcher.Private()
	for _, b := range p.layout.Binds() {
		unit.Mounts = append(unit.Mounts, policy.Mount{Source: b.Source, Target: b.Target})
	}
	unit.Hidden = func(host string) bool { return keptOut(p.Policy, private, host) || hides(guards, unit.Mounts, host) }
	return unit.Explain(output)
}

// keptOut covers the host paths that are private whether or not a mount shows them.
func keptOut(p *policy.Policy, private []string, host string) bool {
	return slices.ContainsFunc(private, func(dir string) bool { return safefs.Within(dir, host) }) ||
		slices.ContainsFunc(p.Secrets, func(s policy.Secret) bool { return s.File == host }) ||
		slices.ContainsFunc(p.Hide, func(r policy.Rule) bool {
			return filepath.IsAbs(r.Pattern) && doublestar.MatchUnvalidated(r.Pattern, host)
		})
}

func hides(guards *mounts.Plan, shown []policy.Mount, host string) bool {
	return slices.ContainsFunc(shown, func(m policy.Mount) bool {
		rest, ok := safefs.Rel(m.Source, host)
		if !ok {
			return false
		}
		refusal, refused := guards.At(safefs.Join(m.Target, rest)).Refusal()
		return refused && refusal.Kind >= mounts.Hide
	})
}
