package repos

import (
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Writer says which of the unit's programs wrote a file.
type Writer uint8

// The writers. A unit can pose as git, just as it can clone what it has written itself.
const (
	NotTheUnit Writer = iota
	ItsGit            // checking files out
	ItsOther
)

// AddWritten remembers that the unit has made a link, or has written a file that a rule matches.
// Files are known by their identity, so that it does not matter where the unit moves them.
func (t *Tracker) AddWritten(entry *fileop.Entry, bind mounts.Bind, by Writer) {
	now := *entry
	if now.Dir >= 0 {
		now.File = -1
	}
	info, err := t.files.Stat(&now)
	if err != nil {
		return // The host has removed it.
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.written[info.ID] = max(by, t.written[info.ID])
	if _, open := t.roots[bind.Target]; open {
		return
	}
	// A handle outlasts the unit's mounts, and a move of the workspace.
	if fd, err := safefs.Open(unix.AT_FDCWD, bind.Source, unix.O_PATH|unix.O_DIRECTORY); err == nil {
		t.roots[bind.Target] = fd
	}
}

// AddCopy remembers that a file in a worktree of the unit's was checked out of a commit.
func (t *Tracker) AddCopy(path string) {
	if info, err := t.files.Stat(fileop.At(path)); err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.written[info.ID] = ItsGit
	}
}

// Writer says what AddWritten was told of a file.
func (t *Tracker) Writer(file safefs.ID) Writer {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.written[file]
}
