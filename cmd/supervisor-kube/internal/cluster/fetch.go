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
	"time"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"

	"agent-supervisor/cmd/supervisor-kube/internal/home"
	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/state"
)

// nodePatience bounds the wait for a node to start the pod that fetches from it.
const nodePatience = 2 * time.Minute

// Fetch brings home all ended units of the job that ref names. A short-lived pod on
// each node hands them over, so whoever may run pods in a namespace may fetch there, and nobody else.
func (c *Cluster) Fetch(ctx context.Context, dir state.Dir, ref string) ([]home.Arrival, error) {
	units, err := c.Units(ctx, ref)
	if err != nil {
		return nil, err
	}
	name, like := ref, core.PodSpec{}
	var nodes []string
	for _, u := range units {
		name, like = u.Job, u.spec
		if u.Node != "" {
			nodes = append(nodes, u.Node)
		}
		if !u.over {
			c.Say(fmt.Sprintf("%s has not ended; fetch it later, or stop it", u.Pod))
		}
	}
	if strings.Contains(name, "/") {
		return nil, c.errNoUnit(ref)
	}
	submission, err := home.Find(dir, c.Namespace, name)
	if err != nil {
		return nil, err
	}
	if submission != nil {
		like, nodes = submission.Pod, append(nodes, submission.Nodes...)
	}
	if len(like.Containers) == 0 || ref == "" {
		return nil, c.errNoUnit(ref)
	}
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	arrivals, failures := make([][]home.Arrival, len(nodes)), make([]error, len(nodes))
	var fetching errgroup.Group
	fetching.SetLimit(8)
	for i, node := range nodes {
		fetching.Go(func() error {
			var err error
			if arrivals[i], err = c.fetchFrom(ctx, dir, job.Fetcher(name, node, like), submission); err != nil {
				failures[i] = fmt.Errorf("cannot fetch from the node %s: %w", node, err)
			}
			return nil
		})
	}
	_ = fetching.Wait() // Each node's error is among the failures.
	all, err := slices.Concat(arrivals...), errors.Join(failures...)
	for _, u := range units {
		if err == nil && u.ID != "" && !slices.ContainsFunc(all, func(a home.Arrival) bool { return a.ID == u.ID }) {
			err = fmt.Errorf("the node %s no longer has the unit %s; the chart's keepBytes and keepFor say how much it keeps", u.Node, u.ID)
		}
	}
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("no unit of %s has left anything to fetch", name)
	}
	return all, err
}

func (c *Cluster) fetchFrom(ctx context.Context, dir state.Dir, fetcher *core.Pod, s *home.Submission) ([]home.Arrival, error) {
	if err := c.request(http.MethodPost, "pods").Body(fetcher).Do(ctx).Into(fetcher); err != nil {
		return nil, err
	}
	defer c.remove(ctx, "pods", fetcher.Name)
	starting, cancel := context.WithTimeout(ctx, nodePatience)
	defer cancel()
	err := c.watch(starting, "fieldSelector", "metadata.name="+fetcher.Name, func(units []Unit) (bool, error) {
		if len(units) > 0 && units[0].over {
			return true, errors.New(units[0].Reason)
		}
		return len(units) > 0 && units[0].started, nil
	})
	if err != nil {
		return nil, fmt.Errorf("the pod %s did not start: %w", fetcher.Name, err)
	}
	to := c.pod(http.MethodPost, fetcher.Name).SubResource("exec").Param("container", job.Container).
		Param("command", pod.Program).Param("command", "send").Param("stdout", "true").URL()
	results, sink := io.Pipe()
	var sending errgroup.Group
	sending.Go(func() error {
		err := c.stream(ctx, to, remotecommand.StreamOptions{Stdout: sink})
		sink.CloseWithError(err)
		return err
	})
	arrivals, err := home.Receive(dir, results, s)
	_, _ = io.Copy(io.Discard, results) // The sender's error says what went wrong.
	return arrivals, cmp.Or(sending.Wait(), err)
}
