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
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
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
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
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
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found int
	for _, file := range files {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		// Taking the handle first keeps a reused id from being killed.
		process, _ := os.FindProcess(pid)
		line, _ := os.ReadFile(file)
		has := func(flag, value string) bool { return strings.Contains(string(line), "\x00"+flag+"\x00"+value+"\x00") }
		if (has("-namespace", Namespace) && has("-id", t.id) || has("--root", root)) && process.Kill() == nil {
			found++
		}
		_ = process.Release()
	}
	if found > 0 {
		return fmt.Errorf("killed %d stray processes", found)
	}
	if _, err := os.Stat(filepath.Join(root, t.id)); err != nil {
		return unlessGone(err)
	}
	if output, err := exec.Command("runc", "--root", root, "delete", "--force", t.id).CombinedOutput(); err != nil {
		return fmt.Errorf("runc delete: %w: %s", err, output)
	}
	return nil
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
