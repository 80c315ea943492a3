package state

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

func TestVersion1IsRead(t *testing.T) {
	u, err := Dir("testdata/v1").Find("coder")
	if err != nil || u.ID != "261225-120000-abcdef" || u.Workspace != "/srv/repo" || !u.Staged || !u.Has(map[string]string{"team": "a"}) {
		t.Errorf("%+v, %v", u, err)
	}
}

func TestAUnitsRecord(t *testing.T) {
	t.Setenv("SUPERVISOR_STATE_DIR", t.TempDir())
	dir, openErr := Open()
	u, lock, err := dir.Reserve(Unit{Name: "coder"})
	old := time.Now().Add(-time.Hour)
	if err := errors.Join(openErr, err, os.Chtimes(u.Dir, old, old)); err != nil {
		t.Fatal(err)
	}
	abandoned := func() bool { units, _ := dir.Abandoned(); return len(units) == 1 && units[0].ID == u.ID }
	if _, err := dir.Find("coder"); err == nil || !u.Running() || abandoned() {
		t.Errorf("a reserved unit: found %v, running %t, abandoned %t", err, u.Running(), abandoned())
	}
	lock.Close()
	if u.Running() || !abandoned() {
		t.Error("a unit whose lock is gone must count as abandoned")
	}
	if err := errors.Join(u.Publish(), os.Chtimes(u.Dir, old, old)); err != nil {
		t.Fatal(err)
	}
	if found, err := dir.Find("coder"); found.ID != u.ID || abandoned() {
		t.Errorf("a published unit: %+v, %v", found, err)
	}
	for record, want := range map[string]string{`{"v":2}`: "upgrade", `{"v":`: "damaged"} {
		if err := os.WriteFile(u.Path("unit.json"), []byte(record), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := dir.Find(u.ID); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", record, err)
		}
	}
}
