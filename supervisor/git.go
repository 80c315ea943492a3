package supervisor

import (
	"context"

	"agent-supervisor/audit"
	"agent-supervisor/mounts"
	"agent-supervisor/mounts/commits"
	"agent-supervisor/mounts/stage"
	"agent-supervisor/supervisor/internal/gitconfig"
	"agent-supervisor/supervisor/internal/kit"
)

// repositories are the workspace's, as they were before the unit ran.
type repositories struct {
	refs  *commits.Refs
	stage *stage.Stage
}

func planGit(site kit.Site) (kit.Kit, error) { return gitconfig.Plan(site), nil }

func (u *Unit) readRepositories(_ context.Context, p *plan, guards *mounts.Plan, staged *stage.Stage) (_ *repositories, err error) {
	r := &repositories{stage: staged}
	if staged == nil {
		if r.refs, err = commits.Snapshot(p.Policy.Workspace, guards.WorkTrees()...); err != nil {
			return nil, err
		}
		r.refs.Under(p.Policy)
	}
	return r, nil
}

// watchRepositories has the unit's commits checked after its death.
func (u *Unit) watchRepositories(_ context.Context, s *session, r *repositories) error {
	u.checks = append(u.checks, func(_ context.Context, v *verdict) {
		var events []audit.Event
		var err error
		if protects := s.enforcer.Plan().Protects; r.stage == nil {
			v.Refs, events, err = r.refs.Check(protects)
		} else {
			summary, sealErr := r.stage.Seal(protects)
			for _, event := range summary.Blocked {
				u.record.Record(event)
			}
			v.Refs, events, v.lines, err = summary.Refs, summary.Committed, append(v.lines, summary.Lines()...), sealErr
		}
		u.ending.fail(err)
		for _, event := range events {
			u.record.Record(event)
		}
		v.add("nothing-committed", committed, fact(uint64(len(events)), "protected path", "changed in a commit"))
	})
	return nil
}
