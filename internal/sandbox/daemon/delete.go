package daemon

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
)

const deleteAttempts = 20

// delete kills the task and removes all of it. It tries again because
// containerd or the shim may be dying, or coming back, just then.
func (t *task) delete() {
	if t.namespace != nil {
		t.namespace.Close()
	}
	for attempt := range time.Duration(deleteAttempts) {
		err := t.deleteContainer()
		if err == nil {
			err = os.RemoveAll(t.dir)
		}
		if err == nil {
			return
		}
		log.Printf("delete unit %s: %v", t.id, err)
		time.Sleep(attempt * 20 * time.Millisecond)
	}
}

func (t *task) deleteContainer() error {
	conn, err := t.containerd.client()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	container, err := conn.LoadContainer(ctx, t.id)
	if err != nil {
		return unlessGone(err)
	}
	task, err := container.Task(ctx, nil)
	if err == nil {
		_, err = task.Delete(ctx, client.WithProcessKill)
	}
	if err := unlessGone(err); err != nil {
		return fmt.Errorf("its task: %w", err)
	}
	return unlessGone(container.Delete(ctx))
}

func unlessGone(err error) error {
	if errors.Is(err, errdefs.ErrNotFound) {
		return nil
	}
	return err
}
