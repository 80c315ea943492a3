package buildcache

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

func open(t *testing.T, dir state.Dir, workspace string) *Use {
	t.Helper()
	c, err := For(dir, workspace, "", false)
	rig.Must(t, err)
	use, err := c.Open(t.Context())
	rig.Must(t, err)
	return use
}

func fill(t *testing.T, u *Use, name string, size int) {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(u.Path(name)), 0o700))
	rig.Must(t, os.WriteFile(u.Path(name), make([]byte, size), 0o400))
}

func has(u *Use, name string) bool {
	_, err := os.Stat(u.Path(name))
	return err == nil
}

func TestACacheBelongsToOneRepository(t *testing.T) {
	root, dir := t.TempDir(), state.Dir(t.TempDir())
	sh := func(script string) {
		t.Helper()
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = root, rig.Environment(t.TempDir(), "")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	cache := func(name string, staged bool) Cache {
		c, err := For(dir, filepath.Join(root, name), "", staged)
		rig.Must(t, err)
		return c
	}
	sh(`git init -q app; cd app; mkdir web; touch web/a; git add .; git commit -qm one; git worktree add -q ../linked; git init -q nested
		mkdir ../forged; echo "gitdir: $PWD/.git" > ../forged/.git`)
	own := cache("app", false)
	for name, shares := range map[string]bool{"linked": true, "app/web": true, "app/nested": false, "forged": false} {
		if got := cache(name, false).dir == own.dir; got != shares {
			t.Errorf("%s shares the cache: %v", name, got)
		}
	}
	if cache("app", true).dir == own.dir || own.Orphaned() {
		t.Error("staged units share the cache, or it is orphaned")
	}
	sh(`mv app old; git init -q app`)
	if cache("app", false).dir == own.dir || !own.Orphaned() {
		t.Error("another repository at the same path inherits the cache")
	}
}

func TestTheLastUnitTrimsTheLargestTool(t *testing.T) {
	const limit = 100 << 10
	dir, workspace := state.Dir(t.TempDir()), t.TempDir()
	first, second := open(t, dir, workspace), open(t, dir, workspace)
	fill(t, first, "large/file", 2*limit)
	fill(t, first, "small/file", limit/2)
	fill(t, first, "small/login", 1)
	rig.Must(t, first.Close(limit, []string{"*/login"}))
	if err := second.Delete(); !errors.Is(err, safefs.ErrBusy) || !has(second, "large/file") || !has(second, "small/login") {
		t.Fatalf("a cache was changed under a running unit: %v", err)
	}
	rig.Must(t, second.Close(limit, []string{"*/login"}))
	if has(second, "large") || has(second, "small/login") || !has(second, "small/file") {
		t.Errorf("%d bytes are left, and not the right ones", second.Size())
	}
}

func TestUnitsNeverShareWhatIsTheirsAlone(t *testing.T) {
	dir, workspace := state.Dir(t.TempDir()), t.TempDir()
	take := func() (*Use, string) {
		use := open(t, dir, workspace)
		path, err := use.Alone("tool")
		rig.Must(t, err)
		return use, path
	}
	first, a := take()
	second, b := take()
	rig.Must(t, first.Close(defaultTestLimit, nil))
	third, c := take()
	if a == b || c != a {
		t.Errorf("got %s, %s and then %s", a, b, c)
	}
	rig.Must(t, errors.Join(second.Close(defaultTestLimit, nil), third.Close(defaultTestLimit, nil)))
}

const defaultTestLimit = 1 << 30

func TestReadsTheFirstFormatAndNoLaterOne(t *testing.T) {
	dir := state.Dir(t.TempDir())
	rig.Must(t, os.CopyFS(dir.Path("caches/one"), os.DirFS("testdata/v1")))
	rig.Must(t, os.Mkdir(dir.Path("caches/two"), 0o700))
	rig.Must(t, os.WriteFile(dir.Path("caches/two", recordName), []byte(`{"v":2}`), 0o600))
	caches, err := List(dir)
	if !errors.Is(err, state.ErrVersion) || len(caches) != 1 || caches[0].Repository != "/home/me/app/.git" || !caches[0].Staged {
		t.Errorf("got %+v, %v", caches, err)
	}
}
