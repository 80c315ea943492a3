package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/follow"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/journal"
)

// enforcement is what keeps a plan in force, besides the broker.
type enforcement struct {
	repos   *repos.Tracker
	journal *journal.Journal
	guards  *guard.Guards
	git     *follow.Watch
}

// Guard puts a plan of the box's layout in force, and checks the kernel's account of the mounts
// against it. Canaries holds the content of each canary file. After an error the box must not start.
func (b *Box) Guard(ctx context.Context, plan *mounts.Plan, canaries map[string][]byte) (err error) {
	c, seen := b.config, b.mode.scope().Changes
	b.repos = repos.New(fileop.Root(b.root))
	if b.journal, err = journal.Open(c.StateDir, c.ID, b.exposed(), seen); err != nil {
		return err
	}
	// Arming is mostly waiting for the keeper, so the repositories are read meanwhile.
	var steps errgroup.Group
	steps.Go(func() (err error) {
		b.guards, err = guard.Begin(ctx, b.task, c.Layout, plan, guard.Options{
			Mode: b.mode, Root: b.root, Canaries: canaries, Repos: b.repos, Journal: b.journal, Observer: c.Observer,
		})
		return err
	})
	steps.Go(func() (err error) {
		b.git, err = b.watchGit(ctx, plan)
		return err
	})
	b.connect(ctx)
	return steps.Wait()
}

// keeper is the observer's, if that has one. Only the supervisor's does, for undo.
func (b *Box) keeper() fileop.Keeper {
	if k, ok := b.config.Observer.(interface {
		Keep(*fileop.Change, func() error) error
	}); ok {
		return k.Keep
	}
	return fileop.KeepNothing
}

// Pause calls f while the changes of a started unit wait, which they only do under a broker.
func (b *Box) Pause(f func()) { b.pause(f) }

// exposed lists the user's directories and files in which the unit's changes reach the host at once.
func (b *Box) exposed() (sources []string) {
	for _, bind := range b.config.Layout.Binds() {
		if bind.Writable && !bind.Staged && !safefs.Within(b.config.StateDir, bind.Source) {
			sources = append(sources, bind.Source)
		}
	}
	return sources
}

func (e *enforcement) release() (err error) {
	if e.git != nil {
		err = e.git.Close()
	}
	if e.guards != nil {
		e.guards.Stop()
		defer e.guards.Close()
	}
	if e.journal != nil {
		e.repos.Close()
		err = errors.Join(err, e.journal.Close())
	}
	return err
}

// Plan is the plan in force, which follows what the host does.
func (b *Box) Plan() *mounts.Plan { return b.guards.Plan() }

// Witness says where the unit's write.blocked events come from.
func (b *Box) Witness() audit.Source { return b.mode.source() }

// Actor says who has changed a path of the host since a time. If it was
// another unit, the second result is its ID.
func (b *Box) Actor(host string, since time.Time) (audit.Actor, string) {
	actor, other := b.journal.Actor(host, since)
	if actor == audit.ByHost && b.Plan().Unprotects(host) {
		return b.journal.ThisOrHost(host, since), ""
	}
	return actor, other
}

// Cloned says whether a path of the workspace lies in a directory that the unit has made a work tree,
// even if it has removed the .git since. CheckPaths judges what it leaves there.
func (b *Box) Cloned(path string) bool { return b.repos.InClone(path) }

// Confines says whether Landlock keeps the unit from changing files at a path
// of the unit. Its rules are fixed at the start, so only there can a writable mount be added.
func (b *Box) Confines(path string) bool {
	return !slices.ContainsFunc(b.unconfined, func(free string) bool { return safefs.Within(free, path) })
}

// Mount shows one more host path to the running unit, under the same checks as at the start.
func (b *Box) Mount(ctx context.Context, m policy.Mount) error {
	if b.confinesSockets() && isSocket(m.Source) {
		return b.mountSocket(ctx, m)
	}
	if m.Writable && !b.Confines(m.Target) {
		return fmt.Errorf("a writable mount cannot be added at %s while the unit runs, since the unit writes there unguarded; give it a target such as /mnt/%s",
			m.Target, filepath.Base(m.Target))
	}
	return b.guards.Add(ctx, m, "")
}

// CheckPaths follows Finish. It lists the protected paths that have appeared
// and that the unit may have made, which only happens without a broker. With one,
// it records a path.left for those that the unit was let write, or has made a link to.
func (b *Box) CheckPaths(ctx context.Context) (appeared []string, err error) {
	b.git.RemoveFalseObjects(ctx)
	if appeared, err = b.guards.Appeared(ctx); err != nil {
		return nil, err
	}
	if err := b.removeTemporary(); err != nil {
		return nil, err
	}
	left, err := b.repos.Left(ctx, b.Plan(), b.exposed())
	if left != nil {
		b.config.Observer.Record(*left)
	}
	return appeared, err
}
