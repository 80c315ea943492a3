// Package journal tells which unit changed a file, among those that run side by
// side. Each unit's broker notes every change before it makes it, so a change
// that no journal has is the host's.
//
// A journal has a fixed greatest size. The latest changes are in a ring, and earlier ones in
// a summary, which may take a path for changed that was not, and never the other way round.
package journal

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

const dirName = "journals"

// Journal is one running unit's. It is locked until Close.
type Journal struct {
	*file
	dir string
	// next counts the places in the ring that have been handed out, and ready those that may be used.
	next, ready atomic.Uint64
	// growing is held while more places are made ready, and for stopped.
	growing sync.Mutex
	stopped bool
	tidying sync.WaitGroup
	notes   notes
}

// Open starts the journal of a unit that can change the host's files in roots.
func Open(stateDir, unit string, roots []string, complete bool) (_ *Journal, err error) {
	j := &Journal{dir: filepath.Join(stateDir, dirName)}
	j.notes.byPath = map[string]note{}
	// Units that were killed are seen to have ended before this one begins. If not, they only cast doubt.
	_, _ = list(j.dir)
	h := header{V: version, Began: time.Now(), Complete: complete}
	for _, root := range roots {
		h.Roots = append(h.Roots, safefs.Name(root))
	}
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return nil, err
	}
	if j.file, err = create(filepath.Join(j.dir, unit), h); err != nil {
		return nil, err
	}
	// A unit that is killed tidies nothing at its end.
	j.tidying.Go(func() { tidy(j.dir, j.Began) })
	return j, nil
}

// Add notes a change that is about to be made. It takes no lock and makes no system call, but once in a segment.
func (j *Journal) Add(c *fileop.Change) {
	kind := changed
	if c.Op == fileop.Open {
		kind = opened
	}
	if c.Op == fileop.Rename {
		if c.From.Type == unix.DT_DIR {
			kind = moved
		}
		j.add(c.From.Host, kind)
	}
	j.add(c.Host, kind)
}

func (j *Journal) add(path string, kind kind) {
	if path == "" {
		return
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer onFault(j.giveUp)
	r := newRecord(hash(path), kind, time.Now())
	for {
		place := j.next.Add(1) - 1
		if place >= j.ready.Load() && !j.grow(place) {
			return
		}
		// It is taken only if a writer has slept through a whole turn of the ring.
		if j.ring[place%ringSize].claim(r) {
			return
		}
	}
}

// grow makes the ring ready up to a place, and says whether it could.
func (j *Journal) grow(place uint64) bool {
	j.growing.Lock()
	defer j.growing.Unlock()
	for !j.stopped && place >= j.ready.Load() {
		if err := j.prepareSegment(j.ready.Load()); err != nil {
			j.stop()
			j.spoil()
		} else {
			j.ready.Add(segmentSize)
		}
	}
	return !j.stopped
}

// prepareSegment lengthens the file during the ring's first turn, and after that moves the oldest records to the summary.
func (j *Journal) prepareSegment(start uint64) error {
	if start == 0 {
		if err := j.mapIn(unix.PROT_READ | unix.PROT_WRITE); err != nil {
			return err
		}
		// Not at Close, since a broker that serves a stuck process may still add.
		runtime.AddCleanup(j, unmap, j.mapping)
	}
	if start < ringSize {
		return j.handle.Truncate(j.start + int64(start+segmentSize)*slotBytes)
	}
	if start == ringSize {
		if err := j.handle.Truncate(j.start + bodyBytes); err != nil {
			return err
		}
	}
	segment := j.ring[start%ringSize:][:segmentSize]
	for i := range segment {
		// In this order, a reader who looks at the ring first finds the record in one of the two.
		if r, ok := segment[i].load(); ok {
			j.summary.add(r)
			segment[i].free()
		}
	}
	return nil
}

// giveUp is for a disk that is full.
func (j *Journal) giveUp() {
	j.growing.Lock()
	defer j.growing.Unlock()
	j.stop()
	j.spoil()
}

// stop needs growing.
func (j *Journal) stop() {
	j.stopped = true
	j.ready.Store(0)
}

// Close ends the journal, and removes those that no running unit can still ask about.
func (j *Journal) Close() error {
	j.tidying.Wait()
	j.growing.Lock()
	j.stop()
	j.growing.Unlock()
	now := time.Now()
	j.markEnded(now)
	// The mapping would keep the lock.
	err := errors.Join(safefs.UnlockFile(j.handle), j.handle.Close())
	tidy(j.dir, now)
	return err
}
