package home

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// stageAnew is for a unit that is here already. It counts as staged only once its stage is whole.
func (s *Submission) stageAnew(unit *state.Unit, from string) error {
	unit.Staged = false
	if err := unit.Publish(); err != nil {
		return err
	}
	if err := stage.Dir(unit.Dir).Remove(); err != nil {
		return err
	}
	if err := s.stage(unit, from); err != nil {
		return err
	}
	if err := safefs.SyncTree(unit.Dir); err != nil {
		return err
	}
	return unit.Publish()
}

// stage writes the changes as the upper layer of a copy of the submission's stage. It is left
// unsealed, so that the first "diff" or "apply" judges it by the rules that hold here.
func (s *Submission) stage(unit *state.Unit, from string) error {
	unit.Workspace, unit.Staged = string(s.Workspace), true
	if err := s.fill(*unit, from); err != nil {
		return fmt.Errorf("stage its changes: %w", err)
	}
	if err := keepScreening(*unit, from); err != nil {
		return err
	}
	// Without a base, the workspace is taken to have been what the submission noted.
	if !has(from, pod.BaseName) {
		return nil
	}
	base, err := parcel.LoadBase(filepath.Join(from, pod.BaseName))
	if err != nil {
		return err
	}
	return stage.Dir(unit.Dir).Rebase(base.Paths)
}

func (s *Submission) fill(unit state.Unit, from string) error {
	changes, err := os.Open(filepath.Join(from, pod.ChangesName))
	if err != nil {
		return err
	}
	defer changes.Close()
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
