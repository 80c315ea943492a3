package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"agent-supervisor/cmd/supervisor-kube/internal/home"
	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// FetchOptions say what the cluster may not know.
type FetchOptions struct {
	// Workspace is where changes are staged. If it is empty, they go where the job was sent from, or to the caller's clone.
	Workspace string
	// Image and User are those of the pods that fetch. If Image is empty, both are the job's.
	Image string
	User  int64
}

// Fetch brings home the ended units that ref names. A short-lived pod on each node
// hands them over, so whoever may run pods in a namespace may fetch there, and nobody else.
func (c *Cluster) Fetch(ctx context.Context, dir state.Dir, ref string, o FetchOptions) (_ []home.Arrival, err error) {
	j, units, err := c.find(ctx, ref)
	if _, none := errors.AsType[noUnitError](err); none && len(validation.IsDNS1123Label(ref)) == 0 {
		j = &jobView{name: ref} // The nodes may remember what the cluster has forgotten.
	} else if err != nil {
		return nil, err
	}
	own, findErr := home.Find(dir, c.Namespace, j.name)
	if findErr != nil {
		return nil, findErr
	}
	t := &tour{Cluster: c, dir: dir, job: j.name, like: j.like(own, o), wanted: func(state.Unit) bool { return true }}
	if t.like == nil {
		return nil, fmt.Errorf("%w; if it is a job that was deleted, name its image with --image", err)
	}
	if ref != j.name {
		t.wanted = units[0].is
	}
	if err := c.require(ctx, fetchRights, execRights); err != nil {
		return nil, err
	}
	sent := own != nil || j.record != nil && j.record.Project != nil
	t.submission = own
	unstaged := errors.New("the cluster has no record of its workspace; name a copy of that with --workspace")
	if o.Workspace != "" && (own == nil || !own.IsFrom(o.Workspace)) || own == nil && sent {
		borrowed, borrowErr := c.borrow(ctx, dir, j, o.Workspace)
		switch {
		case borrowErr == nil:
			defer func() { err = errors.Join(err, borrowed.Withdraw()) }()
			t.submission, unstaged = borrowed, errors.New("they are from an earlier version, and only whoever sent the job can fetch them")
		case o.Workspace != "":
			return nil, borrowErr
		default:
			unstaged = fmt.Errorf("%w; fetch again from a clone, or name a copy with --workspace", borrowErr)
		}
	}
	if t.submission != nil {
		t.submission.Chosen = o.Workspace != ""
	}
	err = t.collect(ctx, units, own)
	c.tellOfChanges(t.arrivals, sent, unstaged)
	return t.arrivals, err
}

// is says whether a unit that a node has sent is this one.
func (u Unit) is(sent state.Unit) bool {
	if u.ID != "" {
		return sent.ID == u.ID
	}
	return u.name() == "" || sent.Name == u.name()
}

// like returns a pod like the job's, or nil if nobody knows of one.
func (j *jobView) like(own *home.Submission, o FetchOptions) *core.PodSpec {
	switch {
	case o.Image != "":
		return new(job.Like(o.Image, o.User))
	case j.record != nil:
		return &j.record.Pod
	case j.live != nil:
		return &j.live.Spec.Template.Spec
	case len(j.units) > 0:
		return j.units[0].spec
	case own != nil:
		return &own.Pod
	}
	return nil
}

// borrow readies a workspace other than the one that the job was sent.
func (c *Cluster) borrow(ctx context.Context, dir state.Dir, j *jobView, workspace string) (*home.Submission, error) {
	project := &job.Project{}
	if j.record != nil {
		project = cmp.Or(j.record.Project, project)
	}
	p, err := project.Here(ctx, workspace, c.Say)
	if err != nil {
		return nil, err
	}
	return home.Borrow(dir, p)
}

// collect visits the nodes where the units ran, and searches the others for those that have no pod.
func (t *tour) collect(ctx context.Context, units []Unit, own *home.Submission) error {
	var nodes []string
	var lost []Unit
	unended := 0
	for _, u := range units {
		switch {
		case u.State == gone:
			lost = append(lost, u)
		case !u.over:
			unended++
		}
		if u.started {
			nodes = append(nodes, u.Node)
		}
	}
	if unended > 0 {
		t.Say(fmt.Sprintf("%s has %s yet to end; fetch again later, or stop it", t.job, text.Count(unended, "unit")))
	}
	// A submission that the cluster has no record of has noted its nodes itself.
	if len(units) == 0 && own != nil {
		nodes = own.Nodes
	}
	t.visit(ctx, slices.Compact(slices.Sorted(slices.Values(nodes))))
	var rest string
	if len(lost) > 0 {
		rest = t.search(ctx, func() bool { return len(t.missing(lost)) == 0 })
	} else if len(units) == 0 && len(nodes) == 0 {
		rest = t.search(ctx, func() bool { return false })
	}
	slices.SortFunc(t.arrivals, func(a, b home.Arrival) int {
		return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name), a.Started.Compare(b.Started))
	})
	if t.failure != nil {
		return t.failure
	}
	var err error
	for _, u := range t.missing(units) {
		if u.State == Ended && u.ID != "" {
			err = errors.Join(err, fmt.Errorf("the node %s no longer has the unit %s; the chart's keepBytes and keepFor say how much it keeps", u.Node, u.ID))
		}
	}
	if missing := t.missing(lost); len(missing) > 0 {
		var names []string
		for _, u := range missing {
			names = append(names, cmp.Or(u.name(), u.Job))
		}
		t.Say(fmt.Sprintf("warning: after asking %s, nothing is found of %s: never started, no longer kept, or on a node that took no pod (%s)",
			text.Count(len(t.visited), "node"), text.Cut(strings.Join(names, ", "), 400), rest))
	}
	if err == nil && len(t.arrivals) == 0 {
		err = fmt.Errorf("no unit of %s has left anything to fetch", t.job)
	}
	return err
}

// tellOfChanges says why a unit's changes are not staged. sent says that the job had a workspace to change.
func (c *Cluster) tellOfChanges(arrivals []home.Arrival, sent bool, cause error) {
	left := 0
	for _, a := range arrivals {
		switch {
		case a.Staged:
		case a.HasChanges:
			left++
		case sent:
			c.Say(fmt.Sprintf("warning: %s has no changes to fetch: it never started, or was killed before it could save them", a.ID))
		}
	}
	if left > 0 {
		c.Say(fmt.Sprintf("warning: the changes of %s are not fetched: %v", text.Count(left, "unit"), cause))
	}
}
