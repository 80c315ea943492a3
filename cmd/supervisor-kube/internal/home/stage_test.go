package home

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

const project = `mkdir -p dir/sub; echo built >.gitignore; for f in file dir/a dir/sub/b; do echo one >$f; done; ln -s file link`

// work returns the results of a unit that ran a script in the project.
func work(t *testing.T, script string) string {
	tree, results := t.TempDir(), t.TempDir()
	// The wait lets the clock that stamps files move on.
	shell(t, tree, "umask 022; "+project+"; sleep 0.05")
	root, err := os.OpenRoot(tree)
	must(t, err)
	defer root.Close()
	before, err := parcel.Take(root)
	must(t, err)
	shell(t, tree, "umask 022; "+script)
	changes, err := os.Create(results + "/" + pod.ChangesName)
	must(t, err)
	base, err := before.PackChanges(changes, root)
	must(t, errors.Join(err, changes.Close(), state.Save(results+"/"+pod.BaseName, base)))
	return results
}

func TestChangesApplyInAnotherCopyOrConflict(t *testing.T) {
	t.Setenv("SUPERVISOR_STATE_DIR", t.TempDir())
	dir, err := state.Open()
	must(t, err)
	for name, c := range map[string]struct{ unit, host, conflict, then string }{
		"an edit keeps the copy's modes": {"echo two >dir/a; echo new >dir/new", "", "", `grep two dir/a; test -e dir/new; test "$(stat -c %a dir dir/a | xargs)" = "775 664"`},
		"a new mode arrives":             {"chmod +x file", "", "", "test -x file"},
		"a touch is no change":           {"touch file; ln -sf file link", "echo mine >file; ln -sf dir link", "", "grep mine file; test -d link"},
		"both edit":                      {"echo two >file", "echo six >file", "file", "grep six file"},
		"both edit alike":                {"echo two >file", "umask 022; rm file; echo two >file", "", "grep two file"},
		"both create":                    {"echo unit >new", "echo mine >new", "new", "grep mine new"},
		"both make a directory":          {"mkdir new; echo >new/a", "mkdir new; echo >new/b", "", "test -e new/a -a -e new/b"},
		"both build":                     {"echo unit >built", "git init -q; echo mine >built", "", "grep unit built"},
		"an edit of what is deleted":     {"echo two >dir/a", "rm -r dir", "dir/a", "test ! -e dir"},
		"a removal":                      {"rm -r dir link", "", "", "test ! -e dir -a ! -L link"},
		"a removal of what is edited":    {"rm -r dir", "echo six >dir/sub/b", "dir/sub/b", "grep six dir/sub/b"},
		"a removal spares what is added": {"rm -r dir", "echo >dir/sub/mine", "", "test -e dir/sub/mine -a ! -e dir/a"},
		"a file for a fuller directory":  {"rm -r dir; echo >dir", "echo >dir/mine", "mine", "test -e dir/mine"},
		"a directory for a file":         {"rm file; mkdir file; echo >file/a", "", "", "test -e file/a"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			workspace := t.TempDir()
			shell(t, workspace, "umask 002; "+project+"\n"+c.host)
			s, err := Borrow(dir, &policy.Policy{Workspace: workspace})
			must(t, err)
			unit, lock, err := dir.Reserve(state.Unit{Name: "test"})
			must(t, errors.Join(err, lock.Close()))
			must(t, s.stageAnew(&unit, work(t, c.unit)))
			_, err = stage.Dir(unit.Dir).Apply(t.Context(), stage.Options{})
			if (err != nil) != (c.conflict != "") || err != nil && !strings.Contains(err.Error(), c.conflict) {
				t.Errorf("got %v, want a conflict at %q", err, c.conflict)
			}
			shell(t, workspace, c.then)
		})
	}
}
