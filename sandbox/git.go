package sandbox

import (
	"context"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/follow"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/pending"
	"agent-supervisor/internal/git/view"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// gitGuards are what watches over the repositories besides the judge.
type gitGuards struct {
	views   *view.Set
	pending *pending.Set
	// sweeper is nil for a unit with a broker.
	sweeper *pending.Sweeper
}

func (b *Box) watchGit(ctx context.Context, plan *mounts.Plan) (*follow.Watch, error) {
	c, seen := b.config, b.mode.scope().Changes
	watch, err := follow.Open(ctx, follow.Options{
		Policy: c.Policy, Caller: c.Caller, Unit: c.ID, Dir: c.Dir, Nested: plan.WorkTrees(), Seen: seen, ReadOnly: c.Service,
		Running: follow.Unit{
			Files: fileop.Root(b.root), Plan: b.Plan, Record: c.Observer.Record, Keep: b.keeper(), Copied: b.repos.AddCopy,
			Kept: func(host string) { b.views.Kept(host) },
			Rearm: func() {
				b.guards.Rearm()
				b.views.Followed()
			},
			Note: func(host string) {
				b.journal.Note(host, audit.ByGit)
				b.views.Follows(host)
			},
		},
	})
	if err != nil {
		return nil, err
	}
	repos := watch.Repos()
	// Only the supervisor's observer wants them, to fetch and push for the unit.
	if o, ok := c.Observer.(interface {
		Opened(map[string]*history.Repo)
	}); ok {
		o.Opened(repos)
	}
	views := view.Options{
		Site: watch.Site(), Workspace: c.Policy.Workspace, Root: b.root, Plan: b.Plan, InUnit: b.inUnit, Now: watch.Now, Keep: b.keeper(), Record: c.Observer.Record,
		Had: func(workTree, name string, version history.Version) {
			if repo := repos[workTree]; repo != nil {
				repo.HostHad(name, version.Mode, version.RawID())
			}
		},
	}
	if seen && plan.GuardsGit() || c.Policy.Mode == policy.Staged {
		views.Show = b.show
	}
	b.views = view.New(ctx, views, repos)
	b.pending = pending.New(pending.Options{
		Site: watch.Site(), Workspace: c.Policy.Workspace, Guards: b.isGuarded, Guarded: b.guardedPatterns, Now: watch.Now,
		Repo: func(workTree string) *history.Repo { return repos[workTree] }, Revert: b.reverter(), Record: c.Observer.Record,
	})
	if !seen {
		b.sweeper = b.pending.Sweeper(b.exposedRepos(plan))
	}
	return watch, nil
}

// reverter is the observer's, if that has one. Only the supervisor's does, for undo.
func (b *Box) reverter() fileop.Keeper {
	if r, ok := b.config.Observer.(interface {
		Revert(*fileop.Change, func() error) error
	}); ok {
		return r.Revert
	}
	return fileop.KeepNothing
}

// show puts content in the place of a file of the unit: on its stage, or else by a mount.
func (b *Box) show(path string, content fileop.Content) error {
	if _, bind := b.Plan().At(path).Host(); !bind.Staged {
		if !b.mode.scope().Changes {
			return nil
		}
		return b.guards.Show(path, content)
	}
	dir, err := safefs.Open(b.root, "."+filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	content.Mode = 0o644
	return fileop.Keeper(fileop.KeepNothing).Put(fileop.Change{Entry: fileop.Entry{Dir: dir, Name: filepath.Base(path)}}, content)
}

// inUnit says where the unit sees a path of the host. That is usually the same path.
func (b *Box) inUnit(host string) string {
	if shown, _ := b.Plan().At(host).Host(); shown == host {
		return host
	}
	for _, bind := range b.guards.Layout().Binds() {
		if rel, inside := safefs.Rel(bind.Source, host); inside && bind.Writable {
			return safefs.Join(bind.Target, rel)
		}
	}
	return host
}

func (b *Box) isGuarded(host string) bool {
	r, guarded := b.Plan().At(b.inUnit(filepath.Clean(host))).Refusal()
	return guarded && r.Kind != mounts.Pin
}

func (b *Box) guardedPatterns() (patterns []string) {
	for _, rule := range slices.Concat(b.config.Policy.Protect, b.config.Policy.Hide) {
		patterns = append(patterns, rule.Pattern)
	}
	return patterns
}

// exposedRepos lists the git directories in which the unit's changes reach the host.
func (b *Box) exposedRepos(plan *mounts.Plan) []string {
	exposed := b.exposed()
	return slices.DeleteFunc(plan.Repos(), func(dir string) bool {
		return !slices.ContainsFunc(exposed, func(source string) bool { return safefs.Within(source, dir) })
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

// CheckCommits follows Finish. It first takes back what would have the user's next git command run
// something of the unit's or change a guarded path, and tells the observer of that.
func (b *Box) CheckCommits(ctx context.Context) (Commits, error) {
	b.pending.Finish(ctx)
	if b.sweeper != nil {
		b.sweeper.Finish(ctx, b.exposedRepos(b.Plan()))
	}
	report, err := b.git.Finish(ctx, b.Plan().Protects)
	b.views.Finish(ctx, func(host string) bool {
		return err != nil || slices.ContainsFunc(report.Events, func(e audit.Event) bool {
			return (e.Kind == audit.PathCommitted || e.Rule == audit.RuleUnchecked) && safefs.Within(e.Path, host)
		})
	})
	return Commits(report), err
}
