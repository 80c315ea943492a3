// Package agents defines each agent that the supervisor knows, in a file of its
// own. No other code names one: it works from the table that All returns.
package agents

import (
	"io/fs"
	"slices"
	"sync"
)

// All returns every agent. To add one, write its file and name it here.
var All = sync.OnceValue(func() []Agent {
	return []Agent{claudeCode(), codex(), gemini(), cursor(), copilot(), opencode(), aider(), editors(), srt()}
})

// Suggested is the preset for a repository that shows no sign of another.
const Suggested = "codex"

// Instructions steer an agent from any directory. They are also the
// policies of an agent that declares no identity, so that a change to this list
// would change every such identity's digest.
var Instructions = []string{"**/AGENTS.md", "**/CLAUDE.md", "**/GEMINI.md", "**/SOUL.md", "**/IDENTITY.md"}

// The paths in a unit that agents are told of.
const (
	// WhyDir has the program that answers their hooks.
	WhyDir     = "/run/supervisor/bin"
	whyProgram = WhyDir + "/supervisor"
	// BinDir has the launcher, and the programs that hooks and servers call by name.
	BinDir = "/opt/supervisor/bin"
	// RulesFile tells the rules to an agent that has no hook.
	RulesFile = BinDir + "/sandbox-rules.txt"
	// LoginDir has the login files that all units of a preset share.
	LoginDir = "/opt/supervisor/login"
)

// Agent is all that is particular to one agent. Treat it as immutable.
type Agent struct {
	Name string

	// Protected are the files of a repository that steer it, or name programs for it to run. Each "**"
	// slows the walk, so it is only for what it also loads from subdirectories, or from its worktrees.
	Protected []string
	// Worktrees is a directory among those that holds checkouts, not settings.
	Worktrees string
	// Importers are its instruction files that pull in others with @path.
	Importers []string
	// Signs are files that suggest its preset for a repository.
	Signs []string
	// Drafted are those of its files that a first workload file names outright, since they run commands.
	Drafted []string
	// readRules, if set, reads the path rules in its own settings.
	readRules func(*reader) error

	// Private are the places in a home that hold its login.
	Private []string
	// InstallMarks show that the parent of a bin directory is its installation.
	InstallMarks []string
	// CertificateEnv are its own variables that name a file of authorities.
	CertificateEnv []string

	// Steering are patterns of the variables that, in a .env file that it loads, say where its requests go or what it runs.
	Steering []string

	Code
	Vocabulary
	Hook
	Plumbing
	Preset
}

// Vocabulary holds the names in an agent's settings that call for a closer look.
// Agents read each other's formats, so those of all are looked for in every file.
type Vocabulary struct {
	// GuardEvents are those at which a hook can forbid something. Agents go on when such a hook cannot run.
	GuardEvents []string
	// ServerTables hold MCP servers by name.
	ServerTables []string
	// VariableTables hold variables or headers, whose names are the user's to choose.
	VariableTables []string
	// Helpers name a program to run beside its work, and CredentialHelpers one that prints a credential.
	Helpers, CredentialHelpers []string
	// Clouds are the variables that send it to a cloud's own service, which no preset has a route to.
	Clouds []string
}

// Preset is how to run an agent in a unit. It is empty for one that has none.
//
// A name in it is relative to the agent's directory, unless it starts with "~/" or "/".
// One that ends in a slash is a directory.
type Preset struct {
	// Workload is written as in a workload file.
	Workload string
	Program  string
	Install  string // the command that installs it
	Home     string // its directory, relative to a home
	HomeEnv  string // the caller's variable that moves that
	// Compiled matches, below node_modules, the compiled programs that its script chooses from.
	Compiled string
	// Caches are its directories in ~/.cache. They hold code that it runs, or its logs, so no unit leaves them to another.
	Caches []string
	// Others are more directories that are made for each unit. One outside the home is read-only, unless Launch writes there.
	Others []string
	// Env may have values that start with "~/", for the unit's home.
	Env map[string]string
	// Inherited are the caller's variables that choose a model, and hold no credential.
	Inherited []string
	// ProviderEnv is the caller's variable that says whose key they hold, where that could be anyone's.
	ProviderEnv string
	Launch      string // shell lines that run before it
	// Hooked says that its hook calls "supervisor why".
	Hooked bool
	// ApprovesHooks says that it runs a hook only with the very text that the user has approved.
	ApprovesHooks bool
	// News is a host that it tries once as it starts, whatever its settings say, unless an argument is among Headless.
	News     string
	Headless []string

	// Copied are the patterns of what is copied from the user's own.
	Copied []string
	// Moved are more to copy, each to another name.
	Moved map[string]string
	// Files are written where the user has none.
	Files    map[string]string
	Settings []SettingsFile
	// Project lists the repository's settings files that can name hooks and servers.
	Project []string

	// History lasts between the units of one workspace, but for the parts that are named in Fresh.
	History, Fresh []string
	// Transcripts are the parts of History that hold its conversations.
	Transcripts []string
	// Resumed, if set, gives the name at which it finds a transcript's file from one workspace in another, or "" if it is not to.
	Resumed func(name, from, to string) string
	// OldHistory finds one workspace's history among that of all, as version 0.1 stored it.
	OldHistory func(old fs.FS, workspace string) []string
	// LoginFiles last between all units.
	LoginFiles []string
	SignIn     string // how to get a login

	Services []Service
	// Organization is nil for an agent whose path rules no server manages.
	Organization *Organization
}

// byID is Resumed for an agent that finds a session by its ID, wherever it ran.
func byID(name, _, _ string) string { return name }

// Table is an agent's settings, whose shape is the agent's business.
type Table = map[string]any

// SettingsFile is a file of the user's that the unit gets once it has been vetted.
//
// A key in it is a dotted path, each part of which is a pattern.
type SettingsFile struct {
	Name string
	// From lists patterns of the files that are merged into it, later ones winning. It defaults to Name.
	From []string
	// Only, if set, lists all that is taken from those.
	Only []string
	// Adapt, if set, sees each of the user's files first, and may change what it says.
	Adapt func(u Unit, file string, settings Table) (notes []string)
	// Dropped are keys that the unit's own arrangements replace.
	Dropped []string
	// Defaults lie under the user's settings and Forced over them. WithKey is forced if the caller has a key for a route.
	Defaults, Forced, WithKey string
	// Shared are the harmless choices that last between all units, and Local those that last in one workspace.
	Shared, Local []string
	// Unsaved, if set, finds the choices that the agent could not save, in the directory where a unit left the file.
	Unsaved func(dir fs.FS) []Table
}

// Unit is what Adapt may know of the unit.
type Unit struct {
	Staged bool
	// Reaches says whether the allow list has the host of an address.
	Reaches func(address string) (host string, ok bool)
	// Path gives the unit's name for a path in one of the agent's directories.
	Path func(host string) (string, bool)
}

// Named returns an agent, or the zero one if there is none of that name.
func Named(name string) Agent {
	for _, a := range All() {
		if a.Name == name {
			return a
		}
	}
	return Agent{}
}

// Collect joins one list of every agent.
func Collect(list func(Agent) []string) []string {
	var all []string
	for _, a := range All() {
		all = append(all, list(a)...)
	}
	return all
}

// Presets returns the names of the agents that have one, sorted.
func Presets() []string { return names(func(a Agent) bool { return a.Workload != "" }) }

// WithRules returns the names of the agents whose rules can be read, sorted.
func WithRules() []string { return names(func(a Agent) bool { return a.readRules != nil }) }

func names(wanted func(Agent) bool) []string {
	var found []string
	for _, a := range All() {
		if wanted(a) {
			found = append(found, a.Name)
		}
	}
	slices.Sort(found)
	return found
}
