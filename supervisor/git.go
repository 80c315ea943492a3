package supervisor

import (
	"context"
	"errors"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/git/follow"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/supervisor/internal/provision/gitconfig"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// repositories are the workspace's, as they were before the unit ran.
type repositories struct {
	watch *follow.Watch
	// stage is nil unless the unit's commits go there.
	stage *stage.Stage
}

func planGit(site kit.Site) (kit.Kit, error) { return gitconfig.Plan(site), nil }

func (u *Unit) readRepositories(_ context.Context, p *plan, guards *mounts.Plan, staged *stage.Stage) (*repositories, error) {
	watch, err := follow.Open(follow.Options{
		Policy: p.Policy, Caller: p.Caller, Unit: p.Unit.ID, Dir: p.Unit.Dir, Nested: guards.WorkTrees(), Brokered: p.broker,
	})
	if err != nil {
		return nil, err
	}
	u.onUndo(watch.Close)
	p.warnings = append(p.warnings, hiddenYetTracked(p.Policy.Workspace, p.Caller.Home, guards.Hidden())...)
	return &repositories{watch, staged}, nil
}

// hiddenYetTracked warns of the hidden files that git in the unit would commit as empty.
func hiddenYetTracked(workspace, home string, hidden []string) []string {
	if len(hidden) == 0 {
		return nil
	}
	root, repo := gitdir.Enclosing(workspace, home)
	var names []string
	for _, path := range hidden {
		if rel, ok := safefs.Rel(root, path); ok && root != "" {
			names = append(names, rel)
		}
	}
	if len(names) == 0 {
		return nil
	}
	if names = repo.Watches(names); len(names) == 0 {
		return nil
	}
	const maxNamed = 5
	return []string{fmt.Sprintf("git tracks %s, which it sees as emptied; to keep that out of commits and stashes, run in %s: git update-index --skip-worktree %s",
		text.Count(len(names), "hidden file"), text.Line(root), text.Command(names[:min(len(names), maxNamed)]))}
}

// watchRepositories lets protected paths follow git, and has the unit's commits checked after its death.
func (u *Unit) watchRepositories(ctx context.Context, s *session, r *repositories) error {
	r.watch.Attach(ctx, s.enforcer, u.record.Record)
	s.enforcer.UseGit(r.watch)
	u.checks = append(u.checks, func(ctx context.Context, v *verdict) {
		report, err := r.finish(ctx, s.enforcer.Plan().Protects, u.console.redact, v)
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

func (r *repositories) finish(ctx context.Context, protects func(rel string) bool, redact func(string) string, v *verdict) (follow.Report, error) {
	report, err := r.watch.Finish(ctx, protects)
	if r.stage == nil {
		return report, err
	}
	summary, sealErr := r.stage.Seal(ctx, protects, redact)
	v.lines = append(v.lines, summary.Lines()...)
	return follow.Report{Refs: summary.Refs, Commits: summary.Commits, Events: append(summary.Blocked, summary.Committed...)}, errors.Join(err, sealErr)
}
