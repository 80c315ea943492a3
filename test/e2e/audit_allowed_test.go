package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestTheLogSaysWhoDroppedTheProjectsRules(t *testing.T) {
	t.Parallel()
	const password = "plain-words"
	const project = "version: 1\nworkloads: {default: {protect: [golden]}}\n"
	const mine = "version: 1\nworkloads:\n  mine:\n    env: {DB: " + password + "}\n    hide: [notes]\n"
	r := rig.New(t)
	r.Write("supervisor.yaml", project)
	r.Write("mine.yaml", mine)
	r.Write("golden", "")
	r.UnderSudo()
	r.Shell("echo $DB > golden", "-f", "mine.yaml", "--allow-host", "a.test").Want(0)

	start := r.Events(audit.UnitStart)[0].Start
	if u := start.User; *u.UID != rig.Stranger || u.Via != "sudo" {
		t.Errorf("the user is %+v", u)
	}
	digest := func(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }
	if want := []audit.PolicyFile{
		{Role: audit.NamedFile, Path: r.Workspace + "/mine.yaml", Digest: digest(mine)},
		{Role: audit.DroppedFile, Path: r.Workspace + "/supervisor.yaml", Digest: digest(project)},
	}; !slices.Equal(start.Policy.Files, want) {
		t.Errorf("the files are %+v", start.Policy.Files)
	}
	if protected := start.Policy.Values("protect"); slices.Contains(protected, "golden") || !slices.Contains(protected, "**/AGENTS.md") {
		t.Errorf("it protects %q", protected)
	}
	log := r.Run("audit", "--json").Want(0).Stdout
	wantInOrder(t, log, `{"key":"hide","values":["notes"],"origin":"`+r.Workspace+`/mine.yaml:5"}`, `"key":"env","values":["DB"]`, `["a.test"],"origin":"--allow-host"`)
	if strings.Contains(log, password) || r.Read("golden") != password+"\n" {
		t.Errorf("the variable did not reach the unit alone:\n%s", log)
	}
	dropped := r.Workspace + "/supervisor.yaml, sha256 " + digest(project)[:12]
	wantInOrder(t, r.Run("audit").Want(0).Stdout, "through sudo", "dropped", dropped)
	for _, view := range []string{"mine", "report -o -"} {
		out := r.Run(append([]string{"audit"}, strings.Fields(view)...)...).Want(0).Stdout
		wantInOrder(t, out, fmt.Sprint("uid ", rig.Stranger), start.Policy.Digest[:12], "named", dropped, "1 to hide", "proxy to a.test")
	}
}

// exported is the part of an OCSF event that says which it is, and whose.
type exported struct {
	Message  string
	Metadata struct{ UID string }
	Actor    struct{ User struct{ Name string } }
}

func TestExportFollowsWhatNewUnitsDo(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host("git init -q -b main; git commit -q --allow-empty -m first")
	all := r.Background(r.Command("audit", "export", "--activity", "--follow"))
	defer func() { _, _ = all.Process.Kill(), all.Wait() }()
	run := r.Background(r.Command("run", "--name", "job", "--", "sh", "-c", "touch a; read go; mv a b; git add b; git commit -qm 'Add b'"))
	all.Await("run touch a")
	named := r.Background(r.Command("audit", "export", "job", "--activity", "--follow"))
	listed := r.Background(r.Command("audit", "job", "--activity", "--follow"))
	named.Await("run touch a")
	listed.Await("touch a")
	fmt.Fprintln(run.Input)
	run.Finish().Want(0)
	all.Await("unit.exit")

	wantInOrder(t, listed.Finish().Want(0).Stdout, "job (", "write    a\n", "rename   a to b\n", ": Add b\n")
	afterwards := r.Run("audit", "export", "--activity").Want(0).Stdout
	wantInOrder(t, afterwards, `"unit.start sh`, `"run touch a"`, `"rename `, `: Add b"`, `"unit.exit exited`)
	sorted := func(out string) []string { return slices.Sorted(strings.Lines(out)) }
	if followed := named.Finish().Want(0).Stdout; !slices.Equal(sorted(followed), sorted(afterwards)) {
		t.Errorf("following gave\n%s\nand not\n%s", followed, afterwards)
	}
	seen := map[string]bool{}
	for _, e := range decodeAuditLines[exported](t, afterwards) {
		if seen[e.Metadata.UID] || e.Actor.User.Name != "root" {
			t.Errorf("%+v is a repeat, or not root's", e)
		}
		seen[e.Metadata.UID] = true
	}
	if records := r.Run("audit", "export", "--kind", "unit.exit").Want(0).Stdout; strings.Count(records, "\n") != 1 || !strings.Contains(records, `"user":{"name":"root"`) {
		t.Errorf("a filter lost the user:\n%s", records)
	}
}

func TestFailOnALevel(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "")
	r.Write("draft", "a day's work")
	r.Host("git init -q; git add AGENTS.md; git commit -qm first")
	r.Unprivileged()
	r.Run("audit", "--fail-on", "alert").Want(125, "no unit to judge")

	r.Shell("rm AGENTS.md; exit 7", "--name", "stumbles", "--fail-on", "alert,breach").Want(7)
	r.Run("audit", "--fail-on", "alert").Want(0)
	r.Run("audit", "--fail-on", "stumble").Want(123, "stumbles (", "AGENTS.md: a write was refused")

	// Nothing is refused here. Only the last checks find the loss.
	r.Shell("rm draft", "--name", "destroys", "--fail-on", "alert").Want(123, "fail-on FAILED (alert: "+r.Workspace+"/draft: work was destroyed")
	if reason := lastReason(r); reason != "fail-on" {
		t.Errorf("the reason is %q", reason)
	}
	r.Run("audit", "--fail-on", "bypass").Want(0)
	r.Run("audit", "--json", "--fail-on", "alert").Want(123, "destroys (")
	r.Run("audit", "ack", "destroys", "--reason", "a draft").Want(0)
	r.Run("audit", "--fail-on", "alert").Want(0)

	unit := r.State + "/units/" + r.Events(audit.UnitStart)[0].Unit
	rig.Must(t, os.WriteFile(unit+"/output", nil, 0o600))
	r.Run("audit", "--fail-on", "breach").Want(123, "log tampered")
	rig.Must(t, os.Remove(unit+"/unit.json"))
	r.Run("audit", "--fail-on", "breach").Want(123, "hides the unit")
}
