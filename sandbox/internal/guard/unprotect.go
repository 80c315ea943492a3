package guard

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mounttable"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Unprotect lets the running unit change some paths of the host, and keeps them in its directory
// for the case of a crash. After an error they are protected as they were.
//
// What lies beside a path gets guards of its own before the one that covered both lets anything through.
func (gs *Guards) Unprotect(ctx context.Context, paths []string, fixed []policy.Fixed, unitDir string) error {
	gs.rearm() // What the host has changed so far is recorded as that.
	w := &gs.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return errors.New("the unit has ended")
	}
	before := gs.Plan()
	layout, plan, err := gs.widen(ctx, paths, fixed)
	if err != nil {
		return err
	}
	// After a failure, that puts back whatever the plan in force needs.
	defer w.poke()
	ctx = context.WithoutCancel(ctx)
	if err := gs.armBeside(ctx, plan); err != nil {
		return err
	}
	if err := plan.SaveUnprotected(unitDir); err != nil {
		return err
	}
	released := inTheWay(before, plan)
	if err = gs.task.Release(ctx, released); err == nil {
		err = gs.ns.verifyReleased(released)
	}
	if err != nil {
		return errors.Join(err, before.SaveUnprotected(unitDir))
	}
	gs.layout.Store(layout)
	gs.plan.Store(plan)
	return nil
}

func (gs *Guards) widen(ctx context.Context, paths []string, fixed []policy.Fixed) (*mounts.Layout, *mounts.Plan, error) {
	gs.o.Repos.Steady.Lock()
	defer gs.o.Repos.Steady.Unlock()
	plan := gs.Plan()
	return gs.Layout().Unprotect(ctx, plan, mounts.News{UnitMade: gs.o.Repos.UnitMade(plan)}, paths, fixed)
}

// armBeside arms the guards of a plan that is not yet in force.
func (gs *Guards) armBeside(ctx context.Context, plan *mounts.Plan) error {
	missing, _, err := gs.ns.missing(plan.Guards())
	if err != nil || len(missing) == 0 {
		return err
	}
	if err := gs.armMore(ctx, missing); err != nil {
		return err
	}
	if missing, _, err = gs.ns.missing(plan.Guards()); err == nil && len(missing) > 0 {
		err = fmt.Errorf("%s could not be kept %s; try again", missing[0].Path, missing[0].Kind)
	}
	return err
}

// inTheWay lists, children first, where a guard may keep the unit from the paths that a new plan unprotects.
func inTheWay(before, after *mounts.Plan) (paths []string) {
	stays := map[string]bool{}
	for _, g := range after.Guards() {
		stays[g.Path] = g.Kind != mounts.Pin
	}
	opened := after.Opened()
	for _, g := range slices.Backward(before.Guards()) {
		concerns := func(path string) bool { return safefs.Within(g.Path, path) || safefs.Within(path, g.Path) }
		// A directory that was split before still has its mount.
		wasSplit := slices.Contains(opened, g.Path) && !after.At(g.Path).Mounted()
		if (g.Kind == mounts.Protect || wasSplit) && !stays[g.Path] && slices.ContainsFunc(opened, concerns) {
			paths = append(paths, g.Path)
		}
	}
	return paths
}

// Release takes the guards at some paths out of the unit's way. The calling thread must be as for Arm, and end afterwards.
//
// A directory's guard is made writable, since it may bear other guards, or be where a process stands. It goes only if not.
func Release(paths []string) error {
	for _, path := range paths {
		if err := release(path); err != nil && !safefs.Gone(err) {
			return fmt.Errorf("take the mount off %s: %w", path, safefs.Cause(err))
		}
	}
	return nil
}

func release(path string) error {
	info, err := safefs.Stat(unix.AT_FDCWD, path)
	if err != nil || !info.MountRoot {
		return err
	}
	if info.Type != unix.DT_DIR {
		return unmount(unix.AT_FDCWD, path, unix.MNT_DETACH)
	}
	dir, err := safefs.Open(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	err = unix.MountSetattr(dir, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
	unix.Close(dir)
	if err != nil {
		return err
	}
	if err := unmount(unix.AT_FDCWD, path, 0); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// unmount follows no link, so that the unit cannot lead it to another guard. It changes the thread's directory.
func unmount(from int, path string, flags int) error {
	parent, err := safefs.Open(from, filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	if err := unix.Fchdir(parent); err != nil {
		return err
	}
	return errors.Join(unix.Unmount(filepath.Base(path), flags|unix.UMOUNT_NOFOLLOW), unix.Chdir("/"))
}

func (ns *namespace) verifyReleased(paths []string) error {
	table, err := ns.table()
	if err != nil {
		return err
	}
	for _, path := range paths {
		seen, err := ns.stat(path)
		if m := table.ByID[seen.MountID]; err == nil && (m == nil || mounttable.HasOption(m, "ro")) {
			return fmt.Errorf("%s is still read-only in the unit; try again", path)
		}
	}
	return nil
}
