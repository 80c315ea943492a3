package state

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

func TestANameMeansOneUnitOrNone(t *testing.T) {
	t.Setenv("SUPERVISOR_STATE_DIR", t.TempDir())
	dir, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	const running = -1
	base := time.Now().Add(-time.Hour)
	add := func(name string, began, ended time.Duration) string {
		u, lock, err := dir.Reserve(Unit{Name: name})
		t.Cleanup(func() { lock.Close() })
		if ended != running {
			lock.Close()
		}
		u.Started = base.Add(began * time.Minute)
		err = errors.Join(err, u.Publish(), os.WriteFile(u.Path(logName), nil, 0o600), os.Chtimes(u.Path(logName), base, base.Add(ended*time.Minute)))
		if err != nil {
			t.Fatal(err)
		}
		return u.ID
	}
	add("rerun", 0, 2)
	add("rerun", 1, 3)
	latest := add("rerun", 4, running)
	if u, fits, err := dir.FindAmong("rerun"); u.ID != latest || fits != 3 || err != nil {
		t.Errorf("a rerun: %s of %d, %v", u.ID, fits, err)
	}
	for name, candidates := range map[string][]string{
		"pair":  {add("pair", 0, 2), add("pair", 1, 3)},
		"quiet": {add("quiet", 0, running), add("quiet", 1, 2)},
		"job":   {add("job-0", 0, 1), add("job-1", 2, 3)},
	} {
		_, err := dir.Find(name)
		for _, id := range candidates {
			if u, idErr := dir.Find(id); !errors.Is(err, ErrAmbiguous) || !strings.Contains(err.Error(), id) || u.ID != id {
				t.Errorf("%s: %v; by its ID: %v", name, err, idErr)
			}
		}
	}
}
