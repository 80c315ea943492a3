package stage

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// The names in a unit's directory.
const (
	stageDir    = "stage"
	doomedDir   = "stage.removed"
	replacedDir = "replaced"
)

// The names in a stage, beside its layers.
const (
	recordFile    = "stage.json"
	baselineFile  = "baseline.json"
	changesFile   = "changes.json"
	screeningFile = "screening.json"
	appliedFile   = "applied"
	importedFile  = "imported"
	movedDir      = "moved"
	redactedDir   = "redacted"
)

type versioned struct {
	V int `json:"v"`
}

var current = versioned{V: 1}

func (v versioned) version() int { return v.V }

type document interface{ version() int }

// save does not wait for the disk: until it is sealed with work in it, a stage has nothing to lose.
func (s *Stage) save(name string, value document) error {
	return state.SaveQuickly(s.path(name), value)
}

func (s *Stage) load(name string, value document) error {
	data, err := os.ReadFile(s.path(name))
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, value)
	if v := value.version(); v != current.V && (v != 0 || err == nil) {
		return state.CheckVersion(s.path(name), v, current.V)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w; the unit's files are in %s", s.path(name), err, s.path(s.workspaceLayer().upper))
	}
	return nil
}

func (s *Stage) has(name string) bool {
	_, err := os.Lstat(s.path(name))
	return err == nil
}

// lock opens the stage of a unit that has ended, for one command at a time.
func (d Dir) lock() (*Stage, *os.File, error) {
	unit, err := state.Dir(filepath.Dir(filepath.Dir(string(d)))).Find(d.unit().ID)
	if err != nil {
		return nil, nil, err
	}
	if !unit.Staged {
		return nil, nil, fmt.Errorf("unit %s was not staged: it wrote to the workspace directly; use \"run --staged\"", unit.ID)
	}
	if unit.Running() {
		return nil, nil, fmt.Errorf("unit %s is still running; wait for it, or use \"supervisor stop %[1]s\"", unit.ID)
	}
	s := &Stage{unit: unit}
	dir, err := safefs.Lock(s.path(), safefs.Exclusive)
	if err == nil {
		// It may have gone while we waited.
		if _, err = os.Stat(s.path()); err == nil {
			return s, dir, nil
		}
		dir.Close()
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("unit %s has no stage: it was discarded or pruned, or the unit never started", unit.ID)
	}
	return nil, nil, err
}

// Pending says whether a unit's stage holds work that has not been applied. In
// doubt, it does.
func (d Dir) Pending() bool {
	s := &Stage{unit: d.unit()}
	if !s.has(recordFile) || s.has(appliedFile) {
		return false
	}
	var m manifest
	if err := s.load(changesFile, &m); !errors.Is(err, fs.ErrNotExist) {
		return err != nil || !m.empty()
	}
	for _, l := range []layer{s.workspaceLayer(), s.gitLayer()} {
		if entries, err := safefs.List(s.path(l.upper)); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	return false
}

// Remove deletes a unit's stage, if it has one. What apply replaced stays.
func (d Dir) Remove() error {
	unit := d.unit()
	// Half a stage must never look like a whole one.
	if err := os.Rename(unit.Path(stageDir), unit.Path(doomedDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return state.Remove(unit.Path(doomedDir))
}
