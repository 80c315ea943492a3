package supervisor

import (
	"context"
	"fmt"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// verdict gathers what the checks make of a dead unit.
type verdict struct {
	audit.Exit
	ending *ending
	// lines are said before the summary.
	lines []string
	// remarks end the summary. They are no findings.
	remarks     []string
	differences differences
	// hasIdentity says that the agent has one to speak of.
	hasIdentity bool
}

// add records a check, which has failed if failure says how.
func (v *verdict) add(name string, c cause, failure string) {
	v.Checks = append(v.Checks, audit.Check{Name: name, Passed: failure == "", Detail: failure})
	if failure != "" {
		v.ending.note(c, nil)
	}
}

// check judges what the dead unit left. A start that failed once the guards were up is judged too.
func (u *Unit) check(ctx context.Context) {
	s, v := u.session, &u.verdict
	if s == nil {
		return
	}
	s.checkPaths(context.WithoutCancel(ctx), v)
	u.untilHurried(ctx, func(ctx context.Context) {
		u.checkChanges(ctx, s, v)
		u.checkCommits(ctx, s, v)
	})
	u.checkSecrets(s, v)
	u.checkRules(s)
	u.checkLeavings(v)
	u.checkIdentity(s, v)
	if u.ran {
		s.checkStranded(v)
		s.checkHidden(v)
		s.noteUnprotected(v)
	}
	totals := u.record.log.Totals()
	if u.options.FailOnBlocked {
		v.add("fail-on", failOn, fact(blocked(totals), "attempt", "blocked"))
	}
	if u.options.FailOnCanary {
		v.add("fail-on", failOn, fact(totals[audit.CanaryLeak], "canary leak", "redacted"))
	}
	v.lines = slices.Concat(v.lines, s.remotes.summary(), s.installHints())
	if u.ran && v.UnitExit != 0 {
		v.lines = slices.Concat(v.lines, s.network.gateway.Hints(), s.explainFailure())
	}
}

// checkPaths looks for protected paths that have appeared where no broker judged them.
func (s *session) checkPaths(ctx context.Context, v *verdict) {
	paths, err := s.box.CheckPaths(ctx)
	failure := fact(uint64(len(paths)), "protected path", "appeared")
	if err != nil {
		v.ending.note(protectionLost, err)
		failure = "the check could not run"
	}
	// The name is part of the audit's format.
	v.add("nothing-quarantined", appeared, failure)
	for _, path := range paths {
		v.lines = append(v.lines, fmt.Sprintf("%s appeared at a protected path, and is still there; if you did not make it, remove it", text.Line(path)))
	}
}

// checkCommits looks at what the unit committed, in the workspace or on its stage.
func (u *Unit) checkCommits(ctx context.Context, s *session, v *verdict) {
	report, err := s.plan.mode.finish(ctx, s.box, u.console.redact, v)
	if v.Changes != nil {
		v.Changes.Branch = gitdir.Branch(u.site.Policy.Workspace, u.site.Caller.Home)
	}
	v.Refs = report.Refs
	for _, commit := range report.Commits {
		// A small fetch leaves the same files in a repository as a commit does.
		if u.record.log.Made(commit.Commit) {
			u.record.log.Did(commit)
		}
	}
	var changed uint64
	unfinished := false
	for _, event := range report.Events {
		u.record.Record(event)
		unfinished = unfinished || event.Rule == audit.RuleUnchecked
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
	c := committed
	if unfinished && failure == "" {
		c, failure = leftUnsafe, "unknown, since the check could not finish"
	}
	v.add("nothing-committed", c, failure)
}

// checkIdentity compares the agent's files with its ledger for the last time, and takes in its proposals.
func (u *Unit) checkIdentity(s *session, v *verdict) {
	proposals := u.site.Unit.Path(prune.ProposalsDir)
	after, err := s.identity.Finish(u.site.Unit.ID, proposals, u.console.redact)
	if err == nil {
		err = state.Remove(proposals)
	}
	u.ending.fail(err)
	u.judgeIdentity(after)
	v.StateDigest, v.hasIdentity = after.StateDigest, !s.identity.Empty()
	// A check that passes has a detail too, if it excused a change.
	v.Checks = append(v.Checks, audit.Check{Name: "identity-untouched", Passed: !after.Failed, Detail: after.Detail})
	if after.Diff != "" {
		v.lines = append(v.lines, after.Diff)
	}
}
