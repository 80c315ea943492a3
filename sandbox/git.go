package sandbox

import (
	"context"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/follow"
	"agent-supervisor/mounts"
)

func (b *Box) watchGit(ctx context.Context, plan *mounts.Plan) (*follow.Watch, error) {
	c, seen := b.config, b.mode.scope().Changes
	return follow.Open(ctx, follow.Options{
		Policy: c.Policy, Caller: c.Caller, Unit: c.ID, Dir: c.Dir, Nested: plan.WorkTrees(), Seen: seen,
		Running: follow.Unit{
			Files: fileop.Root(b.root), Plan: b.Plan, Record: c.Observer.Record, Keep: b.keeper(),
			Note: func(host string) { b.journal.Note(host, audit.ByGit) }, Rearm: func() { b.guards.Rearm() },
		},
	})
}

// Visit must come before each connection of the unit to a host, and done after it, since
// the unit may push there. An empty host stands for all. After an error the connection must not be made.
func (b *Box) Visit(host string) (done func(), err error) { return b.git.Visit(host) }

// Commits is what a unit did to the repositories of its workspace.
type Commits struct {
	// Refs lists the refs that it moved.
	Refs []string
	// Commits lists those that it wrote.
	Commits []audit.Activity
	// Events holds a path.committed for each protected path that its commits
	// change, and a ref.rewritten for each of other people's refs that it harmed.
	Events []audit.Event
}

// CheckCommits follows Finish.
func (b *Box) CheckCommits(ctx context.Context) (Commits, error) {
	report, err := b.git.Finish(ctx, b.Plan().Protects)
	return Commits(report), err
}
