package keeper

import (
	"errors"
	"os"
	"time"

	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/rootfs"
)

// headStart is how long a unit has the processors to itself before the next spare is made.
const headStart = 200 * time.Millisecond

// claim is one unit's hold on the keeper.
type claim struct {
	*keeper
	unit string
	task *task
	// next has the next spare made, now or when its time comes.
	next *time.Timer
}

// serve carries out a request about the unit. A file that it returns goes with the reply.
func (c *claim) serve(r request) (answer reply, file *os.File, err error) {
	switch {
	case r.Create != nil && c.task == nil:
		if err := c.create(r.Create); err != nil {
			return answer, nil, err
		}
		// The init must see its channel close when the supervisor dies, so no copy stays here.
		file, c.task.channel = c.task.channel, nil
		answer.Task, answer.PID = c.task.id, int(c.task.task.Pid())
	case c.task == nil:
		err = errors.New("the unit has no task")
	case r.Attach != nil:
		err = c.task.attach(*r.Attach)
	default:
		err = rootfs.Inside(c.task.namespace, func() error { return guard.Arm(r.Arm) })
	}
	return answer, file, err
}

func (c *claim) create(o *Order) error {
	// Somebody else's containerd gets no task that no unit asked for.
	pooled := o.Poolable && c.containerd.address == ""
	if pooled {
		c.task = c.pool.take(&o.Container)
	}
	if c.task == nil {
		c.task = c.newTask(c.unit)
		if err := c.task.create(&o.Container); err != nil {
			return err
		}
	}
	if pooled {
		c.next = time.AfterFunc(headStart, func() { c.pool.refill(&o.Container) })
	}
	return o.Furniture.Furnish(c.task.namespace)
}

func (c *claim) release() {
	defer c.deleting.Done()
	c.mu.Lock()
	delete(c.leases, c.unit)
	c.idling.Reset(idle)
	c.mu.Unlock()
	if c.next != nil && c.next.Stop() {
		c.next.Reset(0)
	}
	if c.task != nil {
		c.task.delete()
	}
}
