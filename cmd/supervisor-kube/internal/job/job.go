// Package job turns a workload into a Job whose pods pass Pod Security "restricted". It needs no cluster.
package job

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

// Container is the name of a pod's one container.
const Container = "unit"

// startAllowance is added to a workload's timeout, to give up a pod that never starts and would hold up the queue.
const startAllowance = 15 * time.Minute

// Placement says how a workload is put on a cluster.
type Placement struct {
	Name, Namespace string
	Source          pod.Source
	Claim, Secret   string
	// Count units run, Parallel of them at once. With Tasks, each has one of those.
	Count, Parallel int32
	Tasks           []string
	// Pieces counts the Secrets that hold the workspace and the profile.
	Pieces int
	// Streamed says that the workspace comes on each pod's input instead.
	Streamed bool
	// Submitter is the cluster's name for who creates the job, if that is known.
	Submitter    string
	User         int64
	NodeSelector map[string]string
}

// Indexed says whether the units have numbers.
func (at Placement) Indexed() bool { return at.Count > 1 || len(at.Tasks) > 0 }

// OwnSecret names the Secret that is made for a job. It owns those with pieces, which go with it.
func OwnSecret(job string) string { return job + ".supervisor" }

// PieceSecret names the Secret with one piece of what a job is sent.
func PieceSecret(job string, piece int) string { return fmt.Sprintf("%s-%d", OwnSecret(job), piece) }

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
	attributes := map[string]string{pod.OrderKey: string(order), pod.ImageKey: w.Policy.Image}
	if w.File != "" {
		attributes[pod.FileKey] = w.File
	}
	if at.Submitter != "" {
		attributes[pod.SubmitterKey] = at.Submitter
	}
	labels := map[string]string{pod.JobLabel: at.Name}
	spec := podSpec(at, w.Policy.Image, attributes)
	spec.Containers[0].Resources.Limits = limits(w.Policy.Limits)
	if timeout := w.Policy.Limits.Timeout; timeout > 0 {
		spec.ActiveDeadlineSeconds = new(int64((timeout + startAllowance).Seconds()))
	}
	addParcel(&spec, at)
	j := &batch.Job{
		TypeMeta:   meta.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: meta.ObjectMeta{Name: at.Name, Namespace: at.Namespace, Labels: labels},
		Spec: batch.JobSpec{
			BackoffLimit: new(int32(0)), PodReplacementPolicy: new(batch.Failed),
			Template: core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
	if at.Indexed() {
		s := &j.Spec
		s.Completions, s.Parallelism, s.CompletionMode = &at.Count, &at.Parallel, new(batch.IndexedCompletion)
		s.BackoffLimit, s.BackoffLimitPerIndex = nil, new(int32(0))
	}
	return j, nil
}

// addParcel has the kubelet bring the workspace and the tasks, to whichever node and however late.
func addParcel(spec *core.PodSpec, at Placement) {
	var sources []core.VolumeProjection
	for i := range at.Pieces {
		sources = append(sources, core.VolumeProjection{Secret: &core.SecretProjection{
			LocalObjectReference: core.LocalObjectReference{Name: PieceSecret(at.Name, i)},
		}})
	}
	if len(at.Tasks) > 0 {
		sources = append(sources, core.VolumeProjection{ConfigMap: &core.ConfigMapProjection{
			LocalObjectReference: core.LocalObjectReference{Name: at.Name}, Items: []core.KeyToPath{{Key: pod.TasksName, Path: pod.TasksName}},
		}})
	}
	if len(sources) == 0 {
		return
	}
	container := &spec.Containers[0]
	container.VolumeMounts = append(container.VolumeMounts, core.VolumeMount{Name: "parcel", MountPath: pod.Parcel, ReadOnly: true})
	spec.Volumes = append(spec.Volumes, core.Volume{Name: "parcel", VolumeSource: core.VolumeSource{Projected: &core.ProjectedVolumeSource{Sources: sources}}})
}

func limits(l policy.Limits) core.ResourceList {
	list := core.ResourceList{}
	if l.Memory > 0 {
		list[core.ResourceMemory] = *resource.NewQuantity(l.Memory+pod.WardenMemory, resource.BinarySI)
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
			Name: Container, Image: image, Command: []string{pod.Program}, Stdin: at.Streamed, StdinOnce: at.Streamed,
			SecurityContext: &core.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}}},
			VolumeMounts:    []core.VolumeMount{{Name: "supervisor", MountPath: pod.Volume, ReadOnly: true}, {Name: "workspace", MountPath: pod.Workspace}},
		}},
		Volumes: []core.Volume{{Name: "supervisor", VolumeSource: core.VolumeSource{CSI: agent}}, {Name: "workspace", VolumeSource: workspace}},
	}
}

// Like describes the pods of a job of which only the image and the user are known.
func Like(image string, user int64) core.PodSpec { return podSpec(Placement{User: user}, image, nil) }

// Fetcher returns a pod that is shown a job's results on the node where it runs. It has the
// image, the user and the choice of nodes of the job's own pods, which are like this one.
func Fetcher(name string, like core.PodSpec) *core.Pod {
	spec := podSpec(Placement{Name: name, Source: pod.Results}, like.Containers[0].Image, nil)
	spec.NodeSelector, spec.ImagePullSecrets = like.NodeSelector, like.ImagePullSecrets
	spec.Tolerations = append(slices.Clone(like.Tolerations), core.Toleration{Key: core.TaintNodeUnschedulable, Operator: core.TolerationOpExists})
	spec.SecurityContext, spec.Containers[0].SecurityContext = like.SecurityContext, like.Containers[0].SecurityContext
	// A namespace with a quota takes no pod without these.
	spec.Containers[0].Resources = core.ResourceRequirements{
		Requests: core.ResourceList{core.ResourceCPU: resource.MustParse("10m"), core.ResourceMemory: resource.MustParse("16Mi")},
		Limits:   limits(policy.Limits{CPUs: 1, Memory: pod.WardenMemory}),
	}
	return &core.Pod{ObjectMeta: meta.ObjectMeta{GenerateName: name + "-fetch-"}, Spec: spec}
}
