package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"agent-supervisor/cmd/supervisor-kube/internal/job"
)

// Stop asks the units that ref names to end, and does not wait for those that run.
func (c *Cluster) Stop(ctx context.Context, ref string) error {
	j, units, err := c.find(ctx, ref)
	switch {
	case err != nil:
		return err
	case ref == j.name && j.live != nil && slices.ContainsFunc(units, Unit.waits):
		return c.stopQueue(ctx, j)
	case len(units) == 1 && units[0].State == Queued:
		return fmt.Errorf("%s has no pod yet; stop it once it has, or stop the whole job %s", ref, j.name)
	}
	return c.stopUnits(ctx, j, units)
}

// stopQueue deletes the Job and leaves its pods. Every other way to end a queue would
// delete those too, and with them their output and their verdicts.
func (c *Cluster) stopQueue(ctx context.Context, before *jobView) error {
	if err := c.require(ctx, queueRights); err != nil {
		return err
	}
	if err := c.request(http.MethodDelete, "jobs").Name(before.live.Name).Param("propagationPolicy", "Orphan").Do(ctx).Error(); unlessGone(err) != nil {
		return err
	}
	// From here on, giving up would leave Secrets with no owner.
	ctx = context.WithoutCancel(ctx)
	if before.record != nil {
		defer c.remove(ctx, "secrets", job.OwnSecret(before.name))
	}
	// Once the Job is gone, so is any chance of another pod.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if apierrors.IsNotFound(c.request(http.MethodGet, "jobs").Name(before.live.Name).Do(ctx).Error()) {
			break
		}
	}
	j, units, err := c.find(ctx, before.name)
	if _, none := errors.AsType[noUnitError](err); none {
		return nil // It had neither a record nor a pod.
	} else if err != nil {
		return err
	}
	waited := map[int]bool{}
	for _, u := range before.units {
		waited[u.number()] = u.waits()
	}
	for i, u := range units {
		if u.State == gone && waited[u.number()] {
			units[i].over = false
		}
	}
	err = c.stopUnits(ctx, j, units)
	for _, u := range units {
		if u.Pod != "" && j.record != nil {
			err = errors.Join(err, unlessGone(c.patch(ctx, "pods", u.Pod, ownedBy("v1", "ConfigMap", j.recordMeta))))
		}
	}
	return err
}

// stopStarted lets a pod run out of time, which unlike deleting it keeps its log and its verdict.
func (c *Cluster) stopStarted(ctx context.Context, u Unit) error {
	return unlessGone(c.patch(ctx, "pods", u.Pod, fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, stopDeadline)))
}

func (c *Cluster) stopUnits(ctx context.Context, j *jobView, units []Unit) (err error) {
	var cancelled []int
	for _, u := range units {
		switch {
		case u.over:
		case u.started:
			err = errors.Join(err, c.stopStarted(ctx, u))
		case u.Pod != "":
			err = errors.Join(err, unlessGone(c.pod(http.MethodDelete, u.Pod).Do(ctx).Error()))
			fallthrough
		default:
			cancelled = append(cancelled, u.number())
		}
	}
	if len(cancelled) == 0 || j.record == nil {
		return err
	}
	list, _ := json.Marshal(append(cancelled, j.record.Cancelled...))
	return errors.Join(err, c.patch(ctx, "configmaps", j.recordMeta.Name, annotation(job.CancelledAnnotation, string(list))))
}
