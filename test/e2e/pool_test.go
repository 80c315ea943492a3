package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/stall"
)

func lastTask(r *rig.Rig) string {
	r.T.Helper()
	tasks := r.Tasks()
	return tasks[len(tasks)-1]
}

func TestASpareTaskIsBlankAndServesOneUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", "rules\n")
		r.Write("../other/AGENTS.md", "other rules\n")
		become()
		const traces = "echo left >/tmp/note; echo left >~/note"
		r.Shell(traces).Want(0)
		spare, pid := r.Spare()
		mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
		rig.Must(t, err)
		if table := string(mounts); !strings.Contains(table, " /usr ") || strings.Contains(table, r.Workspace) || strings.Contains(table, r.Units()[0]) {
			t.Errorf("the spare has these mounts:\n%s", table)
		}

		// It serves any workspace, under that one's guards.
		first := r.Workspace
		r.Workspace = r.Root + "/other"
		r.Shell("cat AGENTS.md; echo >AGENTS.md; ls /tmp/note ~/note "+first+" || touch /x").Want(1, "blocked a change to "+r.Workspace).Prints("other rules\n")
		wantText(t, "the task", lastTask(r), spare)
		next, _ := r.Spare()
		r.Shell("true", "--staged").Want(0)
		if task := lastTask(r); task != next || next == spare {
			t.Errorf("the unit after %s had %s, and the spare was %s", spare, task, next)
		}

		// A unit that needs another kind of task gets one.
		r.Spare()
		r.Shell("true", r.HostNetwork()...).Want(0)
		if task := lastTask(r); strings.HasPrefix(task, "spare-") {
			t.Errorf("a unit with the host's network got %s", task)
		}
		r.WantClean()
		r.Run("daemon", "stop").Want(0)
		if left := r.Leftovers(); len(left) > 0 {
			t.Errorf("the keeper left %q", left)
		}
	})
}

// damageSpares shows that a spare is passed over if its init or its shim is dead or stopped.
func damageSpares(t *testing.T, r *rig.Rig) {
	r.Shell("true").Want(0)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		for _, victim := range []string{"init", "shim"} {
			spare, pid := r.Spare()
			if victim == "shim" {
				pid = stall.Look(pid).Parent
			}
			rig.Must(t, syscall.Kill(pid, signal))
			r.Shell("sleep 0.2; echo ran").Want(0).Prints("ran\n")
			if lastTask(r) == spare {
				t.Errorf("a spare whose %s got %v was used", victim, signal)
			}
		}
	}
	r.WantClean()
}
