package setup

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	version    = 1
	recordsDir = "setups"
	recordFile = "setups.json"
)

// record is what setups have done in one worktree.
type record struct {
	V         int         `json:"v"`
	Workspace safefs.Name `json:"workspace"`
	Birth     birth       `json:"birth"`
	// Ours says that the packages here are a setup's, and First is the unit that made them so.
	Ours  bool   `json:"ours,omitempty"`
	First string `json:"first,omitempty"`
	// Told is the digest of the lock files when the user last heard that the setup is left out.
	Told string `json:"told,omitempty"`
	// Runs has at most one for each workload, and for each command.
	Runs []run `json:"runs,omitempty"`
}

// run is the last time that a job ran.
type run struct {
	Job
	Unit      string `json:"unit,omitempty"`
	Succeeded bool   `json:"succeeded,omitempty"`
	Undone    bool   `json:"undone,omitempty"`
	// Replaced says that another setup has written among its packages since.
	Replaced  bool          `json:"replaced,omitempty"`
	Locks     locks         `json:"locks"`
	Installed []safefs.Name `json:"installed,omitempty"`
}

// birth tells a directory from a later one at the same path.
type birth struct {
	Inode uint64 `json:"inode"`
	Time  int64  `json:"time_ns"`
}

func birthOf(dir string) (birth, error) {
	info, err := safefs.Stat(unix.AT_FDCWD, dir)
	b := birth{info.Inode, info.Born}
	// Not every file system has birth times, but git writes a linked worktree's pointer as it makes it.
	if pointer, err := os.Lstat(filepath.Join(dir, ".git")); b.Time == 0 && err == nil && pointer.Mode().IsRegular() {
		b.Time = pointer.ModTime().UnixNano()
	}
	return b, err
}

// last returns the workload's own run, or else another's of the same command, or nil.
func (r *record) last(job Job) *run {
	return cmp.Or(
		r.find(func(other run) bool { return other.Workload == job.Workload }),
		r.find(func(other run) bool { return slices.Equal(other.Command, job.Command) }),
	)
}

func (r *record) of(unit string) *run {
	return r.find(func(other run) bool { return other.Unit == unit })
}

func (r *record) find(matches func(run) bool) *run {
	if i := slices.IndexFunc(r.Runs, matches); i >= 0 {
		return &r.Runs[i]
	}
	return nil
}

func (r *record) add(latest run) {
	if !r.Ours || r.First == "" {
		r.Ours, r.First, r.Told = true, latest.Unit, ""
	}
	r.Runs = slices.DeleteFunc(r.Runs, func(other run) bool {
		return other.Workload == latest.Workload || slices.Equal(other.Command, latest.Command)
	})
	r.Runs = append(r.Runs, latest)
}

func (w Worktree) dir() string {
	return w.State.Path(recordsDir, fmt.Sprintf("%.12x", sha256.Sum256([]byte(w.Path))))
}

func read(dir string) (r record, err error) {
	err = state.Load(filepath.Join(dir, recordFile), &r, &r.V, version)
	return r, err
}

// load starts afresh from a record that is damaged, or that is of an earlier directory.
func (w Worktree) load() (record, error) {
	born, err := birthOf(w.Path)
	if err != nil {
		return record{}, err
	}
	r, err := read(w.dir())
	if errors.Is(err, state.ErrVersion) || err == nil && r.Birth == born {
		return r, err
	}
	return record{V: version, Workspace: safefs.Name(w.Path), Birth: born}, nil
}

func (w Worktree) update(change func(*record)) error {
	r, err := w.load()
	if err != nil {
		return err
	}
	change(&r)
	return state.Save(filepath.Join(w.dir(), recordFile), r)
}

// Prune deletes the records of worktrees that are gone, and returns where those were.
func Prune(dir state.Dir) (gone []string, err error) {
	entries, err := os.ReadDir(dir.Path(recordsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		workspace, failed := pruneRecord(dir.Path(recordsDir, entry.Name()))
		if workspace != "" {
			gone = append(gone, workspace)
		}
		err = errors.Join(err, failed)
	}
	return gone, err
}

func pruneRecord(dir string) (workspace string, err error) {
	lock, err := safefs.TryLock(dir, safefs.Exclusive)
	if errors.Is(err, safefs.ErrBusy) || errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer lock.Close()
	r, err := read(dir)
	if errors.Is(err, state.ErrVersion) {
		return "", nil
	} else if err != nil {
		return "", state.Remove(dir)
	}
	if born, err := birthOf(string(r.Workspace)); !safefs.Gone(err) && (err != nil || born == r.Birth) {
		return "", nil // A worktree that cannot be looked at may well be there.
	}
	return string(r.Workspace), state.Remove(dir)
}
