package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
)

// patience bounds a request that cleans up, and the wait for a node to report on a deleted pod.
const patience = 15 * time.Second

// State says where a unit is in its life.
type State string

// The states.
const (
	Pending State = "pending"
	Running State = "running"
	Ended   State = "ended"
	// Unknown is a unit that gave no verdict, or whose node does not answer.
	Unknown State = "unknown"
)

// Unit is a supervised pod.
type Unit struct {
	Job     string    `json:"job"`
	Pod     string    `json:"pod"`
	Index   string    `json:"index,omitempty"`
	Node    string    `json:"node,omitempty"`
	Created time.Time `json:"created"`
	State   State     `json:"state"`
	// ID, Status and Reason are the verdict. Of an unknown unit, Reason is what the cluster says.
	ID     string `json:"id,omitempty"`
	Status *int   `json:"status,omitempty"`
	Reason string `json:"reason,omitempty"`

	// over says that no more is to be learnt by waiting, and started that the container has a log.
	over, started bool
	spec          core.PodSpec
}

func unitOf(p *core.Pod, now time.Time) Unit {
	u := Unit{
		Job: p.Labels[pod.JobLabel], Pod: p.Name, Index: p.Annotations[batch.JobCompletionIndexAnnotation], Node: p.Spec.NodeName,
		Created: p.CreationTimestamp.Time, State: Pending, spec: p.Spec,
	}
	var container core.ContainerState
	if len(p.Status.ContainerStatuses) > 0 {
		container = p.Status.ContainerStatuses[0].State
	}
	u.started = container.Running != nil || container.Terminated != nil && !container.Terminated.StartedAt.IsZero()
	unready := slices.ContainsFunc(p.Status.Conditions, func(c core.PodCondition) bool { return c.Type == core.PodReady && c.Status != core.ConditionTrue })
	var verdict pod.Verdict
	switch end := container.Terminated; {
	case end != nil && json.Unmarshal([]byte(end.Message), &verdict) == nil && verdict.Reason != "unknown" && verdict.Status == int(end.ExitCode):
		u.State, u.ID, u.Status, u.Reason, u.over = Ended, verdict.Unit, &verdict.Status, verdict.Reason, true
	case end != nil:
		u.State, u.Reason, u.over = Unknown, fmt.Sprintf("its supervisor was killed: %s, status %d", cmp.Or(p.Status.Reason, end.Reason), end.ExitCode), true
	case p.Status.Phase == core.PodFailed:
		u.State, u.Reason, u.over = Unknown, "its pod failed: "+cmp.Or(p.Status.Message, p.Status.Reason, "its node is gone"), true
	case p.DeletionTimestamp != nil && now.After(p.DeletionTimestamp.Add(patience)):
		u.State, u.Reason, u.over = Unknown, "its pod was deleted, and its node does not answer", true
	case container.Running != nil && unready && p.Status.ContainerStatuses[0].Ready:
		// Only the control plane leaves the two at odds.
		u.State, u.Reason = Unknown, "its node does not answer"
	case container.Running != nil:
		u.State = Running
	}
	return u
}

func selector(job string) string {
	if job == "" {
		return pod.JobLabel
	}
	return pod.JobLabel + "=" + job
}

// Units lists the units that ref names by their job, pod or ID, oldest first. An empty ref names all.
func (c *Cluster) Units(ctx context.Context, ref string) ([]Unit, error) {
	var pods core.PodList
	if err := c.request(http.MethodGet, "pods").Param("labelSelector", selector("")).Do(ctx).Into(&pods); err != nil {
		return nil, err
	}
	var units []Unit
	for i := range pods.Items {
		if u := unitOf(&pods.Items[i], time.Now()); ref == "" || slices.Contains([]string{u.Job, u.Pod, u.ID}, ref) {
			units = append(units, u)
		}
	}
	slices.SortStableFunc(units, func(a, b Unit) int { return a.Created.Compare(b.Created) })
	return units, nil
}

func (c *Cluster) errNoUnit(ref string) error {
	return fmt.Errorf("no job, pod or unit %q in the namespace %s; \"supervisor kube ps --all\" lists them", ref, c.Namespace)
}

func (c *Cluster) find(ctx context.Context, ref string) ([]Unit, error) {
	units, err := c.Units(ctx, ref)
	if err == nil && (len(units) == 0 || ref == "") {
		err = c.errNoUnit(ref)
	}
	return units, err
}

// Logs writes the redacted output of the units that ref names.
func (c *Cluster) Logs(ctx context.Context, ref string, follow bool, to io.Writer) error {
	units, err := c.find(ctx, ref)
	if err != nil {
		return err
	}
	out := &merger{to: to, tagged: len(units) > 1}
	var copying errgroup.Group
	if !follow {
		copying.SetLimit(1)
	}
	for _, u := range units {
		copying.Go(func() error { return out.copy(u, func(w io.Writer) error { return c.copyLog(ctx, u.Pod, follow, w) }) })
	}
	return copying.Wait()
}

// Stop asks the units that ref names to end, and does not wait.
func (c *Cluster) Stop(ctx context.Context, ref string) error {
	units, err := c.find(ctx, ref)
	for _, u := range units {
		if !u.over {
			err = errors.Join(err, c.stop(ctx, u))
		}
	}
	return err
}

// stop lets a started pod run out of time, which unlike deleting it keeps its log and its verdict.
func (c *Cluster) stop(ctx context.Context, u Unit) error {
	request := c.pod(http.MethodDelete, u.Pod)
	if u.started {
		request = c.pod(http.MethodPatch, u.Pod).SetHeader("Content-Type", mergePatch).Body([]byte(`{"spec":{"activeDeadlineSeconds":1}}`))
	}
	if err := request.Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

const mergePatch = "application/merge-patch+json"

// merger writes the logs of several units line by line, each with its unit's index.
type merger struct {
	mu     sync.Mutex
	to     io.Writer
	tagged bool
}

func (m *merger) copy(u Unit, log func(io.Writer) error) error {
	if !m.tagged {
		return log(m.to)
	}
	w := &lineWriter{merger: m, tag: "[" + cmp.Or(u.Index, u.Pod) + "] "}
	err := log(w)
	if len(w.partial) > 0 {
		err = cmp.Or(err, w.emit(w.partial))
	}
	return err
}

type lineWriter struct {
	*merger
	tag     string
	partial []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	const maxLine = 1 << 20
	for w.partial = append(w.partial, data...); ; {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole && len(line) < maxLine {
			return len(data), nil
		}
		w.partial = rest
		if w.emit(line) != nil {
			return 0, io.ErrClosedPipe
		}
	}
}

func (w *lineWriter) emit(line []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := fmt.Fprintf(w.to, "%s%s\n", w.tag, line)
	return err
}
