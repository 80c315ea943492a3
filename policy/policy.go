// Package policy says what a unit may do. It starts nothing and mounts nothing.
//
// A [Policy] is made in two steps. [Parse] turns the bytes of a workload file
// into a [File], and looks at nothing else. [File.Resolve] then lays a
// [Request] over one of its workloads or a preset, and fits the result to the
// [Caller]'s machine. [Load] finds the file and takes both steps.
package policy

import (
	"fmt"
	"time"
)

// Policy is everything that one unit may do. Treat it as immutable.
type Policy struct {
	Name      string // the workload's name; empty for a bare command
	File      string // absolute path of the workload file; empty if there is none
	Preset    string // the preset at the root of the extends chain, if any
	Command   []string
	Image     string // HostImage or an OCI reference
	Workspace string // absolute, with symbolic links resolved
	// WorkspaceLink is the path by which the caller entered the workspace, if
	// that goes through a symbolic link. It leads there in the unit too.
	WorkspaceLink string
	Mode          Mode
	Guard         Guard
	Protect       []Rule // the defaults that were not lifted, identity facets, the file, flags, then agents' rules
	Hide          []Rule
	Expect        []Rule
	// Except holds directories that are carved out of a default protection
	// above them. Every other rule still applies inside them.
	Except []Rule
	// Lifted holds the patterns of the agents' rules and imports that "unprotect" took away.
	Lifted []string
	// Git protects the hooks, config and pointer files of every git directory.
	Git    bool
	Follow Follow
	// Remote is what git may do with the remotes. Branches, if there are any, are the patterns of those that it may push.
	Remote   Remote
	Branches []string
	// Sign has the host sign the unit's commits and tags.
	Sign    bool
	Mounts  []Mount
	Devices []string // device nodes: absolute, with symbolic links resolved
	// Cache keeps build caches between the units of one repository.
	Cache    bool
	Undo     Undo
	Env      map[string]string // final values, including those taken from the caller
	Secrets  []Secret
	Canaries []Canary
	// Credentials are sorted by name.
	Credentials []Credential
	// StopOnLeak stops the unit at its first canary leak.
	StopOnLeak bool
	Network    Network
	// Services are sorted by name, and include those of the Compose file.
	Services []Service
	// Compose holds the Compose file and those that it takes in, as they were read.
	Compose []ComposeFile
	// Setup is the command that prepares a worktree, if there is one.
	Setup   []string
	Seccomp Seccomp
	Limits  Limits
	// ServiceLimits are set by a managed policy, whose limits the unit and its services share.
	ServiceLimits ServiceLimits
	Identity      Identity
	// Unenforced lists what is left to the agents whose rules were taken over.
	Unenforced []Unenforced
	Warnings   []string
	// Files are the workload files that had a part in it, or would have had one.
	Files []WorkloadFile
	// Origins says who set each dotted key of a workload, and on which line, unless it took several.
	Origins map[string][]Origin
	// Managed is the managed policy that has been applied to it, if any.
	Managed *Managed

	// spec is what the files and flags said. A managed policy's refusals name them.
	spec *workloadSpec
}

// Undo says what is kept so that a unit's changes can be undone.
type Undo struct {
	Disabled bool
	// Size, in bytes, and Age are zero for the defaults.
	Size int64
	Age  time.Duration
}

// The room that undo has, and the time for which it keeps things, unless a workload says otherwise.
const (
	DefaultUndoSize = 4 << 30
	DefaultUndoAge  = 14 * 24 * time.Hour
)

// HostImage is the image made of the host's own programs, read-only.
const HostImage = "host"

// UnitHome is the unit's private home directory, which "~" means in a target.
const UnitHome = "/home/unit"

// Mode says when a unit's writes reach the workspace.
type Mode string

// The modes.
const (
	Direct Mode = "direct"
	Staged Mode = "staged"
)

// Guard says what enforces the path rules.
type Guard string

// The guards.
const (
	BrokerGuard Guard = "broker" // mounts, and a broker that judges each change by its name
	WritesGuard Guard = "writes" // the same, but that only mounts keep hidden files from being read
	MountsGuard Guard = "mounts" // mounts alone
)

// Follow says which protected files git may update in a unit, to match a
// commit that the host vouches for.
type Follow string

// The choices of what follows git.
const (
	FollowDefaults Follow = "defaults" // those that are protected by default
	FollowAll      Follow = "all"
	FollowNone     Follow = "none"
)

// Origin says where a setting came from.
type Origin struct {
	Source string // a file's path, "default", "preset NAME" or a flag such as "--protect"
	Line   int    // 0 unless Source is a file
	Agent  string // the agent, if Source is one of its own files
}

// BuiltInSource is the Source of what the supervisor itself gives a unit.
const BuiltInSource = "built in"

// ToolchainSource is the Source of a mount that shows the caller's own programs.
const ToolchainSource = "toolchain"

// Implicit says that the setting was not written for the supervisor: it is a
// default, a preset's, or taken from an agent's own files. Such a rule often
// matches nothing, and that is no mistake.
func (o Origin) Implicit() bool { return o.Source == DefaultSource || o.isPreset() || o.Agent != "" }

func (o Origin) String() string {
	if o.Line == 0 {
		return o.Source
	}
	return fmt.Sprintf("%s:%d", o.Source, o.Line)
}

// Rule is a clean doublestar pattern from the workspace root. One that is taken
// from an agent's settings, or from a workload file further up, may be absolute:
// it then names host paths, wherever a mount shows them.
type Rule struct {
	Pattern string
	// Unless is empty, or a pattern from the same root. A path that it matches
	// is no match of this rule; it opens nothing below a directory that is one.
	Unless string
	// AnyCase says that both patterns ignore the case of letters.
	AnyCase bool
	Origin  Origin
}

// Unenforced is an entry of an agent's own settings that does not bind the unit.
type Unenforced struct {
	Rule   string // as it is written
	Reason string
	Origin Origin
}

// Mount shows a host path to the unit. Both paths are absolute.
type Mount struct {
	Source   string
	Target   string
	Writable bool
	Origin   Origin
}

// Secret is a real value that the unit gets and its output never shows. Env
// names a variable of the caller; File is an absolute host path. With both,
// the file's content becomes the variable.
type Secret struct {
	Env  string
	File string
}

// Canary is a made-up credential, planted in a variable or in a file whose
// path is absolute, as the unit sees it.
type Canary struct {
	Env  string
	File string
}

// NetworkMode says how a unit reaches the network.
type NetworkMode string

// The network modes.
const (
	NoNetwork    NetworkMode = "none"
	ProxyNetwork NetworkMode = "proxy"
	HostNetwork  NetworkMode = "host"
)

// Network is what a unit may reach, and what may reach it.
type Network struct {
	Mode      NetworkMode
	Allow     []Host
	Downloads []Download
	Ask       bool // a connection to any other host waits for an answer; only with ProxyNetwork
	// Publish lists ports of the host. Each leads to the same port of the unit, unless UnitPorts has another for it.
	Publish   []uint16
	UnitPorts map[uint16]uint16
	Routes    []Route
}

// Host is an entry of the allow list.
type Host struct {
	Name   string // lower case: a name, "*.suffix" or an IP address without brackets
	Port   uint16 // 0 means 80 and 443
	Origin Origin
}

// Download is a place from which a unit may download over HTTPS, on a host that it may not otherwise reach.
type Download struct {
	Host   string
	Path   string // as in a Call
	Origin Origin
}

// Route gives the unit a local base URL for a model's API.
type Route struct {
	Name     string
	Upstream string // the real base URL
	URLEnv   string // the unit's variable that gets the local base URL
	KeyEnv   string // the caller's variable with the real key; the unit's holds a dummy
	Header   string // the request header for the key; "Authorization" means a bearer token
	// OfPreset says that the route is as the preset has it. Its agent then finds the upstream by name, with no local URL.
	OfPreset bool
}

// Seccomp adjusts the table of system calls, by name.
type Seccomp struct {
	Allow []string
	Deny  []string
}

// Limits bound a unit. Zero means no limit.
type Limits struct {
	Memory  int64 // bytes
	CPUs    float64
	Pids    int64
	Timeout time.Duration
	Tokens  int64 // of all models together, cached ones included
}

// Identity declares an agent. The lists hold patterns from the workspace root.
type Identity struct {
	Declared     bool // false: Policies holds the default instruction files
	Agent        string
	Values       []string
	Goals        []string
	Commitments  []string
	Policies     []string
	Capabilities []string
	Architecture []string
	Memory       []string
	// Command and Image are as the workload declares them, before flags.
	Command   []string
	Image     string
	Halt      bool // on_altering: halt
	Ephemeral bool
	Parties   []Party // sorted by name
}

// Party is someone who relies on the agent.
type Party struct {
	Name   string
	Key    string // an SSH public key, as in authorized_keys
	Notify Notify
}

// Notify says where a party's notices go. At most one target is set.
type Notify struct {
	File      string // absolute
	Command   []string
	Webhook   string
	SecretEnv string // the caller's variable with the webhook's signing secret
}
