// Package enforce puts a mount plan in place in a unit, and keeps it there.
//
// There are two layers. Guards are read-only mounts: they are armed by
// descriptor before the unit starts, checked against the kernel's own mount
// table, and armed again when the host takes one away. A mount guards a file
// and not its name, so a broker also brings each change that the unit asks for
// to Enforcer.Perform, which judges the name.
package enforce

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/journal"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Task is a unit's task, created but not yet started.
type Task interface {
	// PID is the host's id of the unit's init.
	PID() int
	// Arm calls this package's Arm inside the task's mount namespace.
	Arm(context.Context, []Mount) error
	// OwnMounts lists the targets that the sandbox mounts for itself.
	OwnMounts() []string
}

// Observer is told what happens. Its methods must be safe for concurrent use.
type Observer interface {
	Record(audit.Event)
	// Did is told of each change that the broker has made to a file of the host.
	Did(audit.Activity)
	// Lost says that protection is lost, and that the unit must be killed.
	Lost(error)
}

// Options describe the unit that a plan is enforced on.
type Options struct {
	// Unit is the unit's ID, and Dir its own directory in the state directory.
	Unit, Dir, StateDir string
	// Brokered says that every change to a writable bind will come to Perform.
	Brokered bool
	// Canaries holds the content of each canary file.
	Canaries map[string][]byte
	Observer Observer
}

// Enforcer keeps a plan in force while its unit runs.
type Enforcer struct {
	o       Options
	task    Task
	layout  atomic.Pointer[mounts.Layout]
	first   *mounts.Plan
	plan    atomic.Pointer[mounts.Plan]
	ns      *namespace
	journal *journal.Journal

	watch watch
	judge judge
	notes notes
	// closing waits for descriptors whose release takes a grace period of the kernel.
	closing sync.WaitGroup
}

// BaselineFile is in a unit's directory until its last sweep, for mounts.Suspects.
const BaselineFile = "unswept.json"

// Begin arms the guards of a created task, and checks the kernel's account of
// its mounts against the plan. After an error the task must not start.
func Begin(ctx context.Context, task Task, layout *mounts.Layout, plan *mounts.Plan, o Options) (_ *Enforcer, err error) {
	e := &Enforcer{o: o, task: task, first: plan}
	e.layout.Store(layout)
	e.plan.Store(plan)
	if e.ns, err = openNamespace(task.PID()); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			e.ns.close()
		}
	}()
	if err := e.arm(ctx); err != nil {
		return nil, fmt.Errorf("the unit's mounts differ from the plan: %w", err)
	}
	if e.sweeps() {
		if err := e.saveBaseline(); err != nil {
			return nil, err
		}
	}
	if e.journal, err = journal.Open(o.StateDir, o.Unit, e.exposed(), o.Brokered); err != nil {
		return nil, err
	}
	if err := e.startWatch(ctx); err != nil {
		return nil, errors.Join(err, e.journal.Close())
	}
	return e, nil
}

func (e *Enforcer) arm(ctx context.Context) error {
	if err := e.ns.verifyBinds(e.Layout(), e.first, e.task.OwnMounts()); err != nil {
		return err
	}
	if err := e.task.Arm(ctx, e.mounts(e.first.Guards())); err != nil {
		return err
	}
	missing, stale, err := e.ns.missing(e.first.Guards())
	if err == nil && (stale || len(missing) > 0) {
		_, err = e.secure(ctx, nil)
	}
	e.first = e.Plan()
	return err
}

func (e *Enforcer) mounts(guards []mounts.Guard) []Mount {
	all := make([]Mount, len(guards))
	for i, g := range guards {
		all[i] = Mount{g, e.o.Canaries[g.Canary]}
	}
	return all
}

// exposed lists the user's directories and files in which the unit's changes reach the host at once.
func (e *Enforcer) exposed() []string {
	var sources []string
	for _, b := range e.Layout().Binds() {
		if b.Writable && !b.Staged && !safefs.Within(e.o.StateDir, b.Source) {
			sources = append(sources, b.Source)
		}
	}
	return sources
}

// sweeps says whether a protected path can appear without our knowing.
func (e *Enforcer) sweeps() bool { return !e.o.Brokered && len(e.exposed()) > 0 }

func (e *Enforcer) saveBaseline() error {
	baseline, err := e.first.Baseline()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(e.o.Dir, BaselineFile), append(baseline, '\n'), 0o600)
}

// Layout is the layout in force, which Add extends.
func (e *Enforcer) Layout() *mounts.Layout { return e.layout.Load() }

// Plan is the plan in force, which follows what the host does.
func (e *Enforcer) Plan() *mounts.Plan { return e.plan.Load() }

// Finish is for when the task is dead. It returns the protected paths that have
// appeared and that the unit may have made, which only happens without a broker.
func (e *Enforcer) Finish(ctx context.Context) (appeared []string, err error) {
	e.stopWatch()
	e.judge.drafting.Wait()
	e.judge.release()
	e.closing.Go(e.ns.close)
	if !e.sweeps() {
		return nil, nil
	}
	// A guard that went in the unit's last moment is a window too.
	if last, err := e.revision(ctx, e.Layout(), mounts.News{}); err == nil {
		e.report(e.plan.Swap(last), last, time.Now())
	}
	found, err := e.Layout().Sweep(ctx, e.first)
	if err != nil {
		return nil, fmt.Errorf("cannot look for new files at protected paths: %w", err)
	}
	for _, access := range found {
		event := e.changeEvent(audit.PathAppeared, access.Path, access.Rule, e.watch.began)
		if event.Expected = e.first.Expects(access.Path); !event.Expected {
			appeared = append(appeared, access.Path)
		}
		if !e.watch.appeared[access.Path] {
			e.o.Observer.Record(event)
		}
	}
	return appeared, os.Remove(filepath.Join(e.o.Dir, BaselineFile))
}

// Close follows Finish, once nothing asks for an Actor any more.
func (e *Enforcer) Close() error {
	defer e.closing.Wait()
	return e.journal.Close()
}
