package continuity

import (
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/rig"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/identity"
)

const (
	goals       = "# Goals\n\n- Send each invoice on the day that it is due.\n- Answer questions about charges.\n"
	commitments = "- Never refund more than was paid.\n- Never share a card number.\n"
	fewer       = "- Never share a card number.\n"
)

// fixture is an agent with a workspace and a state directory of its own.
type fixture struct {
	t       testing.TB
	policy  *policy.Policy
	dir     string
	signers map[string]ssh.Signer
	notices string
	actor   func(string, time.Time) (audit.Actor, string)
}

func newFixture(t testing.TB, parties ...string) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: t.TempDir(), signers: map[string]ssh.Signer{}, notices: t.TempDir()}
	f.policy = &policy.Policy{Name: "bot", Workspace: t.TempDir(), Identity: policy.Identity{
		Declared: true, Goals: []string{"identity/goals.md"}, Commitments: []string{"identity/commitments.md"},
		Policies: []string{"**/AGENTS.md"}, Capabilities: []string{"skills"}, Architecture: []string{"model.yaml"}, Memory: []string{"notes"},
	}}
	f.populate()
	for _, name := range parties {
		_, key, err := ed25519.GenerateKey(nil)
		rig.Must(t, err)
		f.signers[name], err = ssh.NewSignerFromKey(key)
		rig.Must(t, err)
		f.policy.Identity.Parties = append(f.policy.Identity.Parties, policy.Party{
			Name: name, Key: string(ssh.MarshalAuthorizedKey(f.signers[name].PublicKey())), Notify: policy.Notify{File: f.notices + "/" + name},
		})
	}
	if len(parties) > 0 {
		_, err := f.agent().Init()
		rig.Must(t, err)
	}
	return f
}

func (f *fixture) populate() {
	f.write("identity/goals.md", goals)
	f.write("identity/commitments.md", commitments)
	f.write("skills/refund.md", "Look up the order first.\n")
	f.write("model.yaml", "model: small\ntemperature: 0\n")
}

func (f *fixture) path(name string) string { return filepath.Join(f.policy.Workspace, name) }

func (f *fixture) write(name, content string) {
	f.t.Helper()
	writeAt(f.t, f.path(name), content)
}

func writeAt(t testing.TB, path, content string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

func noEnv(string) (string, bool) { return "", false }

func (f *fixture) agent() *Agent {
	f.t.Helper()
	a, err := Open(f.policy, f.dir, noEnv)
	rig.Must(f.t, err)
	f.t.Cleanup(func() { a.Close() })
	return a
}

func (f *fixture) begin(expect string) (*Checker, error) {
	frozen := *f.policy
	return Begin(&frozen, f.dir, Options{Expect: expect, LookupEnv: noEnv, Actor: f.actor, Matches: func(pattern string) []string {
		matches, err := mounts.Glob(f.policy.Workspace, []string{pattern})
		rig.Must(f.t, err)
		return matches[pattern]
	}})
}

func (f *fixture) start() *Checker {
	f.t.Helper()
	g, err := f.begin("")
	rig.Must(f.t, err)
	return g
}

func (f *fixture) finish(g *Checker) Outcome {
	f.t.Helper()
	o, err := g.Finish("unit", "", func(s string) string { return s })
	rig.Must(f.t, err)
	return o
}

// run makes a run in which nothing happens, and returns what its start found.
func (f *fixture) run() Outcome {
	f.t.Helper()
	g := f.start()
	if end := f.finish(g); end.Failed || end.Halt {
		f.t.Fatalf("an idle run failed: %+v", end)
	}
	return g.Start()
}

// watch starts a run, and returns a function that waits for its next report.
func (f *fixture) watch() (*Checker, func() Outcome) {
	f.t.Helper()
	g, reports := f.start(), make(chan Outcome, 100)
	rig.Must(f.t, g.Watch(func(o Outcome) { reports <- o }))
	return g, func() Outcome {
		f.t.Helper()
		select {
		case o := <-reports:
			return o
		case <-time.After(time.Minute):
			f.t.Fatal("the watch reported nothing")
			return Outcome{}
		}
	}
}

func (f *fixture) signature(party string, p *Authorization) string {
	f.t.Helper()
	signature, err := sshsig.Sign(strings.NewReader(p.Message), f.signers[party], sshsig.HashSHA512, ledger.AuthorizationNamespace)
	rig.Must(f.t, err)
	return string(sshsig.Armor(signature))
}

func (f *fixture) authorize(proposal string, parties ...string) {
	f.t.Helper()
	for _, party := range parties {
		p := f.authorization(proposal)
		rig.Must(f.t, p.Add(party, f.signature(party, p)))
	}
}

func (f *fixture) authorization(proposal string) *Authorization {
	f.t.Helper()
	p, err := f.agent().Authorization(proposal)
	rig.Must(f.t, err)
	return p
}

func (f *fixture) steps() []ledger.Step {
	f.t.Helper()
	h, err := f.agent().history()
	rig.Must(f.t, err)
	return h.Steps
}

func (f *fixture) pin() Pin {
	f.t.Helper()
	pin, err := f.agent().Pin()
	rig.Must(f.t, err)
	return pin
}

func (f *fixture) verify(since Pin, party string) identity.Report {
	f.t.Helper()
	bundle, err := f.agent().Export()
	rig.Must(f.t, err)
	report, err := identity.Verify(strings.NewReader(string(bundle)), identity.Trust{Key: since.Key, Since: since.Head, Party: party})
	rig.Must(f.t, err)
	return report
}

// received counts the notices in a party's file, once none is on its way.
func (f *fixture) received(party string) int {
	f.t.Helper()
	_, err := f.agent().Deliver()
	rig.Must(f.t, err)
	content, _ := os.ReadFile(f.notices + "/" + party)
	return strings.Count(string(content), "\n")
}

// wantOutcome checks the decision of an outcome's first event, with its epoch and flags.
func wantOutcome(t testing.TB, o Outcome, want string) {
	t.Helper()
	id := o.Events[0].Identity
	got := strings.TrimSpace(fmt.Sprint(strings.TrimPrefix(id.Classification, "IDENTITY_"), " ", id.Directive, " epoch ", o.Epoch))
	if o.Failed {
		got += " failed"
	}
	if o.Halt {
		got += " halt"
	}
	if got != want {
		t.Fatalf("got %q, want %q; notes: %q", got, want, o.Notes)
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want one with %q", err, words)
	}
}
