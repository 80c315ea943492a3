package supervisor

import (
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/rulewatch"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// steeringRule is the rule of an event about a .env file.
const steeringRule = "variables that steer an agent"

// watchRules prepares to see what the unit does to the settings of later units, and of the user's agents.
func (p *plan) watchRules() error {
	p.watch = rulewatch.New(p.Unit.ID, p.Policy, p.Caller)
	files := []string{p.Policy.File}
	for _, file := range p.Policy.Compose {
		files = append(files, file.Path)
	}
	for _, file := range files {
		// The watch knows these by their names.
		if name := filepath.Base(file); file == "" || name == ".env" || slices.Contains(held.WorkloadNames, name) {
			continue
		}
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			if err := held.In(p.Caller.StateDir).Name(file); err != nil {
				return err
			}
		}
	}
	if p.brokered() || p.Policy.Mode == policy.Staged && len(p.Policy.Mounts) == 0 {
		return nil
	}
	return p.watch.Unseen(p.reaches, p.protects)
}

// reaches says whether the unit's changes at a host path would go straight to the host.
func (p *plan) reaches(path string) bool {
	return p.Policy.Mode == policy.Direct && safefs.Within(p.Policy.Workspace, path) ||
		slices.ContainsFunc(p.Policy.Mounts, func(m policy.Mount) bool { return m.Writable && safefs.Within(m.Source, path) })
}

func (p *plan) protects(path string) bool {
	rel, inside := safefs.Rel(p.Policy.Workspace, path)
	return slices.ContainsFunc(slices.Concat(p.Policy.Protect, p.Policy.Hide), func(r policy.Rule) bool {
		if filepath.IsAbs(r.Pattern) {
			return r.Unless == "" && glob.Covers(r.Pattern, path)
		}
		return inside && r.Unless == "" && glob.Covers(r.Pattern, rel)
	})
}

// watched is an observer whose unit's changes pass the watch first.
type watched struct {
	observer
	watch *rulewatch.Watch
}

// Keep is asked to make each change to the host's files.
func (w watched) Keep(c *fileop.Change, do func() error) error {
	return w.watch.Keep(c, func() error { return w.observer.Keep(c, do) })
}

// checkRules settles what the unit did to the files that rules come from, and looks at its .env files.
func (u *Unit) checkRules(s *session) {
	u.ending.fail(s.plan.watch.End())
	for _, file := range s.plan.watch.Steered() {
		event := audit.Event{Kind: audit.PathLeft, Path: file.Path, Rule: steeringRule, Detail: file.Detail, Actor: audit.ByUnit}
		if !s.plan.brokered() {
			event.Actor = audit.ByUnknown
		}
		u.record.Record(event)
	}
}
