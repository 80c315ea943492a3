package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/text"
)

const (
	// pullPatience lets a kubelet try a second time for an image.
	pullPatience = 15 * time.Second
	// roomPatience is how long a job may be without a pod before it is taken to wait for room.
	roomPatience = 5 * time.Second
)

// attendance is one wait for a job.
type attendance struct {
	*Run
	out      *merger // nil for a detached run
	attended map[string]bool
	copying  sync.WaitGroup
	// sending streams the workspace to pods, and unsent counts those that it is not done with.
	sending errgroup.Group
	unsent  atomic.Int32
	// asked is when the cluster was last asked why nothing starts.
	began, asked time.Time
	// unpulled is since when no pod has been able to get the image.
	unpulled time.Time
	// stopped and toldOfWait keep each from being done twice.
	stopped, toldOfWait bool
}

// Attend copies the units' output to out until all have ended. With no out, it returns
// once the job needs no client, and is under way or waits for room. Cancelling ctx stops the job.
func (r *Run) Attend(ctx context.Context, out io.Writer) (units []Unit, err error) {
	defer r.spool.Close()
	a := &attendance{Run: r, attended: map[string]bool{}, began: time.Now()}
	if out != nil {
		a.out = &merger{to: out, tagged: r.Count > 1}
	}
	live, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	err = r.watchJob(live, r.Name, int(r.Count), func(now []Unit, more bool) (bool, error) {
		units = now
		if ctx.Err() != nil && !a.stopped {
			a.stopped = true
			return false, r.Stop(live, r.Name)
		}
		return a.step(live, units, more)
	})
	// The streams of a lost node never end by themselves.
	if err != nil || slices.ContainsFunc(units, func(u Unit) bool { return u.State == Unknown }) {
		defer time.AfterFunc(2*time.Second, giveUp).Stop()
	}
	a.copying.Wait()
	giveUp() // A pod that has ended takes no more.
	if sendErr := a.sending.Wait(); !a.stopped {
		err = errors.Join(err, sendErr)
	}
	if err == nil && out == nil {
		err = r.checkAccepted(ctx, units)
	}
	if err != nil {
		return units, err
	}
	return units, a.shortfall(units)
}

func (a *attendance) step(ctx context.Context, units []Unit, more bool) (done bool, err error) {
	for _, u := range units {
		if err := a.attend(ctx, u); err != nil {
			return true, err
		}
	}
	if len(a.attended) == 0 && !a.stopped {
		if err := a.checkStart(ctx, units); err != nil {
			return true, errors.Join(err, a.withdraw(ctx))
		}
	}
	waiting := more || slices.ContainsFunc(units, Unit.waits)
	if !waiting {
		a.release(ctx)
	}
	ended := !more && !slices.ContainsFunc(units, func(u Unit) bool { return !u.over })
	switch {
	case a.out != nil || a.stopped:
		return ended, nil
	case a.Streamed:
		return ended || !waiting && a.unsent.Load() == 0, nil
	}
	underWay := len(a.attended) > 0 && (more || a.Count > a.Parallel)
	starting := slices.ContainsFunc(units, func(u Unit) bool { return u.waits() && !u.unplaced })
	return !waiting || underWay || !starting && time.Since(a.began) > roomPatience, nil
}

func (a *attendance) attend(ctx context.Context, u Unit) error {
	if !u.started || a.attended[u.Pod] {
		return nil
	}
	a.attended[u.Pod] = true
	if a.Streamed && !u.over && !a.stopped {
		a.unsent.Add(1)
		a.sending.Go(func() error {
			defer a.unsent.Add(-1)
			return a.stream(ctx, u)
		})
	}
	if a.out != nil {
		a.copying.Go(func() {
			if err := a.out.copy(u, func(w io.Writer) error { return a.copyLog(ctx, u.Pod, true, w) }); err != nil {
				a.Say(fmt.Sprintf("warning: the output of %s is cut short: %v; \"supervisor kube fetch\" brings all of it", u.Pod, err))
			}
		})
	}
	if a.submission == nil {
		return nil
	}
	return a.submission.Ran(u.Node)
}

// checkStart is for a job of which no unit has started. It says why that waits, and fails if it has waited in vain.
// Once a unit has started, a registry's bad moment or a full cluster is waited out.
func (a *attendance) checkStart(ctx context.Context, units []Unit) error {
	if err := a.checkImage(units); err != nil {
		return err
	}
	waited := time.Since(a.began)
	if waited < roomPatience || time.Since(a.asked) < roomPatience {
		return nil
	}
	a.asked = time.Now()
	cause := a.obstacle(ctx, units, waited)
	switch {
	case cause == "":
	case a.timeout > 0 && waited > a.timeout:
		return fmt.Errorf("no unit has started within the timeout, so the job is withdrawn: %s", cause)
	case !a.toldOfWait:
		a.toldOfWait = true
		a.Say(fmt.Sprintf("%s waits: %s", a.Name, cause))
	}
	return nil
}

// obstacle is empty for a job that is only slow to start.
func (a *attendance) obstacle(ctx context.Context, units []Unit, waited time.Duration) string {
	placed := slices.IndexFunc(units, func(u Unit) bool { return !u.unplaced })
	switch {
	case len(units) == 0:
		return cmp.Or(a.warnings(ctx, a.Name)...)
	case placed < 0:
		return units[0].Reason
	case waited > nodePatience:
		// A busy node warns of much that passes by itself.
		return cmp.Or(a.warnings(ctx, units[placed].Pod)...)
	}
	return ""
}

func (a *attendance) checkImage(units []Unit) error {
	i := slices.IndexFunc(units, func(u Unit) bool { return u.unpulled })
	if i < 0 || slices.ContainsFunc(units, func(u Unit) bool { return u.Node != "" && !u.unpulled }) {
		return nil
	}
	if a.unpulled.IsZero() {
		a.unpulled = time.Now()
	}
	if time.Since(a.unpulled) < pullPatience && (a.timeout == 0 || time.Since(a.began) < a.timeout/2) {
		return nil
	}
	return fmt.Errorf("the cluster cannot get the image %s, so the job is withdrawn: %s", units[i].spec.Containers[0].Image, units[i].Reason)
}

// shortfall tells of the units that will give no verdict.
func (a *attendance) shortfall(units []Unit) (err error) {
	unstarted := int(a.Count)
	for _, u := range units {
		if u.State == Unknown {
			err = errors.Join(err, fmt.Errorf("the outcome of %s is not known: %s", u.Pod, u.Reason))
		}
		if u.State != Cancelled {
			unstarted--
		}
	}
	if unstarted > 0 && (a.out != nil || a.stopped) {
		err = errors.Join(err, fmt.Errorf("the job %s was stopped with %s not started", a.Name, text.Count(unstarted, "unit")))
	}
	return err
}

// Status is that of a job: 125 if any unit's is unknown, and otherwise the highest.
func Status(units []Unit) (status int) {
	for _, u := range units {
		if u.Status == nil {
			return pod.Refused
		}
		status = max(status, *u.Status)
	}
	return status
}
