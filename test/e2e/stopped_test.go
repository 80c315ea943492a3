package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/stall"
)

func TestAStoppedProcessIsNamedOrPassedOver(t *testing.T) {
	t.Parallel()
	// These mostly sleep, so they do not queue for a processor as parallel tests would.
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range map[string]func(*testing.T, *rig.Rig){
		"keeper": stopKeeper, "containerd": stopContainerd, "runtime": stopRuntime, "supervisor": stopSupervisorAndLockHolder, "spare": damageSpares,
	} {
		for user, become := range map[string]func(*rig.Rig){"root": func(*rig.Rig) {}, "rootless": (*rig.Rig).Unprivileged} {
			running.Go(func() {
				t.Run(name+"-"+user, func(t *testing.T) {
					r := rig.New(t)
					become(r)
					r.Host("mkdir ~/more ~/bin")
					test(t, r)
				})
			})
		}
	}
}

// suspend stops a process of the rig's, and returns the remedy that a command must then name.
func suspend(r *rig.Rig, pid int) (remedy string, resume func()) {
	r.T.Helper()
	process, err := os.FindProcess(pid)
	rig.Must(r.T, err)
	rig.Must(r.T, process.Signal(syscall.SIGSTOP))
	resume = func() { _ = process.Signal(syscall.SIGCONT) } // It may have ended.
	r.T.Cleanup(resume)
	r.Eventually("it has stopped", func() bool { return stall.Look(pid).Stopped })
	return fmt.Sprint("kill -CONT ", pid), resume
}

// wantAllToName runs commands at the same time, each of which must fail with these words.
func wantAllToName(r *rig.Rig, words string, commands ...string) {
	r.T.Helper()
	var running []*rig.Background
	for _, command := range commands {
		running = append(running, r.Background(r.Command(strings.Fields(command)...)))
	}
	for _, command := range running {
		command.Finish().Want(125, words)
	}
}

func stopKeeper(t *testing.T, r *rig.Rig) {
	r.Shell("sleep 1000", "--detach", "--name", "live").Want(0)
	keeper := r.Keepers()[0].PID
	remedy, resume := suspend(r, keeper)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		units := r.Host("ls ../state/units")
		run := r.Background(r.Command("run", "--", "true"))
		r.Eventually("the start is under way", func() bool { return r.Host("ls ../state/units") != units })
		rig.Must(t, run.Process.Signal(signal))
		run.Finish().Want(128 + int(signal))
	}
	doctor := r.Background(r.Command("doctor"))
	wantAllToName(r, remedy, "run --timeout 3s -- true", "run --detach -- true", "daemon status", "daemon stop", "allow live --mount ../home/more:/more")
	if said := doctor.Finish().Want(1).Stdout; !strings.Contains(said, remedy) {
		t.Errorf("doctor: %s", said)
	}
	// What takes no daemon goes on, and what was given up on does not happen later.
	r.Host("supervisor ps; supervisor logs live; supervisor prune; supervisor exec live -- true")
	resume()
	r.Shell("true").Want(0)
	r.Run("exec", "live", "--", "test", "-e", "/more").Want(1)
	suspend(r, keeper)
	r.Run("stop", "live").Want(0)
	r.Run("daemon", "stop", "--force").Want(0)
}

func stopContainerd(_ *testing.T, r *rig.Rig) {
	r.Shell("sleep 1000", "--detach", "--name", "live").Want(0)
	containerd := r.Keepers()[0].ContainerdPID
	remedy, resume := suspend(r, containerd)
	r.Run("stop", "live").Want(0)
	// There is no spare of this kind.
	wantAllToName(r, remedy, "run --device /dev/zero -- true", "daemon status")
	resume()
	r.Shell("true").Want(0)
	r.WantClean()
	r.Spare()
	suspend(r, containerd)
	r.Run("daemon", "stop").Want(0)
}

func stopRuntime(t *testing.T, r *rig.Rig) {
	runc := strings.TrimSpace(r.Host("PATH=$PATH:/usr/sbin command -v runc"))
	script := fmt.Sprintf("#!/bin/sh\ncase \"$*\" in *' create '*) if rm %s/halt; then kill -STOP $$; fi;; esac\nexec %s \"$@\"\n", r.Home, runc)
	rig.Must(t, os.WriteFile(r.Home+"/bin/runc", []byte(script), 0o755))
	r.Finish(r.Program("sh", "-c", "touch ~/halt; PATH=~/bin:$PATH supervisor run -- true")).Want(125, "(runc), was stopped")

	unit := r.Background(r.Command("run", "--", "sh", "-c", "echo ready; cat"))
	unit.Await("ready")
	number, err := os.ReadFile(r.Keepers()[0].Dir + "/state/io.containerd.runtime.v2.task/agent-supervisor/" + lastTask(r) + "/init.pid")
	rig.Must(t, err)
	init, err := strconv.Atoi(string(number))
	rig.Must(t, err)
	suspend(r, stall.Look(init).Parent)
	rig.Must(t, syscall.Kill(init, syscall.SIGSTOP))
	rig.Must(t, unit.Input.Close())
	unit.Finish().Want(0)
	r.WantClean()
}

func stopSupervisorAndLockHolder(t *testing.T, r *rig.Rig) {
	r.Shell("echo x > file", "--staged", "--name", "staged").Want(0)
	holder := r.Background(r.Program("flock", "../state/apply.lock", "sh", "-c", "echo ready; cat"))
	holder.Await("ready")
	unit := r.Background(r.Command("run", "--name", "live", "--", "sh", "-c", "echo ready; cat"))
	unit.Await("ready")
	exec := r.Background(r.Command("exec", "live", "--", "sh", "-c", "echo ready; cat"))
	exec.Await("ready")
	lockRemedy, resume := suspend(r, holder.Process.Pid)
	remedy, _ := suspend(r, unit.Process.Pid)
	apply := r.Background(r.Command("apply", "staged"))
	wantAllToName(r, remedy, "logs -f live")
	r.Eventually("exec has given up", func() bool { return !stall.Look(exec.Process.Pid).Sound })
	apply.Finish().Want(125, lockRemedy, "apply.lock")

	// A command that has something to ask of a supervisor wakes it.
	r.Run("stop", "live").Want(0)
	unit.Finish().Want(143)
	exec.Finish().Want(125, remedy) // Its streams were with the supervisor.
	resume()
	rig.Must(t, holder.Input.Close())
	r.Run("apply", "staged").Want(0)
	holder.Finish().Want(0)
}
