package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/remotecommand"

	"agent-supervisor/cmd/supervisor-kube/internal/home"
	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/state"
)

// jobLifetime is how long the cluster keeps a finished job, in seconds.
const jobLifetime = 24 * 60 * 60

// Run is a submitted job.
type Run struct {
	*Cluster
	job.Placement
	// These are nil unless the workspace is sent.
	submission *home.Submission
	parcel     *os.File
	ownSecret  bool
}

// Submit creates a job with a name of its own. Close must follow.
func (c *Cluster) Submit(ctx context.Context, w *job.Workload, at job.Placement) (_ *Run, err error) {
	at.Name, at.Namespace = at.Name+"-"+strings.ToLower(rand.Text()[:5]), c.Namespace
	r := &Run{Cluster: c, Placement: at}
	var values map[string][]byte
	if at.Secret == "" {
		if values, err = w.SecretValues(ctx, c.Say); err != nil {
			return nil, err
		}
		r.ownSecret = len(values) > 0
		if r.ownSecret {
			r.Secret = r.Name
		}
	}
	w.LendAuthor(ctx)
	j, err := w.Job(r.Placement)
	if err != nil {
		return nil, err
	}
	j.Spec.TTLSecondsAfterFinished = new(int32(jobLifetime))
	// A Job is accepted even if its pods never will be.
	trial := &core.Pod{ObjectMeta: meta.ObjectMeta{Name: r.Name, Labels: j.Labels}, Spec: j.Spec.Template.Spec}
	if err := c.request(http.MethodPost, "pods").Param("dryRun", "All").Body(trial).Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("the cluster would not take the pod: %w", err)
	}
	if at.Source == pod.Sent {
		err = r.pack(ctx, w, j)
	}
	if err == nil {
		err = r.create(ctx, j, values)
	}
	if err != nil && r.submission != nil {
		err = errors.Join(err, r.submission.Withdraw())
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// pack makes one parcel for all pods, in a file that has no name.
func (r *Run) pack(ctx context.Context, w *job.Workload, j *batch.Job) (err error) {
	if r.submission, err = home.Submit(state.Dir(w.Caller.StateDir), j.Namespace, j.Name, w.Policy, j.Spec.Template.Spec); err != nil {
		return err
	}
	if r.parcel, err = os.CreateTemp(w.Caller.StateDir, "parcel"); err != nil {
		return err
	}
	if err := os.Remove(r.parcel.Name()); err != nil {
		return err
	}
	return w.Pack(ctx, r.parcel, r.Say)
}

// create makes the Secret first, so that no pod waits for it, and then has it deleted with the Job.
func (r *Run) create(ctx context.Context, j *batch.Job, values map[string][]byte) error {
	if !r.ownSecret {
		return r.request(http.MethodPost, "jobs").Body(j).Do(ctx).Error()
	}
	secret := &core.Secret{ObjectMeta: meta.ObjectMeta{Name: r.Secret, Labels: j.Labels}, Immutable: new(true), Data: values}
	if err := r.request(http.MethodPost, "secrets").Body(secret).Do(ctx).Error(); err != nil {
		return fmt.Errorf("%w; with --secret-from, a Secret that is there already is used", err)
	}
	err := r.request(http.MethodPost, "jobs").Body(j).Do(ctx).Into(j)
	if err == nil {
		owner := fmt.Appendf(nil, `{"metadata":{"ownerReferences":[{"apiVersion":"batch/v1","kind":"Job","name":%q,"uid":%q}]}}`, j.Name, j.UID)
		if err = r.request(http.MethodPatch, "secrets").Name(r.Secret).SetHeader("Content-Type", mergePatch).Body(owner).Do(ctx).Error(); err != nil {
			r.remove(ctx, "jobs", j.Name)
		}
	}
	if err != nil {
		r.remove(ctx, "secrets", r.Secret)
	}
	return err
}

// Close releases the parcel. The job runs on.
func (r *Run) Close() { r.parcel.Close() }

// attendance is one wait for a job.
type attendance struct {
	*Run
	out      *merger // nil for a detached run
	attended map[string]bool
	stopped  map[string]bool
	sending  sync.WaitGroup
	copying  sync.WaitGroup

	mu  sync.Mutex
	err error
}

// Attend sends each pod the workspace, and then copies its output to out until
// it ends. With no out, it returns once all have started. Cancelling ctx stops the units.
func (r *Run) Attend(ctx context.Context, out io.Writer) (units []Unit, err error) {
	a := &attendance{Run: r, attended: map[string]bool{}, stopped: map[string]bool{}}
	if out != nil {
		a.out = &merger{to: out, tagged: r.Count > 1}
	}
	live, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	checked := time.Now()
	err = r.watch(live, "labelSelector", selector(r.Name), func(now []Unit) (bool, error) {
		units = now
		done := len(units) >= int(r.Count)
		if !done && ctx.Err() != nil {
			r.remove(ctx, "jobs", r.Name)
			return true, errors.New("interrupted before the job had its pods")
		}
		if !done && time.Since(checked) > patience {
			checked = time.Now()
			if err := r.request(http.MethodGet, "jobs").Name(r.Name).Do(live).Error(); apierrors.IsNotFound(err) {
				return true, err
			}
			r.Say(fmt.Sprintf("waiting for the pods of %s; \"kubectl describe job %[1]s\" says why", r.Name))
		}
		for _, u := range units {
			a.attend(live, u, ctx.Err() != nil)
			done = done && (u.over || a.out == nil && u.started)
		}
		return done, nil
	})
	// The streams of a lost node never end by themselves.
	for _, u := range units {
		if err != nil || u.State == Unknown {
			defer time.AfterFunc(2*time.Second, giveUp).Stop()
			break
		}
	}
	a.sending.Wait()
	a.copying.Wait()
	if r.ownSecret && err == nil && out != nil {
		r.remove(ctx, "secrets", r.Secret)
	}
	return units, errors.Join(err, a.err)
}

func (a *attendance) fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.err = errors.Join(a.err, err)
}

func (a *attendance) attend(ctx context.Context, u Unit, stop bool) {
	if stop && !u.over && !a.stopped[u.Pod] {
		a.stopped[u.Pod] = true
		a.fail(a.stop(ctx, u))
	}
	if !u.started || a.attended[u.Pod] {
		return
	}
	a.attended[u.Pod] = true
	if a.submission != nil && !u.over && !stop {
		a.fail(a.submission.Ran(u.Node))
		a.sending.Go(func() {
			to := a.pod(http.MethodPost, u.Pod).SubResource("attach").Param("container", job.Container).Param("stdin", "true").URL()
			if err := a.stream(ctx, to, remotecommand.StreamOptions{Stdin: io.NewSectionReader(a.parcel, 0, math.MaxInt64)}); err != nil && ctx.Err() == nil {
				a.fail(errors.Join(fmt.Errorf("cannot send the workspace to %s: %w", u.Pod, err), a.stop(ctx, u)))
			}
		})
	}
	if a.out == nil {
		return
	}
	a.copying.Go(func() {
		if err := a.out.copy(u, func(w io.Writer) error { return a.copyLog(ctx, u.Pod, true, w) }); err != nil {
			a.Say(fmt.Sprintf("warning: the output of %s is cut short: %v; \"supervisor kube fetch\" brings all of it", u.Pod, err))
		}
	})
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
