package e2e

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestAuditShowsOnlyWhatIsNotReviewed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	refused := audit.Event{Kind: audit.NetBlocked, Host: "example.org:443"}
	one, two := recordUnit(r, "one", "", refused), recordUnit(r, "two", "", refused)
	sums := "cd " + one.Dir + " && sha256sum audit.* output"
	before := r.Host(sums)
	wantScreen := func(words string, args ...string) {
		t.Helper()
		if out := r.Run(append([]string{"audit"}, args...)...).Want(0).Stdout; !strings.Contains(out, words) || strings.Contains(out, "\x1b") {
			t.Fatalf("%q is missing:\n%s", words, out)
		}
	}
	r.Run("audit", "ack", "one", "--reason", "a new mirror\x1b[2J").Want(0).Prints("one (" + one.ID + "): 1 finding reviewed\n")
	wantScreen("1 unit: 1 stumbled.")
	wantScreen("STUMBLE (reviewed)  one", "--all")
	wantScreen(`a new mirror\x1b[2J`, "one")
	wantScreen(`a new mirror\x1b[2J`, "report", "-o", "-")
	if found := auditFindings(t, r, "one"); len(found) != 1 || !found[0].Reviewed || r.Host(sums) != before {
		t.Errorf("%+v", found)
	}

	r.Host("cp " + one.Path("review.json") + " " + two.Dir)
	r.Run("audit").Want(0, "it is another unit's")
	r.Host(fmt.Sprintf("sed -i s/%s/%s/ %s", one.ID, two.ID, two.Path("review.json")))
	r.Run("audit").Want(0, "its signature does not match")
	wantScreen("STUMBLE  two")
	r.Run("audit", "ack", "two", "--reason", "the same").Want(0)
	r.Run("audit").Want(0).Prints("Nothing new.\nLeft out: 2 reviewed units. Add --all to see everything.\n")

	r.Host("sed -i /net.blocked/d " + one.Path("audit.jsonl"))
	wantScreen("1 log may not tell all")
	r.Run("audit", "ack", "one", "--reason", "nothing to see").Want(125, "tampered")
}

func TestAReviewOfARunningUnitCoversOnlyItsPast(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "Be brief.\n")
	r.Host("git init -q -b topic .")
	r.Unprivileged()
	unit := r.Background(r.Command("run", "--name", "job", "--", "sh", "-c", "rm AGENTS.md; echo ready; read line; echo > .envrc; true"))
	unit.Await("ready")
	var row []string
	r.Eventually("ps counts the refusal", func() bool {
		row = strings.Fields(strings.Split(r.Run("ps").Want(0).Stdout, "\n")[1])
		return row[len(row)-2] == "1"
	})
	if row[4] != "running" || row[5] != "topic" || row[7] != "ago" {
		t.Errorf("ps: %q", row)
	}
	r.Run("audit", "ack", "job", "--reason", "known").Want(0)
	if out := r.Run("audit").Want(0).Stdout; !strings.HasPrefix(out, "Nothing new.") {
		t.Errorf("the audit:\n%s", out)
	}
	rig.Must(t, unit.Input.Close())
	unit.Finish().Want(0)
	if out := r.Run("audit").Want(0).Stdout; !strings.Contains(out, ".envrc: a write was refused") || strings.Contains(out, "AGENTS.md: a write") {
		t.Errorf("the audit:\n%s", out)
	}
}
