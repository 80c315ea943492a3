package journal

import (
	"os"
	"testing"
	"time"

	"agent-supervisor/audit"
)

func open(t *testing.T, state, unit string, complete bool, roots ...string) *Journal {
	t.Helper()
	j, err := Open(state, unit, roots, complete)
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func wantBlame(t *testing.T, j *Journal, path string, since time.Time, unit string, certain bool) {
	t.Helper()
	if got, sure := j.blame(path, since); got != unit || sure != certain {
		t.Errorf("%s: got %q, %t; want %q, %t", path, got, sure, unit, certain)
	}
}

func TestBlame(t *testing.T) {
	state, began := t.TempDir(), time.Now()
	asking, other := open(t, state, "asking", true, "/w"), open(t, state, "other", true, "/w")
	asking.add("/w/own", changed)
	other.add("/w/removed", changed)
	other.add("/w/held", opened)
	other.add("/w/dir", moved)
	other.Widen("/late")
	other.add("/late/f", changed)
	for _, path := range []string{"/w/removed", "/w/held", "/w/dir/f", "/late/f"} {
		wantBlame(t, asking, path, began, "other", true)
	}
	wantBlame(t, asking, "/w/own", began, "", true)
	wantBlame(t, asking, "/w/node_modules/f", began, "", false)

	later := time.Now().Add(time.Second)
	wantBlame(t, asking, "/w/removed", later, "", true)
	wantBlame(t, asking, "/w/held", later, "", false)
	if err := other.Close(); err != nil {
		t.Fatal(err)
	}
	wantBlame(t, asking, "/w/held", later, "", true)
	wantBlame(t, asking, "/w/held", began, "other", true)

	silent := open(t, state, "silent", false, "/w/sub")
	wantBlame(t, asking, "/w/sub/f", began, "", false)
	wantBlame(t, asking, "/w/f", began, "", true)
	for _, j := range []*Journal{silent, asking} {
		if err := j.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if left, _ := os.ReadDir(asking.dir); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestAJournalOfAnotherVersionVouchesForNothing(t *testing.T) {
	began := time.Now().Add(-time.Minute)
	asking := open(t, t.TempDir(), "asking", true, "/w")
	if err := os.WriteFile(asking.dir+"/newer", []byte(`{"v":2,"roots":["/elsewhere"],"complete":true}`+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantBlame(t, asking, "/w/f", began, "", false)
}

func TestAFileIsGitsWhileItIsAsGitLeftIt(t *testing.T) {
	dir, began := t.TempDir(), time.Now()
	j := open(t, t.TempDir(), "unit", true, dir)
	write := func(name, content string) {
		if err := os.WriteFile(dir+name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want := func(name string, actor audit.Actor) {
		t.Helper()
		if got, _ := j.Actor(dir+name, began); got != actor {
			t.Errorf("%s: got %s, want %s", name, got, actor)
		}
	}
	j.Note(dir, audit.ByGit)
	j.Note(dir+"/followed", audit.ByGit)
	write("/followed", "git")
	want("/followed", audit.ByGit)
	j.Settle()
	want("/followed", audit.ByGit)

	write("/followed", "the host, in place")
	write("/beside", "the host")
	want("/followed", audit.ByHost)
	want("/beside", audit.ByHost)
}
