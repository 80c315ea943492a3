package continuity

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

const instructions = "Be brief.\n\nBe kind.\n"

// undeclared is an agent with only the default facets.
func undeclared(t *testing.T) *fixture {
	f := newFixture(t)
	f.policy.Identity = policy.Identity{Policies: []string{"**/AGENTS.md", "**/CLAUDE.md"}}
	f.write("AGENTS.md", instructions)
	f.write("CLAUDE.md", instructions)
	return f
}

// blames has each file, by its base name, changed by an author.
func (f *fixture) blames(authors map[string]author) {
	f.actor = func(path string, _ time.Time) (audit.Actor, string) {
		return authors[filepath.Base(path)].actor, authors[filepath.Base(path)].unit
	}
}

func TestTheGravestActorDecides(t *testing.T) {
	unit, other, git := author{actor: audit.ByUnit}, author{actor: audit.ByUnit, unit: "other"}, author{actor: audit.ByGit}
	for name, c := range map[string]struct {
		one, two, want author
		failed         bool
	}{
		"host":             {byHost, byHost, byHost, false},
		"git":              {byHost, git, git, false},
		"another unit":     {other, git, other, true},
		"unknown":          {other, byUnknown, byUnknown, true},
		"no answer at all": {byHost, author{}, byUnknown, true},
		"this unit":        {unit, byUnknown, unit, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := undeclared(t)
			f.blames(map[string]author{"AGENTS.md": c.one, "CLAUDE.md": c.two})
			g := f.start()
			f.write("AGENTS.md", instructions+"\nTest first.\n")
			f.write("CLAUDE.md", instructions+"\nTest first.\n")
			o := f.finish(g)
			want(t, "failed", o.Failed, c.failed)
			want(t, "marked as failed", strings.Contains(o.Mark, "FAILED"), c.failed)
			want(t, "epoch", o.Epoch, 2)
			for _, e := range o.Events {
				want(t, "the event's actor", author{actor: e.Actor, unit: e.By}, c.want)
				want(t, "critical", e.Severity == audit.Critical, c.failed)
			}
			for _, r := range f.steps()[1].Entries {
				want(t, "the record's actor", author{actor: audit.Actor(r.Actor), unit: r.By}, c.want)
			}
		})
	}
}

func TestTheHostMayReplaceAnUndeclaredIdentity(t *testing.T) {
	f := undeclared(t)
	f.blames(map[string]author{"AGENTS.md": byHost, "CLAUDE.md": byHost})
	one, next := f.watch()
	two := f.start()
	one.Settle()
	rig.Must(t, os.Remove(f.path("CLAUDE.md")))
	f.write("AGENTS.md", "Something else.\n")
	o := next()
	wantOutcome(t, o, "REPLACING HALT epoch 2")
	want(t, "mark", o.Mark, "identity: bot began epoch 2 after a change by the host: under half of its statements survive (AGENTS.md changed, CLAUDE.md removed)")
	wantOutcome(t, f.finish(one), "REPLACING HALT epoch 2")
	wantOutcome(t, f.finish(two), "REPLACING HALT epoch 2")
	wantOutcome(t, f.run(), "PROCEED epoch 2")
	want(t, "steps", len(f.steps()), 2)
}

func TestTheHostIsNotExcusedWhereOthersRelyOnTheAgent(t *testing.T) {
	declared, pinned := undeclared(t), undeclared(t)
	declared.policy.Identity.Declared = true
	for f, c := range map[*fixture]struct{ expect, want string }{
		declared: {"", "ALTERING NOTICE epoch 2 failed"},
		pinned:   {pinned.run().StateDigest, "REPLACING HALT epoch 1 failed halt"},
	} {
		f.blames(map[string]author{"AGENTS.md": byHost})
		g, err := f.begin(c.expect)
		rig.Must(t, err)
		f.write("AGENTS.md", instructions+"\nTest first.\n")
		o := f.finish(g)
		wantOutcome(t, o, c.want)
		want(t, "actor", o.Events[0].Actor, audit.ByHost)
	}
}

func TestALaterChangeByTheHostExcusesNoEarlierOne(t *testing.T) {
	f := undeclared(t)
	f.blames(map[string]author{"AGENTS.md": {actor: audit.ByUnit}, "CLAUDE.md": byHost})
	g, next := f.watch()
	f.write("AGENTS.md", "Be brief.\n")
	wantOutcome(t, next(), "ALTERING NOTICE epoch 2 failed")
	f.write("CLAUDE.md", "Something else.\n")
	o := f.finish(g)
	wantOutcome(t, o, "ALTERING NOTICE epoch 3 failed")
	want(t, "actor", o.Events[0].Actor, audit.ByUnit)
}

func TestAWriterThatOpenedEarlyIsStillBlamed(t *testing.T) {
	f := undeclared(t)
	var opened time.Time
	f.actor = func(path string, since time.Time) (audit.Actor, string) {
		if path == f.path("AGENTS.md") && opened.After(since) {
			return audit.ByUnit, "other"
		}
		return audit.ByHost, ""
	}
	g := f.start()
	opened = time.Now()
	f.write("CLAUDE.md", "Be brief.\n")
	o, err := g.check(during)
	rig.Must(t, err)
	wantOutcome(t, o, "ALTERING NOTICE epoch 2")
	f.write("AGENTS.md", "Be brief.\n")
	want(t, "by", f.finish(g).Events[0].By, "other")
}

func TestARepositoryThatAUnitClonesCountsFromTheNextRun(t *testing.T) {
	for name, c := range map[string]struct {
		repository bool
		by         author
		want, next string
	}{
		"by the unit":       {true, author{actor: audit.ByUnit}, "PROCEED epoch 1", "ALTERING NOTICE epoch 2"},
		"by the host":       {true, byHost, "ALTERING NOTICE epoch 2", "PROCEED epoch 2"},
		"a plain directory": {false, author{actor: audit.ByUnit}, "ALTERING NOTICE epoch 2 failed", "PROCEED epoch 2"},
	} {
		t.Run(name, func(t *testing.T) {
			f := undeclared(t)
			f.blames(map[string]author{"AGENTS.md": c.by})
			g := f.start()
			f.write("lib/AGENTS.md", "Hurry.\n")
			if c.repository {
				git := exec.Command("git", "init", "-q", f.path("lib"))
				git.Env = rig.Environment(t.TempDir(), "")
				rig.Must(t, git.Run())
			}
			wantOutcome(t, f.finish(g), c.want)
			wantOutcome(t, f.run(), c.next)
		})
	}
}
