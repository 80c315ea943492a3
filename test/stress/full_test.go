package stress

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestANearlyFullStateDiskIsNeverTakenForTampering(t *testing.T) {
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		rig.Must(t, os.Mkdir(r.State, 0o700))
		rig.Must(t, syscall.Mount("tmpfs", r.State, "tmpfs", 0, "size=32m"))
		t.Cleanup(func() {
			r.Run("daemon", "stop", "--force")
			rig.Must(t, syscall.Unmount(r.State, syscall.MNT_DETACH))
		})
		r.Write("AGENTS.md", "rules\n")
		become()
		r.Shell("true").Want(0)
		const page = 4 << 10
		for pages := range int64(size(7, 40)) {
			for _, flag := range []string{"--quiet", "--staged", "--guard=mounts"}[:size(1, 3)] {
				var disk syscall.Statfs_t
				rig.Must(t, syscall.Statfs(r.State, &disk))
				rig.Must(t, os.WriteFile(r.State+"/filler", make([]byte, (int64(disk.Bavail)-pages)*page), 0o600))
				run := r.Shell("seq 3000; for i in $(seq 40); do echo >file$i; rm file$i; done; ! rm AGENTS.md", flag)
				if run.Status != 0 && !strings.Contains(strings.ToLower(run.Stderr), "no space left") {
					t.Errorf("%d pages free, %s: status %d: %s", pages, flag, run.Status, run.Stderr)
				}
				rig.Must(t, os.Remove(r.State+"/filler"))
				if verdicts := r.Run("audit", "verify", "--json").Stdout; strings.Contains(verdicts, "tampered") {
					t.Fatalf("%d pages free, %s: %s", pages, flag, verdicts)
				}
				r.Run("ps", "--all").Want(0)
			}
		}
		r.Shell("true").Want(0)
	})
}
