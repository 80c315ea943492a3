package undo

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/state"
)

func (s *scene) used() int64 { return (&Store{store: s.r.store}).Used() - reserve }

func TestAFloodPushesOutIgnoredVersionsFirstAndOriginalsNever(t *testing.T) {
	const size = 2 << 20
	s := newScene(t, "", Options{Size: size})
	s.host("write .gitignore out", "write edited old", "write deleted old")
	start := s.tree()
	s.play("write edited good; rm deleted; step")
	good := s.tree()
	s.do("write edited bad")
	flood := func(name string) {
		for i := range 60 {
			s.do(fmt.Sprint("write ", name, " ", i, strings.Repeat("x", 100<<10)), "step")
		}
		if used := s.used(); used > size+size/10 {
			t.Fatalf("the store takes %d bytes", used)
		}
	}
	flood("out")
	s.undo(Request{To: 1})
	s.want("after a flood of ignored files", good)

	s.do("write edited worse", "step")
	flood("source")
	s.end()
	left := s.tree()
	_, err := s.tryUndo(Request{To: len(s.steps()) - 58})
	wantError(t, err, "source stays as it is", "--force")
	s.want("after the refusal", left)
	s.undo(Request{})
	s.want("after a flood of other files", start)
}

func TestALargeLogIsCopiedOnce(t *testing.T) {
	s := newScene(t, "", Options{})
	s.host("write log " + strings.Repeat("x", maxRecopied+1))
	start := s.tree()
	for range 4 {
		s.do("open log", "step", "append log unit", "step")
	}
	if used := s.used(); used > maxRecopied*3/2 {
		t.Errorf("the store takes %d bytes", used)
	}
	s.undo(Request{})
	s.want("undone", start)
}

func TestWhatCannotBeKeptIsNotDestroyed(t *testing.T) {
	large := "write large " + strings.Repeat("x", 2<<20)
	for name, c := range map[string]struct{ stateParent, line string }{
		"overwritten":                    {"", "write large new"},
		"appended to":                    {"", "append large new"},
		"deleted on another file system": {"/dev/shm", "rm large"},
		"replaced there":                 {"/dev/shm", "mv small large"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.stateParent, Options{Size: 1 << 20})
			s.host(large, "write small old")
			start := s.tree()
			err := s.try(s.r.Keep, c.line)
			wantError(t, err, "too large", "--undo-size", "1 MiB")
			if _, told := errors.AsType[fileop.Unkept](err); !told || !errors.Is(err, unix.ENOSPC) {
				t.Errorf("the error is a %T", err)
			}
			s.want("after the refusal", start)
			s.do("write small new")

			roomy := s.another()
			roomy.do(c.line)
		})
	}
}

func TestOldStoresGo(t *testing.T) {
	old := newScene(t, "", Options{Age: time.Hour})
	old.play("write a 1")
	old.end()
	recent := old.another()
	recent.play("write b 1")
	recent.end()
	must(t, os.Chtimes(old.r.path(logFile), time.Time{}, time.Now().Add(-2*time.Hour)))
	must(t, recent.r.Tidy())
	_, err := old.tryUndo(Request{})
	wantError(t, err, "was deleted on")
	recent.undo(Request{})
	if got := old.files(); got != "a=1" {
		t.Errorf("got %s", got)
	}
}

func TestEndedUnitsShareTheRoomForTheirOwnVersions(t *testing.T) {
	const size = 2 << 20
	first := newScene(t, "", Options{Size: size})
	first.host("write f old")
	var scenes []*scene
	for s := first; len(scenes) < 4; s = s.another() {
		s.r.Size = size
		for i := range 12 {
			s.do(fmt.Sprint("write f ", i, strings.Repeat("x", 100<<10)), "step")
		}
		s.end()
		must(t, s.r.Tidy())
		scenes = append(scenes, s)
	}
	var used int64
	for _, s := range scenes {
		used += s.used() + reserve
	}
	if used > size*3/2 {
		t.Errorf("the stores take %d bytes", used)
	}
	for i := range scenes {
		scenes[len(scenes)-1-i].undo(Request{})
	}
	if got := first.files(); got != "f=old" {
		t.Errorf("got %.20s", got)
	}
}

func TestAUnitWithoutAStoreSaysWhy(t *testing.T) {
	for words, unit := range map[string]state.Unit{"discard": {Staged: true}, "without undo": {}} {
		unit.Dir = t.TempDir()
		_, err := Undo(t.Context(), unit, Request{})
		wantError(t, err, words)
	}
}
