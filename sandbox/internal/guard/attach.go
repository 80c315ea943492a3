package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mountfd"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Addition is a bind for a unit that is already running, with the guards that lie in it.
type Addition struct {
	mounts.Bind
	File   mounts.FileID
	Guards []Mount
	// Link is a path of the unit that is to lead to the bind, if any.
	Link string
}

// Add shows one more host path to the running unit, under the same checks as at
// the start, and makes a link to it if given a path for one. After an error the unit sees no more than it did.
func (gs *Guards) Add(ctx context.Context, m policy.Mount, link string) error {
	if err := gs.o.Mode.checkAdd(m); err != nil {
		return err
	}
	w := &gs.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return errors.New("the unit has ended")
	}
	before := gs.Plan()
	layout, err := gs.Layout().With(m)
	if err != nil {
		return err
	}
	plan, err := gs.revision(ctx, layout, mounts.News{Added: m.Target})
	if err != nil {
		return err
	}
	if r, defeated := plan.Defeats(m.Target, m.Writable); defeated && m.Origin.Source != policy.BuiltInSource {
		return fmt.Errorf("all of %s would be %s by %q (%s), so the mount would not give the unit what it says", m.Source, r.Kind, r.Rule.Pattern, r.Rule.Origin)
	}
	_, bind := plan.At(m.Target).Host()
	// Pins follow. Until then the broker holds them, and a read-only bind has none.
	guards := slices.DeleteFunc(plan.Guards(), func(g mounts.Guard) bool { return g.Kind == mounts.Pin || !safefs.Within(m.Target, g.Path) })
	gs.plan.Store(plan)
	if err := gs.task.Attach(context.WithoutCancel(ctx), Addition{bind, layout.Source(m.Target), gs.mounts(guards), link}); err != nil {
		gs.plan.Store(before)
		return fmt.Errorf("cannot mount at %s: %w", m.Target, err)
	}
	gs.layout.Store(layout)
	defer w.poke()
	table, err := gs.ns.table()
	if err == nil && !slices.ContainsFunc(guards, func(g mounts.Guard) bool { return g.Path == m.Target }) {
		err = gs.ns.verifyBind(table, bind, layout.Source(m.Target))
	}
	if err != nil {
		err = fmt.Errorf("the new mount at %s differs from the plan: %w", m.Target, err)
		gs.o.Observer.Lost(err)
	}
	return err
}

// Attach puts a bind into a mount namespace, with its guards already on it. The
// calling thread must have full capabilities, see the source, and end afterwards.
func Attach(namespace int, a Addition, owner mountfd.Owner) error {
	set := uint64(unix.MOUNT_ATTR_NODEV)
	if !a.Writable {
		set |= unix.MOUNT_ATTR_RDONLY
	}
	bind, err := mountfd.Clone(a.Source, true, set, 0)
	if err != nil {
		return err
	}
	defer bind.Close()
	if info, err := safefs.StatEntry(int(bind.Fd()), ""); err != nil || mounts.FileID(info.ID) != a.File {
		return fmt.Errorf("%s was replaced or mounted since the unit began; start the unit again", a.Source)
	}
	guarded, err := guardApart(namespace, bind, a, owner)
	if err != nil {
		return err
	}
	defer guarded.Close()
	if err := unix.Setns(namespace, unix.CLONE_NEWNS); err != nil {
		return err
	}
	return mountfd.Attach(guarded, a.Target, mountfd.Owner{})
}

// guardApart arms a bind in a copy of the unit's namespace, where the unit cannot see it unguarded.
func guardApart(namespace int, bind *os.File, a Addition, owner mountfd.Owner) (*os.File, error) {
	for _, step := range []func() error{
		func() error { return unix.Unshare(unix.CLONE_FS) },
		func() error { return unix.Setns(namespace, unix.CLONE_NEWNS) },
		mountfd.Apart,
		// The root may need a mount point. It stays read-only for the unit.
		func() error {
			return unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
		},
		func() error { return mountfd.Attach(bind, a.Target, mountfd.Owner{}) },
		func() error { return Arm(a.Guards, owner) },
		a.makeLink,
	} {
		if err := step(); err != nil {
			return nil, safefs.Cause(err)
		}
	}
	// The unit is running, and must not steer this with a link.
	top, err := safefs.Open(unix.AT_FDCWD, a.Target, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(top)
	return mountfd.CloneAt(top, a.Target, true, 0, 0)
}

func (a Addition) makeLink() error {
	if a.Link == "" {
		return nil
	}
	dir := filepath.Dir(a.Link)
	if err := mountfd.MakeTarget(dir, true, mountfd.Owner{}); err != nil {
		return err
	}
	parent, err := safefs.Open(unix.AT_FDCWD, dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return unix.Symlinkat(a.Target, parent, filepath.Base(a.Link))
}
