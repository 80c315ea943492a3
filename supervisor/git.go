package supervisor

import (
	"context"
	"errors"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/gitconfig"
	"agent-supervisor/supervisor/internal/provision/kit"
)

func planGit(site kit.Site) (kit.Kit, error) { return gitconfig.Plan(site), nil }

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

// checkCommits looks at what the dead unit committed, in the workspace or on its stage.
func (u *Unit) checkCommits(ctx context.Context, s *session, staged *stage.Stage, v *verdict) {
	report, err := s.box.CheckCommits(ctx)
	if staged != nil {
		summary, sealErr := staged.Seal(ctx, s.box.Plan().Protects, u.console.redact)
		v.lines = append(v.lines, summary.Lines()...)
		report = sandbox.Commits{Refs: summary.Refs, Commits: summary.Commits, Events: append(summary.Blocked, summary.Committed...)}
		err = errors.Join(err, sealErr)
	}
	v.Refs = report.Refs
	for _, commit := range report.Commits {
		u.record.log.Did(commit)
	}
	var changed uint64
	for _, event := range report.Events {
		u.record.Record(event)
		switch event.Kind {
		case audit.PathCommitted:
			changed++
		case audit.RefRewritten:
			v.lines = append(v.lines, text.Line(fmt.Sprintf("%s %s", event.Ref, event.Detail)))
		}
	}
	u.ending.fail(err)
	failure := fact(changed, "protected path", "changed in a commit")
	if err != nil && failure == "" {
		failure = "the check could not run"
	}
	v.add("nothing-committed", committed, failure)
}
