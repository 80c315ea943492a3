package mounts

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// soundBinds is what a runtime should make of planWithBinds.
const soundBinds = "mount --bind -o nosuid,nodev $W $W; mount --bind -o ro,nosuid,nodev $W/../data $W/../target;"

func planWithBinds(t *testing.T) *Plan {
	dir := workspace(t, "mkdir -p d ../data ../target; touch d/f")
	m := policy.Mount{Source: dir + "/../data", Target: dir + "/../target"}
	return walked(t, &policy.Policy{Workspace: dir, Protect: rules("d/f absent"), Mounts: []policy.Mount{m}})
}

// taskWith is a process in a mount namespace of its own, where a script has made
// the binds. Unlike a real runtime, it can be made to get them wrong.
func taskWith(t *testing.T, p *Plan, binds string) Task {
	t.Helper()
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", "mount -t tmpfs none /run; mkdir -p "+Backstage+";"+binds+"echo; read end")
	cmd.Env, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "W=" + p.policy.Workspace}, os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { in.Close(); _ = cmd.Wait() })
	_, err = out.Read(make([]byte, 1))
	must(t, err)
	return Task{PID: cmd.Process.Pid, Others: []string{"/"}, Arm: func(guards []Guard) error {
		return caller.Privileged(func() error {
			ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", cmd.Process.Pid))
			if err != nil {
				return err
			}
			defer ns.Close()
			if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS)); err != nil {
				return err
			}
			return Arm(guards)
		})
	}}
}

func TestEnforceRefusesWrongBinds(t *testing.T) {
	for fault, want := range map[string]string{
		"mount -o remount,bind,rw,nosuid,nodev $W/../target;": "it is writable",
		"mount -o remount,bind,suid $W;":                      "setuid",
		"mount --bind -o ro,nosuid,nodev $W/d $W/../target;":  "does not show",
		"mount -t tmpfs none $W/d;":                           "was not planned",
		"mount --make-shared $W;":                             "shares mounts",
		"umount $W;":                                          "nothing would be protected",
	} {
		p := planWithBinds(t)
		if err := p.Enforce(taskWith(t, p, soundBinds+fault)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fault, err, want)
		}
	}
}

func TestEnforceBelievesOnlyTheKernel(t *testing.T) {
	for _, left := range []Kind{Pin, Protect, Cover} {
		p := planWithBinds(t)
		task := taskWith(t, p, soundBinds)
		arm := task.Arm
		task.Arm = func(guards []Guard) error {
			var kept []Guard
			for _, g := range guards {
				if g.Kind != left {
					kept = append(kept, g)
				}
			}
			return arm(kept)
		}
		// The plan has no cover, so that is the control.
		if err := p.Enforce(task); (err == nil) != (left == Cover) {
			t.Errorf("with nothing %s: %v", left, err)
		}
	}
}

func TestWatchStopsTheUnit(t *testing.T) {
	for want, inTheGap := range map[string]func(file string) error{
		"no more mounts":    func(string) error { return errors.New("no more mounts") },
		"it was written to": func(file string) error { return os.WriteFile(file, []byte("unit"), 0o644) },
	} {
		p := planWithBinds(t)
		task, file := taskWith(t, p, soundBinds), p.policy.Workspace+"/d/f"
		must(t, p.Enforce(task))
		arm, stopped, swept := task.Arm, make(chan error, 1), make(chan struct{})
		task.Arm = func(guards []Guard) error { return errors.Join(inTheGap(file), arm(guards)) }
		w, err := p.Watch(task, state.Unit{Dir: t.TempDir()}, Hooks{
			Record: func(e audit.Event) {
				if e.Kind == audit.PathQuarantined {
					close(swept)
				}
			},
			Stop: func(err error) { stopped <- err },
		})
		must(t, err)
		// A quarantined file shows that the directories are being watched.
		must(t, os.WriteFile(p.policy.Workspace+"/absent", nil, 0o644))
		<-swept
		must(t, errors.Join(os.WriteFile(file+".new", nil, 0o644), os.Rename(file+".new", file)))
		select {
		case err = <-stopped:
		case <-time.After(time.Minute):
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		_, err = w.Finish()
		must(t, err)
	}
}
