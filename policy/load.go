package policy

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/state"
)

// defaultWorkload is the one that runs when none of several is named.
const defaultWorkload = "default"

// find returns the workload file that a request means, or nil.
func (r Request) find(c Caller) (*File, error) {
	if r.File != "" {
		return readFile(c.files, absolute(c.Dir, r.File), false)
	}
	file, err := findFile(c.files, c.Dir)
	if err == nil && file == nil && r.Workspace != "" {
		return findFile(c.files, absolute(c.Dir, r.Workspace))
	}
	return file, err
}

// Resolve returns the policy that a request asks for on the caller's machine.
// It follows the paths, reads the agents' own settings, and refuses a workload
// that still needs trust. It ignores r.File, and unlike Load it takes the files as they are. The policy's command may be empty.
// The machine's managed policy is applied to it.
func (f *File) Resolve(r Request, c Caller) (*Policy, error) {
	return underManaged(c, func(c Caller) (*Policy, error) { return f.resolve(r, c) })
}

func (f *File) resolve(r Request, c Caller) (*Policy, error) {
	name, err := f.choose(r.Workload)
	if err != nil {
		return nil, err
	}
	if !f.has(name) {
		return build(f, name, r, c, nil)
	}
	trusted, worktrees, err := f.trusted(c)
	if err != nil {
		return nil, err
	} else if !trusted {
		return nil, f.untrusted()
	}
	p, err := build(f, name, r, c, worktrees)
	if err != nil {
		return nil, err
	}
	if err := f.requireComposeTrust(p, c); err != nil {
		return nil, err
	}
	return p, nil
}

// Check is Resolve for showing what a workload would do, and not for running
// it. It asks for no trust, and also warns of secrets that a run would lack.
func (f *File) Check(r Request, c Caller) (*Policy, error) {
	name, err := f.choose(r.Workload)
	if err != nil {
		return nil, err
	}
	p, err := underManaged(c, func(c Caller) (*Policy, error) { return build(f, name, r, c, nil) })
	if err != nil {
		return nil, err
	}
	for _, secret := range p.Secrets {
		if _, set := c.lookupEnv(secret.Env); !set && secret.File == "" {
			p.Warnings = append(p.Warnings, fmt.Sprintf("the secret %s is not set in your environment; export it before a run", secret.Env))
		}
	}
	for _, credential := range p.Credentials {
		if _, set := c.lookupEnv(credential.From.Env); !set && credential.From.Env != "" {
			p.Warnings = append(p.Warnings, fmt.Sprintf("the credential %s needs %s, which is not set; export it before a run", credential.Name, credential.From.Env))
		}
	}
	return p, nil
}

// choose returns the workload or preset to run, or nothing for a bare command.
func (f *File) choose(name string) (string, error) {
	switch names := f.Workloads(); {
	case name != "" || f == nil:
		return name, nil
	case len(names) == 1:
		return names[0], nil
	case f.has(defaultWorkload):
		return defaultWorkload, nil
	case !f.Found:
		return "", fmt.Errorf("%s has several workloads; name one of %s", f.Path, strings.Join(names, ", "))
	}
	return "", nil
}

// builder resolves a merged spec against the caller's machine.
type builder struct {
	*Policy
	spec   workloadSpec
	caller Caller
	home   string // with links resolved; empty if there is none
	file   *File  // nil if there is none
	// chosen says that the workload is one of the file's.
	chosen bool
	// worktrees are more directories in which a unit may have planted links: those
	// of a file whose trust was given in another of them.
	worktrees []string
	// asked are the credentials that flags name.
	asked []shortName
}

func build(file *File, name string, r Request, c Caller, worktrees []string) (*Policy, error) {
	declared, preset, err := file.flatten(name)
	if err != nil {
		return nil, err
	}
	flags, err := r.spec()
	if err != nil {
		return nil, err
	}
	asked, err := r.credentials()
	if err != nil {
		return nil, err
	}
	s := merge(declared, flags)
	b := builder{asked: asked, spec: s, caller: c, home: c.resolvedHome(), file: file, worktrees: worktrees, chosen: file.has(name), Policy: plainValues(s)}
	b.Name, b.Preset, b.Policy.spec = name, preset, &s
	b.Identity = Identity{Command: declared.Command.value.strings(), Image: cmp.Or(declared.Image.value, HostImage)}
	if file != nil {
		b.File = file.Path
	}
	for _, step := range []func() error{
		b.setWorkspace, b.setFiles, b.setOrigins, b.setDefaults, b.setIdentity, b.setRules, b.setMounts, b.setDevices,
		b.borrowRules, b.setAgentRules, b.protectImports, b.protectScripts, b.protectSettings, b.liftAgentRules,
		b.setSecrets, b.setCanaries, b.setEnv, b.setNetwork, b.setCredentials, b.setRemote,
		b.requireRules, b.setServices,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	b.Protect, b.Hide, b.Secrets, b.Canaries = unique(b.Protect), unique(b.Hide), unique(b.Secrets), unique(b.Canaries)
	b.Unenforced, b.Warnings = unique(b.Unenforced), unique(b.Warnings)
	return b.Policy, nil
}

// plainValues begins a policy with the settings that mean the same on every machine.
func plainValues(s workloadSpec) *Policy {
	return &Policy{
		Command:    s.Command.value.strings(),
		Setup:      s.Setup.value.strings(),
		Image:      cmp.Or(s.Image.value, HostImage),
		Mode:       cmp.Or(s.Mode.value, Direct),
		Guard:      cmp.Or(s.Guard.value, BrokerGuard),
		Follow:     cmp.Or(s.Git.Follow.value, FollowDefaults),
		Cache:      s.Cache.value,
		Undo:       Undo{Disabled: s.Undo.Disabled.value, Size: int64(s.Undo.Size.value), Age: time.Duration(s.Undo.Age.value)},
		StopOnLeak: s.StopOnLeak.value,
		Seccomp:    Seccomp{Allow: values(s.Seccomp.Allow), Deny: values(s.Seccomp.Deny)},
		Limits: Limits{
			Memory: int64(s.Limits.Memory.value), CPUs: float64(s.Limits.CPUs.value),
			Pids: int64(s.Limits.Pids.value), Timeout: time.Duration(s.Limits.Timeout.value),
			Tokens: int64(s.Limits.Tokens.value),
		},
	}
}

func (b builder) warnf(format string, args ...any) {
	b.Warnings = append(b.Warnings, fmt.Sprintf(format, args...))
}

// values returns each value once, in order.
func values[T comparable](settings []setting[T]) []T {
	var all []T
	for _, s := range settings {
		all = append(all, s.value)
	}
	return unique(all)
}

// unique removes repeats, in place.
func unique[T comparable](all []T) []T {
	seen := make(map[T]bool, len(all))
	return slices.DeleteFunc(all, func(value T) bool {
		repeat := seen[value]
		seen[value] = true
		return repeat
	})
}

func absolute(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

// Caller is the user for whom a workload is resolved.
type Caller struct {
	Dir      string // the current directory
	Home     string // empty if there is none
	StateDir string // holds the record of trusted files
	// SettingsFile is where the user's own settings are or would be. If it is empty, there are none.
	SettingsFile string
	// LookupEnv reads the caller's variables. If it is nil, there are none.
	LookupEnv func(name string) (string, bool)
	// HasImage says whether an image is stored. If it is nil, none is.
	HasImage func(ref string) bool

	// files is how the files that rules come from are read.
	files *held.View
	// managed, unless it is nil, stands in for ReadManaged.
	managed func() (*Managed, error)
}

func (c Caller) lookupEnv(name string) (string, bool) {
	if c.LookupEnv == nil {
		return "", false
	}
	return c.LookupEnv(name)
}

func (c Caller) resolvedHome() string {
	if c.Home == "" {
		return ""
	}
	home := absolute(c.Dir, c.Home)
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		return resolved
	}
	return home
}

// LocalCaller describes the user who started this process, or who called sudo.
// It creates that user's state directory if there is none.
func LocalCaller() (Caller, error) {
	dir, err := state.Open()
	if err != nil {
		return Caller{}, err
	}
	user, err := caller.Current()
	if err != nil {
		return Caller{}, err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return Caller{}, fmt.Errorf("cannot find the current directory: %w; change to one that exists", err)
	}
	return Caller{Dir: cwd, Home: user.Home, StateDir: string(dir), SettingsFile: settingsFile(user.Home), LookupEnv: os.LookupEnv}, nil
}
