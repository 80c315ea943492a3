package undo

import (
	"cmp"
	"errors"
	"hash/maphash"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Options describe the unit to record.
type Options struct {
	Unit state.Unit
	// Size bounds the unit's own versions and all copies, and Age how long anything is kept. Each has a default.
	Size int64
	Age  time.Duration
	// Redact replaces the run's secrets in a text. It is nil if there are none.
	Redact func(string) string
}

// Recorder keeps what one unit's changes would destroy. It touches no disk before the first of them.
type Recorder struct {
	store
	redact func(string) string
	seed   maphash.Seed

	// gate is held alone by the end of a step, and by the changes that give other paths a
	// new meaning. The rest hold it together, and wait only for changes of the same name.
	gate    sync.RWMutex
	names   [64]sync.Mutex
	room    room
	clock   clock
	hostDir hostDir

	// mu guards all that follows.
	mu     sync.Mutex
	log    *log
	dir    *safefs.Dir
	serial uint64
	step   step
	// undoing holds the flags of the steps that are not the unit's.
	undoing flags
	writing map[safefs.ID]*writing
	facts   facts
	// linked holds the latest files that the unit has given a second name.
	linked map[safefs.ID]bool
}

// New returns a recorder for a unit that has not started.
func New(o Options) *Recorder {
	h := header{V: formatVersion, Workspace: safefs.Name(o.Unit.Workspace), Size: cmp.Or(o.Size, policy.DefaultUndoSize), Age: cmp.Or(o.Age, policy.DefaultUndoAge), Secrets: o.Redact != nil}
	r := newRecorder(store{o.Unit, h})
	r.redact = o.Redact
	return r
}

func newRecorder(s store) *Recorder {
	return &Recorder{store: s, seed: maphash.MakeSeed(), writing: map[safefs.ID]*writing{}, facts: facts{seed: maphash.MakeSeed()}}
}

// open makes the store, or goes on with a log of this size.
func (r *Recorder) open(size int64) (err error) {
	if err := os.MkdirAll(r.path(), 0o700); err != nil {
		return err
	}
	if err := os.Chmod(r.path(), 0o700); err != nil {
		return err
	}
	if r.dir, err = safefs.OpenDir(r.path()); err != nil {
		return err
	}
	l, err := r.openLog(size)
	if err != nil {
		return errors.Join(err, r.dir.Close())
	}
	// The unit's first change waits for this, and Close saves it for good.
	if err := state.SaveQuickly(r.path(headerFile), r.header); err != nil {
		return errors.Join(err, l.close(), r.dir.Close())
	}
	r.log = l
	r.clock.start(r.tick, l.touch)
	return nil
}

// Keep is a fileop.Keeper for the changes that reach the host. The caller sees to it that no
// rename or link gives the entries' paths a new meaning meanwhile. A nil Recorder keeps nothing.
func (r *Recorder) Keep(c *fileop.Change, do func() error) error {
	if r == nil || c.Host == "" || safefs.Within(r.stateDir(), c.Host) {
		return do()
	}
	// Git touches an object that it would have written. If the host then packed that, it would seem to have been harmed.
	if c.Op == fileop.Alter && strings.Contains(c.Syscall, "utime") && isObject(c.Host) {
		return do()
	}
	if c.From != nil || c.MakesDir() || c.RemovesDir() || c.Op == fileop.Alter {
		r.gate.Lock()
		defer r.gate.Unlock()
	} else {
		defer r.hold(c.Name)()
	}
	rec, err := describe(c)
	if err != nil {
		return err
	} else if rec.Op == 0 {
		return do()
	}
	r.lookAhead(&rec, c)
	if r.factOf(rec.Moved).own {
		rec.Flags |= movesOwn
	}
	was := r.factOf(rec.Before)
	if rec.Op == opWrite && was.writing && r.watchOf(rec.Before, rec.Path) != nil {
		return do()
	}
	if err := r.announce(&rec, c, was); err != nil {
		return err
	}
	err = do()
	// An open that must wait for a lease is made later, and a look tells what these two have done.
	if err != nil && rec.Op != opWrite && rec.Op != opAlter {
		r.cancel(&rec)
	} else {
		r.made(&rec, c, was)
	}
	return err
}

// hold waits for the changes of a name, and returns what lets them go on.
func (r *Recorder) hold(name string) (release func()) {
	lock := &r.names[maphash.String(r.seed, name)%uint64(len(r.names))]
	r.gate.RLock()
	lock.Lock()
	return func() {
		lock.Unlock()
		r.gate.RUnlock()
	}
}

// announce writes a change's record, and keeps what it would destroy.
func (r *Recorder) announce(rec *record, c *fileop.Change, was fact) error {
	if was.own {
		rec.Flags |= isOwn
	}
	if r.wants(rec, c, was) {
		rec.Flags |= isKept
	}
	if c.Caller != nil {
		// A program that sets its title pads it with empty arguments.
		rec.argv = strings.TrimRight(strings.Join(c.Caller.Argv(), "\x00"), "\x00")
	}
	err := r.write(rec)
	if isFull(err) && r.room.free(r, 0) {
		err = r.write(rec)
	}
	if err != nil {
		return refusal(err)
	}
	if rec.has(isKept) {
		if err := r.keep(rec, &c.Entry, was); err != nil {
			r.cancel(rec)
			return refusal(err)
		}
	}
	return nil
}

func (r *Recorder) write(rec *record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log == nil {
		if err := r.open(0); err != nil {
			return err
		}
	}
	now := time.Now()
	r.begin(now)
	r.serial++
	rec.Serial, rec.Time, rec.Command = r.serial, now.UnixNano(), r.command(rec.argv)
	return r.log.write(rec)
}

// cancel is for a change that was announced, and not made.
func (r *Recorder) cancel(rec *record) {
	if rec.has(isKept) {
		r.room.drop(r, rec)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.add(&record{Op: opFailed, Serial: rec.Serial})
}

// made notes what a change has left.
func (r *Recorder) made(rec *record, c *fileop.Change, was fact) {
	var after changes.Entry
	if rec.Op == opRename && rec.From == "" {
		after = rec.Moved
	} else if rec.Op == opCreate || rec.Op == opAlter {
		after, _ = lookAt(&c.Entry) // If the host has been quicker, the path is in conflict.
	}
	if rec.destroys() {
		r.lose(rec)
	}
	relinked := rec.Op == opCreate && rec.Moved.Links > 0 && r.undoing != 0
	if after.Kind == changes.Regular && (rec.Op == opRename || relinked) {
		after.Digest = r.digestArrival(rec.Path, after.Size)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.add(&record{Op: opMade, Serial: rec.Serial, After: after})
	r.step.changed = time.Unix(0, rec.Time)
	mine := fact{known: true, own: r.undoing == 0, step: r.step.number}
	switch rec.Op {
	case opWrite:
		if was.writing {
			return // The record only tells of another of its names.
		}
		mine.born = was.born
		r.watch(rec, rec.Before, mine, fact{known: true, own: was.own, born: was.born, step: was.step, copied: was.copied || rec.has(isKept)})
	case opAlter:
		r.facts.set(after, was)
		r.rewatch(after)
	case opRename:
		r.follow(rec)
		if rec.From == "" && mine.own {
			mine.born = true
			r.facts.set(after, mine)
		}
	case opCreate:
		mine.born = true
		switch {
		case rec.Moved.Links > 0:
			r.follow(rec)
			r.noteLink(rec.Moved)
		case after.Kind == changes.Regular:
			r.watch(rec, after, mine, mine)
		default:
			r.facts.set(after, mine)
		}
	}
}

// isIndex says whether a path may be that of git's index, or of a new one.
func isIndex(path string) bool { return strings.TrimSuffix(filepath.Base(path), ".lock") == "index" }

// Close is for when the unit is dead.
func (r *Recorder) Close() error {
	if r == nil || r.log == nil {
		return nil
	}
	r.clock.stop()
	r.hostDir.close()
	err := r.settle(true)
	r.log.add(&record{Op: opEnd, Flags: isLast})
	r.Spare += r.room.own
	return errors.Join(err, r.log.close(), r.dir.Close(), r.save())
}
