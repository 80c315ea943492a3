package undo

import (
	"os"
	"testing"
	"time"

	"agent-supervisor/internal/state"
)

// The sample's unit ran: echo new >>d/edited; rm deleted; sleep 1.3; mv d moved; echo new >made; rm link.
func TestAVersion1StoreStillUndoes(t *testing.T) {
	s := newScene(t, "", Options{})
	s.end()
	must(t, os.CopyFS(s.unit.Dir, os.DirFS("testdata/v1")))
	stored, err := openStore(s.unit)
	must(t, err)
	stored.Workspace = s.r.Workspace
	must(t, stored.save())
	must(t, os.Mkdir(s.dir+"/moved", 0o700))
	must(t, os.Chmod(s.dir+"/moved", 0o755))
	for name, content := range map[string]string{"/moved/edited": "old\nnew\n", "/made": "new\n"} {
		must(t, os.WriteFile(s.dir+name, []byte(content), 0o600))
		must(t, os.Chmod(s.dir+name, 0o644))
		must(t, os.Chtimes(s.dir+name, time.Time{}, time.Unix(1, 0)))
	}

	s.undo(Request{To: 1})
	if got := s.files(); got != "d/edited=old\nnew\n" || s.tree()["link"] == "" {
		t.Errorf("after step 1: %q", got)
	}
	s.undo(Request{})
	if got := s.files(); got != "d/edited=old\n deleted=old\n" {
		t.Errorf("at the start: %q", got)
	}

	stored.V++
	must(t, stored.save())
	_, err = s.tryUndo(Request{})
	wantError(t, err, state.ErrVersion.Error())
}
