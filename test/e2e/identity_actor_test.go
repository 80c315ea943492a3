package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/rig"
)

const houseRules = "Be brief.\n\nBe kind.\n"

// idleUnit starts a unit that waits for a line and then prints AGENTS.md.
// The returned function lets it go on, and waits for its end.
func idleUnit(r *rig.Rig, flags ...string) func() rig.Result {
	r.T.Helper()
	args := append(append([]string{"run", "--name", "idle"}, flags...), "--", "sh", "-c", "echo ready; read line; cat AGENTS.md")
	unit := r.Background(r.Command(args...))
	unit.Await("ready")
	return func() rig.Result {
		r.T.Helper()
		_, err := fmt.Fprintln(unit.Input)
		rig.Must(r.T, err)
		return unit.Finish()
	}
}

// wantChangeBy checks the actor of the last change, in the log and in the ledger.
func wantChangeBy(t *testing.T, r *rig.Rig, actor audit.Actor, by string) {
	t.Helper()
	changes := decodeAuditLines[audit.Event](t, r.Run("audit", "idle", "--json", "--kind", "identity.change").Want(0).Stdout)
	if len(changes) == 0 || changes[len(changes)-1].Actor != actor || changes[len(changes)-1].By != by {
		t.Errorf("the events: %+v", changes)
	}
	records := identityLines[struct{ Actor, By string }](t, r.Run("identity", "log", "--json").Want(0).Stdout)
	if last := records[len(records)-1]; last.Actor != string(actor) || last.By != by {
		t.Errorf("the record: %+v", last)
	}
}

func wantCalmAudit(t *testing.T, r *rig.Rig) {
	t.Helper()
	if out := r.Run("audit").Want(0).Stdout; !strings.HasPrefix(out, "1 unit: 1 had no finding.\n") {
		t.Errorf("the audit:\n%s", out)
	}
}

func TestTheHostEditsInstructionsUnderAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", houseRules)
		become()
		finish := idleUnit(r)
		r.Host("sed -i s/kind/exact/ AGENTS.md")
		result := finish().Want(0, "began epoch 2 after a change by the host")
		if !strings.Contains(result.Stdout, "Be exact.") || strings.Contains(result.Stderr, "identity untouched") {
			t.Errorf("%+v", result)
		}
		// The mark comes before anything that the changed agent says.
		stored := r.Host("supervisor logs idle 2>&1")
		if before, after, ok := strings.Cut(stored, "began epoch 2"); !ok || !strings.Contains(before, "ready") || !strings.Contains(after, "Be exact.") {
			t.Errorf("the stored output:\n%s", stored)
		}
		wantChangeBy(t, r, audit.ByHost, "")
		wantCalmAudit(t, r)
	})
}

func TestTheHostSwitchesBranchAndClonesUnderAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", houseRules)
		r.Host(`git init -q -b main .; git add -A; git commit -qm first; git switch -qc other
			mkdir -p pkg/deep; echo Hurry. | tee AGENTS.md CLAUDE.md pkg/deep/AGENTS.md; git add -A; git commit -qm other; git switch -q main`)
		become()
		finish := idleUnit(r)
		r.Host("git switch -q other && git clone -q . lib")
		finish().Want(0, "after a change by the host").Prints("ready\nHurry.\n")
		if left := r.Host("git status --short; git -C lib status --short"); left != "?? lib/\n" {
			t.Errorf("the host's files were touched:\n%s", left)
		}
		// The sealed state is that of every file, also where no watch reached.
		var now struct {
			Verdict     string
			StateDigest string `json:"state_digest"`
		}
		rig.Must(t, json.Unmarshal([]byte(r.Run("identity", "status", "--json").Want(0).Stdout), &now))
		if exit := r.Events(audit.UnitExit)[0]; now.Verdict != "NO_STATE_CHANGE" || exit.StateDigest != now.StateDigest || exit.Epoch < 2 {
			t.Errorf("%+v after %+v", now, exit)
		}
		wantChangeBy(t, r, audit.ByHost, "")
		wantCalmAudit(t, r)
	})
}

func TestTheHostEditsADeclaredIdentityUnderAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", houseRules)
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  bot:\n    command: [sh]\n    identity: {policies: [AGENTS.md]}\n")
		become()
		finish := idleUnit(r, "bot")
		r.Host("echo '\nTest first.' >> AGENTS.md")
		finish().Want(123, "identity-untouched FAILED", "by the host", "+ Test first.")
		if found := auditFindings(t, r); len(found) != 1 || found[0].Level != findings.Alert || found[0].Actor != audit.ByHost ||
			!strings.HasPrefix(found[0].Why, "the host changed") {
			t.Errorf("%+v", found)
		}
	})
}

func TestAnotherUnitsChangeIsNotTheHosts(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", houseRules)
	r.Write("loose.yaml", "version: 1\nworkloads:\n  loose:\n    command: [sh]\n    unprotect: ['**/AGENTS.md']\n")
	r.Unprivileged()
	finish := idleUnit(r)
	r.Shell("sed -i s/kind/exact/ AGENTS.md", "-f", "loose.yaml", "loose").Want(0)
	other := auditedUnit(r, "loose").ID
	finish().Want(123, "changed by unit "+other)
	wantChangeBy(t, r, audit.ByUnit, other)
	if found := auditFindings(t, r); len(found) != 1 || found[0].Level != findings.Alert || found[0].By != other {
		t.Errorf("%+v", found)
	}
}

func TestWithoutTheBrokerTheActorIsUnknown(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", houseRules)
	r.Unprivileged()
	finish := idleUnit(r, "--guard", "mounts")
	r.Host("sed -i s/kind/exact/ AGENTS.md")
	finish().Want(123, "identity-untouched FAILED")
	wantChangeBy(t, r, audit.ByUnknown, "")
	out := r.Run("audit").Want(0).Stdout
	if !strings.Contains(out, "1 raised an alert. 1 log may not tell all.") || !strings.Contains(out, "AGENTS.md lay unguarded") {
		t.Errorf("the audit:\n%s", out)
	}
}

func TestAUnitClonesARepositoryWithInstructions(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", houseRules)
	r.Host("git init -q .; git add -A; git commit -qm first")
	r.Unprivileged()
	r.Shell("git clone -q . lib && cat lib/AGENTS.md").Want(0).Prints(houseRules)
	wantCalmAudit(t, r)
	r.Shell("true").Want(0, "lib/AGENTS.md added")
}

func TestARenamedWorkspaceKeepsItsIdentity(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", houseRules)
	r.Unprivileged()
	finish := idleUnit(r)
	r.Host("cd .. && mv work moved && mkdir work")
	finish().Want(0, "identity untouched").Prints("ready\n" + houseRules)
	wantCalmAudit(t, r)
}
