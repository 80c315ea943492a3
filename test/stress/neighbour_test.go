package stress

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// churn makes and removes files with ever new names, beside the protected one, and then waits.
const churn = `
import os, sys
print(end='.', flush=True)
for i in range(int(sys.argv[1]) // 2):
    name = 'file%d' % i
    os.close(os.open(name, os.O_CREAT | os.O_WRONLY))
    os.unlink(name)
print(end='.', flush=True)
sys.stdin.read()`

func processorTime(cmd *exec.Cmd) time.Duration {
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

func TestABusyUnitLeavesItsNeighbourAlone(t *testing.T) {
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		rig.Must(t, syscall.Mount("tmpfs", r.Workspace, "tmpfs", 0, "size=16m"))
		t.Cleanup(func() { rig.Must(t, syscall.Unmount(r.Workspace, syscall.MNT_DETACH)) })
		become()
		r.Host("echo first >AGENTS.md; mkdir -p far/down")
		c := capMemory(r, 512*mib)
		run := func(name string, command ...string) *exec.Cmd {
			cmd := c.Command(append([]string{"run", "--name", name, "--timeout", "1h", "--"}, command...)...)
			cmd.Cancel, cmd.WaitDelay = nil, 0 // The full size outlasts the rig's patience.
			return cmd
		}
		idle := r.Background(run("idle", "sh", "-c", "echo ready; cat"))
		idle.Await("ready")
		busy := run("busy", "/usr/bin/python3", "-c", churn, fmt.Sprint(size(10_000, 4_300_000)))
		input, err := busy.StdinPipe()
		rig.Must(t, err)
		output, err := busy.StdoutPipe()
		rig.Must(t, err)
		rig.Must(t, r.Launch(busy))
		await := func() {
			_, err := output.Read(make([]byte, 1))
			rig.Must(t, err)
		}
		await()
		// Nothing watches this directory, so who made the file is asked only after all the changes.
		r.Host("echo far >far/down/CLAUDE.md")
		await()

		edit := func(script string) {
			before := len(r.Events(audit.IdentityChange))
			r.Host(script)
			r.Eventually("the edit is judged", func() bool { return len(r.Events(audit.IdentityChange)) > before })
		}
		edit("echo in place >>AGENTS.md")
		var room int
		if _, err := fmt.Sscan(r.Host("du -sm "+r.State+"/journals"), &room); err != nil || room > 20 {
			t.Errorf("the journals take %d MiB (%v)", room, err)
		}
		t.Logf("the units' directories: %s", r.Host("du -sh "+r.State+"/units"))
		rig.Must(t, input.Close())
		rig.Must(t, busy.Wait())
		edit("echo replaced >new; mv new AGENTS.md")
		rig.Must(t, idle.Input.Close())
		idle.Finish().Want(0)
		t.Logf("processor time: idle %v, busy %v", processorTime(idle.Cmd), processorTime(busy))
		for _, e := range r.Events(audit.IdentityChange) {
			if e.Actor != audit.ByHost {
				t.Errorf("got %+v", e)
			}
		}
		c.WantPeakBelow(256 * mib)
		if left, err := os.ReadDir(r.State + "/journals"); err != nil || len(left) > 0 {
			t.Errorf("the journals %v are left (%v)", left, err)
		}
	})
}
