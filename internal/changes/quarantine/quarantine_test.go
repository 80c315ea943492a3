package quarantine

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

// onBothFileSystems runs a test with the state beside the workspace, and on a tmpfs.
func onBothFileSystems(t *testing.T, test func(t *testing.T, dir state.Dir, box *store, work string)) {
	for name, parent := range map[string]string{"rename": "", "copy": "/dev/shm"} {
		t.Run(name, func(t *testing.T) {
			path, err := os.MkdirTemp(parent, "state")
			must(t, err)
			t.Cleanup(func() { os.RemoveAll(path) })
			must(t, os.Mkdir(path+"/units", 0o700))
			unit, lock, err := state.Dir(path).Reserve(state.Unit{Name: "test"})
			must(t, err)
			must(t, unit.Publish())
			must(t, lock.Close())
			test(t, state.Dir(path), &store{unit: unit}, t.TempDir())
		})
	}
}

func TestTakeAndRestoreLoseNothing(t *testing.T) {
	onBothFileSystems(t, func(t *testing.T, dir state.Dir, box *store, work string) {
		const list = `find . -printf '%p %y %m %l\n' | sort; cat a/d/run`
		before := shell(t, work, "mkdir -p a/d/e; echo hi >a/d/run; chmod 755 a/d/run; ln -s nowhere a/d/l; mkfifo a/d/e/p;"+list)
		item, err := box.take(work+"/a/d", policy.Rule{})
		must(t, err)
		must(t, os.Remove(work+"/a"))
		must(t, Restore(string(dir), item, false))
		if after := shell(t, work, list); after != before {
			t.Errorf("got\n%s\nwant\n%s", after, before)
		}
		if _, err := os.Stat(box.unit.Path(dirName)); !os.IsNotExist(err) {
			t.Errorf("the empty quarantine stays: %v", err)
		}
	})
}

func TestRestoreReplacesNothing(t *testing.T) {
	onBothFileSystems(t, func(t *testing.T, dir state.Dir, box *store, work string) {
		shell(t, work, "echo first >f")
		item, err := box.take(work+"/f", policy.Rule{})
		must(t, err)
		shell(t, work, "echo second >f")
		if err := Restore(string(dir), item, false); !errors.Is(err, fs.ErrExist) {
			t.Fatalf("got %v", err)
		}
		must(t, Restore(string(dir), item, true))
		items, err := stored(box.unit)
		if err != nil || len(items) != 1 || shell(t, work, "cat f "+items[0].Content) != "first\nsecond\n" {
			t.Errorf("got %+v, %v", items, err)
		}
	})
}

func TestFollowsNoLink(t *testing.T) {
	onBothFileSystems(t, func(t *testing.T, dir state.Dir, box *store, work string) {
		shell(t, work, "mkdir d other; touch d/f other/g")
		item, err := box.take(work+"/d/f", policy.Rule{})
		must(t, err)
		shell(t, work, "rmdir d; ln -s other d")
		_, takeErr := box.take(work+"/d/g", policy.Rule{})
		if err := Restore(string(dir), item, true); err == nil || takeErr == nil || shell(t, work, "ls other") != "g\n" {
			t.Errorf("restore: %v; take: %v", err, takeErr)
		}
	})
}

func TestReadsFirstFormat(t *testing.T) {
	items, err := stored(state.Unit{Dir: "testdata/v1"})
	if err != nil || len(items) != 1 || items[0].Path != "/srv/app/caf\xe9/AGENTS.md" || items[0].Rule != "**/AGENTS.md" {
		t.Errorf("got %+v, %v", items, err)
	}
	later := state.Unit{Dir: t.TempDir()}
	shell(t, later.Dir, `mkdir -p quarantine/1; cd quarantine/1; touch content; echo '{"v":2}' >item.json`)
	if _, err := stored(later); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later version: %v", err)
	}
}
