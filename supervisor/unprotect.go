package supervisor

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// grantUnprotected lifts the protection of some paths: of all of them, or of none.
func (s *session) grantUnprotected(ctx context.Context, a *policy.Allowance, made *audit.PolicyChange, notes []string) ([]string, error) {
	if len(a.Unprotect) == 0 {
		return notes, nil
	}
	before := s.box.Plan()
	if err := s.box.Unprotect(ctx, a.Unprotect, a.Fixed); err != nil {
		return notes, err
	}
	plan := s.box.Plan()
	made.Unprotect = slices.DeleteFunc(plan.Unprotected(), func(path string) bool { return slices.Contains(before.Unprotected(), path) })
	for _, path := range made.Unprotect {
		notes = append(notes, "the unit may now change "+text.Line(path))
		// An import has a line too, but the agent has no rule against it.
		r, _ := before.At(path).Refusal()
		if o := r.Rule.Origin; o.Agent != "" && o.Line > 0 && filepath.Ext(o.Source) != ".md" {
			notes = append(notes, text.Line(fmt.Sprintf("if %s denies that, %s's own tools may still refuse it; its shell can make the change", o, o.Agent)))
		}
	}
	for _, path := range plan.Guarded() {
		if slices.ContainsFunc(made.Unprotect, func(dir string) bool { return safefs.Within(dir, path) }) {
			notes = append(notes, text.Line(path)+" stays protected, by a rule of its own")
		}
	}
	if s.plan.brokered() {
		return notes, nil
	}
	// No broker will see the unit change a file that names others to protect.
	reaches := func(path string) bool { return s.plan.reaches(path) && plan.Unprotects(path) }
	return notes, s.plan.watch.Exposed(reaches, func(string) bool { return false })
}

// isUnprotected says whether the operator has let the unit change a host path.
func (s *session) isUnprotected(host string) bool {
	plan := s.box.Plan()
	r, guarded := plan.At(host).Refusal()
	return plan.Unprotects(host) && (!guarded || r.Kind == mounts.Pin)
}

// wantUnprotected turns a path of the unit into a request. It goes by the rules alone, and so tells the unit nothing of the host's files.
func (s *session) wantUnprotected(path string) (audit.Want, error) {
	if !filepath.IsAbs(path) || len(path) > maxRequested || text.Line(path) != path {
		return audit.Want{}, errors.New("a path must be absolute and printable")
	}
	plan := s.box.Plan()
	at := plan.At(filepath.Clean(path))
	host, bind := at.Host()
	want := audit.Want{Unprotect: host}
	r, guarded := at.Refusal()
	switch {
	case s.isUnprotected(host):
		return want, nil
	case !guarded || r.Kind == mounts.Pin || r.ReadOnly:
		return want, errors.New("that path is not protected")
	case r.Top != filepath.Clean(path) && !s.plan.brokered() && !bind.Staged:
		return want, errors.New("this unit can only be given all of " + r.Top)
	}
	a, err := s.policy().Allow(policy.Change{Unprotect: []string{host}}, s.unit.site.Caller)
	if err != nil || !mounts.Yields(r, a.Fixed) {
		return want, errors.New("that path stays protected for as long as the unit runs")
	}
	return want, nil
}

// checkWantedPath refuses a request to mount for writing what the unit sees, and may not write.
func (s *session) checkWantedPath(mount string) error {
	path, writable := strings.CutSuffix(mount, ":rw")
	if r, defeated := s.box.Plan().Defeats(path, writable); !defeated || r.Kind != mounts.Protect {
		return nil
	}
	if _, err := s.wantUnprotected(path); err != nil {
		return err
	}
	return errors.New("that path is protected, and no mount changes that; ask with: supervisor request " + requests.For(audit.Want{Unprotect: path}).Wants() + " --reason TEXT")
}

// noteUnprotected has the summary name the paths.
func (s *session) noteUnprotected(v *verdict) {
	paths := s.box.Plan().Unprotected()
	for _, path := range paths {
		v.lines = append(v.lines, "you unprotected "+text.Line(s.shortName(path))+" for this unit")
	}
	if len(paths) > 0 {
		v.remarks = append(v.remarks, fact(uint64(len(paths)), "path", "unprotected"))
	}
}
