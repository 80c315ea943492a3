// Package pod is what the client, the node agent and the processes in a
// supervised pod agree on: its paths, its order and its messages.
package pod

import (
	"fmt"
	"slices"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/policy"
)

// Driver is the name of the node agent as a CSI driver.
const Driver = "agent-supervisor.csi"

// Paths in the pod's container.
const (
	// Volume is where the agent's volume is mounted.
	Volume = "/run/supervisor"
	// Program is the container's command.
	Program = Volume + "/" + ProgramName
	// Parcel is where the kubelet puts what the job was sent. The unit does not see it.
	Parcel = "/run/parcel"
	// Workspace is where the workspace's volume is mounted, and also the unit's path for it.
	Workspace = "/workspace"
	// Tree is the workspace, unless that is a claim. An empty volume's own top is root's, which git distrusts.
	Tree = Workspace + "/tree"
)

// The names in Parcel. A stream is in several pieces.
const (
	WorkspaceStream = "workspace"
	ProfileStream   = "profile"
	TasksName       = "tasks"
)

// TallySocket is where a warden says how its unit is doing. It is in the pod's network, which the unit's is not.
const TallySocket = "@agent-supervisor/tally"

// The names in the agent's volume.
const (
	ProgramName = "pod"
	SocketName  = "agent"
	SourceName  = "source"
	ResultsName = "results"
)

// The attributes of the agent's volume.
const (
	SourceKey = "source"
	JobKey    = "job"
	OrderKey  = "order"
	FileKey   = "workloadFile"
	// These two are in the chart's admission policies too.
	SubmitterKey = "submitter"
	ImageKey     = "image"
)

// JobLabel is on a supervised Job and its pods, and holds the name by which they are fetched.
const JobLabel = "agent-supervisor/job"

// Source says where a pod's workspace comes from.
type Source string

// The sources.
const (
	Sent  Source = "sent"
	Claim Source = "claim"
	Empty Source = "empty"
	// Results marks a pod that runs no unit, and only hands over what earlier ones left on its node.
	Results Source = "results"
)

// The names that a run has among its results, beside the files of its log.
const (
	UnitName    = "unit.json"
	KeyName     = "audit.pub"
	ChangesName = "changes.tar"
	// BaseName says what the changed paths held before.
	BaseName = "base.json"
	// ScreeningName says where the changes hold secrets.
	ScreeningName   = "screening.jsonl"
	TranscriptsName = "transcripts.tar"
)

// LogNames are the files of a unit's log.
var LogNames = []string{logfile.RecordsName, logfile.SealName, logfile.OutputName, logfile.ActivityName}

// WardenMemory is added to a workload's limit, since the warden shares it.
const WardenMemory = 64 << 20

// Refused is the exit status when the supervisor refuses or fails.
const Refused = 125

// Word is what the container's first process tells the warden. The first has
// its environment and its task, and carries its stdout and stderr. Any later one asks for a stop.
type Word struct {
	Env  []string
	Task string
}

// Tally is what a unit's log comes to so far.
type Tally struct {
	// Level is that of the most serious finding, or "clean".
	Level    string `json:"level"`
	Findings int    `json:"findings"`
	Tokens   uint64 `json:"tokens"`
}

// Verdict is the answer, and becomes the container's termination message. It holds nothing that the unit chose but its status.
type Verdict struct {
	V      int    `json:"v"`
	Unit   string `json:"unit,omitempty"`
	Status int    `json:"status"`
	Reason string `json:"reason"`
	// Tally is nil if the log could not be read.
	Tally *Tally `json:"tally,omitempty"`
	// Refusal is the node agent's, when it starts no warden.
	Refusal string `json:"-"`
}

// Check refuses a policy that cannot run in a pod. The client calls it to save
// a round trip, and the warden because the client may be anything.
func Check(p *policy.Policy) error {
	for _, c := range []struct {
		applies            bool
		key, what, instead string
	}{
		{p.Image == policy.HostImage, "image", "the host's programs", "name an image that the cluster can pull, with --image or \"image\""},
		{len(p.Mounts) > 0, "mounts", "a mount of a host path", "put those files in the image or the workspace"},
		{len(p.Devices) > 0, "devices", "a device of the host", "remove \"devices\""},
		{p.Network.Mode == policy.HostNetwork, "network.mode", "the host's network", "list what it needs with --allow-host"},
		{len(p.Network.Publish) > 0, "network.publish", "a published port", "remove \"publish\""},
		{len(p.Services) > 0, "services", "services", "remove \"services\" and \"compose\", and start what it needs in its own command"},
		{len(p.Setup) > 0, "setup", "a setup command", "remove \"setup\", and put that step in its image or its command"},
		{p.Network.Ask, "network.ask", "someone to ask for a host", "remove \"ask\", and list its hosts with --allow-host"},
		{len(p.Seccomp.Allow) > 0, "seccomp.allow", "more system calls than the default", "remove \"seccomp.allow\""},
		{slices.ContainsFunc(p.Secrets, func(s policy.Secret) bool { return s.Env == "" }), "secrets.file", "a secret that is only a file", "give it an \"env\" too"},
		{p.Sign, "git.sign", "its commits signed", "remove --sign or \"git.sign\", since your key stays here, and sign them when they have come home"},
		{slices.ContainsFunc(p.Credentials, needsSettings), "credentials", "the credentials npm and pypi, which come from your own settings",
			"define one with the registry's \"hosts\", or reach a public registry with --allow-host"},
		{len(p.Command) == 0, "command", "the image's own command", "give one after --, or with \"command\""},
	} {
		if c.applies {
			return fmt.Errorf("a unit on a cluster cannot have %s; %s", c.what, remedy(p, c.key, c.instead))
		}
	}
	return nil
}

// StagedClaim refuses a staged policy for a unit that works in a claim.
func StagedClaim(p *policy.Policy) error {
	return fmt.Errorf("a volume claim cannot be staged; leave out --claim to send the workspace, or %s", remedy(p, "mode", `remove "mode: staged"`))
}

// remedy is the usual one, unless a key's value is not the user's to change.
func remedy(p *policy.Policy, key, usual string) string {
	if i := slices.IndexFunc(p.Origins[key], policy.Origin.Managed); i >= 0 {
		return fmt.Sprintf("ask your administrator, since the managed policy requires that (%s)", p.Origins[key][i])
	}
	return usual
}

func needsSettings(c policy.Credential) bool {
	_, isForge := ForgeOf(c)
	return c.ReadyMade() && !isForge
}
