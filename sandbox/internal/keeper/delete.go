package keeper

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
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
