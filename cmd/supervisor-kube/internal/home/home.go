// Package home makes what a unit left on a node into a unit of the local state
// directory, which "audit", "diff" and "apply" treat as any other.
package home

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

var unitID = regexp.MustCompile(`^[0-9]{6}-[0-9]{6}-[a-z2-7]{6}$`)

// Arrival is a unit that has been fetched, now or before.
type Arrival struct {
	state.Unit
	Log audit.Verdict
	// Lost says that its workspace was sent from here, but that no changes came back.
	Lost bool
}

// Receive takes in a node's results. The submission is nil for a job that was sent no workspace from here.
func Receive(dir state.Dir, results io.Reader, s *Submission) (arrivals []Arrival, err error) {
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
		if !unitID.MatchString(entry.Name()) || !entry.IsDir() {
			return arrivals, fmt.Errorf("the node sent %q, which is no unit", entry.Name())
		}
		arrival, adoptErr := adopt(dir, filepath.Join(inbox, entry.Name()), s)
		if adoptErr != nil {
			err = errors.Join(err, fmt.Errorf("unit %s: %w", entry.Name(), adoptErr))
			continue
		}
		arrivals = append(arrivals, arrival)
	}
	return arrivals, err
}

func adopt(dir state.Dir, from string, s *Submission) (a Arrival, err error) {
	ours, err := logfile.SigningKey(dir)
	if err != nil {
		return a, err
	}
	id := filepath.Base(from)
	if a.Unit, err = dir.Find(id); err != nil {
		if a.Unit, err = build(from, ours, s); err != nil {
			return a, err
		}
		// The unit appears whole, or not at all.
		draft := a.Dir
		if err := safefs.SyncTree(draft); err != nil {
			return a, err
		}
		a.Dir = dir.Path("units", id)
		if err := safefs.Rename(draft, a.Dir); err != nil {
			return a, err
		}
	}
	a.Lost = s != nil && !a.Staged
	a.Log = audit.Verifier{Key: audit.PublicKey(logfile.PublicHalf(ours))}.Verify(audit.Unit{ID: id, Dir: a.Dir})
	return a, nil
}

// build makes a unit's directory beside from. It takes only files that it knows.
func build(from string, ours ed25519.PrivateKey, s *Submission) (unit state.Unit, err error) {
	entries, err := os.ReadDir(from)
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !e.Type().IsRegular() }) {
		return unit, cmp.Or(err, errors.New("the node sent something other than files"))
	}
	record, err := os.ReadFile(filepath.Join(from, pod.UnitName))
	theirs, keyErr := os.ReadFile(filepath.Join(from, pod.KeyName))
	if err := cmp.Or(err, keyErr); err != nil {
		return unit, err
	}
	if err := json.Unmarshal(record, &unit); err != nil {
		return unit, err
	}
	if err := state.CheckVersion("its record", unit.V, 1); err != nil {
		return unit, err
	}
	unit.ID, unit.Dir, unit.Workspace, unit.Staged = filepath.Base(from), from+".new", pod.Workspace, false
	if err := os.Mkdir(unit.Dir, 0o700); err != nil {
		return unit, err
	}
	if err := logfile.Endorse(unit.Dir, unit.ID, theirs, ours); err != nil {
		return unit, err
	}
	for _, name := range pod.LogNames {
		// Verifying tells whether one that is missing should be there.
		if err := os.Rename(filepath.Join(from, name), unit.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return unit, err
		}
	}
	if changes, err := os.Open(filepath.Join(from, pod.ChangesName)); err == nil && s != nil {
		defer changes.Close()
		unit.Workspace, unit.Staged = string(s.Workspace), true
		if err := s.stage(unit, changes); err != nil {
			return unit, fmt.Errorf("stage its changes: %w", err)
		}
	}
	return unit, unit.Publish()
}

// stage writes the changes as the upper layer of the stage that was made at
// submission. It is left unsealed, so that the first "diff" or "apply" judges
// it by the rules that held here, and trusts nothing of the node's.
func (s *Submission) stage(unit state.Unit, changes io.Reader) error {
	if err := os.CopyFS(unit.Path("stage"), os.DirFS(s.unit.Path("stage"))); err != nil {
		return err
	}
	gone, err := parcel.Unpack(changes, unit.Path("stage", "upper"))
	if err != nil {
		return err
	}
	upper, err := os.OpenRoot(unit.Path("stage", "upper"))
	if err != nil {
		return err
	}
	defer upper.Close()
	local, err := os.OpenRoot(unit.Workspace)
	if err != nil {
		return err
	}
	defer local.Close()
	removed := map[string]bool{}
	for _, name := range gone {
		removed[name] = true
	}
	for _, name := range slices.Sorted(slices.Values(gone)) {
		if err := whiteOut(upper, local, name, removed); err != nil {
			return err
		}
	}
	return nil
}

// holdsMore says whether a directory has files here that the unit never had, and so cannot have removed.
func holdsMore(local *os.Root, dir string, removed map[string]bool) bool {
	return parcel.Walk(local, dir, func(name string, _ fs.FileInfo) error {
		if !removed[name] {
			return fs.ErrExist
		}
		return nil
	}) != nil
}

// whiteOut marks a path as removed, in the overlay's way. A directory that stays is made instead, for the marks below it.
func whiteOut(upper, local *os.Root, name string, removed map[string]bool) error {
	if info, err := upper.Lstat(path.Dir(name)); err != nil || !info.IsDir() {
		return nil // What is above it has gone too.
	}
	if info, err := local.Lstat(name); err == nil && info.IsDir() && holdsMore(local, name, removed) {
		if err := upper.Mkdir(name, 0o700); err != nil {
			return err
		}
		return upper.Chmod(name, info.Mode().Perm())
	}
	parent, err := upper.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	return os.NewSyscallError("mark "+name+" as removed", unix.Mknodat(int(parent.Fd()), path.Base(name), unix.S_IFCHR, 0))
}
