package keeper

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/proc"
)

const deleteAttempts = 20

// delete kills the task and removes all of it. It tries again because
// containerd or the shim may be dying, or coming back, just then.
func (t *task) delete() {
	// Closing a file that is nil does nothing.
	t.namespace.Close()
	t.channel.Close()
	for attempt := range time.Duration(deleteAttempts) {
		orderly, err := t.deleteContainer()
		// A stopped containerd is waited for, unless that would keep the keeper from ending.
		for ; stalled(err, containerdRole) != nil; orderly, err = t.deleteContainer() {
			if t.containerd.closing.Load() && !t.containerd.resume() {
				log.Printf("delete unit %s: %v", t.id, err)
				return
			}
		}
		if stopped := stalled(err, helperRole); stopped != nil {
			kill(stopped.PID, t.foreign)
		}
		if !orderly {
			err = errors.Join(err, t.killStrays())
		}
		if err == nil {
			err = t.scrub()
		}
		if err == nil {
			return
		}
		log.Printf("delete unit %s: %v", t.id, err)
		time.Sleep(attempt * 20 * time.Millisecond)
	}
}

// deleteContainer also says whether containerd itself deleted the task.
func (t *task) deleteContainer() (orderly bool, err error) {
	conn, err := t.containerd.client()
	if err != nil {
		return false, err
	}
	ctx, cancel := t.watch()
	defer cancel()
	defer func() { err = blame(ctx, err) }()
	container, err := conn.LoadContainer(ctx, t.id)
	if err != nil {
		return false, unlessGone(err)
	}
	task, err := container.Task(ctx, nil)
	if err == nil {
		// Killing takes another run of runc, and the task is nearly always dead already.
		if _, err = task.Delete(ctx); errdefs.IsFailedPrecondition(err) {
			_, err = task.Delete(ctx, killInit)
		}
	}
	if unlessGone(err) != nil {
		return false, err
	}
	return err == nil, unlessGone(container.Delete(ctx))
}

// killInit is enough to end a unit. Killing all its processes by their cgroup fails without one.
func killInit(ctx context.Context, p client.Process) error {
	exited, err := p.Wait(ctx)
	if err == nil {
		err = unlessGone(p.Kill(ctx, syscall.SIGKILL))
	}
	if err == nil {
		<-exited
	}
	return err
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// killStrays ends what containerd has lost track of. If it or the shim dies in
// the middle of a create, a shim or a half-made container can be left running.
func (t *task) killStrays() error {
	root := filepath.Join(t.runcRoot(), Namespace)
	var found int
	for _, pid := range proc.All() {
		if kill(pid, func(pid int) bool { return !t.isHelper(pid) }) {
			found++
		}
	}
	if found > 0 {
		return fmt.Errorf("killed %d stray processes", found)
	}
	if _, err := os.Stat(filepath.Join(root, t.id)); err != nil {
		return unlessGone(err)
	}
	ctx, cancel := t.watch()
	defer cancel()
	if output, err := exec.CommandContext(ctx, "runc", "--root", root, "delete", "--force", t.id).CombinedOutput(); err != nil {
		return fmt.Errorf("runc delete: %w: %s", err, output)
	}
	return nil
}

// kill kills a process, unless it is to be spared. Taking the handle first keeps a reused id from being killed.
func kill(pid int, spared func(pid int) bool) bool {
	process, _ := os.FindProcess(pid)
	defer process.Release() //nolint:errcheck // it does not fail
	return !spared(pid) && process.Kill() == nil
}

// scrub removes what a killed containerd, shim or runc leaves on the host.
func (t *task) scrub() error {
	own := func(top string) string {
		return filepath.Join(t.containerd.dir, top, "io.containerd.runtime.v2.task", Namespace, t.id)
	}
	rootfs := filepath.Join(own("state"), "rootfs")
	_ = unix.Unmount(rootfs, unix.MNT_DETACH) // Nearly always, nothing is mounted there.
	socket := fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(filepath.Join(t.containerd.socket(), Namespace, t.id))))
	// Removing the mount point by itself keeps RemoveAll out of whatever might be on it.
	for _, path := range append(CgroupDirs(t.id), socket, rootfs) {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		if err := unlessGone(os.Remove(path)); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(own("state")), os.RemoveAll(own("root")), os.RemoveAll(t.dir))
}
