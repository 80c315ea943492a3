package supervisor

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/missing"
)

// explainFailure names what the host has and a failed command lacked.
func (s *session) explainFailure() []string {
	return s.lacked(s.stdoutTail.String() + "\n" + s.stderrTail.String())
}

// explainRefusal does the same for the error of a command that could not be started.
func (s *session) explainRefusal(err error) error {
	if err == nil {
		return nil
	}
	for _, line := range s.lacked(s.plan.argv[0] + ": not found") {
		err = errors.Join(err, errors.New(line))
	}
	return err
}

func (s *session) lacked(output string) []string {
	p := s.plan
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
