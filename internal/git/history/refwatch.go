package history

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// RefWatch tells a unit's changes to one repository from everyone else's. It is told of each
// change that the unit makes there, and compares the refs before and after. All other
// moves are not the unit's. It is not safe for concurrent use.
type RefWatch struct {
	*refStore
	// folds says that the file system gives one file several names.
	folds bool
	// exact says that it is known to take no name for another in any other way.
	exact bool
	tail  recordTail
	// open holds the scopes whose files the unit may still be writing.
	open map[scope]*writing
	// whole says that no change is seen, so that all from since on count as the unit's.
	whole bool
	ended bool
	since unix.Timespec
	// made holds the commits that the unit wrote, and unverified the files of objects that are checked at its end.
	made, unverified map[string]bool
	// madeMu lets a push be judged while the unit runs.
	madeMu      sync.Mutex
	packedRefs  refValues
	packedStamp stamp
	// tables holds each stack as the unit last installed it.
	tables map[scope]stack

	// The rest is kept only for a repository that was there at the start.
	start *Repo
	last  refValues
	steps []step
	// byHost says who moved a ref last, and byUnit whether the unit ever did.
	byHost, byUnit map[string]bool
	fromHost       refValues
	checkedOut     map[string]bool
	// reverted says that the unit has begun a revert, whose commit may have any message.
	reverted atomic.Bool
	nextLook time.Time
	traces
}

// writing is a scope's refs before the unit began to change them, and the files that it has touched since.
type writing struct {
	before refValues
	files  []string
}

const revertHead = "REVERT_HEAD"

// step is one move of a ref.
type step struct {
	id     string
	byUnit bool
}

// WatchRefs opens the watch of a repository, given its common directory.
func (s Site) WatchRefs(common string) (*RefWatch, error) {
	b, err := s.openRefStore(common)
	if err != nil {
		return nil, err
	}
	_, err = b.common.Stat("REFS")
	return &RefWatch{
		refStore: b, folds: err == nil, exact: keepsNames(b.common.Fd()), open: map[scope]*writing{}, tables: map[scope]stack{}, made: map[string]bool{}, unverified: map[string]bool{},
		byHost: map[string]bool{}, byUnit: map[string]bool{}, fromHost: refValues{}, checkedOut: map[string]bool{}, traces: newTraces(),
	}, nil
}

// Key is the same for all watches of one repository.
func (t *RefWatch) Key() string { return t.path }

// Explains has the watch say who moved the refs of r.
func (t *RefWatch) Explains(r *Repo) {
	r.watch = t
	if t.start == nil {
		t.start = r
	}
}

// sees says that the watch is told of each of the unit's changes.
func (t *RefWatch) sees() bool { return t != nil && !t.whole }

// Hold charges the unit with all that happens until End, for when its changes cannot be seen.
func (t *RefWatch) Hold() error {
	if t.whole {
		return nil
	}
	t.whole = true
	// Files get their times from this clock.
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &t.since); err != nil {
		return err
	}
	for _, log := range t.allLogs() {
		t.readLog(log, false)
	}
	return t.edit(func(rec *record) { rec.begin(t.site.Unit.ID, everything, t.refs()) })
}

// Born is Hold for a repository that the unit is making.
func (t *RefWatch) Born() error {
	if t.whole {
		return nil
	}
	// A repository that the unit takes apart and puts together again still holds the user's objects.
	t.whole, t.born = true, !isOlder(t.common.Fd(), t.site.Unit.Dir)
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &t.since); err != nil {
		return err
	}
	return t.edit(func(rec *record) {
		rec.Born, rec.Busy[t.site.Unit.ID] = true, []string{everything}
		clear(rec.Branches)
	})
}

// isOlder says whether a directory is known to have been made before a path was.
func isOlder(dir int, than string) bool {
	var a, b unix.Statx_t
	err := errors.Join(unix.Statx(dir, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &a), unix.Statx(unix.AT_FDCWD, than, 0, unix.STATX_BTIME, &b))
	return err == nil && a.Mask&b.Mask&unix.STATX_BTIME != 0 && time.Unix(a.Btime.Sec, int64(a.Btime.Nsec)).Before(time.Unix(b.Btime.Sec, int64(b.Btime.Nsec)))
}

// Idle says that dropping the watch loses nothing. What the record has as
// busy is settled by whoever opens it after the unit's end.
func (t *RefWatch) Idle() bool {
	return t.start == nil && (t.born || !t.whole && len(t.open)+len(t.unverified) == 0)
}

// Drop releases the watch.
func (t *RefWatch) Drop() {
	defer t.common.Close()
	t.tail.close()
	if t.gone() {
		_ = os.Remove(t.path) // It may never have had a record.
	}
}

func (t *RefWatch) gone() bool {
	info, err := safefs.StatEntry(t.common.Fd(), "")
	return err == nil && info.Links == 0
}

// End settles what the unit was busy with. Call it once the unit is dead.
func (t *RefWatch) End() (err error) {
	if t.gone() || t.ended {
		return nil
	}
	if t.ended = true; t.whole {
		return t.edit(func(rec *record) { rec.endUnseen(t.site.Unit.ID, everything, t.refs()) })
	}
	for s := range t.open {
		err = errors.Join(err, t.end(s, t.common, nil))
	}
	return err
}

// FileChange is a call of the unit's that changes a file, by its name from the common directory.
type FileChange struct {
	File string
	// From is the file of the same repository that is being renamed to it, if any.
	From    string
	Removes bool
}

// Change calls do, which makes a change for the unit, and notes what that does to refs.
func (t *RefWatch) Change(c FileChange, do func() error) error {
	if t.whole {
		return do()
	}
	t.settle()
	defer t.settle()
	if path.Base(c.File) == revertHead && c.From != "" {
		t.reverted.Store(true)
	}
	s, isLock := t.scopeOf(c.File)
	if s.kind == refStack {
		// Git reads only the tables that are listed, whatever their names.
		isLock = !slices.ContainsFunc(s.tables(t.common), func(table string) bool { return strings.EqualFold(table, c.File) })
	}
	switch {
	case isLock && s.kind == looseRef:
		// What the unit locks, it is about to build on.
		err := do()
		if now, _ := t.values(s, t.common); !t.mayMove(s.name) {
			t.saw(s.name, now[s.name], false)
		}
		return err
	case isLock, t.start == nil && s.branches() == "":
		return do()
	case c.Removes && s.kind == looseRef && !t.mayMove(s.name):
		// Packing refs removes thousands, and moves none.
		if now, _ := t.values(s, t.common); now[s.name] == t.packed()[s.name] {
			return do()
		}
	}
	next := renamed{t.common, c.From, c.File}
	if u, ok := t.findUpdate(s, next); ok {
		return t.update(s, u, do)
	}
	if s.kind == refStack {
		delete(t.tables, s)
	}
	if err := t.begin(s, c.File); err != nil {
		return err
	}
	// Git's rename gives up its lock, and the host may move the ref before we could read it.
	if c.From != "" && (s.kind == looseRef || s.kind == refStack) && t.atRest(append(t.filesOf(s, next), c.From)...) {
		return t.end(s, next, do)
	}
	return do()
}

func (t *RefWatch) filesOf(s scope, common fs.FS) []string {
	if s.kind == refStack {
		return s.tables(common)
	}
	return slices.Clone(t.open[s].files)
}

// settle ends the scopes that the unit is done with. Of very many it tries some, in the map's random order.
func (t *RefWatch) settle() {
	const maxTried = 16
	tried := 0
	for s := range t.open {
		if tried == maxTried {
			return
		}
		tried++
		if t.atRest(t.filesOf(s, t.common)...) {
			_ = t.end(s, t.common, nil) // If this fails, the record goes on blaming the unit.
		}
	}
}

func (t *RefWatch) begin(s scope, file string) error {
	if w := t.open[s]; w != nil {
		w.files = newest(w.files, file, maxRefFiles)
		return nil
	}
	w := &writing{files: []string{file}}
	if s.kind != otherFile {
		t.lookAround()
	}
	if s.kind == refLog {
		t.readLog(file, false)
	} else if s.kind != otherFile {
		var tables []RefFile
		w.before, tables = t.values(s, t.common)
		t.readTables(s, tables, false)
		for ref, value := range w.before {
			if !t.mayMove(ref) {
				t.saw(ref, value, false)
			}
		}
	}
	if branches := s.branches(); branches != "" {
		if err := t.amend(amendment{Begins: branches, Refs: w.before.branches()}); err != nil {
			return err
		}
	}
	t.open[s] = w
	return nil
}

// end charges the unit with the refs of a scope that differ in a view of the common directory.
// If that is how things will be once do has been called, it is called in between.
func (t *RefWatch) end(s scope, common fs.FS, do func() error) error {
	w := t.open[s]
	if s.kind == refLog || s.kind == otherFile {
		delete(t.open, s)
		t.noteTrace(s, w.files[0])
		return nil
	}
	after, tables := t.values(s, common)
	if do != nil {
		if err := do(); err != nil {
			return err
		}
	}
	delete(t.open, s)
	t.readTables(s, tables, true)
	moved := refValues{}
	for _, refs := range []refValues{w.before, after} {
		for ref := range refs {
			// A loose ref hides a packed one, and its moves are seen on their own.
			if after[ref] != w.before[ref] && (s.kind != packedRefs || !t.isLoose(ref)) {
				moved[ref] = after[ref]
			}
		}
	}
	for ref, value := range moved {
		t.saw(ref, value, true)
	}
	if s.branches() == "" {
		return nil
	}
	head := after["HEAD"]
	if head == "" {
		head = looseValue(optional(t.common, "HEAD"))
	}
	err := t.amend(amendment{Ends: s.branches(), Refs: moved.branches(), Head: head})
	if do != nil {
		return nil // The change has been made, and the record goes on blaming the unit.
	}
	return err
}

func (t *RefWatch) isLoose(ref string) bool {
	st, err := t.common.Stat(ref)
	return err == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && ref != "packed-refs"
}

// lookAround notes what the host has done to any ref, since the unit may be about to build on it. It takes a fifth of the time at most.
func (t *RefWatch) lookAround() {
	if began := time.Now(); t.start != nil && began.After(t.nextLook) {
		t.look(t.refs())
		t.nextLook = time.Now().Add(4 * time.Since(began))
	}
}

// mayMove says whether the unit may still be writing a file that holds a ref.
func (t *RefWatch) mayMove(ref string) bool {
	if len(t.open) == 0 {
		return false
	}
	dir, _ := splitWorktree(ref)
	return slices.ContainsFunc([]scope{{looseRef, ref}, {packedRefs, "packed-refs"}, {refStack, dir}, {kind: anyRef}}, func(s scope) bool { return t.open[s] != nil })
}

// look notes the moves that no change of the unit's accounts for.
func (t *RefWatch) look(now refValues) {
	for _, refs := range []refValues{now, t.last} {
		for ref := range refs {
			if dir, _ := splitWorktree(ref); dir == "" && !t.mayMove(ref) {
				t.saw(ref, now[ref], t.whole)
			}
		}
	}
}

// saw notes a ref's value, and who gave it that if it is new.
func (t *RefWatch) saw(ref, value string, byUnit bool) {
	if t.start == nil {
		return
	}
	if t.last == nil {
		t.last = maps.Clone(t.start.refsAtStart())
		t.last[t.start.head()] = t.last["HEAD"]
	}
	// A unit can make a file unreadable with no change to its content.
	if value == t.last[ref] && (!byUnit || t.whole) || value == unreadable && !byUnit {
		return
	}
	t.last[ref], t.byHost[ref] = value, !byUnit
	if byUnit {
		t.byUnit[ref] = true
		t.reverted.CompareAndSwap(false, path.Base(ref) == revertHead)
	} else {
		t.fromHost[ref] = value
	}
	if target, ok := symbolic(value); ok && byUnit && strings.HasSuffix(ref, "HEAD") {
		t.checkedOut[target] = true
	}
	if IsID(value) {
		t.steps = append(t.steps, step{value, byUnit})
	}
	if _, known := t.stashed[value]; ref == stashRef && !known {
		t.stashed[value] = byUnit
	}
}

// Configure calls do, which replaces the repository's configuration for the
// unit, and notes the remotes that the file draft would add.
func (t *RefWatch) Configure(draft string, do func() error) error {
	if t.whole {
		return do()
	}
	before := t.remotesIn("config")
	note := func(file string) error {
		added := slices.DeleteFunc(t.remotesIn(file), func(r remote) bool { return slices.Contains(before, r) })
		if len(added) == 0 {
			return nil
		}
		return t.edit(func(rec *record) {
			for _, r := range added {
				rec.Remotes = newest(rec.Remotes, r.digest(), len(rec.Remotes)+1)
			}
		})
	}
	if err := note(draft); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return note("config") // The unit may have had the draft open.
}

func (b *refStore) remotesIn(file string) []remote {
	settings, _ := gitdir.ParseConfig(string(optional(b.common, file))) // a broken one is refused
	var remotes []remote
	for _, s := range settings {
		_, sub, _ := s.Parts()
		// Git fetches from the first URL of a remote.
		if s.Name() == "remote.url" && sub != "" && !slices.ContainsFunc(remotes, func(r remote) bool { return r.name == sub[1:] }) {
			remotes = append(remotes, remote{sub[1:], s.Value})
		}
	}
	return remotes
}
