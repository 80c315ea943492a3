// Package undo keeps what a unit's changes would destroy, and puts it back.
//
// A Recorder writes each change to a log before it is made, and keeps the file that it
// replaces. Reading the log gives a history, in which each name has the versions that it has
// had. The difference between two steps of that is a list for package changes. An undo is
// recorded as a step too, so it can be undone, and an interrupted one is just more history.
//
// The adversary is the unit, which may flood the store, and reach a kept file
// by another name or an open descriptor. The host changes files at any time.
package undo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const formatVersion = 1

// The names in a unit's directory, and in its store.
const (
	storeDir      = "undo"
	replacedDir   = "replaced"
	headerFile    = "undo.json"
	logFile       = "log"
	keptDir       = "kept"
	screeningFile = "screening.json"
	redactedDir   = "redacted"
)

// header is what a store knows besides its log. It outlasts the rest, to say what became of that.
type header struct {
	V         int         `json:"v"`
	Workspace safefs.Name `json:"workspace"`
	// Size and Age are the unit's settings. Age counts from the last entry of the log.
	Size int64         `json:"size"`
	Age  time.Duration `json:"age"`
	// Secrets says that the run had some.
	Secrets bool `json:"secrets,omitempty"`
	// Spare is the room that the unit's own versions took when it ended.
	Spare int64 `json:"spare,omitempty"`
	// Destroyed says that the store has work which nothing else has, unless Restored says that it is all back.
	Destroyed bool `json:"destroyed,omitempty"`
	Restored  bool `json:"restored,omitempty"`
	// Pruned is when the log and the kept files were deleted.
	Pruned time.Time `json:"pruned,omitzero"`
}

// store is the directory, in a unit's own, with its log and its kept files.
type store struct {
	unit state.Unit
	header
}

func (s *store) path(names ...string) string {
	return filepath.Join(s.unit.Path(storeDir), filepath.Join(names...))
}

func (s *store) stateDir() string { return filepath.Dir(filepath.Dir(s.unit.Dir)) }

func (s *store) save() error { return state.Save(s.path(headerFile), s.header) }

// errUnchanged is the error for a unit that has no store, since it has changed nothing.
var errUnchanged = errors.New("it changed no file")

func openStore(unit state.Unit) (*store, error) {
	s := &store{unit: unit}
	err := state.Load(s.path(headerFile), &s.header, &s.V, formatVersion)
	switch absent := errors.Is(err, fs.ErrNotExist); {
	case absent && unit.Undo:
		return nil, errUnchanged
	case absent && unit.Staged:
		return nil, fmt.Errorf("unit %s was staged, so it changed nothing to undo; \"supervisor discard %[1]s\" drops its stage", unit.ID)
	case absent:
		return nil, fmt.Errorf("unit %s was not staged, and ran without undo, so its changes are not on record", unit.ID)
	case err == nil && !s.Pruned.IsZero():
		return nil, fmt.Errorf("what undo kept of unit %s was deleted on %s, by its age or by prune", unit.ID, s.Pruned.Local().Format(time.DateOnly))
	}
	return s, err
}

// keptName is where the file that a record keeps lies in the store. The directories are small, since ext4 searches each from its start.
func keptName(serial uint64) string {
	return keptDir + "/" + strconv.FormatUint(serial>>12, 10) + "/" + strconv.FormatUint(serial>>6, 10) + "/" + strconv.FormatUint(serial, 10)
}

// lastSign is when the store was last written, or its recorder last known to be alive.
func (s *store) lastSign() (time.Time, error) {
	info, err := os.Stat(s.path(logFile))
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// show names a path of the host for the user.
func (s *store) show(path string) string {
	if rel, ok := safefs.Rel(string(s.Workspace), path); ok {
		return filepath.Clean(rel)
	}
	return path
}

func (s *store) user() uint32 { return uint32(os.Geteuid()) }

func (s *store) ignored(files *safefs.Dir) *ignore.Matcher {
	m := ignore.New(files, changes.User())
	m.Roots = []string{string(s.Workspace)}
	return m
}
