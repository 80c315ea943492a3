package continuity

import (
	"os"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

// TestReadsVersion1 takes up the state that the first release left: a ledger
// with its made-up key, a notice that failed, a proposal and a signature of it.
func TestReadsVersion1(t *testing.T) {
	f := newFixture(t)
	rig.Must(t, os.CopyFS(f.dir, os.DirFS("testdata/v1")))
	f.policy.Identity.Agent = "billing-bot"
	f.policy.Identity.Parties = []policy.Party{{
		Name: "ops", Key: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEorL0cXZC74ZysuItqq180Hf1ITT/k1dIsT0w8NCxxR", Notify: policy.Notify{Command: []string{"false"}},
	}}
	f.write("identity/commitments.md", fewer)
	f.write("skills/remind.md", "Send reminders.\n")

	status, err := f.agent().Status()
	rig.Must(t, err)
	want(t, "state", status.StateDigest, f.pin().StateDigest)
	want(t, "epoch", status.Epoch, 2)
	want(t, "undelivered", status.Undelivered[0].Error, "false: exit status 1")
	want(t, "steps", len(f.steps()), 4)

	line, err := f.agent().Accept("sample")
	rig.Must(t, err)
	want(t, "authorized", strings.Contains(line, "as all its parties authorized"), true)
}
