package enforce

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/tree"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Addition is a bind for a unit that is already running, with the guards that lie in it.
type Addition struct {
	mounts.Bind
	File   mounts.FileID
	Guards []Mount
}

// Attacher is a Task that can take further binds.
type Attacher interface {
	// Attach calls this package's Attach with the task's mount namespace.
	Attach(context.Context, Addition) error
}

// Add shows one more host path to the running unit, under the same checks as at
// the start. After an error the unit sees no more than it did.
func (e *Enforcer) Add(ctx context.Context, m policy.Mount) error {
	task, ok := e.task.(Attacher)
	if !ok {
		return errors.New("this unit cannot be given a mount while it runs")
	} else if m.Writable && !e.o.Brokered {
		return errors.New("only a unit with a broker can be given a writable mount while it runs; mount it read-only, or start the unit again")
	}
	w := &e.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return errors.New("the unit has ended")
	}
	before := e.Plan()
	layout, err := e.Layout().With(m)
	if err != nil {
		return err
	}
	plan, err := layout.Revise(ctx, before, mounts.News{Added: m.Target, UnitMade: e.unitMade})
	if err != nil {
		return err
	}
	_, bind := plan.At(m.Target).Host()
	// Pins follow. Until then the broker holds them, and a read-only bind has none.
	guards := slices.DeleteFunc(plan.Guards(), func(g mounts.Guard) bool { return g.Kind == mounts.Pin || !tree.Within(m.Target, g.Path) })
	if m.Writable {
		e.journal.Widen(bind.Source)
	}
	e.plan.Store(plan)
	if err := task.Attach(context.WithoutCancel(ctx), Addition{bind, layout.Source(m.Target), e.mounts(guards)}); err != nil {
		e.plan.Store(before)
		return fmt.Errorf("cannot mount at %s: %w", m.Target, err)
	}
	e.layout.Store(layout)
	defer w.poke()
	table, err := e.ns.table()
	if err == nil && !slices.ContainsFunc(guards, func(g mounts.Guard) bool { return g.Path == m.Target }) {
		err = e.ns.verifyBind(table, bind, layout.Source(m.Target))
	}
	if err != nil {
		err = fmt.Errorf("the new mount at %s differs from the plan: %w", m.Target, err)
		e.o.Observer.Lost(err)
	}
	return err
}

// Attach puts a bind into a mount namespace, with its guards already on it. The
// calling thread must have full capabilities, see the source, and end afterwards.
func Attach(namespace int, a Addition) error {
	source, err := tree.Open(unix.AT_FDCWD, a.Source, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	info, err := tree.StatEntry(source, "")
	if err != nil || mounts.FileID(info.ID) != a.File {
		return fmt.Errorf("%s was replaced or mounted since the unit began; start the unit again", a.Source)
	}
	bind, err := copyTree(source)
	if err != nil {
		return err
	}
	defer unix.Close(bind)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if !a.Writable {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if err := unix.MountSetattr(bind, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return err
	}
	guarded, err := guardApart(namespace, bind, a, info.Type == unix.DT_DIR)
	if err != nil {
		return err
	}
	defer unix.Close(guarded)
	if err := unix.Setns(namespace, unix.CLONE_NEWNS); err != nil {
		return err
	}
	return moveTo(guarded, a.Target)
}

// guardApart arms a bind in a copy of the unit's namespace, where the unit cannot see it unguarded.
func guardApart(namespace, bind int, a Addition, isDir bool) (int, error) {
	for _, step := range []func() error{
		func() error { return unix.Unshare(unix.CLONE_FS) },
		func() error { return unix.Setns(namespace, unix.CLONE_NEWNS) },
		func() error { return unix.Unshare(unix.CLONE_NEWNS) },
		// The root may need a mount point. It stays read-only for the unit.
		func() error {
			return unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
		},
		func() error { return makeTarget(a.Target, isDir) },
		func() error { return moveTo(bind, a.Target) },
		func() error { return Arm(a.Guards) },
	} {
		if err := step(); err != nil {
			return -1, tree.Cause(err)
		}
	}
	top, err := tree.Open(unix.AT_FDCWD, a.Target, unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer unix.Close(top)
	return copyTree(top)
}

// makeTarget makes a mount point if there is none, and follows no link on the way.
func makeTarget(path string, isDir bool) error {
	if _, err := tree.Stat(unix.AT_FDCWD, path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeTarget(filepath.Dir(path), true); err != nil {
		return err
	}
	parent, err := tree.Open(unix.AT_FDCWD, filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	if isDir {
		return unix.Mkdirat(parent, filepath.Base(path), 0o755)
	}
	return create(parent, filepath.Base(path), nil)
}

func copyTree(top int) (int, error) {
	return unix.OpenTree(top, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
}

func moveTo(mount int, path string) error {
	at, err := tree.Open(unix.AT_FDCWD, path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	return unix.MoveMount(mount, "", at, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
