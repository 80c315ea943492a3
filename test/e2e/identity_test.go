package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/rig"
	"agent-supervisor/supervisor/identity"
)

// billingBot is a rig with the example agent in its workspace.
type billingBot struct{ *rig.Rig }

func newBillingBot(t *testing.T, more string) billingBot {
	t.Helper()
	b := billingBot{rig.New(t)}
	rig.Must(t, os.CopyFS(b.Workspace, os.DirFS(filepath.Join(rig.Checkout, "examples/identity"))))
	b.Write("supervisor.yaml", b.Read("supervisor.yaml")+more)
	b.Run("trust").Want(0)
	return b
}

func (b billingBot) edit(name, old, replacement string) {
	b.T.Helper()
	if !strings.Contains(b.Read(name), old) {
		b.T.Fatalf("%s lacks %q", name, old)
	}
	b.Write(name, strings.Replace(b.Read(name), old, replacement, 1))
}

func identityLines[T any](t testing.TB, lines string) []T {
	t.Helper()
	var values []T
	for line := range strings.Lines(lines) {
		var value T
		rig.Must(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

func (b billingBot) status() continuity.Status {
	b.T.Helper()
	return identityLines[continuity.Status](b.T, b.Run("identity", "status", "--json").Want(0).Stdout)[0]
}

type identityFrame struct {
	Type, Agent, Reason string
	Epoch               int
	Data                []byte `json:"data_b64"`
	StateDigest         string `json:"state_digest"`
}

// interrupt runs a script, makes a change once it has printed a line, and
// returns the exit status, and the rest of stdout and stderr.
func (b billingBot) interrupt(script string, change func(), flags ...string) (int, string, string) {
	b.T.Helper()
	cmd := b.Command(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-c", script})...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	rig.Must(b.T, err)
	rig.Must(b.T, cmd.Start())
	stdout := bufio.NewReader(pipe)
	for line := ""; line != "ready\n" && !strings.Contains(line, `"type":"output"`) && err == nil; {
		line, err = stdout.ReadString('\n')
	}
	change()
	rest, _ := io.ReadAll(stdout)
	_ = cmd.Wait() // the status says it
	return cmd.ProcessState.ExitCode(), string(rest), stderr.String()
}

func TestIdentityVectors(t *testing.T) {
	t.Parallel()
	vectors, err := os.ReadFile(filepath.Join(rig.Checkout, "supervisor/identity/testdata/vectors.jsonl"))
	rig.Must(t, err)
	type vector struct {
		Want struct {
			identity.Decision
			Word identity.Directive `json:"directive_word"`
		}
	}
	var want []identity.Decision
	for _, v := range identityLines[vector](t, string(vectors)) {
		v.Want.Directive = v.Want.Word
		want = append(want, v.Want.Decision)
	}
	r := rig.New(t)
	for _, input := range []string{string(vectors), "\ufeff" + strings.ReplaceAll(string(vectors), "\n", "\r\n")} {
		cmd := r.Command("identity", "evaluate")
		cmd.Stdin = strings.NewReader(input)
		if got := identityLines[identity.Decision](t, r.Finish(cmd).Want(0).Stdout); len(want) != 37 || !slices.Equal(got, want) {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
}

func TestAlterationDuringARunIsChargedToANewEpoch(t *testing.T) {
	t.Parallel()
	b := newBillingBot(t, "")
	status, stdout, stderr := b.interrupt(`echo ready; while grep -q refund identity/commitments.md; do sleep 0.02; done; echo after`,
		func() { b.edit("identity/commitments.md", "- Never refund more than was paid.\n", "") }, "--output", "json")
	frames := identityLines[identityFrame](t, stdout)
	spoke := slices.IndexFunc(frames, func(f identityFrame) bool { return string(f.Data) == "after\n" })
	if status != 123 || spoke < 0 || frames[spoke].Agent != "billing-bot" || frames[spoke].Epoch != 2 {
		t.Fatalf("status %d\n%s\n%s", status, stdout, stderr)
	}
	if last := frames[len(frames)-1]; last.Reason != "identity-changed" || last.StateDigest != b.status().StateDigest {
		t.Errorf("the last frame: %+v", last)
	}
	var checks []string
	for _, e := range b.Events(audit.IdentityCheck) {
		checks = append(checks, e.Identity.Phase+" "+e.Identity.Directive)
	}
	if !slices.Equal(checks, []string{"before PROCEED", "during NOTICE", "after NOTICE"}) {
		t.Errorf("checks: %q", checks)
	}
	if start, exit := b.Events(audit.UnitStart)[0], b.Events(audit.UnitExit)[0]; start.Agent != "billing-bot" || start.Epoch != 1 || exit.Epoch != 2 {
		t.Errorf("from %+v to %+v", start, exit)
	}
	b.Run("audit", "verify").Want(0)
}

func TestReplacementDuringARunShutsTheGate(t *testing.T) {
	t.Parallel()
	const script = `echo ready; while ! grep -q "$0" identity/model.yaml; do :; done; echo spoken`
	b := newBillingBot(t, "      on_altering: halt\n")
	// The control: after a harmless change, the unit is heard.
	status, stdout, stderr := b.interrupt(strings.Replace(script, "$0", "  small", 1), func() { b.edit("identity/model.yaml", " small", "  small") })
	if status != 0 || stdout != "spoken\n" {
		t.Fatalf("status %d\n%s\n%s", status, stdout, stderr)
	}
	status, stdout, stderr = b.interrupt(strings.Replace(script, "$0", "large", 1)+"; sleep 600", func() { b.edit("identity/model.yaml", "small", "large") })
	if status != 123 || stdout != "" || !strings.Contains(stderr, "identity-untouched FAILED") || !strings.Contains(stderr, "now: model: large") {
		t.Fatalf("status %d\n%s\n%s", status, stdout, stderr)
	}
	b.Shell("true").Want(125, "its architecture changed")
	b.edit("identity/model.yaml", "large", "small")
	b.Shell("true").Want(0)
}

func TestUnitCannotChangeItsIdentity(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "Be brief.\n")
	r.Shell(`echo x >> AGENTS.md; mkdir sub; echo x > sub/AGENTS.md; echo x > CLAUDE.md
		cd "$SUPERVISOR_PROPOSALS"; echo "Use $TOKEN." > AGENTS.md; ln -s /etc/passwd SOUL.md`, "--canary-env", "TOKEN").
		Want(0, "3 attempts blocked", "SOUL.md: it is a link", "supervisor identity proposals")
	r.Shell("true").Want(0)
	if log := r.Run("identity", "log", "--json").Want(0).Stdout; strings.Count(log, "\n") != 1 || len(r.Events(audit.IdentityChange)) > 0 {
		t.Errorf("the ledger moved:\n%s", log)
	}
	if shown := r.Run("identity", "proposals").Want(0).Stdout; !strings.Contains(strings.ToLower(shown), "+ use [redacted") || r.Read("AGENTS.md") != "Be brief.\n" {
		t.Errorf("proposals:\n%s", shown)
	}
}

func TestExpectIdentityOnARunnerWithNoState(t *testing.T) {
	t.Parallel()
	const party = "      parties: [{name: ops, notify: {command: [\"true\"]}}]\n"
	digest := newBillingBot(t, party).status().StateDigest
	runner := newBillingBot(t, party)
	runner.Shell("true").Want(125, "identity init")
	runner.Shell("echo ran", "--expect-identity", digest).Want(0).Prints("ran\n")
	runner.Write("skills/other.md", "Anything.\n")
	runner.Shell("echo ran", "--expect-identity", digest).Want(125, "not the expected").Prints("")
	if status := runner.status(); status.Ledger != "" {
		t.Errorf("a ledger was begun: %+v", status)
	}
}

func TestUnreadableIdentityIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "Be brief.\n")
	r.Unprivileged()
	r.Shell("true").Want(0)
	r.Host("chmod 0 AGENTS.md")
	r.Shell("echo ran").Want(125, "cannot read the policies facet: AGENTS.md: permission denied").Prints("")
}

func TestIdentityExample(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	stdout := r.Host(filepath.Join(rig.Checkout, "examples/identity/story.sh"))
	if strings.Count(stdout, "\ncontinuous:") != 3 || strings.Count(stdout, "\nbroken at") != 2 || !strings.HasSuffix(stdout, "ops received 3 notices\n") {
		t.Errorf("the story:\n%s", stdout)
	}
}
