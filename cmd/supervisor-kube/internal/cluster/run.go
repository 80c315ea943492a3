package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/home"
	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// jobLifetime is how long the cluster keeps a finished Job and its pods, in seconds.
const jobLifetime = 24 * 60 * 60

// Run is a submitted job.
type Run struct {
	*Cluster
	job.Placement
	timeout time.Duration
	// These three are nil unless the workspace is sent. The spool is a file with no name, which holds it compressed.
	spool      *os.File
	submission *home.Submission
	project    *job.Project
	// values and pieces wait in Secrets until each unit has started.
	values map[string][]byte
	pieces []parcel.Piece
}

// Submit creates a job with a name of its own, and all that its pods need. If it fails, it leaves nothing, and otherwise Attend must follow.
func (c *Cluster) Submit(ctx context.Context, w *job.Workload, at job.Placement, attended bool) (_ *Run, err error) {
	at.Name, at.Namespace = at.Name+"-"+strings.ToLower(rand.Text()[:5]), c.Namespace
	r := &Run{Cluster: c, Placement: at, timeout: w.Policy.Limits.Timeout}
	if at.Secret == "" {
		if r.values, err = w.SecretValues(ctx, c.Say); err != nil {
			return nil, err
		}
	}
	if len(r.values) > 0 {
		r.Secret = job.OwnSecret(r.Name)
	}
	if err := r.checkRights(ctx, w, attended); err != nil {
		return nil, err
	}
	if r.Submitter, err = c.user(ctx); err != nil {
		return nil, err
	}
	w.LendAuthor(ctx)
	j, err := w.Job(r.Placement)
	if err != nil {
		return nil, err
	}
	if err := r.try(ctx, j); err != nil {
		return nil, err
	}
	if err = r.pack(ctx, w, j, attended); err != nil {
		r.spool.Close()
		return nil, errors.Join(err, r.forget())
	}
	if err := r.create(ctx, w); err != nil {
		r.spool.Close()
		return nil, errors.Join(err, r.withdraw(ctx))
	}
	return r, nil
}

func (r *Run) checkRights(ctx context.Context, w *job.Workload, attended bool) error {
	rights := [][]string{runRights}
	if len(r.values) > 0 {
		rights = append(rights, secretRights)
	} else if len(w.Profile) > 0 {
		if err := r.require(ctx, secretRights); err != nil {
			return fmt.Errorf("%w; with --no-profile, your settings take no Secret", err)
		}
	}
	if attended {
		rights = append(rights, logRights)
	}
	return r.require(ctx, rights...)
}

// try asks whether the cluster would take a pod, since it takes a Job even if it never will.
func (r *Run) try(ctx context.Context, j *batch.Job) error {
	trial := &core.Pod{ObjectMeta: meta.ObjectMeta{Name: r.Name, Labels: j.Labels}, Spec: j.Spec.Template.Spec}
	err := r.request(http.MethodPost, "pods").Param("dryRun", "All").Body(trial).Do(ctx).Error()
	if quotaIsInUse(err) {
		r.Say(fmt.Sprintf("the job will wait for room: %v", err))
	} else if err != nil {
		return fmt.Errorf("the cluster would not take the pod: %w", err)
	}
	return nil
}

var someUsed = text.Regexp(`exceeded quota.*, used: \S*=[1-9]`)

// quotaIsInUse says that a quota has refused something for which it may have room later.
func quotaIsInUse(err error) bool {
	return apierrors.IsForbidden(err) && someUsed().MatchString(err.Error())
}

func (r *Run) pack(ctx context.Context, w *job.Workload, j *batch.Job, attended bool) (err error) {
	if len(w.Profile) > 0 {
		var profile bytes.Buffer
		err = parcel.Compress(&profile, func(to io.Writer) error {
			_, err := to.Write(w.Profile)
			return err
		})
		r.pieces = parcel.Split(pod.ProfileStream, profile.Bytes())
	}
	if err != nil || r.Source != pod.Sent {
		return err
	}
	if r.submission, err = home.Submit(state.Dir(w.Caller.StateDir), j.Namespace, j.Name, w.Policy, j.Spec.Template.Spec); err != nil {
		return err
	}
	r.project = w.Project(ctx)
	return r.packWorkspace(ctx, w, attended)
}

// create makes the Job last, so that no pod waits for the rest. Each Secret has an owner from its first moment.
func (r *Run) create(ctx context.Context, w *job.Workload) error {
	r.Pieces = len(r.pieces)
	j, err := w.Job(r.Placement)
	if err != nil {
		return err
	}
	j.Spec.TTLSecondsAfterFinished = new(int32(jobLifetime))
	record, err := job.NewRecord(j, r.Placement, r.project)
	if err != nil {
		return err
	}
	if err := r.prune(ctx); err != nil {
		return err
	}
	if err := r.request(http.MethodPost, "configmaps").Body(record).Do(ctx).Into(record); err != nil {
		return err
	}
	if err := r.createSecrets(ctx, record); err != nil {
		return fmt.Errorf("cannot store what the job is sent, in %s: %w", text.Count(r.Pieces+1, "Secret"), err)
	}
	if err := r.request(http.MethodPost, "jobs").Body(j).Do(ctx).Into(j); err != nil || !r.hasSecrets() {
		return err
	}
	// Whoever sees that its pods have started may have deleted it by now.
	return unlessGone(r.patch(ctx, "secrets", job.OwnSecret(r.Name), ownedBy("batch/v1", "Job", j.ObjectMeta)))
}

func (r *Run) hasSecrets() bool { return len(r.values)+len(r.pieces) > 0 }

func (r *Run) createSecrets(ctx context.Context, record *core.ConfigMap) error {
	if !r.hasSecrets() {
		return nil
	}
	create := func(name, ownerKind string, owner meta.ObjectMeta, data map[string][]byte) (*core.Secret, error) {
		secret := &core.Secret{ObjectMeta: meta.ObjectMeta{Name: name, Labels: record.Labels}, Immutable: new(true), Data: data}
		secret.OwnerReferences = []meta.OwnerReference{{APIVersion: "v1", Kind: ownerKind, Name: owner.Name, UID: owner.UID}}
		return secret, r.request(http.MethodPost, "secrets").Body(secret).Do(ctx).Into(secret)
	}
	own, err := create(job.OwnSecret(r.Name), "ConfigMap", record.ObjectMeta, r.values)
	if err != nil {
		return err
	}
	var creating errgroup.Group
	creating.SetLimit(4)
	for i, piece := range r.pieces {
		creating.Go(func() error {
			_, err := create(job.PieceSecret(r.Name, i), "Secret", own.ObjectMeta, map[string][]byte{piece.Name: piece.Content})
			return err
		})
	}
	return creating.Wait()
}

// release deletes the job's Secrets.
func (r *Run) release(ctx context.Context) {
	if !r.hasSecrets() {
		return
	}
	r.remove(ctx, "secrets", job.OwnSecret(r.Name))
	// The cluster would follow, but only after a while.
	for i := range r.Pieces {
		r.remove(ctx, "secrets", job.PieceSecret(r.Name, i))
	}
	r.values, r.pieces = nil, nil
}

// withdraw takes back a job of which no unit has started.
func (r *Run) withdraw(ctx context.Context) error {
	r.remove(ctx, "jobs", r.Name)
	r.release(ctx)
	r.remove(ctx, "configmaps", r.Name)
	return r.forget()
}

// forget takes back what is noted of the job on this machine.
func (r *Run) forget() error {
	if r.submission == nil {
		return nil
	}
	return r.submission.Withdraw()
}

// prune deletes the records of old jobs, which nothing in the cluster would.
func (c *Cluster) prune(ctx context.Context) error {
	jobs, err := c.survey(ctx)
	for _, j := range jobs {
		if j.record != nil && j.live == nil && time.Since(j.recordMeta.CreationTimestamp.Time) > home.Kept {
			c.remove(ctx, "configmaps", j.recordMeta.Name)
		}
	}
	return err
}
