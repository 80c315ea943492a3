// Package setup knows whether a worktree's setup command is due. It runs nothing.
//
// What has been done is on record in the state directory. The lock files and the
// installed packages are in the worktree, where a unit may have put anything.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// Job is the setup that one workload asks for.
type Job struct {
	Workload string   `json:"workload"`
	Command  []string `json:"command"`
	// Image counts because what is built for one may not run in another.
	Image string `json:"image"`
}

// Worktree is a workspace in which setups run.
type Worktree struct {
	State state.Dir
	Path  string
	User  gitdir.User
}

// Standing says what a run does about a setup.
type Standing string

// The standings.
const (
	Due  Standing = "due"
	Done Standing = "done"
	// Left is for a worktree whose packages no setup has installed. One would wipe what the user has done to them.
	Left Standing = "left"
)

// Status is how a job stands in a worktree.
type Status struct {
	Standing Standing
	// Reason is a clause that says why. It is safe for a terminal.
	Reason string
	// Known says that the user has been told that the setup is left out, since the lock files last changed.
	Known bool
	// Installed lists the directories of packages that are there now.
	Installed []string

	job   Job
	locks locks
}

// Check writes nothing.
func (w Worktree) Check(ctx context.Context, job Job) (Status, error) {
	r, err := w.load()
	if err != nil {
		return Status{}, err
	}
	now, err := w.survey(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{Standing: Due, Installed: now.installed, job: job, locks: now.locks}
	switch last := r.last(job); {
	case !r.Ours && len(now.installed) > 0:
		s.Standing, s.Reason = Left, "it could replace what you have installed in "+Name(now.installed)
		s.Known = r.Told == now.locks.digest()
	case last == nil:
		s.Reason = "it has not run in this worktree"
	default:
		s.Standing, s.Reason = last.judge(job, now)
	}
	return s, nil
}

func (r run) judge(job Job, now survey) (Standing, string) {
	var missing []string
	for _, dir := range r.Installed {
		if !slices.Contains(now.installed, string(dir)) {
			missing = append(missing, string(dir))
		}
	}
	switch changed := r.Locks.differences(now.locks); {
	case !slices.Equal(r.Command, job.Command):
		return Due, "its command has changed"
	case r.Image != job.Image:
		return Due, "it last ran in the image " + text.Line(r.Image)
	case r.Undone:
		return Due, "it was undone"
	case r.Replaced:
		return Due, "another workload's setup has changed its packages"
	case !r.Succeeded:
		return Due, "its last run did not succeed"
	case len(changed) > 0:
		return Due, Name(changed) + " changed"
	case len(missing) > 0:
		return Due, "its packages are gone from " + Name(missing)
	}
	return Done, "it ran as unit " + r.Unit
}

// Name words a list of paths that is not empty, for a terminal.
func Name(paths []string) string {
	if len(paths) > 2 {
		return fmt.Sprintf("%s and %d more", text.Line(paths[0]), len(paths)-1)
	}
	return text.Line(strings.Join(paths, " and "))
}

// Lock keeps other setups out of the worktree, and is held for every change of its record. It calls waiting before it waits.
func (w Worktree) Lock(ctx context.Context, waiting func()) (*os.File, error) {
	for {
		if err := os.MkdirAll(w.dir(), 0o700); err != nil {
			return nil, err
		}
		lock, err := safefs.TryLock(w.dir(), safefs.Exclusive)
		if errors.Is(err, safefs.ErrBusy) {
			waiting()
			lock, err = safefs.WaitLock(ctx, w.dir(), safefs.Exclusive)
		}
		// A prune may have deleted the directory meanwhile.
		if !errors.Is(err, fs.ErrNotExist) {
			return lock, err
		}
	}
}

// Told notes that the user knows that the setup is left out.
func (w Worktree) Told(s Status) error {
	return w.update(func(r *record) { r.Told = s.locks.digest() })
}

// Begin notes that a setup is about to change the worktree, so that nothing earlier counts as done.
// Call it again once the setup has a unit.
func (w Worktree) Begin(s Status, unit string) error {
	return w.update(func(r *record) { r.add(run{Job: s.job, Unit: unit}) })
}

// Fail notes that a setup has not succeeded. If it was the first and has installed
// nothing, then whatever is installed later is the user's.
func (w Worktree) Fail(ctx context.Context, unit string) error {
	now, err := w.survey(ctx)
	if err != nil {
		return err
	}
	return w.update(func(r *record) { r.Ours = r.First != unit || len(now.installed) > 0 })
}

// Finish notes that a setup has succeeded. Wrote says whether the setup changed anything at or below a
// path. If someone else changed a lock file, the setup may have read the old one, and is due again.
func (w Worktree) Finish(ctx context.Context, s Status, unit string, wrote func(path string) bool) error {
	now, err := w.survey(ctx)
	if err != nil {
		return err
	}
	done := run{Job: s.job, Unit: unit, Succeeded: true, Locks: maps.Clone(s.locks)}
	for _, path := range s.locks.differences(now.locks) {
		if !wrote(path) {
			continue
		}
		delete(done.Locks, path)
		if sum, exists := now.locks[path]; exists {
			done.Locks[path] = sum
		}
	}
	for _, dir := range now.installed {
		done.Installed = append(done.Installed, safefs.Name(dir))
	}
	return w.update(func(r *record) {
		for i, other := range r.Runs {
			r.Runs[i].Replaced = other.Replaced || slices.ContainsFunc(other.Installed, func(dir safefs.Name) bool { return wrote(string(dir)) })
		}
		r.add(done)
	})
}

// Undone makes a unit's setup due again, if it was one. Whole says that all its changes have gone back.
func Undone(ctx context.Context, dir state.Dir, unit state.Unit, whole bool) error {
	w := Worktree{State: dir, Path: unit.Workspace}
	// A setup that still runs holds the lock, and sees the undo for itself.
	if r, err := w.load(); err != nil || r.First != unit.ID && r.of(unit.ID) == nil || unit.Running() {
		return err
	}
	lock, err := w.Lock(ctx, func() {})
	if err != nil {
		return err
	}
	defer lock.Close()
	return w.update(func(r *record) {
		if r.First == unit.ID {
			r.Ours = !whole
		}
		if undone := r.of(unit.ID); undone != nil {
			undone.Undone = true
		}
	})
}

// stagedFile is in the directory of a staged unit whose stage began with a setup's changes.
const stagedFile = "setup.json"

// staged is a setup that has not reached the worktree.
type staged struct {
	V   int `json:"v"`
	Run run `json:"run"`
}

// Stage notes that a unit's stage holds the work of a setup, which ran as another unit.
func Stage(holder state.Unit, s Status, unit string) error {
	return state.Save(holder.Path(stagedFile), staged{version, run{Job: s.job, Unit: unit, Succeeded: true, Locks: s.locks}})
}

// Applied notes the setup that has come to the worktree with a unit's stage, if any has.
func (w Worktree) Applied(ctx context.Context, holder state.Unit) error {
	var s staged
	if err := state.Load(holder.Path(stagedFile), &s, &s.V, version); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	lock, err := w.Lock(ctx, func() {})
	if err != nil {
		return err
	}
	defer lock.Close()
	// The stage does not tell the setup's changes from those of the unit after it.
	wrote := func(string) bool { return false }
	if err := w.Finish(ctx, Status{job: s.Run.Job, locks: s.Run.Locks}, s.Run.Unit, wrote); err != nil {
		return err
	}
	return os.Remove(holder.Path(stagedFile))
}
