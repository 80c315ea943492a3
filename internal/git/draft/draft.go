// Package draft is how a file is judged by its content. The unit writes to memory,
// the content is judged when the unit is done, and only then is a copy installed.
// So the unit never has open a file that git or an agent will trust.
package draft

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Draft is a file in memory.
type Draft struct{ file *os.File }

// New makes a draft with some content, and opens it for the unit as the flags of its call say.
func New(content []byte, flags int) (d *Draft, theirs int, err error) {
	fd, err := unix.MemfdCreate("draft", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, -1, err
	}
	d = &Draft{os.NewFile(uintptr(fd), "draft")}
	if _, err := d.file.Write(content); err != nil {
		return nil, -1, errors.Join(err, d.Close())
	}
	theirs, err = safefs.Reopen(fd, flags&(unix.O_ACCMODE|unix.O_APPEND))
	if err != nil {
		return nil, -1, errors.Join(err, d.Close())
	}
	// The lock lasts until the unit has closed its last copy of the descriptor.
	if err := unix.Flock(theirs, unix.LOCK_EX); err != nil {
		return nil, -1, errors.Join(err, d.Close(), unix.Close(theirs))
	}
	return d, theirs, nil
}

// Detached returns a descriptor of a draft that nobody will look at.
func Detached(content []byte, flags int) (theirs int, err error) {
	d, theirs, err := New(content, flags)
	if err != nil {
		return -1, err
	}
	defer d.Close()
	return theirs, nil
}

// Content copies what the unit has written so far.
func (d *Draft) Content(limit int64) ([]byte, error) {
	content, _, err := safefs.ReadOpen(d.file, limit)
	return content, safefs.Cause(err)
}

// Close lets go of the draft.
func (d *Draft) Close() error { return d.file.Close() }

// maxOpen bounds the drafts that one unit can keep open.
const maxOpen = 256

// Queue holds the drafts that are to be judged as soon as the unit closes them.
type Queue struct {
	// Exclusive keeps the unit's other changes waiting while a draft is judged.
	Exclusive sync.Locker

	mu      sync.Mutex
	open    []queued
	count   atomic.Int32
	waiting sync.WaitGroup
}

type queued struct {
	*Draft
	judge func(*Draft)
}

// Open is New for a draft that is handed to judge once the unit has closed it.
func (q *Queue) Open(content []byte, flags int, judge func(*Draft)) (theirs int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.open) == maxOpen {
		return -1, unix.ENFILE
	}
	d, theirs, err := New(content, flags)
	if err != nil {
		return -1, err
	}
	q.open = append(q.open, queued{d, judge})
	q.count.Add(1)
	q.waiting.Go(func() {
		defer d.Close()
		_ = safefs.Outwait(d.file, safefs.Exclusive) // If it fails, the next change settles the draft.
		q.Settle()
	})
	return theirs, nil
}

// AnyOpen says whether a draft has yet to be judged.
func (q *Queue) AnyOpen() bool { return q.count.Load() > 0 }

// Settle judges the drafts that have been closed. It comes before each change and each new program,
// so that the unit finds in place what it has written.
func (q *Queue) Settle() {
	if !q.AnyOpen() {
		return
	}
	q.Exclusive.Lock()
	defer q.Exclusive.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open = slices.DeleteFunc(q.open, func(d queued) bool {
		if safefs.TryLockFile(d.file, safefs.Exclusive) != nil {
			return false
		}
		d.judge(d.Draft)
		q.count.Add(-1)
		return true
	})
}

// Wait returns once all drafts have been judged. Call it when the unit is dead.
func (q *Queue) Wait() { q.waiting.Wait() }
