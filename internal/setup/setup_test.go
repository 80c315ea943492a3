package setup

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

var npm = Job{Workload: "coder", Command: []string{"npm", "ci"}, Image: "host"}

// lab is a repository with two lock files, one of them further down.
type lab struct {
	*testing.T
	Worktree
}

func newLab(t *testing.T) lab {
	l := lab{t, Worktree{State: state.Dir(t.TempDir()), Path: t.TempDir()}}
	l.User.LookupEnv = func(string) (string, bool) { return "", false }
	l.sh(`git init -q; mkdir -p a/b; echo 1 | tee package-lock.json a/b/uv.lock "$(printf 'a/\377.lock')" a/code.js; echo pid.lock >.gitignore; git add .`)
	return l
}

func (l lab) sh(script string) {
	l.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = l.Path, rig.Environment(l.TempDir(), "")
	if output, err := cmd.CombinedOutput(); err != nil {
		l.Fatalf("%v: %s", err, output)
	}
}

// want checks the start of a job's standing and reason.
func (l lab) want(job Job, want string) Status {
	l.Helper()
	s, err := l.Check(l.Context(), job)
	rig.Must(l.T, err)
	if got := string(s.Standing) + ": " + s.Reason; !strings.HasPrefix(got, want) {
		l.Errorf("got %q, want %q", got, want)
	}
	return s
}

func (l lab) begin(job Job, unit string) Status {
	l.Helper()
	lock, err := l.Lock(l.Context(), func() { l.Error("it waits") })
	rig.Must(l.T, err)
	defer lock.Close()
	s := l.want(job, "")
	rig.Must(l.T, errors.Join(l.Begin(s, ""), l.Begin(s, unit)))
	return s
}

func (l lab) run(job Job, unit, script string) {
	l.Helper()
	s := l.begin(job, unit)
	l.sh(script)
	rig.Must(l.T, l.Finish(l.Context(), s, unit, func(path string) bool { return strings.Contains(script, path) }))
}

const install = "mkdir -p node_modules/x"

func TestWhichNamesAreLockFiles(t *testing.T) {
	for want, names := range map[bool]string{
		true: `package-lock.json npm-shrinkwrap.json a/b/pnpm-lock.yaml yarn.lock bun.lockb Cargo.lock Gemfile.lock gems.locked go.sum go.work.sum
			Pipfile.lock pylock.toml pylock.dev.toml requirements.txt dev-requirements.txt a/requirements_test.txt requirements/base.txt constraints.txt
			App/packages.lock.json gradle.lockfile .terraform.lock.hcl conda-lock.yml Package.resolved cabal.project.freeze`,
		false: `package.json file-lock.ts lock.go block.json clock.yaml .github/lock.yml a.lock/x lock check.sum cargo.sum requirements.md notes.txt`,
	} {
		for _, name := range strings.Fields(names) {
			if isLock(name) != want {
				t.Errorf("%s: want %v", name, want)
			}
		}
	}
}

func TestWhatMakesASetupDueAgain(t *testing.T) {
	for script, want := range map[string]string{
		"echo 2 >a/code.js; touch package-lock.json; git commit -qam two":      "done: it ran as unit one",
		"echo 2 >pid.lock; echo 2 >node_modules/x/yarn.lock; mkfifo fifo.lock": "done",
		"mkdir .venv; touch .venv/x; ln -s /etc/passwd outside.lock":           "done",
		"echo 2 >a/b/uv.lock":                                                     "due: a/b/uv.lock changed",
		"rm a/b/uv.lock; mkfifo a/b/uv.lock":                                      "due: a/b/uv.lock changed",
		"echo 2 >yarn.lock; rm package-lock.json":                                 "due: package-lock.json and yarn.lock changed",
		"ln -s a/code.js linked.lock":                                             "due: linked.lock changed",
		"git update-index --add --cacheinfo 160000,$(git write-tree),lib":         "due: lib changed",
		"git update-index --index-version 4 --split-index; echo 2 >a/b/uv.lock":   "due: a/b/uv.lock changed",
		"rmdir node_modules/x":                                                    "due: its packages are gone from node_modules",
		`rm -r node_modules; cp -a "$PWD" ../c; mv "$PWD" ../old; mv ../c "$PWD"`: "due: it has not run",
	} {
		t.Run(want, func(t *testing.T) {
			l := newLab(t)
			l.want(npm, "due: it has not run")
			l.run(npm, "one", install+"; echo tidied >package-lock.json")
			l.sh(script)
			l.want(npm, want)
		})
	}
}

func TestAWorkspaceBelowTheTopHasItsOwnLockFiles(t *testing.T) {
	l := newLab(t)
	l.Path += "/a"
	l.run(npm, "one", "true")
	l.sh("echo 2 >../package-lock.json")
	l.want(npm, "done")
	l.sh("echo 2 >b/uv.lock")
	l.want(npm, "due: b/uv.lock changed")
}

func TestWorkloadsShareASetupOrKeepTheirOwn(t *testing.T) {
	l := newLab(t)
	tester, python, slim := npm, Job{"api", []string{"uv", "sync"}, "host"}, npm
	tester.Workload, slim.Command = "tester", []string{"npm", "ci", "--omit=dev"}
	l.run(npm, "one", install)
	l.want(python, "due: it has not run")
	l.run(python, "two", "true")
	l.want(npm, "done")
	l.want(tester, "done")

	// The packages are now those of the second lock file, whoever installed them.
	l.sh("echo 2 >package-lock.json")
	l.run(tester, "three", "true")
	l.sh("echo 1 >package-lock.json")
	l.want(npm, "due: package-lock.json changed")

	l.run(npm, "four", "true")
	l.want(slim, "due: its command has changed")
	l.run(slim, "five", "true")
	l.want(npm, "due: its command has changed")
}

func TestTheUsersPackagesAreLeftAlone(t *testing.T) {
	for script, want := range map[string]string{
		install:                                   "left: it could replace what you have installed in node_modules",
		"mkdir -p a/b/.venv/bin":                  "left: it could replace what you have installed in a/b/.venv",
		"ln -s /absent node_modules":              "left",
		"mkdir node_modules":                      "due",
		"mkdir vendor; touch vendor/x; git add .": "due",
	} {
		l := newLab(t)
		l.sh(script)
		l.want(npm, want)
	}

	l := newLab(t)
	l.begin(npm, "one")
	rig.Must(t, l.Fail(t.Context(), "one"))
	l.sh(install)
	rig.Must(t, l.Told(l.want(npm, "left")))
	told := l.want(npm, "left").Known
	l.sh("echo 2 >package-lock.json")
	if again := l.want(npm, "left").Known; !told || again {
		t.Errorf("known: %v, and after a change %v", told, again)
	}

	l = newLab(t)
	l.begin(npm, "one")
	l.sh(install)
	rig.Must(t, l.Fail(t.Context(), "one"))
	l.want(npm, "due: its last run did not succeed")
}

func TestUndoingTheFirstSetupGivesTheWorktreeBack(t *testing.T) {
	l := newLab(t)
	undo := func(unit string, whole bool) {
		rig.Must(t, Undone(t.Context(), l.State, state.Unit{ID: unit, Workspace: l.Path, Dir: t.TempDir()}, whole))
	}
	l.sh(install)
	l.run(npm, "one", "true")
	l.run(npm, "two", "true")
	undo("an agent", true)
	l.want(npm, "done")
	undo("two", true)
	l.want(npm, "due: it was undone")
	undo("one", false)
	l.want(npm, "due")
	undo("one", true)
	l.want(npm, "left")
}

func TestAWaitForTheLockCanBeGivenUp(t *testing.T) {
	l := newLab(t)
	lock, err := l.Lock(t.Context(), nil)
	rig.Must(t, err)
	defer lock.Close()
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := l.Lock(ctx, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestPruneKeepsTheRecordsOfWorktreesThatAreThere(t *testing.T) {
	kept, gone := newLab(t), newLab(t)
	gone.State = kept.State
	kept.run(npm, "one", "true")
	gone.run(npm, "two", "true")
	rig.Must(t, os.RemoveAll(gone.Path))
	if pruned, err := Prune(kept.State); err != nil || !slices.Equal(pruned, []string{gone.Path}) {
		t.Errorf("pruned %q: %v", pruned, err)
	}
	kept.want(npm, "done")
}

func TestStoredRecordsAreRead(t *testing.T) {
	l := newLab(t)
	r, err := read("testdata/v1")
	rig.Must(t, err)
	l.begin(npm, "one")
	rig.Must(t, l.update(func(stored *record) { stored.Runs = r.Runs }))
	l.want(npm, "due: its packages are gone from node_modules")
	l.sh(install)
	l.want(npm, "done: it ran as unit 270101-080000-abcdef")

	holder := state.Unit{Dir: t.TempDir()}
	rig.Must(t, os.CopyFS(holder.Dir, os.DirFS("testdata/v1")))
	rig.Must(t, l.Applied(t.Context(), holder))
	l.want(npm, "done: it ran as unit 270101-090000-abcdef")

	path := filepath.Join(l.dir(), recordFile)
	rig.Must(t, os.WriteFile(path, []byte(`{"v":1,"ru`), 0o600))
	l.want(npm, "left")
	rig.Must(t, os.WriteFile(path, []byte(`{"v":2}`), 0o600))
	if _, err := l.Check(t.Context(), npm); !errors.Is(err, state.ErrVersion) {
		t.Errorf("a later version: %v", err)
	}
}
