package e2e

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/rig"
)

func TestActivityTellsWhatAUnitDid(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", "Be brief.\n")
		r.Write("work.sh", `echo one > draft; mv draft notes; touch "$TOKEN"; rm "$TOKEN"; echo > /tmp/scratch; echo >> AGENTS.md
			git add notes; git commit -qm "Add notes"`)
		r.Host("git init -q -b main .; git add -A; git commit -qm first")
		become()
		r.Run("run", "--name", "job", "--canary-env", "TOKEN", "--", "sh", "work.sh").Want(0)
		var did string
		for _, a := range decodeAuditLines[audit.Activity](t, r.Run("audit", "job", "--activity", "--json").Want(0).Stdout) {
			did += strings.ReplaceAll(fmt.Sprintln(a.Kind, audittext.Activity(&a)), r.Workspace+"/", "")
		}
		rest := did
		for _, words := range []string{"run sh work.sh\n", "write draft\n", "run mv draft notes\n", "rename draft to notes\n",
			"run touch [REDACTED:TOKEN]\n", "remove [REDACTED:TOKEN]\n", "run git commit -qm 'Add notes'\n", " on refs/heads/main: Add notes\n"} {
			var ok bool
			if _, rest, ok = strings.Cut(rest, words); !ok {
				t.Fatalf("%q is missing or out of order:\n%s", words, did)
			}
		}
		if strings.Contains(did, "AGENTS.md") || strings.Contains(did, "scratch") || strings.Count(did, "run sh work.sh") != 1 || strings.Contains(did, "first") {
			t.Errorf("it lists what the unit did not do to the host:\n%s", did)
		}
		r.Run("audit", "verify").Want(0)
	})
}

func TestActivitySaysWhatItCannotKnow(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Shell("echo > notes", "--guard", "mounts").Want(0)
	if out := r.Run("audit", "--activity").Want(0).Stdout; !strings.Contains(out, "unknown  without the broker") {
		t.Errorf("the activity:\n%s", out)
	}
}
