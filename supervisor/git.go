package supervisor

import (
	"context"
	"errors"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/mounts/repos"
	"agent-supervisor/mounts/stage"
	"agent-supervisor/supervisor/internal/gitconfig"
	"agent-supervisor/supervisor/internal/kit"
)

// repositories are the workspace's, as they were before the unit ran.
type repositories struct {
	watch *repos.Watch
	// stage is nil unless the unit's commits go there.
	stage *stage.Stage
}

func planGit(site kit.Site) (kit.Kit, error) { return gitconfig.Plan(site), nil }

func (u *Unit) readRepositories(_ context.Context, p *plan, guards *mounts.Plan, staged *stage.Stage) (*repositories, error) {
	watch, err := repos.Open(repos.Options{
		Policy: p.Policy, Caller: p.Caller, Unit: p.Unit.ID, Dir: p.Unit.Dir, Nested: guards.WorkTrees(), Brokered: p.broker,
	})
	if err != nil {
		return nil, err
	}
	u.onUndo(watch.Close)
	return &repositories{watch, staged}, nil
}

// watchRepositories lets protected paths follow git, and has the unit's commits checked after its death.
func (u *Unit) watchRepositories(ctx context.Context, s *session, r *repositories) error {
	r.watch.Attach(ctx, s.enforcer, u.record.Record)
	s.enforcer.UseGit(r.watch)
	u.checks = append(u.checks, func(ctx context.Context, v *verdict) {
		report, err := r.finish(ctx, s.enforcer.Plan().Protects, v)
		v.Refs = report.Refs
		for _, commit := range report.Commits {
			u.record.log.Did(commit)
		}
		var changed uint64
		for _, event := range report.Events {
			switch u.record.Record(event); event.Kind {
			case audit.PathCommitted:
				changed++
			case audit.RefRewritten:
				v.lines = append(v.lines, text.Line(fmt.Sprintf("%s %s", event.Ref, event.Detail)))
			}
		}
		failure := fact(changed, "protected path", "changed in a commit")
		if u.ending.fail(err); err != nil && failure == "" {
			failure = "the check could not run"
		}
		v.add("nothing-committed", committed, failure)
	})
	return nil
}

func (r *repositories) finish(ctx context.Context, protects func(rel string) bool, v *verdict) (repos.Report, error) {
	report, err := r.watch.Finish(ctx, protects)
	if r.stage == nil {
		return report, err
	}
	summary, sealErr := r.stage.Seal(ctx, protects)
	v.lines = append(v.lines, summary.Lines()...)
	return repos.Report{Refs: summary.Refs, Commits: summary.Commits, Events: append(summary.Blocked, summary.Committed...)}, errors.Join(err, sealErr)
}
