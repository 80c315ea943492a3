package undo

import (
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// afterlife is how long a unit may go on writing to its open files after its supervisor's last sign of life.
const afterlife = 5 * beat

// past is a store with its history.
type past struct {
	*store
	*history
	// host is the root directory, and dir the store.
	host, dir *safefs.Dir
	// size is that of the log, and missing what it lacks, since its recorder still runs or was killed.
	size    int64
	missing []*record
	// budget is how many more bytes may be read to compare two versions.
	budget int64
}

func (s *store) newPast() (_ *past, err error) {
	p := &past{store: s, history: newHistory(), budget: math.MaxInt64}
	if p.host, err = safefs.OpenDir("/"); err != nil {
		return nil, err
	}
	if p.dir, err = safefs.OpenDir(s.path()); err != nil {
		return nil, errors.Join(err, p.host.Close())
	}
	return p, nil
}

func (p *past) close() {
	p.host.Close()
	p.dir.Close()
}

// load reads the whole log, and completes it from the files.
func (p *past) load() (err error) {
	sign, err := p.lastSign()
	if err != nil {
		return err
	}
	if p.size, err = p.read(0, p.take); err != nil {
		return err
	}
	deadline := sign.Add(afterlife).UnixNano()
	if p.unit.Running() {
		deadline = math.MaxInt64
	}
	for _, serial := range slices.Sorted(maps.Keys(p.announced)) {
		p.supply(p.outcome(p.announced[serial], deadline))
	}
	p.learnOtherNames()
	for _, f := range slices.Collect(maps.Keys(p.unsettled)) {
		p.supplyLook(f, deadline, sign)
	}
	p.supply(&record{Op: opEnd, Time: sign.UnixNano()})
	return nil
}

func (p *past) supply(rec *record) {
	p.missing = append(p.missing, rec)
	_ = p.take(rec) // It cannot fail.
}

// look describes a path of the host. What cannot be reached counts as absent.
func (p *past) look(path string) changes.Entry {
	if path == "" {
		return changes.Entry{}
	}
	e, _ := changes.Look(p.host, path[1:])
	return e
}

// outcome works out whether a change that was announced has been made.
func (p *past) outcome(c *record, deadline int64) *record {
	now := p.look(c.Path)
	var made bool
	switch c.Op {
	case opCreate:
		made = now.Kind != changes.Absent && (now.Changed <= deadline || now.Born != 0 && now.Born <= deadline)
	case opRemove:
		made = now.ID() != c.Before.ID()
	case opRename:
		made = now.ID() == c.Moved.ID() || c.From != "" && p.look(c.From).ID() != c.Moved.ID()
	case opWrite:
		// A copy that was cut short has the wrong size, and is not used.
		made = true
	default:
		made = now.ID() == c.Before.ID() && now.Changed <= deadline
	}
	if !made {
		return &record{Op: opFailed, Serial: c.Serial, Flags: c.Flags & isKept}
	}
	return &record{Op: opMade, Serial: c.Serial, After: now, Flags: isOpen}
}

// supplyLook takes a file that could still be written for the unit's, unless it has changed too late for that.
func (p *past) supplyLook(f *file, deadline int64, sign time.Time) {
	if len(f.slots) == 0 {
		return
	}
	path := f.slots[0].path()
	now := p.look(path)
	if now.ID() != f.now.ID() || now.Changed > deadline {
		return
	}
	if !f.now.same(now) {
		if p.steps[p.step()].ended != 0 {
			p.supply(&record{Op: opBegin, Time: sign.UnixNano()})
		}
		p.supply(&record{Op: opWrite, Flags: isOwn, Serial: p.serial + 1, Path: path, Before: f.now.Entry})
		p.supply(&record{Op: opMade, Serial: p.serial})
	}
	if isIndex(path) {
		now.Digest, _ = p.digestAt(p.host, path[1:], path) // It can do without.
	}
	p.supply(&record{Op: opLook, After: now})
}

// resume returns a recorder that goes on with the log of a unit that has ended.
func (p *past) resume() (*Recorder, error) {
	r := newRecorder(*p.store)
	r.serial = p.serial
	if err := r.open(p.size); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rec := range p.missing {
		if rec.Op == opFailed && rec.has(isKept) {
			remove(r.dir, rec)
		}
		r.log.add(rec)
	}
	r.log.add(&record{Op: opEnd, Flags: isLast})
	return r, r.log.flush()
}
