// Package job turns a workload into a Job whose pods pass Pod Security "restricted". It needs no cluster.
package job

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

// Container is the name of a pod's one container.
const Container = "unit"

// wardenMemory is added to a workload's limit, since the warden shares it.
const wardenMemory = 64 << 20

// Placement says how a workload is put on a cluster.
type Placement struct {
	Name, Namespace string
	Source          pod.Source
	Claim, Secret   string
	Count           int32
	User            int64
	NodeSelector    map[string]string
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Name makes a unit's name fit a Job, with room for suffixes.
func Name(unit string) string {
	name := notInName.ReplaceAllString(strings.ToLower(unit), "-")
	if name = strings.Trim(name[:min(len(name), 45)], "-"); name == "" {
		return "unit"
	}
	return name
}

// Job returns the Job. A unit is never tried again: it may have acted on the world.
func (w *Workload) Job(at Placement) (*batch.Job, error) {
	order, err := json.Marshal(w.Order)
	if err != nil {
		return nil, err
	}
	attributes := map[string]string{pod.OrderKey: string(order)}
	if w.File != "" {
		attributes[pod.FileKey] = w.File
	}
	labels := map[string]string{pod.JobLabel: at.Name}
	spec := podSpec(at, w.Policy.Image, attributes)
	spec.Containers[0].Resources.Limits = limits(w.Policy.Limits)
	j := &batch.Job{
		TypeMeta:   meta.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: meta.ObjectMeta{Name: at.Name, Namespace: at.Namespace, Labels: labels},
		Spec: batch.JobSpec{
			BackoffLimit: new(int32(0)), PodReplacementPolicy: new(batch.Failed),
			Template: core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
	if at.Count > 1 {
		s := &j.Spec
		s.Completions, s.Parallelism, s.CompletionMode = &at.Count, &at.Count, new(batch.IndexedCompletion)
		s.BackoffLimit, s.BackoffLimitPerIndex = nil, new(int32(0))
	}
	return j, nil
}

func limits(l policy.Limits) core.ResourceList {
	list := core.ResourceList{}
	if l.Memory > 0 {
		list[core.ResourceMemory] = *resource.NewQuantity(l.Memory+wardenMemory, resource.BinarySI)
	}
	if l.CPUs > 0 {
		list[core.ResourceCPU] = *resource.NewMilliQuantity(max(int64(l.CPUs*1000), 1), resource.DecimalSI)
	}
	return list
}

func podSpec(at Placement, image string, attributes map[string]string) core.PodSpec {
	agent := &core.CSIVolumeSource{Driver: pod.Driver, ReadOnly: new(true), VolumeAttributes: map[string]string{
		pod.SourceKey: string(at.Source), pod.JobKey: at.Name,
	}}
	maps.Copy(agent.VolumeAttributes, attributes)
	if at.Secret != "" {
		agent.NodePublishSecretRef = &core.LocalObjectReference{Name: at.Secret}
	}
	security := &core.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: &at.User, RunAsGroup: &at.User,
		SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
	}
	workspace := core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{}}
	if at.Source == pod.Claim {
		workspace = core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: at.Claim}}
		security.FSGroup, security.FSGroupChangePolicy = &at.User, new(core.FSGroupChangeOnRootMismatch)
	}
	return core.PodSpec{
		RestartPolicy: core.RestartPolicyNever, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		SecurityContext: security, NodeSelector: at.NodeSelector,
		Containers: []core.Container{{
			Name: Container, Image: image, Command: []string{pod.Program}, Stdin: at.Source == pod.Sent, StdinOnce: at.Source == pod.Sent,
			SecurityContext: &core.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}}},
			VolumeMounts:    []core.VolumeMount{{Name: "supervisor", MountPath: pod.Volume, ReadOnly: true}, {Name: "workspace", MountPath: pod.Workspace}},
		}},
		Volumes: []core.Volume{{Name: "supervisor", VolumeSource: core.VolumeSource{CSI: agent}}, {Name: "workspace", VolumeSource: workspace}},
	}
}

// Fetcher returns a pod that is shown a job's results on one node. It has the
// image and the user of the job's own pods, which are like this one.
func Fetcher(name, node string, like core.PodSpec) *core.Pod {
	spec := podSpec(Placement{Name: name, Source: pod.Results}, like.Containers[0].Image, nil)
	spec.NodeName, spec.Tolerations, spec.ImagePullSecrets = node, like.Tolerations, like.ImagePullSecrets
	spec.SecurityContext, spec.Containers[0].SecurityContext = like.SecurityContext, like.Containers[0].SecurityContext
	// A namespace with a quota takes no pod without these.
	spec.Containers[0].Resources = core.ResourceRequirements{
		Requests: core.ResourceList{core.ResourceCPU: resource.MustParse("10m"), core.ResourceMemory: resource.MustParse("16Mi")},
		Limits:   limits(policy.Limits{CPUs: 1, Memory: wardenMemory}),
	}
	return &core.Pod{ObjectMeta: meta.ObjectMeta{GenerateName: name + "-fetch-"}, Spec: spec}
}
