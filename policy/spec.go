package policy

// These types are the workload file: decoding, merging, the need for trust and
// the JSON Schema all follow from them. The tags are
//
//	key       its name in the file
//	doc       what an editor shows
//	found     "ok" if a file that is merely found may set it, and "some" if the
//	          keys below decide. Any other key needs trust
//	safe      the values, between bars, with which such a key only restricts,
//	          and so needs no trust after all
//	required  "yes" if it must be there

const fileVersion = "1"

type fileSpec struct {
	Schema    setting[string]            `key:"$schema" found:"ok" doc:"Where an editor finds this schema."`
	Version   setting[version]           `key:"version" found:"ok" required:"yes" doc:"The version of this format."`
	Workloads map[shortName]workloadSpec `key:"workloads" found:"some" required:"yes" doc:"The workloads, by name."`
}

type workloadSpec struct {
	Extends     setting[string]              `key:"extends" doc:"A preset or another workload. Lists append, maps merge, and all else replaces."`
	Command     setting[argv]                `key:"command" found:"ok" doc:"The program and its arguments. No shell reads them."`
	Image       setting[string]              `key:"image" doc:"\"host\" for the host's programs, or an OCI reference."`
	Workspace   setting[string]              `key:"workspace" doc:"The directory to work in, relative to this file."`
	Mode        setting[Mode]                `key:"mode" found:"ok" doc:"Whether writes reach the workspace at once, or at \"supervisor apply\"."`
	Guard       setting[Guard]               `key:"guard" safe:"broker" doc:"What enforces the path rules: the broker with mounts, the broker for writes only, or mounts alone."`
	Protect     []setting[pattern]           `key:"protect" found:"ok" doc:"Paths that the unit can read but not change."`
	Hide        []setting[pattern]           `key:"hide" found:"ok" doc:"Paths that the unit cannot read."`
	RulesFrom   agentNames                   `key:"rules_from" found:"ok" doc:"Agents whose own path rules also bind the unit."`
	Unprotect   []setting[pattern]           `key:"unprotect" doc:"Default protections, or rules taken from an agent, to lift."`
	Expect      []setting[pattern]           `key:"expect" doc:"Paths where a refused write is recorded but is no finding."`
	Mounts      []mountSpec                  `key:"mounts" doc:"Host paths to show to the unit."`
	Devices     []setting[string]            `key:"devices" doc:"Device nodes that the unit may use, or directories of them."`
	Cache       setting[bool]                `key:"cache" found:"ok" doc:"Keep build caches between the units of this repository."`
	Undo        undoSpec                     `key:"undo" doc:"What is kept so that the unit's changes can be undone."`
	Git         gitSpec                      `key:"git" found:"some" doc:"What git may do in the unit."`
	Env         map[envName]envValue         `key:"env" found:"some" doc:"Variables. One with no value takes the caller's."`
	Secrets     []secretSpec                 `key:"secrets" doc:"Real values that are passed in, and redacted on the way out."`
	Credentials map[shortName]credentialSpec `key:"credentials" doc:"Keys for HTTPS APIs, by name, which stay outside the unit. github, gitlab, npm and pypi need no definition."`
	Canaries    []canarySpec                 `key:"canaries" found:"ok" doc:"Made-up credentials whose leak is recorded."`
	StopOnLeak  setting[bool]                `key:"stop_on_leak" safe:"true" doc:"Stop the unit at its first canary leak."`
	Network     networkSpec                  `key:"network" safe:"{mode: none}" doc:"What the unit may reach, and what may reach it."`
	Services    map[serviceName]serviceSpec  `key:"services" found:"some" doc:"Servers that run for this unit alone, by name."`
	Compose     setting[string]              `key:"compose" doc:"A Compose file to take services from, relative to this file."`
	Setup       setting[argv]                `key:"setup" found:"ok" doc:"A command that runs as a unit first: once in each worktree, and again when it or a lock file changes."`
	Seccomp     seccompSpec                  `key:"seccomp" found:"some" doc:"Changes to the table of system calls."`
	Limits      limitsSpec                   `key:"limits" found:"ok" doc:"Bounds on the unit's resources."`
	Identity    identitySpec                 `key:"identity" found:"some" doc:"The files that make the agent who it is."`
}

// agentNames is a list that may be written as its one entry.
type agentNames []setting[agentName]

type gitSpec struct {
	Follow   setting[Follow]          `key:"follow" safe:"defaults|none" doc:"Which protected files git may update, to match a commit that the host vouches for."`
	Remote   setting[Remote]          `key:"remote" safe:"none" doc:"What git may do with the repository's remotes, through the host's git. The default is push if there are branches, and otherwise none."`
	Branches []setting[branchPattern] `key:"branches" doc:"Patterns of the branches that the unit may push, in place of new ones and the one that it started on."`
	Sign     setting[bool]            `key:"sign" safe:"false" doc:"Have the host sign the unit's commits and tags with your key."`
}

type credentialSpec struct {
	Hosts []setting[hostPort] `key:"hosts" doc:"The HTTPS hosts for which it works, each with an optional :PORT. Without them, the name must be that of a ready-made credential."`
	From  sourceSpec          `key:"from" doc:"Where on the host its value comes from: one of env, file and command."`
	Env   setting[envName]    `key:"env" doc:"The unit's variable that gets the dummy. The default is the one under \"from\"."`
	Allow []setting[callText] `key:"allow" doc:"The requests that pass, each a method and a path, such as \"GET /v1/**\"."`
}

type sourceSpec struct {
	Env      setting[envName]  `key:"env" doc:"A variable of the caller."`
	File     setting[string]   `key:"file" doc:"A host file, which is read at each use and hidden from the unit."`
	Command  setting[argv]     `key:"command" doc:"A host program that prints it. It runs again when the value has expired."`
	Lifetime setting[duration] `key:"lifetime" doc:"How long the command's answer is used at most. The default is 10m."`
}

type undoSpec struct {
	Disabled setting[bool]     `key:"disabled" doc:"Keep nothing. What the unit destroys is then gone."`
	Size     setting[byteSize] `key:"size" doc:"Room for copies and for the unit's own versions. The default is 4GiB."`
	Age      setting[duration] `key:"age" doc:"How long all of it is kept after the last change. The default is 336h, which is 14 days."`
}

type mountSpec struct {
	Source   setting[string] `key:"source" required:"yes" doc:"A host path: absolute, from ~, or relative to this file."`
	Target   setting[string] `key:"target" doc:"Where the unit sees it: absolute, or from the unit's ~. The default is the same path."`
	Writable setting[bool]   `key:"writable" doc:"Let the unit change it."`
}

type secretSpec struct {
	Env  setting[envName] `key:"env" doc:"A variable of the caller; with \"file\", the variable that gets its content."`
	File setting[string]  `key:"file" doc:"A host file that holds the secret."`
}

type canarySpec struct {
	Env  setting[envName] `key:"env" doc:"The variable to plant it in."`
	File setting[string]  `key:"file" doc:"The file to plant it in, as the unit sees it."`
}

type networkSpec struct {
	Mode     setting[NetworkMode]    `key:"mode" doc:"The default is proxy if there are hosts or routes, and otherwise none."`
	Allow    []setting[hostPort]     `key:"allow" doc:"HOST, *.SUFFIX or an address, each with an optional :PORT, or a group: @npm, @pypi, @go, @crates, @maven, @rubygems, @nuget or @github. The default ports are 80 and 443."`
	Disallow []setting[hostPort]     `key:"disallow" doc:"Entries or groups to take off an inherited allow list. One with no port takes off all of that host's."`
	Ask      setting[bool]           `key:"ask" doc:"Let a connection to a host that is not listed wait for your answer, instead of failing."`
	Publish  []setting[portPair]     `key:"publish" doc:"Ports of the unit to open on the host's loopback, each as PORT or HOST_PORT:UNIT_PORT."`
	Routes   map[shortName]routeSpec `key:"routes" doc:"Model APIs that the unit reaches through a local base URL, by name."`
}

type routeSpec struct {
	Upstream setting[webURL]  `key:"upstream" doc:"The real base URL."`
	URLEnv   setting[envName] `key:"url_env" doc:"The unit's variable that gets the local base URL."`
	KeyEnv   setting[envName] `key:"key_env" doc:"The caller's variable with the real key. The unit's holds a dummy."`
	Header   setting[header]  `key:"header" doc:"The request header for the key. The default, Authorization, means a bearer token."`
}

type serviceSpec struct {
	Image   setting[string]        `key:"image" doc:"An OCI reference. Without one, the command is a program of the host's."`
	Command setting[argv]          `key:"command" found:"ok" doc:"The program and its arguments, or the arguments of the image's entry point."`
	Env     map[envName]envValue   `key:"env" found:"some" doc:"Variables. One with no value takes the caller's."`
	Port    setting[port]          `key:"port" found:"ok" doc:"The port on which it listens. The unit also finds it on localhost."`
	Ready   setting[argv]          `key:"ready" found:"ok" doc:"A command that succeeds in the service once that is ready. It replaces the wait for the port."`
	Timeout setting[duration]      `key:"timeout" found:"ok" doc:"How long it may take to get ready. The default is 60s."`
	After   []setting[serviceName] `key:"after" found:"ok" doc:"Services that must be ready before it starts."`
}

type seccompSpec struct {
	Allow []setting[string] `key:"allow" doc:"System calls to allow. Mounts stay refused."`
	Deny  []setting[string] `key:"deny" found:"ok" doc:"System calls to refuse."`
}

type limitsSpec struct {
	Memory  setting[byteSize]   `key:"memory" doc:"Memory, such as 512MiB or 4GiB."`
	CPUs    setting[cores]      `key:"cpus" doc:"Processor time, in cores."`
	Pids    setting[count]      `key:"pids" doc:"Processes and threads."`
	Timeout setting[duration]   `key:"timeout" doc:"Running time, such as 90s or 1h30m."`
	Tokens  setting[tokenCount] `key:"tokens" doc:"Tokens of all models together, cached ones included, such as 500k or 20M."`
}

type identitySpec struct {
	Agent        setting[shortName]  `key:"agent" doc:"The agent's name. The default is the workload's, within this repository."`
	Values       []setting[pattern]  `key:"values" found:"ok" doc:"Files that state the agent's values."`
	Goals        []setting[pattern]  `key:"goals" found:"ok" doc:"Files that state its goals."`
	Commitments  []setting[pattern]  `key:"commitments" found:"ok" doc:"Files that state its promises."`
	Policies     []setting[pattern]  `key:"policies" found:"ok" doc:"Files of instructions."`
	Capabilities []setting[pattern]  `key:"capabilities" found:"ok" doc:"Its skills and tools."`
	Architecture []setting[pattern]  `key:"architecture" found:"ok" doc:"Files that say which model it is."`
	Memory       []setting[pattern]  `key:"memory" doc:"Writable files that are tracked but do not define it."`
	OnAltering   setting[onAltering] `key:"on_altering" doc:"What an unauthorized change of identity leads to."`
	Ephemeral    setting[bool]       `key:"ephemeral" doc:"Protect and check, but keep no history."`
	Parties      []partySpec         `key:"parties" doc:"Those who rely on the agent."`
}

type partySpec struct {
	Name   setting[shortName] `key:"name" required:"yes" doc:"The party's name."`
	Key    setting[sshKey]    `key:"key" doc:"Its SSH public key, with which it authorizes changes."`
	Notify notifySpec         `key:"notify" doc:"Where its notices go: one of file, command and webhook."`
}

type notifySpec struct {
	File      setting[string]  `key:"file" doc:"A host path."`
	Command   setting[argv]    `key:"command" doc:"A host program that reads the notice."`
	Webhook   setting[webURL]  `key:"webhook" doc:"A URL to post to."`
	SecretEnv setting[envName] `key:"secret_env" doc:"The caller's variable with the webhook's signing secret."`
}

// facets returns the identity-defining lists.
func (s identitySpec) facets() [][]setting[pattern] {
	return [][]setting[pattern]{s.Values, s.Goals, s.Commitments, s.Policies, s.Capabilities, s.Architecture}
}
