package undo

import (
	"errors"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

func lookAt(e *fileop.Entry) (changes.Entry, error) {
	if e.File >= 0 {
		return changes.LookAt(e.File, "")
	}
	found, err := changes.LookAt(e.Dir, e.Name)
	if errors.Is(err, unix.ENAMETOOLONG) {
		return found, nil
	}
	return found, err
}

// hasName says whether a file that is known by its handle still has the entry's name.
func hasName(e *fileop.Entry, file changes.Entry) bool {
	if e.File < 0 {
		return true
	}
	dir, name := e.Dir, e.Name
	if dir < 0 {
		dir, name = unix.AT_FDCWD, e.Host
	}
	there, _ := changes.LookAt(dir, name) // What cannot be reached has no name for us.
	return there.ID() == file.ID()
}

// lookAtDir returns zeros if it fails. The directory then gets no time back.
func lookAtDir(fd int) (_ dirID, modified int64) {
	var dir unix.Stat_t
	_ = unix.Fstat(fd, &dir)
	return dirID{dir.Dev, dir.Ino}, dir.Mtim.Nano()
}

// describe returns a change's record. That has no Op if the change cannot alter a file.
func describe(c *fileop.Change) (rec record, err error) {
	rec.Path = c.Host
	if rec.Before, err = lookAt(&c.Entry); err != nil {
		return rec, err
	}
	if c.From != nil {
		if rec.Moved, err = lookAt(c.From); err != nil || rec.Moved.Kind == changes.Absent {
			return rec, err
		} else if hasName(c.From, rec.Moved) {
			rec.From = c.From.Host
		}
	}
	if safefs.Within(c.GitDir, c.Host) {
		rec.Git = len(c.GitDir)
	}
	switch exists := rec.Before.Kind != changes.Absent; {
	case c.Op == fileop.Rename && rec.Before.ID() != rec.Moved.ID():
		rec.Op = opRename
		if rec.From != "" {
			_, rec.FromDirTime = lookAtDir(c.From.Dir)
		}
		if c.Exchanges() {
			rec.Flags |= isExchange
		}
	case c.Op == fileop.Remove && exists:
		rec.Op = opRemove
	case c.Creates() && !exists:
		rec.Op = opCreate
		if c.MakesDir() {
			rec.Flags |= makesDir
		}
	case rec.Before.Links == 0:
	case c.Op == fileop.Alter:
		rec.Op = opAlter
	case c.Op == fileop.Open && rec.Before.Kind == changes.Regular && c.Flags&unix.O_EXCL == 0:
		rec.Op = opWrite
	}
	if rec.Op == opCreate || rec.Op == opRemove || rec.Op == opRename {
		rec.dir, rec.DirTime = lookAtDir(c.Dir)
	}
	if !hasName(&c.Entry, rec.Before) {
		rec.Path, rec.Git = "", 0
	}
	return rec, nil
}
