package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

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
	began    time.Time
	// unpulled is since when no pod has been able to get the image.
	unpulled time.Time
	// stopped and toldOfWait keep each from being done twice.
	stopped, toldOfWait bool
}

// Attend copies the units' output to out until all have ended. With no out, it returns
// once the job is under way, or waits for room. Cancelling ctx stops the job.
func (r *Run) Attend(ctx context.Context, out io.Writer) (units []Unit, err error) {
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
	if err := a.checkImage(units); err != nil {
		return true, errors.Join(err, a.withdraw(ctx))
	}
	if !more && !slices.ContainsFunc(units, Unit.waits) {
		a.release(ctx)
	}
	waited := time.Since(a.began) > roomPatience
	if len(units) == 0 && more && waited && !a.toldOfWait {
		a.toldOfWait = true
		a.Say(fmt.Sprintf("%s has no pod yet; \"kubectl describe job %[1]s\" says why", a.Name))
	}
	switch {
	case a.out != nil || a.stopped:
		return !more && !slices.ContainsFunc(units, func(u Unit) bool { return !u.over }), nil
	case len(a.attended) > 0 && (more || a.Count > a.Parallel):
		return true, nil
	}
	starting := slices.ContainsFunc(units, func(u Unit) bool { return u.waits() && !u.unplaced })
	return !starting && (waited || !more && !slices.ContainsFunc(units, Unit.waits)), nil
}

func (a *attendance) attend(ctx context.Context, u Unit) error {
	if !u.started || a.attended[u.Pod] {
		return nil
	}
	a.attended[u.Pod] = true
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

// checkImage fails if no node has been able to get the image. Once one has, a registry's bad moment is waited out.
func (a *attendance) checkImage(units []Unit) error {
	i := slices.IndexFunc(units, func(u Unit) bool { return u.unpulled })
	if i < 0 || len(a.attended) > 0 || slices.ContainsFunc(units, func(u Unit) bool { return u.Node != "" && !u.unpulled }) {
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
