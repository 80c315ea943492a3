package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
)

func of(job, name, index string) meta.ObjectMeta {
	return meta.ObjectMeta{Name: name, Labels: map[string]string{pod.JobLabel: job}, Annotations: map[string]string{batch.JobCompletionIndexAnnotation: index}}
}

func TestEachTaskHasARow(t *testing.T) {
	content, err := os.ReadFile("testdata/v1/record.yaml")
	var record core.ConfigMap
	if err != nil || yaml.Unmarshal(content, &record) != nil {
		t.Fatal(err)
	}
	pods := []core.Pod{{ObjectMeta: of("fix", "fix-3-abcde", "3")}}
	live := batch.Job{ObjectMeta: of("fix", "fix", ""), Status: batch.JobStatus{CompletedIndexes: "0-1", FailedIndexes: new("2")}}
	for want, jobs := range map[string][]batch.Job{
		"a gone, b gone, c gone, d pending, e queued, f cancelled": {live},
		"a gone, b gone, c gone, d pending, e gone, f cancelled":   nil,
	} {
		var rows []string
		for _, u := range assemble(jobs, []core.ConfigMap{record}, pods, func(message string) { t.Error(message) })[0].units {
			rows = append(rows, fmt.Sprint(u.Task, " ", u.State))
		}
		if got := strings.Join(rows, ", "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSecretsGoOnceNoPodCanNeedThem(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		live     *batch.Job
		unit     Unit
		age      time.Duration
		released string
		want     bool
	}{
		"started":           {live: &batch.Job{}, unit: Unit{started: true}, want: true},
		"queued for long":   {live: &batch.Job{}, age: 48 * time.Hour},
		"released":          {live: &batch.Job{}, unit: Unit{started: true}, released: "true"},
		"being submitted":   {unit: Unit{over: true}, age: time.Minute},
		"submitter killed":  {unit: Unit{over: true}, age: 2 * time.Hour, want: true},
		"orphan that waits": {age: 2 * time.Hour},
	} {
		j := jobView{live: c.live, record: &job.Record{}, units: []Unit{c.unit}, recordMeta: meta.ObjectMeta{
			CreationTimestamp: meta.NewTime(now.Add(-c.age)), Annotations: map[string]string{job.ReleasedAnnotation: c.released},
		}}
		if got := j.hasSpareSecrets(now); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestANameThatFitsSeveralIsRefused(t *testing.T) {
	pods := []core.Pod{{ObjectMeta: of("fix", "fix-0-aaaaa", "0")}, {ObjectMeta: of("fix", "fix-1-bbbbb", "1")}, {ObjectMeta: of("fix-1", "fix-1-ccccc", "")}}
	jobs := assemble(nil, nil, pods, nil)
	for ref, want := range map[string]string{
		"fix": "2 units of fix", "fix-0": "1 units of fix", "fix-1-ccccc": "1 units of fix-1",
		"fix-1": "fits several: the unit fix-1-bbbbb of fix, the job fix-1", "": "no job",
	} {
		j, units, err := (&Cluster{}).pick(t.Context(), jobs, ref)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%d units of %s", len(units), j.name)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", ref, got, want)
		}
	}
}
