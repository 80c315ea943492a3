package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/state"
)

// jobView is what the cluster has of one job: any of its Job, its record and its pods.
type jobView struct {
	name    string
	created time.Time
	live    *batch.Job
	record  *job.Record
	// recordMeta is that of the record's ConfigMap.
	recordMeta meta.ObjectMeta
	units      []Unit
}

func selector(job string) string {
	if job == "" {
		return pod.JobLabel
	}
	return pod.JobLabel + "=" + job
}

func (c *Cluster) list(ctx context.Context, resource string, into runtime.Object) error {
	return c.request(http.MethodGet, resource).Param("labelSelector", selector("")).Do(ctx).Into(into)
}

// survey lists the namespace's jobs, oldest first, and deletes the Secrets that none of their pods needs any more.
func (c *Cluster) survey(ctx context.Context) ([]*jobView, error) {
	// The pods come last, so that none is missed which a Job counts as finished.
	var live batch.JobList
	var records core.ConfigMapList
	var pods core.PodList
	if err := c.list(ctx, "jobs", &live); err != nil {
		return nil, err
	}
	if err := c.list(ctx, "configmaps", &records); err != nil {
		return nil, err
	}
	if err := c.list(ctx, "pods", &pods); err != nil {
		return nil, err
	}
	jobs := assemble(live.Items, records.Items, pods.Items, c.Say)
	for _, j := range jobs {
		if !j.hasSpareSecrets(time.Now()) {
			continue
		}
		// Whoever may only look leaves it to the next.
		if unlessGone(c.request(http.MethodDelete, "secrets").Name(job.OwnSecret(j.name)).Do(ctx).Error()) == nil {
			_ = c.patch(ctx, "configmaps", j.recordMeta.Name, annotation(job.ReleasedAnnotation, "true"))
		}
	}
	return jobs, nil
}

// hasSpareSecrets says that a job may still have Secrets, and that no pod will need them.
func (j *jobView) hasSpareSecrets(now time.Time) bool {
	// Until then, a record with no Job may be that of a submission under way.
	const submitting = time.Hour
	if j.record == nil || j.recordMeta.Annotations[job.ReleasedAnnotation] != "" || slices.ContainsFunc(j.units, Unit.waits) {
		return false
	}
	return j.live != nil || now.Sub(j.recordMeta.CreationTimestamp.Time) > submitting
}

func assemble(live []batch.Job, records []core.ConfigMap, pods []core.Pod, say func(string)) []*jobView {
	byName := map[string]*jobView{}
	of := func(m meta.ObjectMeta) *jobView {
		name := m.Labels[pod.JobLabel]
		if byName[name] == nil {
			byName[name] = &jobView{name: name, created: m.CreationTimestamp.Time}
		}
		return byName[name]
	}
	for i := range live {
		of(live[i].ObjectMeta).live = &live[i]
	}
	for i := range records {
		record, err := job.ReadRecord(&records[i])
		if err != nil {
			say("warning: " + err.Error())
			continue
		}
		j := of(records[i].ObjectMeta)
		j.record, j.recordMeta = record, records[i].ObjectMeta
	}
	for i := range pods {
		j := of(pods[i].ObjectMeta)
		j.units = append(j.units, unitOf(&pods[i], time.Now()))
	}
	for _, j := range byName {
		j.complete()
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *jobView) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.name, b.name)) })
}

// count is 0 for a job of which only pods are left.
func (j *jobView) count() int {
	switch {
	case j.record != nil:
		return int(j.record.Count)
	case j.live == nil:
		return 0
	case j.live.Spec.Completions == nil:
		return 1
	}
	return min(int(*j.live.Spec.Completions), pod.MaxUnits)
}

// number is a unit's place in its job.
func (u Unit) number() int {
	n, _ := strconv.Atoi(u.Index) // The only unit of a job has no index.
	return n
}

// complete adds the units that have no pod, and gives each its task.
func (j *jobView) complete() {
	record := cmp.Or(j.record, &job.Record{})
	hasPod, cancelled := map[int]bool{}, map[int]bool{}
	for _, u := range j.units {
		hasPod[u.number()] = true
	}
	for _, n := range record.Cancelled {
		cancelled[n] = true
	}
	for n := range j.count() {
		if hasPod[n] {
			continue
		}
		u := Unit{Job: j.name, Created: j.created, State: gone, over: true}
		if j.count() > 1 || len(record.Tasks) > 0 {
			u.Index = strconv.Itoa(n)
		}
		if j.live != nil && !finished(j.live) && !settled(j.live.Status, n) {
			u.State, u.over = Queued, false
		}
		j.units = append(j.units, u)
	}
	for i := range j.units {
		u := &j.units[i]
		if n := u.number(); n >= 0 && n < len(record.Tasks) {
			u.Task = record.Tasks[n]
		}
		if cancelled[u.number()] && !u.started {
			u.State, u.Reason, u.over = Cancelled, "", true
		}
	}
	slices.SortStableFunc(j.units, func(a, b Unit) int { return cmp.Or(a.number()-b.number(), a.Created.Compare(b.Created)) })
}

// finished says that a Job makes no more pods.
func finished(j *batch.Job) bool {
	return j.DeletionTimestamp != nil || slices.ContainsFunc(j.Status.Conditions, func(c batch.JobCondition) bool {
		return c.Status == core.ConditionTrue && c.Type != batch.JobSuspended
	})
}

// settled says that a Job has had the pod of an index. It lists those as in "1,3-5".
func settled(status batch.JobStatus, index int) bool {
	for span := range strings.SplitSeq(status.CompletedIndexes+","+*cmp.Or(status.FailedIndexes, new("")), ",") {
		first, last, _ := strings.Cut(span, "-")
		from, err := strconv.Atoi(first)
		to, _ := strconv.Atoi(last)
		if err == nil && from <= index && index <= max(from, to) {
			return true
		}
	}
	return false
}

// noUnitError is for a name that fits nothing in the cluster.
type noUnitError struct{ error }

// find returns the job that ref names, with all its units, or the job of the one unit that ref names.
func (c *Cluster) find(ctx context.Context, ref string) (*jobView, []Unit, error) {
	jobs, err := c.survey(ctx)
	if err != nil {
		return nil, nil, err
	}
	return c.pick(ctx, jobs, ref)
}

func (c *Cluster) pick(ctx context.Context, jobs []*jobView, ref string) (*jobView, []Unit, error) {
	// Only its warden knows the ID of a unit that runs.
	if fits := matches(jobs, ref); len(fits) == 0 && state.IsID(ref) {
		for _, j := range jobs {
			c.askRunning(ctx, j.units)
		}
	}
	fits := matches(jobs, ref)
	if len(fits) == 1 {
		return fits[0].job, fits[0].units, nil
	}
	var names []string
	for _, fit := range fits {
		names = append(names, fit.label)
	}
	if len(fits) > 1 {
		return nil, nil, fmt.Errorf("%q fits several: %s; name a unit by its pod or its ID", ref, strings.Join(names, ", "))
	}
	for _, j := range jobs {
		if strings.HasPrefix(j.name, ref+"-") {
			names = append(names, j.name)
		}
	}
	hint := `"supervisor kube ps --all" lists them`
	if len(names) > 0 {
		hint = "these jobs begin with it: " + strings.Join(names, ", ")
	}
	return nil, nil, noUnitError{fmt.Errorf("no job, pod or unit %q in the namespace %s; %s", ref, c.Namespace, hint)}
}

// match is one meaning of a name.
type match struct {
	job   *jobView
	units []Unit
	label string
}

func matches(jobs []*jobView, ref string) (all []match) {
	for _, j := range jobs {
		if j.name == ref {
			all = append(all, match{j, slices.Clone(j.units), "the job " + j.name})
			continue
		}
		for _, u := range j.units {
			if ref != "" && slices.Contains([]string{u.Pod, u.ID, u.name()}, ref) {
				all = append(all, match{j, []Unit{u}, fmt.Sprintf("the unit %s of %s", cmp.Or(u.Pod, u.Index), j.name)})
			}
		}
	}
	return all
}
