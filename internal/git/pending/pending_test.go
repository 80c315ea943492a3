package pending

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

func TestMain(m *testing.M) {
	if Wanted() {
		os.Exit(0) // These tests judge by themselves.
	}
	os.Exit(m.Run())
}

// project gives names to commits: "rules" is the user's change to AGENTS.md, "evil" one that no ref reaches, and "code" changes another file.
const project = `git init -q -b main; edit() { echo $2 >$1; git add $1; git commit -qm $2; }; edit AGENTS.md one; edit code one
	for name in rules evil code; do
		git switch -q --detach main; [ $name = code ] && edit code two || edit AGENTS.md $name
		git rev-parse HEAD >../$name; git format-patch --stdout -1 >../$name.mail
	done
	git branch rules $(cat ../rules); git switch -q main`

type world struct {
	*Set
	t      *testing.T
	dir    string
	events []audit.Event
}

func newWorld(t *testing.T, script string) *world {
	top := t.TempDir()
	w := &world{t: t, dir: top + "/w"}
	unit := state.Unit{ID: "261231-000000-aaaaaa", Dir: top + "/state/units/261231-000000-aaaaaa"}
	rig.Must(t, os.MkdirAll(unit.Dir, 0o700))
	git := exec.Command("sh", "-ec", "mkdir w; cd w;"+script)
	git.Dir, git.Env = top, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + top, "EMAIL=a@example.com", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a"}
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	user := gitdir.User{Home: top, LookupEnv: func(string) (string, bool) { return "", false }}
	w.Set = New(Options{
		Site: history.Site{User: user, State: state.Dir(top + "/state"), Unit: unit, Writable: []string{w.dir}}, Workspace: w.dir,
		Guards: func(name string) bool { return path.Base(name) == "AGENTS.md" }, Guarded: func() []string { return nil },
		Now: func(name string) string { return name }, Repo: func(string) *history.Repo { return nil },
		Revert: fileop.KeepNothing, Record: func(e audit.Event) { w.events = append(w.events, e) },
	})
	t.Cleanup(w.Close)
	return w
}

type shell struct{ fileop.Caller }

func (shell) Argv() []string { return []string{"sh"} }

func (w *world) hostWrites(name, content string) {
	// A child that is forked meanwhile would keep the file open after this has returned.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	rig.Must(w.t, os.MkdirAll(path.Dir(w.dir+"/.git/"+name), 0o755))
	rig.Must(w.t, os.WriteFile(w.dir+"/.git/"+name, []byte(content), 0o644))
}

func (w *world) unitWrites(name, content string) {
	spot := Spot{Dir: w.dir + "/.git", Name: name, Kind: rules.KindOf(name)}
	rig.Must(w.t, w.Around(&fileop.Change{Caller: shell{}}, []Spot{spot}, func() error {
		w.hostWrites(name, content)
		return nil
	}))
}

func (w *world) content(name string) string {
	content, _ := os.ReadFile(w.dir + "/.git/" + name) // It may have been taken back.
	return string(content)
}

func TestWhatMayStay(t *testing.T) {
	t.Parallel()
	const todo = "rebase-merge/git-rebase-todo"
	w := newWorld(t, project)
	for _, c := range []struct {
		name        string
		stays, goes []string
	}{
		{todo, []string{"pick $code", "f -C $code", "pick $rules", "# exec x", "label a\nreset a\nmerge -C $evil a # x", "update-ref refs/heads/x"},
			[]string{"exec x", " x\ttrue", "pick $evil", "fixup -c $evil", "revert $evil\npick $evil", "reset $evil", "merge $evil", "pick rules", "u HEAD", "new x"}},
		{"rebase-merge/orig-head", []string{"${rules}"}, []string{"$evil"}},
		{"BISECT_START", []string{"main"}, []string{"--force", "$evil"}},
		{"MERGE_HEAD", []string{"$rules", "$code"}, []string{"$evil"}},
		{"MERGE_AUTOSTASH", nil, []string{"$code", "main"}},
		{"rebase-merge/head-name", []string{"detached HEAD", "refs/heads/main"}, []string{"refs/tags/v1"}},
		{"rebase-merge/update-refs", []string{"refs/heads/x\n$rules\n0000"}, []string{"refs/heads/x\n$rules\n$evil"}},
		{"rebase-merge/refs-to-delete", []string{"refs/rewritten/onto"}, []string{"refs/heads/main", "refs/rewritten/../heads/main"}},
		{"rebase-merge/strategy", []string{"ort"}, []string{"x/y", "subtree"}},
		{"rebase-apply/apply-opt", []string{" '--whitespace=fix'"}, []string{" '--directory=..'", " '--build-fake-ancestor=/x'"}},
		{"sequencer/opts", []string{"[options]\nsignoff=true\nstrategy-option=ours"}, []string{"[options]\nstrategy=x/y"}},
		{"rebase-apply/0002", []string{"${code.mail}"}, []string{"${evil.mail}", "Subject: x\n\ndiff --git a/AGENTS.md b/x\nrename from AGENTS.md\nrename to x"}},
		{"info/sparse-checkout", []string{"/*\n!/*/"}, []string{"/code", "/*\n!*.md"}},
		{"info/attributes", []string{"*.lock -diff linguist-generated"}, []string{"* filter=x", "*.md ident", "[attr]x -diff"}},
		{"MERGE_RR", []string{"abcd\tcode\x00"}, []string{"abcd\t../x\x00", "abcd\tAGENTS.md\x00", "abcd\t.git/config\x00"}},
		{"rr-cache/abcd/postimage", nil, []string{"x"}},
		{"rebase-merge/new-in-git", nil, []string{"x"}},
	} {
		for _, text := range slices.Concat(c.stays, c.goes) {
			content := os.Expand(text, func(name string) string {
				value, err := os.ReadFile(w.dir + "/../" + name)
				rig.Must(t, err)
				return strings.TrimSpace(string(value))
			})
			if !strings.HasSuffix(content, "\x00") {
				content += "\n"
			}
			w.unitWrites(c.name, content)
			w.Finish(t.Context())
			if stays := w.content(c.name) == content; stays != slices.Contains(c.stays, text) {
				t.Errorf("%s with %q: it stays: %t; %+v", c.name, text, stays, w.events)
			}
			rig.Must(t, os.RemoveAll(w.dir+"/.git/"+c.name))
			clear(w.files)
			w.events = nil
		}
	}
}

func TestRandomEditsKeepTheHostsLinesApart(t *testing.T) {
	t.Parallel()
	const todo = "rebase-merge/git-rebase-todo"
	for seed := range uint64(20) {
		w, random := newWorld(t, "mkdir .git"), rand.New(rand.NewPCG(seed, 0))
		for step := range 30 {
			who := []string{"host", "unit"}[random.IntN(2)]
			lines := slices.Collect(strings.Lines(w.content(todo)))
			if at := random.IntN(len(lines) + 1); at < len(lines) && random.IntN(3) == 0 {
				lines = slices.Delete(lines, at, at+1)
			} else {
				lines = slices.Insert(lines, at, fmt.Sprintf("exec %s %d\n", who, step))
			}
			map[string]func(string, string){"host": w.hostWrites, "unit": w.unitWrites}[who](todo, strings.Join(lines, ""))
		}
		before := slices.Collect(strings.Lines(w.content(todo)))
		w.Finish(t.Context())
		want := strings.Join(slices.DeleteFunc(before, func(line string) bool { return strings.Contains(line, "unit") }), "")
		if got := w.content(todo); got != want {
			t.Errorf("seed %d: got\n%s\nwant\n%s", seed, got, want)
		}
	}
}

func TestARecordOfVersion1IsJudged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, project)
	w.hostWrites("rebase-merge/git-rebase-todo", "exec make\nexec touch marker\n")
	w.hostWrites("rebase-merge/strategy", "the-users-own\n")
	sample, err := os.ReadFile("testdata/v1/record")
	rig.Must(t, err)
	rig.Must(t, os.Mkdir(w.Site.State.Path(recordsDir), 0o700))
	rig.Must(t, os.WriteFile(w.Site.State.Path(recordsDir, w.Site.Unit.ID), []byte(strings.ReplaceAll(string(sample), "/WORKSPACE", w.dir)), 0o600))
	for _, c := range []struct {
		workspace string
		told      int
	}{{"/another", 0}, {w.dir, 1}, {w.dir, 0}} {
		events, err := Recover(t.Context(), w.Site.State, c.workspace)
		rig.Must(t, err)
		if got := w.content("rebase-merge/git-rebase-todo") + w.content("rebase-merge/strategy"); len(events) != c.told || got != "exec make\nthe-users-own\n" {
			t.Errorf("a run in %s leaves %q, and is told %+v", c.workspace, got, events)
		}
	}
}
