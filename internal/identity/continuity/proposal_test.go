package continuity

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/rig"
	"agent-supervisor/supervisor/identity"
)

// propose makes a run whose unit fills its proposals directory, and returns the notes.
func (f *fixture) propose(id string, fill func(dir string)) string {
	f.t.Helper()
	dir, g := f.t.TempDir(), f.start()
	fill(dir)
	o, err := g.Finish(id, dir, strings.NewReplacer("made-up-secret", "[redacted]").Replace)
	rig.Must(f.t, err)
	want(f.t, "failed", o.Failed, false)
	return strings.Join(o.Notes, "\n")
}

func (f *fixture) reviews() []Difference {
	f.t.Helper()
	reviews, err := f.agent().Proposals(false)
	rig.Must(f.t, err)
	return reviews
}

func (f *fixture) read(name string) string {
	content, _ := os.ReadFile(f.path(name))
	return string(content)
}

func TestProposalIsShownAndAppliedOnlyWhenAsked(t *testing.T) {
	f := newFixture(t, "ops")
	f.propose("one", func(dir string) {
		writeAt(t, dir+"/identity/goals.md", goals)
		writeAt(t, dir+"/identity/commitments.md", fewer)
		writeAt(t, dir+"/skills/new/SKILL.md", "Use made-up-secret.\x1b[2J\n")
	})
	review := f.reviews()[0]
	want(t, "directive", review.Directive, identity.Notice)
	want(t, "diff", review.Text, `commitments: identity/commitments.md (changed)
  - Never refund more than was paid.
capabilities: skills/new/SKILL.md (added)
  + Use [redacted].\x1b[2J
`)
	want(t, "commitments", f.read("identity/commitments.md"), commitments)

	f.authorize("one", "ops")
	line, err := f.agent().Accept("one")
	rig.Must(t, err)
	want(t, "authorized", strings.Contains(line, "as all its parties authorized"), true)
	want(t, "commitments", f.read("identity/commitments.md"), fewer)
	want(t, "proposals", len(f.reviews()), 0)
	wantOutcome(t, f.run(), "PROCEED epoch 1")
}

func TestWhatAProposalCannotHold(t *testing.T) {
	text := func(content string) func(string) error {
		return func(path string) error { writeAt(t, path, content); return nil }
	}
	outside := t.TempDir()
	writeAt(t, outside+"/file", "private")
	for name, c := range map[string]struct {
		create func(path string) error
		want   string
	}{
		"AGENTS.md":                {func(path string) error { return os.Symlink(outside+"/file", path) }, "it is a link"},
		"identity":                 {func(path string) error { return os.Symlink(outside, path) }, "it is a link"},
		"skills/hard":              {func(path string) error { return os.Link(outside+"/file", path) }, "it is a link"},
		"skills/pipe":              {func(path string) error { return unix.Mkfifo(path, 0o600) }, "not a regular file"},
		"skills/large":             {text(strings.Repeat("a", receipt.MaxText+1)), "larger than 1 MiB"},
		"Makefile":                 {text("all:"), "outside the identity's facets"},
		"skills/.git/config":       {text(""), "outside the identity's facets"},
		"node_modules/x/AGENTS.md": {text(""), "outside the identity's facets"},
		"skills/made-up-secret":    {text(""), "holds a secret"},
		"skills/\x1b[2J":           {text(""), "unprintable"},
	} {
		f := newFixture(t)
		notes := f.propose("one", func(dir string) {
			writeAt(t, dir+"/skills/good.md", "Send reminders.")
			rig.Must(t, c.create(dir+"/"+name))
		})
		if !strings.Contains(notes, c.want) || strings.Contains(notes, "made-up") || strings.Contains(notes, "\x1b") {
			t.Errorf("%q: %q", name, notes)
		}
		files, err := json.Marshal(f.reviews()[0].Files)
		rig.Must(t, err)
		want(t, name, string(files), `[{"facet":"capabilities","path":"skills/good.md","kind":"added"}]`)
	}
}

func TestProposalOfTooManyFiles(t *testing.T) {
	f := newFixture(t)
	notes := f.propose("one", func(dir string) {
		for i := range maxProposedEntries {
			writeAt(t, fmt.Sprint(dir, "/skills/", i), "")
		}
	})
	want(t, "notes", notes, "identity: the proposal is refused: "+errTooMany.Error())
	want(t, "proposals", len(f.reviews()), 0)
}

func TestAcceptLosesNothingAndFollowsNoLink(t *testing.T) {
	f := newFixture(t)
	f.propose("stale", func(dir string) { writeAt(t, dir+"/identity/commitments.md", fewer) })
	f.propose("linked", func(dir string) {
		writeAt(t, dir+"/AGENTS.md", "Be brief.")
		writeAt(t, dir+"/sub/AGENTS.md", "Be brief.")
	})
	f.write("identity/commitments.md", commitments+"- Be kind.\n")
	rig.Must(t, errors.Join(os.Mkdir(f.path("target"), 0o755), os.Symlink("target", f.path("sub"))))

	_, err := f.agent().Accept("stale")
	wantError(t, err, "has changed since")
	_, err = f.agent().Accept("linked")
	wantError(t, err, "a link or another kind of file is in the way")
	want(t, "written", f.read("AGENTS.md")+f.read("target/AGENTS.md"), "")

	wantError(t, f.agent().Reject("../head"), "has no proposal")
	rig.Must(t, f.agent().Reject("stale"))
	want(t, "proposals", len(f.reviews()), 1)
}
