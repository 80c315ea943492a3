package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"agent-supervisor/cmd/supervisor-kube/internal/home"
	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/internal/state"
)

const (
	// nodePatience bounds the wait for a node to start a pod.
	nodePatience = 2 * time.Minute
	// quotaPatience is the time that a quota is given to notice a pod that has ended.
	quotaPatience = 5 * time.Second
	nodesAtOnce   = 8
)

// tour takes one job's results from node after node.
type tour struct {
	*Cluster
	dir        state.Dir
	job        string
	like       *core.PodSpec
	wanted     func(state.Unit) bool
	submission *home.Submission
	visited    []string
	// fetchers counts the tour's own pods, which take room in a quota.
	fetchers atomic.Int32

	mu       sync.Mutex
	arrivals []home.Arrival
	failure  error
}

func (t *tour) note(arrivals []home.Arrival, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.arrivals, t.failure = append(t.arrivals, arrivals...), errors.Join(t.failure, err)
}

// missing returns the units that have not arrived.
func (t *tour) missing(units []Unit) []Unit {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(units), func(u Unit) bool {
		return slices.ContainsFunc(t.arrivals, func(a home.Arrival) bool { return u.is(a.Unit) })
	})
}

func (t *tour) visit(ctx context.Context, nodes []string) {
	var fetching errgroup.Group
	fetching.SetLimit(nodesAtOnce)
	for _, node := range nodes {
		fetcher := job.Fetcher(t.job, *t.like)
		fetcher.Spec.NodeName, fetcher.Spec.NodeSelector = node, nil
		if err := t.create(ctx, fetcher); err != nil {
			t.note(nil, err)
			break
		}
		t.visited = append(t.visited, node)
		fetching.Go(func() error { return t.fetch(ctx, fetcher.Name, node) })
	}
	_ = fetching.Wait() // Each node's error is noted.
}

// search has the scheduler find the nodes that the job could have run on, one after another, which needs no
// right to list them. If it runs out of nodes before it is done, it returns the scheduler's words on the rest.
func (t *tour) search(ctx context.Context, done func() bool) (rest string) {
	var fetching errgroup.Group
	defer fetching.Wait() //nolint:errcheck // each node's error is noted
	fetching.SetLimit(nodesAtOnce)
	for !done() {
		fetcher := job.Fetcher(t.job, *t.like)
		fetcher.Spec.Affinity = awayFrom(t.visited)
		if err := t.create(ctx, fetcher); err != nil {
			t.note(nil, err)
			break
		}
		u, err := t.await(ctx, fetcher.Name, func(u Unit) bool { return u.Node != "" || u.unplaced })
		if err != nil || u.Node == "" {
			t.dismiss(ctx, fetcher.Name)
			t.note(nil, err)
			return u.Reason
		}
		t.visited = append(t.visited, u.Node)
		fetching.Go(func() error { return t.fetch(ctx, fetcher.Name, u.Node) })
	}
	return ""
}

func awayFrom(nodes []string) *core.Affinity {
	if len(nodes) == 0 {
		return nil
	}
	var others core.NodeSelectorTerm
	for _, node := range nodes {
		others.MatchFields = append(others.MatchFields, core.NodeSelectorRequirement{Key: "metadata.name", Operator: core.NodeSelectorOpNotIn, Values: []string{node}})
	}
	required := &core.NodeSelector{NodeSelectorTerms: []core.NodeSelectorTerm{others}}
	return &core.Affinity{NodeAffinity: &core.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
}

// create waits for the room that the tour's other pods will make.
func (t *tour) create(ctx context.Context, fetcher *core.Pod) error {
	for since := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		err := t.request(http.MethodPost, "pods").Body(fetcher).Do(ctx).Into(fetcher)
		switch {
		case err == nil:
			t.fetchers.Add(1)
			return nil
		case !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "exceeded quota"):
			return err
		case t.fetchers.Load() > 0:
			since = time.Now()
		case time.Since(since) > quotaPatience:
			return fmt.Errorf("fetching takes one small pod, and the namespace's quota has no room for it; the results stay on their nodes, "+
				"so fetch again when a unit has ended, make room with \"supervisor kube stop\", or have the quota raised: %w", err)
		}
	}
}

// dismiss gives a fetcher no time to end in, so that its room is free at once.
func (t *tour) dismiss(ctx context.Context, name string) {
	defer t.fetchers.Add(-1)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := t.pod(http.MethodDelete, name).Param("gracePeriodSeconds", "0").Do(ctx).Error(); unlessGone(err) != nil {
		t.Say(fmt.Sprintf("warning: cannot delete the pod %s: %v", name, err))
	}
}

func (t *tour) await(ctx context.Context, name string, ready func(Unit) bool) (u Unit, err error) {
	ctx, cancel := context.WithTimeout(ctx, nodePatience)
	defer cancel()
	err = t.watch(ctx, "fieldSelector", "metadata.name="+name, func(units []Unit) (bool, error) {
		if len(units) == 0 {
			return false, nil
		}
		switch u = units[0]; {
		case u.unpulled:
			return true, fmt.Errorf("%s; --image names another", u.Reason)
		case u.over:
			return true, errors.New(cmp.Or(u.Reason, "it was deleted"))
		}
		return ready(u), nil
	})
	if err != nil {
		return u, fmt.Errorf("the pod %s did not start: %w", name, err)
	}
	return u, nil
}

func (t *tour) fetch(ctx context.Context, name, node string) error {
	defer t.dismiss(ctx, name)
	arrivals, err := t.take(ctx, name)
	if err != nil {
		err = fmt.Errorf("cannot fetch from the node %s: %w", node, err)
	}
	t.note(arrivals, err)
	return err
}

func (t *tour) take(ctx context.Context, name string) ([]home.Arrival, error) {
	if _, err := t.await(ctx, name, func(u Unit) bool { return u.started }); err != nil {
		return nil, err
	}
	results, sink := io.Pipe()
	var sending errgroup.Group
	sending.Go(func() error {
		err := t.receive(ctx, name, sink)
		sink.CloseWithError(err)
		return err
	})
	arrivals, err := home.Receive(t.dir, results, t.wanted, t.submission)
	_, _ = io.Copy(io.Discard, results) // The sender's error says what went wrong.
	return arrivals, cmp.Or(sending.Wait(), err)
}
