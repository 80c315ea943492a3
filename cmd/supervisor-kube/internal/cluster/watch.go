package cluster

import (
	"context"
	"fmt"
	"net/http"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

// outage is how long the API server may be away before a wait gives up.
const outage = 5 * time.Minute

// watcher keeps a view of some pods. It remembers those that were deleted, as they were last.
type watcher struct {
	*Cluster
	// by is "labelSelector" or "fieldSelector".
	by, selector string
	pods         map[string]*core.Pod
	deleted      map[string]bool
	// step gets the pods after each change, and every second. It says when the wait is over.
	step func(units []Unit) (done bool, err error)

	told      map[string]bool
	explained time.Time
}

func (c *Cluster) watch(ctx context.Context, by, selector string, step func([]Unit) (bool, error)) error {
	w := &watcher{
		Cluster: c, by: by, selector: selector, step: step,
		pods: map[string]*core.Pod{}, deleted: map[string]bool{}, told: map[string]bool{}, explained: time.Now(),
	}
	for answered := time.Now(); ; {
		changes, err := w.open(ctx)
		if err == nil {
			if done, err := w.follow(ctx, changes); done || err != nil {
				return err
			}
			answered = time.Now()
		} else if apierrors.IsForbidden(err) || time.Since(answered) > outage {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

// watchJob also tells step whether the job has more pods to make.
func (c *Cluster) watchJob(ctx context.Context, name string, count int, step func(units []Unit, more bool) (bool, error)) error {
	checked, ended := time.Now(), false
	return c.watch(ctx, "labelSelector", selector(name), func(units []Unit) (bool, error) {
		if len(units) < count && time.Since(checked) > 2*time.Second {
			checked = time.Now()
			var j batch.Job
			err := c.request(http.MethodGet, "jobs").Name(name).Do(ctx).Into(&j)
			ended = apierrors.IsNotFound(err) || err == nil && finished(&j)
		}
		return step(units, len(units) < count && !ended)
	})
}

func (w *watcher) open(ctx context.Context) (watch.Interface, error) {
	var list core.PodList
	if err := w.request(http.MethodGet, "pods").Param(w.by, w.selector).Do(ctx).Into(&list); err != nil {
		return nil, err
	}
	for name := range w.pods {
		w.deleted[name] = true
	}
	for i, p := range list.Items {
		w.pods[p.Name], w.deleted[p.Name] = &list.Items[i], false
	}
	return w.request(http.MethodGet, "pods").Param(w.by, w.selector).Param("watch", "true").Param("resourceVersion", list.ResourceVersion).Watch(ctx)
}

// follow returns false if the watch has to be opened again.
func (w *watcher) follow(ctx context.Context, changes watch.Interface) (done bool, err error) {
	defer changes.Stop()
	for tick := time.Tick(time.Second); ; {
		var units []Unit
		for name, p := range w.pods {
			u := unitOf(p, time.Now())
			if w.deleted[name] && !u.over {
				u.State, u.Reason, u.over = Unknown, "its pod was deleted before it gave a verdict", true
				if !u.started {
					u.State, u.Reason = Cancelled, ""
				}
			}
			units = append(units, u)
		}
		if done, err := w.step(units); done || err != nil {
			return done, err
		}
		w.explain(ctx, units)
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-tick:
		case change := <-changes.ResultChan():
			p, ok := change.Object.(*core.Pod)
			if !ok {
				return false, nil
			}
			w.pods[p.Name], w.deleted[p.Name] = p, change.Type == watch.Deleted
		}
	}
}

// explain now and then passes on the cluster's warnings about one pod that has not started, or whose node is silent.
func (w *watcher) explain(ctx context.Context, units []Unit) {
	if time.Since(w.explained) < 5*time.Second {
		return
	}
	w.explained = time.Now()
	for _, u := range units {
		if u.State == Unknown && !u.over {
			w.tell(u.Pod + ": " + u.Reason)
		}
		if u.State != Pending {
			continue
		}
		for _, warning := range w.warnings(ctx, u.Pod) {
			w.tell(fmt.Sprintf("waiting for %s: %s", u.Pod, warning))
		}
		return
	}
}

// warnings returns the cluster's about a pod or a Job. Whoever may not read events just does without.
func (c *Cluster) warnings(ctx context.Context, name string) (messages []string) {
	var events core.EventList
	_ = c.request(http.MethodGet, "events").Param("fieldSelector", "type=Warning,involvedObject.name="+name).Do(ctx).Into(&events)
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages
}

func (w *watcher) tell(message string) {
	if !w.told[message] {
		w.told[message] = true
		w.Say(message)
	}
}
