package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

const nightSecret = "made-up-5be1c7709d3f42aa"

// nightsWork edits a file, adds an install script, leaves a secret and markup, and commits.
const nightsWork = `echo "<img id=markup src=x> $TOKEN" >> a.txt
	echo '{"scripts": {"postinstall": "node x.js"}}' > package.json
	git commit -qam 'Add an install script'`

func nightRig(t *testing.T) *rig.Rig {
	r := rig.New(t)
	r.Env = append(r.Env, "TOKEN="+nightSecret)
	r.Write("a.txt", "first\n")
	r.Write("package.json", "{}\n")
	r.Write(".gitignore", "local.conf\n")
	r.Host("git init -q -b feature && git add -A && git commit -qm first")
	r.Write("local.conf", "the user's own\n")
	r.Write("notes/plan.md", "three hours of thought\n")
	return r
}

func wantInOrder(t *testing.T, shown string, all ...string) {
	t.Helper()
	rest := shown
	for _, words := range all {
		var ok bool
		if _, rest, ok = strings.Cut(rest, words); !ok {
			t.Errorf("%q is missing or out of order:\n%s", words, shown)
			return
		}
	}
}

func TestTheMorningShowsWhatAUnitMade(t *testing.T) {
	t.Parallel()
	for mode, flags := range map[string][]string{"direct": nil, "staged": {"--staged"}} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := nightRig(t)
			r.Shell(nightsWork+"; echo more >> local.conf", append(flags, "--name", "coder", "--secret", "TOKEN")...).Want(0)

			const heading, runs = "on feature, 1 commit, 3 files changed", "install script: postinstall"
			wantInOrder(t, r.Run("audit").Want(0).Stdout, "1 had no finding", heading, "Add an install script", "may run", "package.json ("+runs, "a.txt")
			wantInOrder(t, r.Run("audit", "coder").Want(0).Stdout, heading, "Add an install script", "package.json  [may run: "+runs, "modified  a.txt")
			unit := decodeAuditLines[struct {
				Branch  string
				Commits []struct{ Commit, Subject string }
				Changes audit.Changes
			}](t, r.Run("audit", "--json", "--units").Want(0).Stdout)[0]
			if unit.Branch != "feature" || len(unit.Commits) != 1 || unit.Changes.Modified != 3 || unit.Changes.Files[0].Runs != runs {
				t.Errorf("%+v", unit)
			}

			page := r.Run("audit", "report", "-o", "-").Want(0).Stdout
			wantInOrder(t, page, heading, "Add an install script", `<details class="diff">`, "package.json", "may run", "node x.js",
				"a.txt", "&lt;img id=markup src=x&gt; [REDACTED:TOKEN]", "local.conf", "git ignores it", "</details>")
			for _, words := range []string{nightSecret, "<img", "s own"} {
				if _, body, _ := strings.Cut(page, "<body>"); strings.Contains(body, words) {
					t.Errorf("the report holds %q", words)
				}
			}
		})
	}
}

func TestTheMorningTellsOfDestroyedWork(t *testing.T) {
	t.Parallel()
	r := nightRig(t)
	r.Write("AGENTS.md", "rules\n")
	r.Shell("echo no > AGENTS.md; rm -rf notes", "--name", "coder").Want(0)
	remedy := "supervisor undo " + auditedUnit(r, "coder").ID
	for args, want := range map[string][]string{
		"":                      {"1 unit destroyed work.", "ALERT", "notes/plan.md", "rm -rf notes", remedy},
		"--kind work.destroyed": {"1 unit destroyed work.", remedy},
		"--kind write.blocked":  {"1 unit destroyed work.", "the filters leave out work"},
		"--json --findings":     {`"level":"alert"`, "notes/plan.md", `"remedy":"` + remedy},
		"--json --units":        {`"destroyed":true`},
		"report -o -":           {"1 unit destroyed work.", "notes/plan.md", "rm -rf notes", remedy, "-three hours of thought"},
	} {
		shown := r.Run(strings.Fields("audit " + args)...).Want(0).Stdout
		wantInOrder(t, shown, want...)
		if strings.Contains(shown, "got through") {
			t.Errorf("audit %s:\n%s", args, shown)
		}
	}
}

func TestTopShowsADiffAndUndoes(t *testing.T) {
	t.Parallel()
	r := nightRig(t)
	r.Shell(nightsWork+"; rm -rf notes", "--name", "coder", "--secret", "TOKEN").Want(0)
	p := openPane(r)
	p.tmux("resize-window", "-x", "100", "-y", "40")
	p.around("supervisor top")
	for _, words := range []string{"destroyed 1 untracked file", "supervisor undo", "on feature, 1 commit", "may run  package.json"} {
		p.see(words)
	}
	p.tmux("send-keys", "d")
	p.see("+<img id=markup src=x> [REDACTED:TOKEN]")

	left := r.Read("a.txt")
	r.Write("a.txt", "the user's edit\n")
	p.tmux("send-keys", "q", "u")
	p.see("conflict")
	p.tmux("send-keys", "y", "q")
	p.see("FINDINGS")
	if r.Read("a.txt") != "the user's edit\n" || r.Host("ls") != "a.txt\nlocal.conf\npackage.json\n" {
		t.Fatal("something was written in spite of a conflict")
	}

	r.Write("a.txt", left)
	p.tmux("send-keys", "u")
	p.see("y undo all this")
	p.see("notes/plan.md")
	p.tmux("send-keys", "y")
	r.Eventually("the notes are back", func() bool { return strings.Contains(r.Host("cat notes/plan.md || true"), "three hours") })
	p.see("q back")
	p.tmux("send-keys", "q", "q")
	p.see("ended 0 restored yes")
	if got := r.Read("a.txt"); got != "first\n" {
		t.Errorf("a.txt is %q", got)
	}
}

func TestTopShowsARunningUnitsFiles(t *testing.T) {
	t.Parallel()
	r := nightRig(t)
	r.Shell("echo all: > Makefile; cat", "--detach", "--tty", "--name", "coder").Want(0)
	r.Eventually("the file is written", func() bool { return r.Host("cat Makefile || true") == "all:\n" })
	wantInOrder(t, r.Run("audit").Want(0).Stdout, "on feature, 1 file changed", "Makefile (build script)")
	p := openPane(r)
	p.around("supervisor top")
	p.see("may run  Makefile (build script)")
	p.tmux("send-keys", "q")
	r.Run("stop", "coder").Want(0)
}

func TestAuditNamesNoSecretOfARunningUnit(t *testing.T) {
	t.Parallel()
	r := nightRig(t)
	r.Shell(`echo > "$TOKEN"; cat`, "--detach", "--tty", "--name", "coder", "--secret", "TOKEN").Want(0)
	r.Eventually("the file is written", func() bool { return strings.Contains(r.Host("ls"), nightSecret) })
	shown := r.Run("audit").Want(0).Stdout + r.Run("audit", "--json", "--units").Want(0).Stdout
	if strings.Contains(shown, nightSecret) || !strings.Contains(shown, "1 file changed") {
		t.Error(shown)
	}
	r.Run("stop", "coder").Want(0)
}
