package recorder

import (
	"hash/maphash"
	"path"
	"time"

	"agent-supervisor/audit"
)

// A flood cannot hide an attempt, because room is not shared: each class of
// event has its own, and within a class so has each way of being new.
const (
	newEvent = iota
	newTarget
	newDirectory
	newProgram
	newCommand
	novelties
)

var room = [novelties]int{newEvent: 256, newTarget: 1024, newDirectory: 128, newProgram: 64, newCommand: 64}

// maxClasses is far above what a policy's rules and the kernel's calls yield.
const maxClasses = 4096

// firstRepeat is how long repeats first wait; the wait doubles with each record.
const firstRepeat = time.Second

// classKey holds nothing that a unit can make up.
type classKey struct {
	kind                  audit.Kind
	severity              audit.Severity
	expected, noise       bool
	actor                 audit.Actor
	foreign, exposed      bool
	rule, syscall, marker string
}

type class struct {
	seen  [novelties]map[uint64]bool
	folds map[uint64]*fold
	// rest counts what found no room.
	rest *fold
}

// fold counts the repeats of one record.
type fold struct {
	record  audit.Event
	pending uint64
	last    time.Time
	due     time.Time
	wait    time.Duration
}

// folder decides which events get a record of their own.
type folder struct {
	classes map[classKey]*class
	all     []*fold
}

func newFolder() *folder {
	return &folder{classes: map[classKey]*class{}}
}

// place returns the fold for e. If the fold is fresh, the caller writes its
// record. When full, only a class's first event gets one.
func (f *folder) place(e *audit.Event, full bool) (found *fold, fresh bool) {
	c, keys := f.class(e), f.keys(e)
	if found = c.folds[keys[newEvent]]; found != nil {
		return found, false
	}
	novel := (!full || len(c.folds) == 0) && c.admit(keys)
	if !novel && c.rest != nil {
		return c.rest, false
	}
	found = &fold{record: audit.Event{Mixed: !novel}, wait: firstRepeat, due: e.Time.Add(firstRepeat)}
	f.all = append(f.all, found)
	if novel {
		c.folds[keys[newEvent]] = found
	} else {
		c.rest = found
	}
	return found, true
}

func (f *folder) class(e *audit.Event) *class {
	key := classKey{e.Kind, e.Severity, e.Expected, e.Noise(), e.Actor, e.By != "", e.Exposed, e.Rule, e.Syscall, e.Canary + e.Secret}
	if f.classes[key] == nil && len(f.classes) >= maxClasses {
		key = classKey{kind: e.Kind, severity: e.Severity, expected: e.Expected, noise: key.noise, actor: key.actor, foreign: key.foreign, exposed: key.exposed}
	}
	c := f.classes[key]
	if c == nil {
		c = &class{folds: map[uint64]*fold{}}
		for i := range c.seen {
			c.seen[i] = map[uint64]bool{}
		}
		f.classes[key] = c
	}
	return c
}

func (c *class) admit(keys [novelties]uint64) (novel bool) {
	for i, key := range keys {
		if !c.seen[i][key] && len(c.seen[i]) < room[i] {
			c.seen[i][key], novel = true, true
		}
	}
	return novel
}

// keys leaves out process ids, so that a loop in a shell folds too.
func (f *folder) keys(e *audit.Event) (keys [novelties]uint64) {
	var p audit.Process
	if e.Process != nil {
		p = *e.Process
	}
	keys[newTarget] = hashAll(0, e.Path, e.Host, e.Ref)
	keys[newDirectory] = hashAll(0, path.Dir(e.Path))
	keys[newProgram] = hashAll(0, p.Comm)
	keys[newCommand] = hashAll(keys[newProgram], p.Argv...)
	keys[newEvent] = hashAll(keys[newCommand], e.Path, e.Host, e.Rule, e.Syscall, e.Errno,
		e.Canary, e.Secret, e.Stream, e.Encoding, e.Detail, string(e.Source), e.By, e.Commit, e.Ref, e.Remote, e.Service)
	if e.Request != nil {
		keys[newEvent] = maphash.Comparable(seed, *e.Request)
	}
	return keys
}

var seed = maphash.MakeSeed()

func hashAll(sum uint64, parts ...string) uint64 {
	for _, part := range parts {
		sum = maphash.Comparable(seed, [2]uint64{sum, maphash.String(seed, part)})
	}
	return sum
}

// take returns the record of the repeats so far.
func (f *fold) take(now time.Time) audit.Event {
	e := f.record
	e.RepeatOf, e.Count, e.Time = e.Seq, f.pending, f.last
	f.pending, f.wait = 0, 2*f.wait
	f.due = now.Add(f.wait)
	return e
}
