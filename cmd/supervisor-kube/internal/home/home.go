// Package home makes what a unit left on a node into a unit of the local state
// directory, which "audit", "diff" and "apply" treat as any other.
package home

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/transcript"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// Arrival is a unit that has been fetched, now or before.
type Arrival struct {
	state.Unit
	Log audit.Verdict
	// HasChanges says that the node has its changes, whether or not they are staged here.
	HasChanges bool
}

// Receive takes in the wanted units of a node's results. With no submission, their changes are left there.
func Receive(dir state.Dir, results io.Reader, wanted func(state.Unit) bool, s *Submission) (arrivals []Arrival, err error) {
	inbox, err := os.MkdirTemp(string(dir), "fetch")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, state.Remove(inbox)) }()
	if _, err := parcel.Unpack(results, inbox); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(inbox)
	for _, entry := range entries {
		if !state.IsID(entry.Name()) || !entry.IsDir() {
			return arrivals, fmt.Errorf("the node sent %q, which is no unit", entry.Name())
		}
		from := filepath.Join(inbox, entry.Name())
		unit, adoptErr := readUnit(from)
		if adoptErr == nil && !wanted(unit) {
			continue
		}
		var arrival Arrival
		if adoptErr == nil {
			arrival, adoptErr = adopt(dir, unit, from, s)
		}
		if adoptErr != nil {
			err = errors.Join(err, fmt.Errorf("unit %s: %w", entry.Name(), adoptErr))
			continue
		}
		arrivals = append(arrivals, arrival)
	}
	return arrivals, err
}

// readUnit returns the record of a unit that has arrived, with a directory beside that one.
func readUnit(from string) (unit state.Unit, err error) {
	entries, err := os.ReadDir(from)
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !e.Type().IsRegular() }) {
		return unit, cmp.Or(err, errors.New("the node sent something other than files"))
	}
	err = state.Load(filepath.Join(from, pod.UnitName), &unit, &unit.V, 1)
	unit.ID, unit.Dir, unit.Workspace, unit.Staged = filepath.Base(from), from+".new", pod.Workspace, false
	return unit, err
}

func adopt(dir state.Dir, draft state.Unit, from string, s *Submission) (a Arrival, err error) {
	ours, err := logfile.SigningKey(dir)
	if err != nil {
		return a, err
	}
	a.HasChanges = has(from, pod.ChangesName)
	stages := a.HasChanges && s != nil && (!s.late || has(from, pod.BaseName))
	a.Unit, err = dir.Find(draft.ID)
	switch {
	case err != nil:
		a.Unit, err = draft, build(draft, from, ours)
		if err == nil && stages {
			err = s.stage(&a.Unit, from)
		}
		if err == nil {
			err = install(&a.Unit, dir)
		}
	case stages && (!a.Staged || a.Workspace != string(s.Workspace) && s.Chosen && stage.Dir(a.Dir).Pending()):
		err = s.stageAnew(&a.Unit, from)
	default:
		stages = false
	}
	if err == nil && stages {
		err = transcript.Share(dir, a.Unit)
	}
	if err != nil {
		return a, err
	}
	a.Log = audit.Verifier{Key: audit.PublicKey(logfile.PublicHalf(ours))}.Verify(audit.Unit{ID: a.ID, Dir: a.Dir})
	return a, nil
}

func has(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

// install makes a unit appear whole, or not at all.
func install(unit *state.Unit, dir state.Dir) error {
	draft := unit.Dir
	if err := unit.Publish(); err != nil {
		return err
	}
	if err := safefs.SyncTree(draft); err != nil {
		return err
	}
	unit.Dir = dir.Path("units", unit.ID)
	return safefs.Rename(draft, unit.Dir)
}

// build makes a unit's directory, with its log. It takes only files that it knows.
func build(unit state.Unit, from string, ours ed25519.PrivateKey) error {
	theirs, err := os.ReadFile(filepath.Join(from, pod.KeyName))
	if err != nil {
		return err
	}
	if err := os.Mkdir(unit.Dir, 0o700); err != nil {
		return err
	}
	if err := logfile.Endorse(unit.Dir, unit.ID, theirs, ours); err != nil {
		return err
	}
	for _, name := range pod.LogNames {
		// Verifying tells whether one that is missing should be there.
		if err := os.Rename(filepath.Join(from, name), unit.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if !has(from, pod.TranscriptsName) {
		return nil
	}
	transcripts, err := os.Open(filepath.Join(from, pod.TranscriptsName))
	if err != nil {
		return err
	}
	defer transcripts.Close()
	return transcript.Unpack(transcripts, unit)
}
