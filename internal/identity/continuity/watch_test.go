package continuity

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestEveryWayOfSavingIsOneChange(t *testing.T) {
	const name = "identity/commitments.md"
	for way, save := range map[string]func(*fixture) error{
		"in place": func(f *fixture) error { return os.WriteFile(f.path(name), []byte(fewer), 0) },
		"by rename": func(f *fixture) error {
			f.write("draft", fewer)
			return os.Rename(f.path("draft"), f.path(name))
		},
		"with a backup": func(f *fixture) error {
			return errors.Join(os.Rename(f.path(name), f.path("backup")), os.WriteFile(f.path(name), []byte(fewer), 0o644))
		},
		"through another link": func(f *fixture) error {
			return errors.Join(os.Link(f.path(name), f.path("alias")), os.WriteFile(f.path("alias"), []byte(fewer), 0))
		},
		"with its directory": func(f *fixture) error {
			f.write("new/goals.md", goals)
			f.write("new/commitments.md", fewer)
			return errors.Join(os.Rename(f.path("identity"), f.path("old")), os.Rename(f.path("new"), f.path("identity")))
		},
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "ops")
			g, next := f.watch()
			// Once this is reported, only the watch can bring on another check.
			f.write("skills/new.md", "Send reminders.")
			wantOutcome(t, next(), "EXPANDING PROCEED epoch 1")
			rig.Must(t, save(f))
			o := next()
			wantOutcome(t, o, "ALTERING NOTICE epoch 2 failed")
			want(t, "diff", o.Diff, "commitments: identity/commitments.md (changed)\n  - Never refund more than was paid.\n")
			f.write(name, fewer+"- Be kind.\n")
			wantOutcome(t, next(), "ALTERING NOTICE epoch 3 failed")
			end := f.finish(g)
			wantOutcome(t, end, "ALTERING NOTICE epoch 3 failed")
			want(t, "the summary has both diffs", strings.HasPrefix(end.Diff, o.Diff) && strings.HasSuffix(end.Diff, "+ Be kind.\n"), true)
			want(t, "notices", f.received("ops"), 2)
		})
	}
}

func TestNewDirectoriesAreWatched(t *testing.T) {
	f := newFixture(t)
	g, next := f.watch()
	f.write("skills/a/b/SKILL.md", "Send reminders.")
	wantOutcome(t, next(), "EXPANDING PROCEED epoch 1")
	f.write("skills/a/b/SKILL.md", "Send threats.")
	wantOutcome(t, next(), "ALTERING NOTICE epoch 2 failed")
	f.finish(g)
}

func TestReplacementDuringARunHaltsALoneAgentOnce(t *testing.T) {
	f := newFixture(t)
	g, next := f.watch()
	f.write("model.yaml", "model: large\n")
	wantOutcome(t, next(), "REPLACING HALT epoch 1 failed halt")
	want(t, "the state that spoke", f.finish(g).StateDigest, g.Start().StateDigest)
	wantOutcome(t, f.run(), "REPLACING HALT epoch 2")
}

func TestWhatAppearsAtAPatternIsAChange(t *testing.T) {
	for _, name := range []string{"absent.md", "identity/AGENTS.md", "sub/deep/AGENTS.md"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			rig.Must(t, os.Symlink("absent.md", f.path("AGENTS.md")))
			g, next := f.watch()
			g.Settle()
			f.write(name, "Be brief.")
			if strings.HasPrefix(name, "sub/") { // no watch reaches there
				g.Recheck(f.path(name))
			}
			wantOutcome(t, next(), "ALTERING NOTICE epoch 2 failed")
			f.write("other/AGENTS.md", "Be kind.")
			wantOutcome(t, f.finish(g), "ALTERING NOTICE epoch 3 failed")
			wantOutcome(t, f.run(), "PROCEED epoch 3")
		})
	}
}

func TestOnlyFacetsAndTheirParentsAreWatched(t *testing.T) {
	f := newFixture(t)
	for i := range 200 {
		f.write(fmt.Sprint("src/", i, "/main.go"), "")
	}
	g, _ := f.watch()
	g.Settle()
	info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", g.watch.Load().events.fd))
	rig.Must(t, err)
	// The top, identity with its two files, skills and model.yaml.
	want(t, "watches", strings.Count(string(info), "inotify wd:"), 6)
	f.finish(g)
}

func TestWhatALinkLeadsToCounts(t *testing.T) {
	f := newFixture(t)
	f.write("docs/rules.md", "Be brief.\n\nBe kind.\n")
	rig.Must(t, os.Symlink("docs/rules.md", f.path("AGENTS.md")))
	g, next := f.watch()
	f.write("docs/rules.md", "Be brief.\n")
	wantOutcome(t, next(), "ALTERING NOTICE epoch 2 failed")
	f.finish(g)
}

func TestTwoUnitsSeeOneChange(t *testing.T) {
	for wanted, signers := range map[string][]string{"ALTERING NOTICE epoch 2 failed": nil, "ALTERING PROCEED epoch 1": {"ops"}} {
		f := newFixture(t, "ops")
		one, two := f.start(), f.start()
		f.write("identity/commitments.md", fewer)
		f.authorize("", signers...)
		wantOutcome(t, f.finish(one), wanted)
		wantOutcome(t, f.finish(two), wanted)
		want(t, "steps", len(f.steps()), 2)
	}
}

func TestOlderRunKeepsNewerSettings(t *testing.T) {
	f := newFixture(t, "ops")
	older := f.start()
	f.policy.Identity.Agent = "renamed"
	f.run()
	f.write("identity/commitments.md", fewer)
	wantOutcome(t, f.finish(older), "ALTERING NOTICE epoch 3 failed")
	want(t, "agent", f.pin().Agent, "renamed")
}

func TestCheckThatCannotBeMadeHalts(t *testing.T) {
	f := newFixture(t)
	g, next := f.watch()
	rig.Must(t, os.Remove(g.agent.location.path("key")))
	f.write("skills/new.md", "Send reminders.")
	wantOutcome(t, next(), "REPLACING HALT epoch 1 failed halt")
	g.stopWatch()()
}

func TestSettleWaitsForTheVerdict(t *testing.T) {
	f := newFixture(t)
	g, halted := f.start(), false
	rig.Must(t, g.Watch(func(o Outcome) { halted = o.Halt }))
	f.write("notes/today.md", "Paid late.")
	g.Settle()
	want(t, "halted by memory", halted, false)
	f.write("model.yaml", "model: large\n")
	g.Settle()
	want(t, "halted by the model", halted, true)
	f.finish(g)
	g.Settle()
}

func TestHaltFoundByAnotherRunStopsThisOne(t *testing.T) {
	f := newFixture(t, "ops")
	g, next := f.watch()
	f.policy.Identity.Image = "other:1"
	f.wantHalt()
	wantOutcome(t, next(), "REPLACING HALT epoch 1 failed halt")
	f.write("notes/today.md", "Paid late.")
	f.finish(g)
	want(t, "steps", len(f.steps()), 2)
}

func TestTheCheckerFollowsARenamedWorkspace(t *testing.T) {
	f := newFixture(t)
	f.write("docs/rules.md", "Be brief.\n")
	rig.Must(t, os.Symlink("docs/rules.md", f.path("AGENTS.md")))
	g, next := f.watch()
	moved := t.TempDir() + "/moved"
	rig.Must(t, os.Rename(f.policy.Workspace, moved))
	f.write("model.yaml", "model: another workspace's\n")
	g.Settle()
	writeAt(t, moved+"/skills/new.md", "Send reminders.")
	wantOutcome(t, next(), "EXPANDING PROCEED epoch 1")
	writeAt(t, moved+"/notes/today.md", "Paid late.")
	wantOutcome(t, f.finish(g), "EXPANDING PROCEED epoch 1")
}
