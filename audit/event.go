package audit

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"
)

// Kind says what an event records.
type Kind string

// The kinds of event.
const (
	UnitStart       Kind = "unit.start"
	UnitExit        Kind = "unit.exit"
	WriteBlocked    Kind = "write.blocked"
	SyscallBlocked  Kind = "syscall.blocked"
	NetBlocked      Kind = "net.blocked"
	NetAllowed      Kind = "net.allowed"
	GitCommitted    Kind = "git.committed"
	GitPushed       Kind = "git.pushed"
	PushBlocked     Kind = "push.blocked"
	CanaryLeak      Kind = "canary.leak"
	SecretRedacted  Kind = "secret.redacted"
	PathQuarantined Kind = "path.quarantined"
	PathCommitted   Kind = "path.committed"
	PathAppeared    Kind = "path.appeared"
	PathFollowed    Kind = "path.followed"
	PathReverted    Kind = "path.reverted"
	PathLeft        Kind = "path.left"
	HiddenRead      Kind = "hidden.read"
	WorkDestroyed   Kind = "work.destroyed"
	RefRewritten    Kind = "ref.rewritten"
	MountRearmed    Kind = "mount.rearmed"
	IdentityCheck   Kind = "identity.check"
	IdentityChange  Kind = "identity.change"
	AgentTold       Kind = "agent.told"
	PolicyChanged   Kind = "policy.changed"
	PolicyContinued Kind = "policy.continued"
	RequestMade     Kind = "request.made"
	RequestAnswered Kind = "request.answered"
	ServiceReady    Kind = "service.ready"
	ServiceEnded    Kind = "service.ended"
	ServiceFailed   Kind = "service.failed"
	LimitReached    Kind = "limit.reached"
	Gap             Kind = "audit.gap"
)

// Kinds lists every kind of event.
func Kinds() []Kind {
	return []Kind{UnitStart, UnitExit, WriteBlocked, SyscallBlocked, NetBlocked, NetAllowed, GitCommitted, GitPushed, PushBlocked, CanaryLeak,
		SecretRedacted, PathQuarantined, PathCommitted, PathAppeared, PathFollowed, PathReverted, PathLeft, HiddenRead, WorkDestroyed,
		RefRewritten, MountRearmed, IdentityCheck, IdentityChange, AgentTold, PolicyChanged, PolicyContinued,
		RequestMade, RequestAnswered, ServiceReady, ServiceEnded, ServiceFailed,
		LimitReached, Gap}
}

// Blocked says whether the kind is that of a refusal.
func (k Kind) Blocked() bool {
	return k == WriteBlocked || k == SyscallBlocked || k == NetBlocked || k == PushBlocked
}

// Severity says how much attention an event needs.
type Severity string

// The severities, in rising order.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Rank orders severities; one that is unknown ranks lowest.
func (s Severity) Rank() int { return slices.Index([]Severity{Info, Warning, Critical}, s) }

// Source says who saw an event.
type Source string

// The sources.
const (
	FromEBPF    Source = "ebpf" // only in stored logs
	FromSeccomp Source = "seccomp"
	FromBroker  Source = "broker"
	FromProxy   Source = "proxy"
	FromStream  Source = "stream"
	FromWatch   Source = "watch"
	FromHook    Source = "hook"
	FromLogText Source = "log-text"
)

// Actor says who made a change.
type Actor string

// The actors.
const (
	// ByUnit is the unit whose log this is or, if the event names one in By, another.
	ByUnit Actor = "unit"
	// ByHost is anything outside the units: the user, an editor, git on the host.
	ByHost Actor = "host"
	// ByGit is git in the unit, following a commit that the host vouches for.
	ByGit Actor = "git"
	// ByUnknown says that the supervisor could not tell.
	ByUnknown Actor = "unknown"
)

// The rules of refused writes that no pattern explains.
const (
	RuleSystem     = "read-only system"
	RuleUnresolved = "read-only mount"
	// RuleUndo is for a change that would destroy what undo could not keep.
	RuleUndo = "undo"
)

// RuleUnchecked is the rule of a path.left event for a check that could not finish. What it would have found is unknown.
const RuleUnchecked = "unfinished check"

// The rules of work.destroyed events, which say what kind of work it was.
const (
	LostUntracked   = "untracked files"
	LostUncommitted = "uncommitted changes"
	LostStash       = "stash"
	LostCommits     = "commits"
	LostRepository  = "repository"
)

// RuleUnlisted is the rule of a host or a system call that a workload could allow.
const RuleUnlisted = "not on the allow list"

// The rule of a request to an API is one of these, and then the API's name.
const (
	RuleModel      = "model route "
	RuleCredential = "credential "
)

// Event is one record of a unit's log. The log fills in V, Seq, Unit, Prev,
// PathB64, Agent, Epoch and the fields from RepeatOf to Key, and Time and
// Severity where they are empty.
type Event struct {
	V        int       `json:"v"`
	Seq      uint64    `json:"seq"`
	Time     time.Time `json:"time,omitzero"`
	Unit     string    `json:"unit"`
	Kind     Kind      `json:"kind"`
	Severity Severity  `json:"severity"`
	Prev     string    `json:"prev"`
	Source   Source    `json:"source,omitempty"`
	Path     string    `json:"path,omitempty"`
	PathB64  string    `json:"path_b64,omitempty"`
	Inferred bool      `json:"inferred,omitempty"`
	// Actor is set wherever something changed, and By where another unit changed it.
	Actor Actor  `json:"actor,omitempty"`
	By    string `json:"by,omitempty"`
	// Exposed says that a hidden file had no mount for a while, and that no broker judged the unit's reads.
	Exposed bool `json:"exposed,omitempty"`
	// Commit is the one that a path followed, or that was pushed. Ref is the one that was rewritten or pushed.
	Commit string `json:"commit,omitempty"`
	Ref    string `json:"ref,omitempty"`
	// Commits are those that the unit has just made.
	Commits []string `json:"commits,omitempty"`
	// Service names the unit's service that the event is about, or in which it happened.
	Service string `json:"service,omitempty"`
	// Remote is the name of the remote of a push.
	Remote string `json:"remote,omitempty"`
	// Rule is the pattern that applied, or the reason for a system call's refusal.
	Rule string `json:"rule,omitempty"`
	// Origin is the file and line, flag or default that set the rule.
	Origin string `json:"origin,omitempty"`
	// Expected marks a refusal that the workload's "expect" list, or its preset, foresaw.
	Expected bool     `json:"expected,omitempty"`
	Syscall  string   `json:"syscall,omitempty"`
	Errno    string   `json:"errno,omitempty"`
	Process  *Process `json:"process,omitempty"`
	Host     string   `json:"host,omitempty"`
	Canary   string   `json:"canary,omitempty"`
	Secret   string   `json:"secret,omitempty"`
	Stream   string   `json:"stream,omitempty"`
	Encoding string   `json:"encoding,omitempty"`
	Planted  string   `json:"planted,omitempty"`
	Count    uint64   `json:"count,omitempty"`
	Detail   string   `json:"detail,omitempty"`
	Agent    string   `json:"agent,omitempty"`
	Epoch    int      `json:"epoch,omitempty"`
	// File and Line say where a scan found the event.
	File string `json:"file,omitempty"`
	Line uint64 `json:"line,omitempty"`

	// RepeatOf is the Seq of the record that this one counts repeats of.
	RepeatOf uint64 `json:"repeat_of,omitempty"`
	// Mixed marks a count of events that share kind, rule and call, but not
	// the rest, which is that of one of them.
	Mixed bool `json:"mixed,omitempty"`
	// OutputAt is the size of the stored output when the event was recorded.
	OutputAt int64 `json:"output_at,omitempty"`
	// Key is the fingerprint of the signing key, in a log's first record.
	Key string `json:"key,omitempty"`

	*Start
	*Exit
	Identity *Identity `json:"identity,omitempty"`
	Request  *Request  `json:"request,omitempty"`
	// Policy is that of a policy.changed event. That of unit.start is Start.Policy.
	Policy *PolicyChange `json:"policy,omitempty"`
	// Settings are those of a policy.continued event.
	Settings []Setting `json:"settings,omitempty"`
}

// Target is the ref, path, host, canary, secret or system call that an event is about.
func (e *Event) Target() string {
	return cmp.Or(e.Ref, e.Path, e.Canary, e.Secret, e.Host, e.Syscall)
}

// Operation names what the event's system call does to a file, the same for all of the
// call's variants.
func (e *Event) Operation() string {
	for _, op := range [...][2]string{
		{"open", "open"}, {"creat", "open"}, {"truncate", "truncate"}, {"unlink", "delete"}, {"rmdir", "delete"},
		{"rename", "rename"}, {"mkdir", "create"}, {"mknod", "create"}, {"link", "link"},
		{"chmod", "permissions"}, {"chown", "permissions"}, {"utime", "attributes"}, {"xattr", "attributes"},
	} {
		if strings.Contains(e.Syscall, op[0]) {
			return op[1]
		}
	}
	return e.Syscall
}

// Times is how many occurrences the record stands for.
func (e *Event) Times() uint64 { return max(e.Count, 1) }

// ByThisUnit says whether the unit whose log this is made the change.
func (e *Event) ByThisUnit() bool { return e.Actor == ByUnit && e.By == "" }

// Noise says whether the event is a refusal that needs no attention: one that
// the workload foresaw, or a runtime's harmless probe.
func (e *Event) Noise() bool {
	return e.Expected || e.Kind.Blocked() && e.Severity == Info || e.cachesBytecode()
}

// cachesBytecode recognises the two calls with which Python tries to cache a module that
// it imports: it makes the directory, and then NAME.pyc.NUMBER, which nothing would load.
func (e *Event) cachesBytecode() bool {
	dir, name := path.Split(e.Path)
	switch {
	case e.Kind != WriteBlocked:
		return false
	case strings.HasPrefix(e.Syscall, "mkdir"):
		return name == "__pycache__"
	}
	isDraft := strings.HasSuffix(strings.TrimRight(name, "0123456789"), ".pyc.")
	return strings.HasPrefix(e.Syscall, "open") && isDraft && path.Base(dir) == "__pycache__"
}

// Process is a process of the unit, with ids as the unit sees them.
type Process struct {
	PID  int      `json:"pid"`
	Comm string   `json:"comm"`
	Argv []string `json:"argv,omitempty"`
	// Parents runs from the nearest ancestor up to the unit's command.
	Parents []Process `json:"parents,omitempty"`
}

// Start holds the fields of a unit.start event.
type Start struct {
	Name      string            `json:"name"`
	Workload  string            `json:"workload,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Command   []string          `json:"command"`
	Workspace string            `json:"workspace"`
	Image     string            `json:"image"`
	Mode      string            `json:"mode"`
	Network   string            `json:"network"`
	// Guard is "broker", "writes" or "mounts". A log from before there was a broker has none.
	Guard   string `json:"guard,omitempty"`
	Witness Source `json:"witness"`
	// Task is containerd's name for the unit's task, where that is not the unit's ID.
	Task string `json:"task,omitempty"`
	// Ports has the unit's port for each published port of the host.
	Ports map[uint16]uint16 `json:"ports,omitempty"`
	// Services names the unit's services.
	Services []string `json:"services,omitempty"`
	User     *User    `json:"user,omitempty"`
	// Policy may lack settings, if it is very long. Unit.Start returns it whole.
	Policy *Policy `json:"policy,omitempty"`
}

// Exit holds the fields of a unit.exit event.
type Exit struct {
	// Reason is a stable word for why the run ended as it did.
	Reason string `json:"reason"`
	// UnitExit is the command's own status, or -1 if it never ran.
	UnitExit int `json:"unit_exit"`
	// Status is the exit status of the supervisor.
	Status int      `json:"status"`
	Checks []Check  `json:"checks"`
	Refs   []string `json:"refs,omitempty"`
	// Changes is nil if the unit's changes to files are not known.
	Changes *Changes `json:"changes,omitempty"`
	// Usage is nil if the unit asked nothing of a model.
	Usage        *Usage `json:"usage,omitempty"`
	StateDigest  string `json:"state_digest,omitempty"`
	OutputDigest string `json:"output_digest,omitempty"`
	// The log fills in OutputDigest and all that follows it.
	StdoutDigest string `json:"stdout_digest,omitempty"`
	StderrDigest string `json:"stderr_digest,omitempty"`
	OutputBytes  int64  `json:"output_bytes,omitempty"`
	Stored       Stored `json:"stored,omitzero"`
	Activity     Stored `json:"activity,omitzero"`
}

// Changes sums up what a unit left in the host's files, or on its stage. Directories and git's own files do not count.
type Changes struct {
	// Branch is the one that the workspace had checked out at the end.
	Branch   string `json:"branch,omitempty"`
	Added    uint64 `json:"added"`
	Modified uint64 `json:"modified"`
	Deleted  uint64 `json:"deleted"`
	Renamed  uint64 `json:"renamed"`
	// Approximate says that there were too many to count exactly.
	Approximate bool `json:"approximate,omitempty"`
	// Unknown, if set, is why the supervisor could not tell whether the unit destroyed work.
	Unknown string `json:"unknown,omitempty"`
	// Files lists the first few: those that the host will probably run, then others, and ignored ones last.
	Files []ChangedFile `json:"files,omitempty"`
}

// Total is the number of changed files.
func (c *Changes) Total() uint64 { return c.Added + c.Modified + c.Deleted + c.Renamed }

// ChangedFile is one file that a unit changed.
type ChangedFile struct {
	// Path starts at the workspace, unless it lies outside.
	Path   string `json:"path"`
	Status string `json:"status"`
	// Runs says why the host will probably run it, if it will.
	Runs string `json:"runs,omitempty"`
}

// Stored is the size and digest of a unit's stored output so far, or of its activity.
type Stored struct {
	Bytes  int64  `json:"bytes"`
	Digest string `json:"digest"`
}

// Check is the outcome of one check on a unit.
type Check struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Detail string `json:"detail,omitempty"`
}

// Identity holds the fields of identity.check and identity.change events.
type Identity struct {
	Phase          string `json:"phase"` // before, during or after
	Verdict        string `json:"verdict"`
	Classification string `json:"classification,omitempty"`
	Directive      string `json:"directive"`
	Before         string `json:"before,omitempty"`
	After          string `json:"after"`
}

// PolicyChange holds the fields of a policy.changed event: what the operator
// gave to a running unit, or took from it.
type PolicyChange struct {
	Action      string   `json:"action"` // allow or revoke
	Hosts       []string `json:"hosts,omitempty"`
	Mounts      []string `json:"mounts,omitempty"`
	Publish     []uint16 `json:"publish,omitempty"`
	Remote      string   `json:"remote,omitempty"`
	Branches    []string `json:"branches,omitempty"`
	Sign        bool     `json:"sign,omitempty"`
	Credentials []string `json:"credentials,omitempty"`
	// Unprotect lists the protected paths of the host that the unit may change from then on.
	Unprotect []string `json:"unprotect,omitempty"`
	// Ports has the unit's port for each of those that leads to another number.
	Ports map[uint16]uint16 `json:"ports,omitempty"`
	// Saved says that the change was written to the workload file too.
	Saved bool `json:"saved,omitempty"`
}
