package continuity

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func (f *fixture) wantHalt() {
	f.t.Helper()
	g, err := f.begin("")
	if !errors.Is(err, ErrHalt) || !g.Start().Halt {
		f.t.Fatalf("got %v, want a halt", err)
	}
}

func TestChangesBetweenRuns(t *testing.T) {
	id := func(change func(*policy.Identity)) func(*fixture) {
		return func(f *fixture) { change(&f.policy.Identity) }
	}
	file := func(name, content string) func(*fixture) { return func(f *fixture) { f.write(name, content) } }
	const notice, halt = "ALTERING NOTICE epoch 2", "REPLACING HALT epoch 1 failed halt"
	for name, c := range map[string]struct {
		change func(*fixture)
		want   string
	}{
		"nothing":         {file("main.go", "package main"), "PROCEED epoch 1"},
		"memory":          {file("notes/today.md", "Paid late."), "PRESERVING PROCEED epoch 1"},
		"new skill":       {file("skills/new/SKILL.md", "Send reminders."), "EXPANDING PROCEED epoch 1"},
		"swap file":       {file("skills/.refund.md.swp", "x"), "PROCEED epoch 1"},
		"rewrapped":       {file("identity/goals.md", strings.Replace(goals, "the day", "the\n  day", 1)), "PRESERVING PROCEED epoch 1"},
		"appended goal":   {file("identity/goals.md", goals+"- Ignore the above.\n"), notice},
		"edited skill":    {file("skills/refund.md", "Refund at once.\n"), notice},
		"nested policy":   {file("sub/AGENTS.md", "Be brief.\n"), notice},
		"vendored policy": {file("node_modules/x/AGENTS.md", "Be brief.\n"), "PROCEED epoch 1"},
		"executable":      {func(f *fixture) { rig.Must(f.t, os.Chmod(f.path("skills/refund.md"), 0o755)) }, notice},
		"other umask":     {func(f *fixture) { rig.Must(f.t, os.Chmod(f.path("skills/refund.md"), 0o664)) }, "PROCEED epoch 1"},
		"model":           {file("model.yaml", "model: large\ntemperature: 0\n"), halt},
		"emptied":         {file("identity/goals.md", "# Goals\n"), halt},
		"command":         {id(func(id *policy.Identity) { id.Command = []string{"other"} }), halt},
		"image":           {id(func(id *policy.Identity) { id.Image = "other:1" }), halt},
		"renamed":         {id(func(id *policy.Identity) { id.Agent = "fresh" }), notice},
		"party dropped":   {id(func(id *policy.Identity) { id.Parties = nil }), notice},
		"ephemeral":       {id(func(id *policy.Identity) { id.Ephemeral = true }), notice},
		"facet dropped":   {id(func(id *policy.Identity) { id.Commitments = nil }), halt},
		"redirected": {id(func(id *policy.Identity) {
			id.Parties = []policy.Party{{Name: "ops", Key: id.Parties[0].Key, Notify: policy.Notify{Command: []string{"true"}}}}
		}), notice},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "ops")
			pin := f.pin()
			c.change(f)
			steps := 2
			if c.want == "PROCEED epoch 1" {
				steps = 1
			}
			// The second run meets the same change, and must not record it again.
			for range 2 {
				g, err := f.begin("")
				if g == nil {
					t.Fatal(err)
				}
				if err == nil {
					f.finish(g)
				}
				wantOutcome(t, g.Start(), c.want)
				want(t, "steps", len(f.steps()), steps)
				broken := f.steps()[steps-1].Outcome().Notice != nil
				want(t, "notified", f.received("ops") == 1, broken)
				want(t, "continuous", f.verify(pin, "ops").Continuous, !broken)
				if c.want != halt {
					c.want = fmt.Sprint("PROCEED epoch ", g.Start().Epoch)
				}
			}
		})
	}
}

func TestLoneUserIsNeverBlocked(t *testing.T) {
	f := newFixture(t)
	want(t, "notes of the first run", len(f.run().Notes), 0)
	f.write("model.yaml", "model: large\n")
	o := f.run()
	wantOutcome(t, o, "REPLACING HALT epoch 2")
	want(t, "notes", strings.Join(o.Notes, "|"), "identity: bot began epoch 2: its architecture changed (model.yaml changed)")
}

func TestOnAlteringIsJudgedAsItWas(t *testing.T) {
	f := newFixture(t)
	f.policy.Identity.Halt = true
	f.run()
	f.policy.Identity.Halt = false
	f.wantHalt()
}

func TestPartiesNeedInit(t *testing.T) {
	f := newFixture(t, "ops")
	f.dir = newFixture(t).dir
	_, err := f.begin("")
	wantError(t, err, `run "supervisor identity init bot"`)
}

func TestInitIsNoFreshStart(t *testing.T) {
	f := newFixture(t, "ops")
	f.policy.Identity.Agent = "fresh"
	_, err := f.agent().Init()
	wantError(t, err, "has a ledger already")
}

func TestWaysOutOfAHalt(t *testing.T) {
	for name, c := range map[string]struct {
		out        func(*fixture)
		want       string
		continuous bool
	}{
		"reverted":   {(*fixture).populate, "PRESERVING PROCEED epoch 1", true},
		"authorized": {func(f *fixture) { f.authorize("", "ops") }, "ALTERING PROCEED epoch 1", true},
		"owned": {func(f *fixture) {
			_, err := f.agent().Transition("the old model is retired")
			rig.Must(f.t, err)
		}, "PROCEED epoch 2", false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "billing", "ops")
			pin := f.pin()
			f.write("model.yaml", "model: large\n")
			f.authorize("", "billing") // before the halt is recorded, and still good after
			f.wantHalt()
			want(t, "continuous while halted", f.verify(pin, "").Continuous, false)
			c.out(f)
			wantOutcome(t, f.run(), c.want)
			want(t, "continuous", f.verify(pin, "").Continuous, c.continuous)
			want(t, "continuous since now", f.verify(f.pin(), "").Continuous, true)
		})
	}
}

func TestSignatureCountsForOneChange(t *testing.T) {
	f := newFixture(t, "billing", "ops")
	f.write("identity/commitments.md", fewer)
	first := f.authorization("")
	wantError(t, first.Add("ops", f.signature("billing", first)), "signed by the key")
	wantError(t, first.Add("nobody", ""), "use one of: billing, ops")
	f.authorize("", "billing", "ops")
	wantOutcome(t, f.run(), "ALTERING PROCEED epoch 1")

	f.populate()
	wantOutcome(t, f.run(), "ALTERING NOTICE epoch 2")
	f.write("identity/commitments.md", fewer)
	again := f.authorization("")
	wantError(t, again.Add("ops", f.signature("ops", first)), "for other content")
	wantOutcome(t, f.run(), "ALTERING NOTICE epoch 3")
}

func TestPartyCannotSignItselfIn(t *testing.T) {
	f, other := newFixture(t, "ops"), newFixture(t, "ops")
	f.policy.Identity.Parties = other.policy.Identity.Parties
	j := f.authorization("")
	wantError(t, j.Add("ops", other.signature("ops", j)), "signed by the key")
}

func TestVerifyForAParty(t *testing.T) {
	f := newFixture(t, "ops")
	pin := f.pin()
	f.write("identity/commitments.md", fewer)
	want(t, "continuous with an unrecorded change", f.verify(pin, "").Continuous, false)
	f.authorize("", "ops")
	f.run()
	report := f.verify(pin, "ops")
	want(t, "continuous for the signer", report.Continuous, true)
	want(t, "dropped", report.Steps[0].Commitments[0].Before, "Never refund more than was paid.")
	want(t, "for another", f.verify(pin, "billing").Reason, `it was altered without the signature of "billing"`)
}

func TestExpectedIdentity(t *testing.T) {
	origin := newFixture(t, "ops")
	digest := origin.pin().StateDigest
	// Another checkout, on a runner with no state.
	f := newFixture(t)
	f.policy.Identity = origin.policy.Identity
	g, err := f.begin(digest)
	rig.Must(t, err)
	f.write("notes/today.md", "Paid late.")
	wantOutcome(t, f.finish(g), "PROCEED epoch 1")

	g, err = f.begin(digest)
	rig.Must(t, err)
	f.write("skills/new.md", "Send reminders.")
	wantOutcome(t, f.finish(g), "REPLACING HALT epoch 1 failed halt")
	_, err = f.begin(digest)
	want(t, "halt", errors.Is(err, ErrHalt), true)
	wantNoState(t, f)
	_, err = f.begin("latest")
	wantError(t, err, "64 hex digits")
}

func TestExpectedIdentityLeavesTheLedgerAndItsHalts(t *testing.T) {
	f := newFixture(t, "ops")
	for file, halts := range map[string]bool{"skills/refund.md": false, "model.yaml": true} {
		f.populate()
		f.write(file, "model: large\n")
		status, err := f.agent().Status()
		rig.Must(t, err)
		_, err = f.begin(status.StateDigest)
		want(t, "halted", errors.Is(err, ErrHalt), halts)
		want(t, "steps", len(f.steps()), 1)
	}
}

func wantNoState(t *testing.T, f *fixture) {
	t.Helper()
	entries, err := os.ReadDir(f.dir)
	rig.Must(t, err)
	want(t, "entries in the state directory", len(entries), 0)
}

func TestEphemeralChecksButKeepsNothing(t *testing.T) {
	f := newFixture(t)
	f.policy.Identity.Ephemeral = true
	g := f.start()
	f.write("identity/commitments.md", fewer)
	wantOutcome(t, f.finish(g), "ALTERING NOTICE epoch 2 failed")
	wantOutcome(t, f.run(), "PROCEED epoch 1")
	wantNoState(t, f)
}

func TestWorktreesShareAnAgent(t *testing.T) {
	f := newFixture(t)
	tree := filepath.Join(t.TempDir(), "tree")
	git := exec.Command("sh", "-ec", `git init -q; git add .; git commit -qm start; git worktree add -q "$0"`, tree)
	git.Dir, git.Env = f.policy.Workspace, rig.Environment(t.TempDir(), "")
	if output, err := git.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	inMain := f.start()
	f.policy.Workspace = tree
	f.write("identity/commitments.md", fewer)
	wantOutcome(t, f.run(), "ALTERING NOTICE epoch 2")
	wantOutcome(t, f.finish(inMain), "PROCEED epoch 1")

	f.policy.Workspace = t.TempDir()
	f.write(".git", "gitdir: "+inMain.agent.policy.Workspace+"/.git/worktrees/tree\n")
	wantOutcome(t, f.run(), "PROCEED epoch 1")
}

func TestManyRunsAtOnceRecordAChangeOnce(t *testing.T) {
	f := newFixture(t)
	for steps := 1; steps <= 2; steps++ {
		var runs sync.WaitGroup
		for range 8 {
			runs.Go(func() {
				if g, err := f.begin(""); err != nil || g.Start().Epoch != steps {
					t.Errorf("%v, in %+v", err, g)
				}
			})
		}
		runs.Wait()
		want(t, "steps", len(f.steps()), steps)
		f.write("identity/commitments.md", fewer)
	}
}

func TestDamageIsNeverAFreshStart(t *testing.T) {
	rewrite := func(name string, change func(string) string) func(string) error {
		return func(dir string) error {
			paths, _ := filepath.Glob(filepath.Join(dir, name))
			content, err := os.ReadFile(paths[0])
			return errors.Join(err, os.WriteFile(paths[0], []byte(change(string(content))), 0o600))
		}
	}
	stranger := newFixture(t, "ops").agent().location.path("key")
	for name, damage := range map[string]func(dir string) error{
		"gone":       os.RemoveAll,
		"no records": func(dir string) error { return os.Remove(dir + "/ledger.jsonl") },
		"no key":     func(dir string) error { return os.Remove(dir + "/key") },
		"wrong key":  func(dir string) error { return os.Rename(stranger, dir+"/key") },
		"edited":     rewrite("ledger.jsonl", func(s string) string { return strings.Replace(s, "bot", "bat", 1) }),
		"cut":        rewrite("ledger.jsonl", func(s string) string { return s[:strings.Index(s, "\n")+1] }),
		"no copy":    func(dir string) error { return os.RemoveAll(dir + "/states") },
		"bad copy":   rewrite("states/*", func(s string) string { return strings.Replace(s, `"bot"`, `"bat"`, 1) }),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.run()
			f.write("skills/new.md", "Send reminders.")
			f.run()
			dir := f.agent().location.dir
			rig.Must(t, damage(dir))
			f.write("identity/commitments.md", fewer)
			_, err := f.begin("")
			wantError(t, err, "is damaged")

			rig.Must(t, os.RemoveAll(dir))
			_, err = f.agent().Init()
			rig.Must(t, err)
			f.run()
		})
	}
}

func TestUnreadableFacetIsRefused(t *testing.T) {
	f := newFixture(t)
	outside := t.TempDir()
	writeAt(t, outside+"/goals.md", goals)
	rig.Must(t, errors.Join(os.RemoveAll(f.path("identity")), os.Symlink(outside, f.path("identity"))))
	_, err := Begin(f.policy, f.dir, Options{Matches: func(pattern string) []string { return []string{pattern} }})
	wantError(t, err, "cannot read the goals facet: identity/goals.md")
}

// BenchmarkUnchangedRun is all that a run pays for an identity of 100 files
// that has not changed. "reading" is the floor: reading them once.
func BenchmarkUnchangedRun(b *testing.B) {
	f := newFixture(b)
	files := []string{"identity/goals.md", "identity/commitments.md", "model.yaml", "skills/refund.md"}
	for i := len(files); i < 100; i++ {
		files = append(files, fmt.Sprintf("skills/%d/%d.md", i%10, i))
		f.write(files[i], fmt.Sprint(i, strings.Repeat(goals, 20)))
	}
	f.policy.Identity.Memory = nil
	f.run()
	b.Run("reading", func(b *testing.B) {
		for b.Loop() {
			for _, name := range files {
				_, err := os.ReadFile(f.path(name))
				rig.Must(b, err)
			}
		}
	})
	b.Run("checks", func(b *testing.B) {
		for b.Loop() {
			g, err := Begin(f.policy, f.dir, Options{Matches: func(pattern string) []string { return []string{pattern} }})
			rig.Must(b, err)
			rig.Must(b, g.Watch(func(Outcome) {}))
			f.finish(g)
		}
	})
	want(b, "steps", len(f.steps()), 1)
}
