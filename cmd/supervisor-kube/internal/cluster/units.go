package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/text"
)

// patience bounds a request that cleans up, and the wait for a node to answer.
const patience = 15 * time.Second

// State says where a unit is in its life.
type State string

// The states.
const (
	// Queued is a unit that has no pod yet, and Pending one whose pod has not started.
	Queued   State = "queued"
	Pending  State = "pending"
	Running  State = "running"
	Stopping State = "stopping"
	Ended    State = "ended"
	// Cancelled is a unit that was stopped before it started.
	Cancelled State = "cancelled"
	// Unknown is a unit that gave no verdict, or whose node does not answer.
	Unknown State = "unknown"
	// gone is a unit that has no pod and will get none. Only its node knows more, if it ran.
	gone State = "gone"
)

// Unit is a supervised pod, or the place for one in a job.
type Unit struct {
	Job     string    `json:"job"`
	Pod     string    `json:"pod"`
	Index   string    `json:"index,omitempty"`
	Task    string    `json:"task,omitempty"`
	Node    string    `json:"node,omitempty"`
	Created time.Time `json:"created"`
	State   State     `json:"state"`
	// Status and Reason are the verdict. Of a unit that has none, Reason is what the cluster says.
	ID     string `json:"id,omitempty"`
	Status *int   `json:"status,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Tally is nil if it is not known.
	*pod.Tally

	// over says that no more is to be learnt by waiting, and started that the container has a log.
	over, started bool
	// unplaced says that no node has room for the pod, and unpulled that its image cannot be had.
	unplaced, unpulled bool
	spec               *core.PodSpec
}

func (u Unit) waits() bool { return !u.over && !u.started }

// Past says that a unit needs no more attention than a fetch.
func (u Unit) Past() bool { return u.over && u.State != Unknown }

// name is the unit's own once it is fetched. It is empty if the job has just this unit.
func (u Unit) name() string {
	if u.Index == "" {
		return ""
	}
	return pod.UnitOfJob(u.Job, u.Index)
}

// stopDeadline is the time that a pod is given to stop it, in seconds.
const stopDeadline = 1

func unitOf(p *core.Pod, now time.Time) Unit {
	u := Unit{
		Job: p.Labels[pod.JobLabel], Pod: p.Name, Index: p.Annotations[batch.JobCompletionIndexAnnotation], Node: p.Spec.NodeName,
		Created: p.CreationTimestamp.Time, State: Pending, spec: &p.Spec,
	}
	var container core.ContainerState
	if len(p.Status.ContainerStatuses) > 0 {
		container = p.Status.ContainerStatuses[0].State
	}
	u.started = container.Running != nil || container.Terminated != nil && !container.Terminated.StartedAt.IsZero()
	ready, scheduled := condition(p, core.PodReady), condition(p, core.PodScheduled)
	var verdict pod.Verdict
	switch end, deadline := container.Terminated, p.Spec.ActiveDeadlineSeconds; {
	case end != nil && json.Unmarshal([]byte(end.Message), &verdict) == nil && verdict.Reason != "unknown" && verdict.Status == int(end.ExitCode):
		u.State, u.ID, u.Status, u.Reason, u.Tally, u.over = Ended, verdict.Unit, &verdict.Status, verdict.Reason, verdict.Tally, true
	case end != nil && u.started:
		u.State, u.Reason, u.over = Unknown, fmt.Sprintf("its supervisor was killed: %s, status %d", cmp.Or(p.Status.Reason, end.Reason), end.ExitCode), true
	case end != nil || p.Status.Phase == core.PodFailed:
		u.State, u.Reason, u.over = Unknown, "its pod failed: "+cmp.Or(p.Status.Message, p.Status.Reason, "it is deleted, or its node is gone"), true
	case p.DeletionTimestamp != nil && now.After(p.DeletionTimestamp.Add(patience)):
		u.State, u.Reason, u.over = Unknown, "its pod was deleted, and its node does not answer", true
	case container.Running != nil && ready.Status == core.ConditionFalse && ready.Reason == "":
		// A kubelet gives a reason, and the control plane none.
		u.State, u.Reason = Unknown, "its node does not answer"
	case p.DeletionTimestamp != nil || deadline != nil && *deadline == stopDeadline:
		u.State = Stopping
	case container.Running != nil:
		u.State = Running
	case scheduled.Reason == core.PodReasonUnschedulable:
		u.Reason, u.unplaced = scheduled.Message, true
	case container.Waiting != nil && slices.Contains(pullFailures, container.Waiting.Reason):
		u.Reason, u.unpulled = container.Waiting.Reason+": "+container.Waiting.Message, true
	}
	return u
}

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable"}

func condition(p *core.Pod, kind core.PodConditionType) core.PodCondition {
	if i := slices.IndexFunc(p.Status.Conditions, func(c core.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return p.Status.Conditions[i]
	}
	return core.PodCondition{}
}

// Units lists the units that ref names, job by job. An empty ref names all.
func (c *Cluster) Units(ctx context.Context, ref string) (units []Unit, err error) {
	jobs, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	if ref == "" {
		for _, j := range jobs {
			units = append(units, j.units...)
		}
	} else if _, units, err = c.pick(ctx, jobs, ref); err != nil {
		return nil, err
	}
	c.askRunning(ctx, units)
	return units, nil
}

// Listed leaves out the units that are gone, and returns a note on each job that has some.
func Listed(units []Unit) (listed []Unit, notes []string) {
	var jobs []string
	counts := map[string]int{}
	for _, u := range units {
		if u.State != gone {
			listed = append(listed, u)
			continue
		}
		if counts[u.Job]++; counts[u.Job] == 1 {
			jobs = append(jobs, u.Job)
		}
	}
	for _, job := range jobs {
		notes = append(notes, fmt.Sprintf("the cluster has no pod for %s of %s; \"supervisor kube fetch %[2]s\" asks the nodes", text.Count(counts[job], "unit"), job))
	}
	return listed, notes
}

// askRunning has each running unit's warden say how it is doing. The unit has no part in the answer.
func (c *Cluster) askRunning(ctx context.Context, units []Unit) {
	var asking errgroup.Group
	asking.SetLimit(16)
	for i := range units {
		u := &units[i]
		if u.State != Running || u.ID != "" {
			continue
		}
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			const maxAnswer = 4096
			answer, sink := io.Pipe()
			defer answer.Close()
			go func() { sink.CloseWithError(c.receive(ctx, u.Pod, sink)) }()
			content, err := io.ReadAll(io.LimitReader(answer, maxAnswer))
			var verdict pod.Verdict
			if json.Unmarshal(content, &verdict) == nil {
				u.ID, u.Tally = verdict.Unit, verdict.Tally
			}
			// Only a pod whose unit has yet to start gives a reason.
			if verdict.Reason != "" {
				u.State, u.Reason = Pending, verdict.Reason
			}
			return err
		})
	}
	// A unit that is just starting or ending has nobody to answer for it.
	if asking.Wait() != nil {
		if err := c.require(ctx, execRights); err != nil {
			c.Say(fmt.Sprintf("the findings and tokens of running units are not shown: %v", err))
		}
	}
}
