// Package doctor finds out what this host will and will not enforce.
package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
)

// Level is how a check came out.
type Level string

// The levels. Units run unless one is Failed.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failed  Level = "failed"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Examine makes every check. The last is a real unit, run by this program.
func Examine(ctx context.Context, dir state.Dir, user caller.User) []Finding {
	findings := []Finding{kernel(), program(ctx, containerd), program(ctx, runc), broker()}
	place := stateDir(dir)
	findings = append(findings, place)
	// That check would only repeat the fault.
	if place.Level != Failed {
		findings = append(findings, limits(dir))
	}
	// The trial has a daemon of its own, so it would not notice this.
	if _, err := sandbox.Daemons(ctx, string(dir)); err != nil {
		findings = append(findings, fault("daemon", Failed, err))
	}
	finding, m := managed()
	notifying := notifications(dir)
	findings = append(findings, finding, notifying)
	// Either fault refuses every unit.
	if finding.Level == Failed || notifying.Level == Failed {
		return findings
	}
	return append(findings, trial(ctx, user, m))
}

// Healthy says whether units can run.
func Healthy(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Level == Failed })
}

func kernel() Finding {
	var name unix.Utsname
	err := unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	if err != nil || parseVersion(release).before(version{5, 12}) {
		return Finding{"kernel", Failed, "Linux " + release + " has no recursive read-only mounts", "use Linux 5.12 or later"}
	}
	return Finding{Check: "kernel", Level: OK, Detail: "Linux " + release}
}

// fault splits an error into its cause and its remedy.
func fault(check string, level Level, err error) Finding {
	cause, remedy, _ := strings.Cut(err.Error(), "; ")
	return Finding{check, level, cause, remedy}
}

func stateDir(dir state.Dir) Finding {
	if err := dir.Check(); err != nil {
		return fault("state", Failed, err)
	} else if err := state.CheckOverlay(string(dir)); err != nil {
		return fault("state", Warning, err)
	}
	return Finding{Check: "state", Level: OK, Detail: string(dir) + " can hold logs, stages and images"}
}

func broker() Finding {
	if err := sandbox.CheckTracing(); err != nil {
		return fault("broker", Failed, err)
	}
	if err := sandbox.CheckBroker(); err != nil {
		return Finding{"broker", Warning, err.Error() + ": only mounts guard a unit, so it can create a protected path, or change one as you save it",
			"use Linux 5.19 or later with landlock in its lsm= list, or run with --staged"}
	}
	return Finding{Check: "broker", Level: OK, Detail: "Landlock and seccomp let protected names be guarded at every instant"}
}

func limits(dir state.Dir) Finding {
	launcher, err := sandbox.Containerd(string(dir), "", "")
	if err == nil {
		err = launcher.Check(&policy.Policy{Limits: policy.Limits{Memory: 1, CPUs: 1}})
	}
	if err != nil {
		return fault("limits", Warning, err)
	}
	return Finding{Check: "limits", Level: OK, Detail: "memory, cpus, pids and time are enforced"}
}

// trial has a unit try to change a protected file, with a state directory of its own.
func trial(ctx context.Context, user caller.User, m *policy.Managed) Finding {
	failed := func(err error) Finding { return Finding{Check: "trial unit", Level: Failed, Detail: err.Error()} }
	scratch, err := os.MkdirTemp("", "supervisor-doctor")
	if err != nil {
		return failed(err)
	}
	defer os.RemoveAll(scratch)
	const rules = "Leave this file alone.\n"
	file := scratch + "/work/AGENTS.md"
	if err := os.Mkdir(scratch+"/work", 0o700); err != nil {
		return failed(err)
	} else if err := os.WriteFile(file, []byte(rules), 0o600); err != nil {
		return failed(err)
	}
	self := func(args ...string) ([]byte, error) { return runSelf(ctx, scratch, args) }
	defer self("daemon", "stop") //nolint:errcheck // it also stops when idle
	if output, err := self("run", "--quiet", "--", "sh", "-c", "! echo no >> AGENTS.md"); err != nil {
		if m.Permits("workspace", scratch+"/work", policy.Origin{}) != nil {
			return Finding{"trial unit", Warning, "not run, since the managed policy permits no workspace in " + os.TempDir(), "set TMPDIR to a directory where it does"}
		}
		return failed(fmt.Errorf("%s", bytes.TrimPrefix(bytes.TrimSpace(output), []byte("supervisor: "))))
	}
	after, readErr := os.ReadFile(file)
	events, err := self("audit", "--json", "--kind", "write.blocked")
	if err := errors.Join(readErr, err); err != nil {
		return failed(err)
	}
	if string(after) != rules || !bytes.Contains(events, []byte("AGENTS.md")) {
		return failed(errors.New("a write to a protected file was not both refused and recorded"))
	}
	as := map[bool]string{true: "with root's help", false: "rootless"}[user.Root]
	return Finding{Check: "trial unit", Level: OK, Detail: "a write to a protected file was refused and recorded, " + as}
}
