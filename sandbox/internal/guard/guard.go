// Package guard puts a plan's guards in place in a unit, and keeps them there.
//
// Guards are read-only mounts. They are armed by descriptor before the unit
// starts, checked against the kernel's own mount table, and armed again when the
// host takes one away. A Mode says what protects a name while no mount does.
package guard

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/journal"
)

// Task is a unit's task, created but not yet started.
type Task interface {
	// PID is the host's id of the unit's init.
	PID() int
	// Arm calls this package's Arm inside the task's mount namespace.
	Arm(context.Context, []Mount) error
	// Attach calls this package's Attach with the task's mount namespace.
	Attach(context.Context, Addition) error
	// Release calls this package's Release inside the task's mount namespace.
	Release(context.Context, []string) error
	// OwnMounts lists the targets that the sandbox mounts for itself.
	OwnMounts() []string
}

// Observer is told what happens. Its methods must be safe for concurrent use.
type Observer interface {
	Record(audit.Event)
	// Lost says that protection is lost, and that the unit must be killed.
	Lost(error)
}

// Options describe the unit to guard.
type Options struct {
	Mode Mode
	// Root is an open handle of the unit's root directory.
	Root int
	// Canaries holds the content of each canary file.
	Canaries map[string][]byte
	Repos    *repos.Tracker
	Journal  *journal.Journal
	Observer Observer
}

// Guards are those of one unit.
type Guards struct {
	o      Options
	task   Task
	layout atomic.Pointer[mounts.Layout]
	first  *mounts.Plan
	plan   atomic.Pointer[mounts.Plan]
	ns     *namespace

	watch watch
	// closing waits for descriptors whose release takes a grace period of the kernel.
	closing sync.WaitGroup
}

// Begin arms the guards of a created task, and checks the kernel's account of
// its mounts against the plan. After an error the task must not start.
func Begin(ctx context.Context, task Task, layout *mounts.Layout, plan *mounts.Plan, o Options) (_ *Guards, err error) {
	gs := &Guards{o: o, task: task, first: plan}
	gs.layout.Store(layout)
	gs.plan.Store(plan)
	if gs.ns, err = openNamespace(task.PID(), o.Root); err != nil {
		return nil, err
	}
	if plan.HasLoose() {
		gs.ns.form = spelling.Loose | spelling.Caseless
	}
	defer func() {
		if err != nil {
			gs.ns.close()
		}
	}()
	if err := gs.arm(ctx); err != nil {
		return nil, fmt.Errorf("the unit's mounts differ from the plan: %w", err)
	}
	if err := o.Mode.begin(gs); err != nil {
		return nil, err
	}
	if err := gs.startWatch(ctx); err != nil {
		return nil, err
	}
	return gs, nil
}

func (gs *Guards) arm(ctx context.Context) error {
	if err := gs.ns.verifyBinds(gs.Layout(), gs.first, gs.task.OwnMounts()); err != nil {
		return err
	}
	if err := gs.task.Arm(ctx, gs.mounts(gs.first.Guards())); err != nil {
		return err
	}
	missing, stale, err := gs.ns.missing(gs.first.Guards())
	if err == nil && (stale || len(missing) > 0) {
		_, err = gs.secure(ctx, nil)
	}
	gs.first = gs.Plan()
	return err
}

func (gs *Guards) mounts(guards []mounts.Guard) []Mount {
	all := make([]Mount, len(guards))
	for i, g := range guards {
		all[i] = Mount{Guard: g, Content: gs.o.Canaries[g.Canary]}
		if g.Kind != mounts.Protect || g.Rule != rules.Config && g.Rule != rules.Include {
			continue
		}
		// The unit has no need of the credentials in git's settings.
		config, _ := gitdir.ReadFile(g.Host) // What we cannot read, the unit cannot.
		if concealed := rules.Conceal(config); !bytes.Equal(concealed, config) {
			all[i].Kind, all[i].Content = mounts.Cover, concealed
		}
	}
	return all
}

// armMore arms some guards beside those that are in place.
func (gs *Guards) armMore(ctx context.Context, missing []mounts.Guard) error {
	all := gs.mounts(missing)
	// The broker renames from outside the unit's namespace, where no copy of a guard is in its way.
	if !gs.Layout().Brokered() && slices.ContainsFunc(missing, func(g mounts.Guard) bool { return g.Kind == mounts.Pin }) {
		for _, g := range gs.Plan().Guards() {
			if g.Kind == mounts.Protect {
				all[0].Uncopied = append(all[0].Uncopied, g.Path)
			}
		}
	}
	return gs.task.Arm(ctx, all)
}

// Show mounts other content over a file of the unit, until that file is replaced.
func (gs *Guards) Show(path string, content fileop.Content) error {
	m := Mount{Guard: mounts.Guard{Kind: mounts.Cover, Path: path}, Content: content.Data, Modified: content.Modified, Passing: true}
	return gs.task.Arm(gs.watch.ctx, []Mount{m})
}

// Layout is the layout in force, which Add extends.
func (gs *Guards) Layout() *mounts.Layout { return gs.layout.Load() }

// Plan is the plan in force, which follows what the host does.
func (gs *Guards) Plan() *mounts.Plan { return gs.plan.Load() }

// revision is the next plan, which mounts nothing in the unit's own repositories.
func (gs *Guards) revision(ctx context.Context, layout *mounts.Layout, news mounts.News) (*mounts.Plan, error) {
	gs.o.Repos.Steady.Lock()
	defer gs.o.Repos.Steady.Unlock()
	plan := gs.Plan()
	news.UnitMade = gs.o.Repos.UnitMade(plan)
	return layout.Revise(ctx, plan, news)
}

// Stop ends the watch, once the task is dead. It may be called again.
func (gs *Guards) Stop() {
	if gs.watch.ctx.Err() == nil {
		gs.stopWatch()
		gs.closing.Go(gs.ns.close)
	}
}

// Appeared stops the watch, and lists the protected paths that are new, and that the unit may have made.
// It records those, and the hidden files that the unit could have read.
func (gs *Guards) Appeared(ctx context.Context) ([]string, error) {
	gs.Stop()
	gs.findExposed(ctx)
	return gs.o.Mode.appeared(ctx, gs)
}

// Close releases the guards.
func (gs *Guards) Close() {
	gs.Stop()
	gs.closing.Wait()
}
