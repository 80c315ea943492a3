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
	"agent-supervisor/internal/state"
)

// defaultWorkload is the one that runs when none of several is named.
const defaultWorkload = "default"

// CurrentCaller describes the user who started this process.
func CurrentCaller(dir state.Dir) (Caller, error) {
	user, err := caller.Current()
	if err != nil {
		return Caller{}, err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return Caller{}, fmt.Errorf("cannot find the current directory: %w; change to one that exists", err)
	}
	return Caller{Dir: cwd, Home: user.Home, StateDir: string(dir), LookupEnv: os.LookupEnv}, nil
}

// Load returns the policy that a request asks for. Its command may be empty.
func Load(r Request, c Caller) (*Policy, error) {
	file, err := Open(r.File, c.Dir)
	if err == nil && file == nil && r.Workspace != "" {
		file, err = Open("", absolute(c.Dir, r.Workspace))
	}
	if err != nil {
		return nil, err
	}
	name := r.Workload
	switch names := file.Workloads(); {
	case name != "" || file == nil:
	case len(names) == 1:
		name = names[0]
	case file.has(defaultWorkload):
		name = defaultWorkload
	case !file.Found:
		return nil, fmt.Errorf("%s has several workloads; name one of %s", file.Path, strings.Join(names, ", "))
	}
	if file.has(name) {
		if err := file.checkTrust(c); err != nil {
			return nil, err
		}
	}
	return build(file, name, r, c)
}

// Check returns the policy of one of the file's workloads, trusted or not. It
// is for showing what the file would do.
func (f *File) Check(name string, c Caller) (*Policy, error) { return build(f, name, Request{}, c) }

// builder resolves a merged spec against the caller's machine.
type builder struct {
	*Policy
	spec   workloadSpec
	caller Caller
	file   *File // nil if there is none
	// chosen says that the workload is one of the file's.
	chosen bool
}

func build(file *File, name string, r Request, c Caller) (*Policy, error) {
	declared, preset, err := file.flatten(name)
	if err != nil {
		return nil, err
	}
	flags, err := r.spec()
	if err != nil {
		return nil, err
	}
	s := merge(declared, flags)
	b := builder{spec: s, caller: c, file: file, chosen: file.has(name), Policy: &Policy{
		Name: name, Preset: preset,
		Command:    s.Command.value.strings(),
		Image:      cmp.Or(s.Image.value, HostImage),
		Mode:       cmp.Or(s.Mode.value, Direct),
		Guard:      cmp.Or(s.Guard.value, BrokerGuard),
		Follow:     cmp.Or(s.Git.Follow.value, FollowDefaults),
		Cache:      s.Cache.value,
		StopOnLeak: s.StopOnLeak.value,
		Seccomp:    Seccomp{Allow: values(s.Seccomp.Allow), Deny: values(s.Seccomp.Deny)},
		Limits: Limits{
			Memory: int64(s.Limits.Memory.value), CPUs: float64(s.Limits.CPUs.value),
			Pids: int64(s.Limits.Pids.value), Timeout: time.Duration(s.Limits.Timeout.value),
		},
		Identity: Identity{Command: declared.Command.value.strings(), Image: cmp.Or(declared.Image.value, HostImage)},
	}}
	if file != nil {
		b.File = file.Path
	}
	for _, step := range []func() error{
		b.setWorkspace, b.setDefaults, b.setIdentity, b.setRules, b.borrowRules, b.setMounts, b.setDevices,
		b.setSecrets, b.setCanaries, b.setEnv, b.setNetwork,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	b.Protect, b.Hide, b.Secrets, b.Canaries = unique(b.Protect), unique(b.Hide), unique(b.Secrets), unique(b.Canaries)
	return b.Policy, nil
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
