package held

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// earlier returns what a file held before each change that still counts.
func earlier(t *testing.T, s Store, path string) (contents []string) {
	t.Helper()
	history, err := s.Open("/")
	must(t, err)
	history.Now().File(path)
	for view := range history.Earlier {
		version, _ := view.File(path)
		contents = append(contents, string(version.Content))
	}
	must(t, history.Err())
	return contents
}

func TestVersion1StillOpens(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	s := In(dir)
	if got := earlier(t, s, "/sample/supervisor.yaml"); !slices.Equal(got, []string{"strict\n"}) {
		t.Errorf("the earlier versions are %q", got)
	}
	w, err := load[Worktree](s, worktreesDir, nameOf("/sample.worktrees/a"))
	if err != nil || w == nil || w.From != "/sample" || w.Since.IsZero() {
		t.Errorf("the worktree is %+v, %v", w, err)
	}
	if got := s.Named(); !slices.Equal(got, []string{"/ci.yaml"}) {
		t.Errorf("the named files are %q", got)
	}
}

func TestOnlyTheUsersCheckoutEndsARecord(t *testing.T) {
	dir := t.TempDir()
	s, file, head := In(t.TempDir()), dir+"/supervisor.yaml", dir+"/.git/HEAD"
	at := time.Now()
	write := func(path, content string) func() error {
		return func() error {
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, os.WriteFile(path, []byte(content), 0o644))
			at = at.Add(time.Second)
			return os.Chtimes(path, at, at)
		}
	}
	want := func(step string, contents ...string) {
		t.Helper()
		if got := earlier(t, s, file); !slices.Equal(got, contents) {
			t.Errorf("after %s: got %q, want %q", step, got, contents)
		}
	}
	must(t, write(head, "main")())
	must(t, write(file, "strict")())
	must(t, s.Begin("killed", []string{file}))
	must(t, write(file, "loose")())
	want("a killed unit's write", "strict")
	must(t, write(file, "edited")())
	must(t, s.Switch(head, true, write(head, "other")))
	want("the user's edit and a unit's checkout", "strict")
	must(t, write(head, "mine")())
	want("the user's checkout")
}
