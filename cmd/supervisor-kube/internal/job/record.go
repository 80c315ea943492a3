package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/state"
)

const (
	recordVersion = 1
	recordKey     = "record"
	// CancelledAnnotation is on a record, and lists in JSON the units that were stopped before they started.
	CancelledAnnotation = "agent-supervisor/cancelled"
	// ReleasedAnnotation is on a record once the job's Secrets have been deleted.
	ReleasedAnnotation = "agent-supervisor/released"
)

// Record is what anyone needs to list and fetch a job. It is a ConfigMap of the job's name, which outlives the Job.
type Record struct {
	V     int   `json:"v"`
	Count int32 `json:"count"`
	// Pod is like the job's, without their volumes.
	Pod core.PodSpec `json:"pod"`
	// Project is nil unless the job was sent a workspace.
	Project *Project `json:"project,omitempty"`

	Tasks     []string `json:"-"`
	Cancelled []int    `json:"-"`
}

// NewRecord returns that of a Job, as a ConfigMap.
func NewRecord(j *batch.Job, at Placement, project *Project) (*core.ConfigMap, error) {
	r := Record{V: recordVersion, Count: at.Count, Pod: j.Spec.Template.Spec, Project: project}
	r.Pod.Volumes = nil
	content, err := json.Marshal(r)
	return &core.ConfigMap{
		TypeMeta:   meta.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: meta.ObjectMeta{Name: j.Name, Namespace: j.Namespace, Labels: j.Labels},
		Immutable:  new(true),
		Data:       map[string]string{recordKey: string(content), pod.TasksName: strings.Join(at.Tasks, "\n")},
	}, err
}

// ReadRecord checks what it reads, since anyone in the namespace may have written it.
func ReadRecord(m *core.ConfigMap) (*Record, error) {
	r, name := &Record{}, "the ConfigMap "+m.Name
	err := json.Unmarshal([]byte(m.Data[recordKey]), r)
	if err == nil && r.V != recordVersion {
		return nil, state.CheckVersion(name, r.V, recordVersion)
	}
	if cancelled := m.Annotations[CancelledAnnotation]; err == nil && cancelled != "" {
		err = json.Unmarshal([]byte(cancelled), &r.Cancelled)
	}
	if tasks := m.Data[pod.TasksName]; err == nil && tasks != "" {
		r.Tasks, err = pod.ReadTasks(strings.NewReader(tasks))
	}
	if err == nil && (len(r.Pod.Containers) == 0 || r.Count < 1 || r.Count > pod.MaxUnits) {
		err = errors.New("it describes no job")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return r, nil
}
