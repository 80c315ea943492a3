package keeper

import (
	"errors"
	"log"
	"math"
	"os"
	"time"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/mountfd"
	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/rootfs"
)

// headStart is how long a unit has the processors to itself before the next spare is made.
const headStart = 200 * time.Millisecond

// untilRelease is a wait that only the unit's end cuts short.
const untilRelease = time.Duration(math.MaxInt64)

// wayOut is how long a supervisor has them to seal its log and exit, before its task is deleted.
const wayOut = 8 * time.Millisecond

// session is one unit, as the keeper sees it.
type session struct {
	*keeper
	unit string
	task *task
	// owner is the unit's user, as the keeper's namespace numbers it.
	owner mountfd.Owner
	// next has the next spare made, now or when its time comes.
	next    *time.Timer
	discard string
}

// serve carries out a request about the unit. A file that it returns goes with the reply.
func (s *session) serve(r request) (answer reply, file *os.File, err error) {
	switch {
	case r.Create != nil && s.task == nil:
		if err := s.create(r.Create); err != nil {
			return answer, nil, err
		}
		// The init must see its channel close when the supervisor dies, so no copy stays here.
		file, s.task.channel = s.task.channel, nil
		answer.Task, answer.PID = s.task.id, int(s.task.task.Pid())
	case s.task == nil:
		err = errors.New("the unit has no task")
	case r.Attach != nil:
		err = caller.Privileged(func() error { return guard.Attach(int(s.task.namespace.Fd()), *r.Attach, s.owner) })
	case r.Release != nil:
		err = rootfs.Inside(s.task.namespace, func() error { return guard.Release(r.Release) })
	default:
		err = rootfs.Inside(s.task.namespace, func() error { return guard.Arm(r.Arm, s.owner) })
	}
	return answer, file, err
}

func (s *session) create(o *Order) error {
	s.discard = o.Discard
	// Somebody else's containerd gets no task that no unit asked for.
	pooled := o.Poolable && s.containerd.address == ""
	if pooled {
		s.task = s.pool.take(&o.Container)
	}
	if s.task == nil {
		s.task = s.newTask(s.unit)
		if err := s.task.create(&o.Container); err != nil {
			return err
		}
	}
	if s.containerd.address != "" {
		s.lendLimits(int(s.task.task.Pid()))
	}
	if pooled {
		wait := headStart
		if o.Service {
			wait = untilRelease
		}
		s.next = time.AfterFunc(wait, func() { s.pool.refill(&o.Container) })
	}
	s.owner = o.Contents.Owner
	return o.Contents.Install(s.task.namespace)
}

func (s *session) release() {
	defer s.deleting.Done()
	s.mu.Lock()
	delete(s.leases, s.unit)
	s.idling.Reset(idle)
	s.mu.Unlock()
	time.Sleep(wayOut)
	if s.next != nil && s.next.Stop() {
		s.next.Reset(0)
	}
	if s.task != nil {
		s.task.delete()
	}
	// Where several tasks share it, the last to go finds nobody writing there.
	if err := state.Remove(s.discard); err != nil {
		log.Printf("delete the data of %s: %v", s.unit, err)
	}
}
