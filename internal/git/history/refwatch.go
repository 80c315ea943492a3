package history

import (
	"compress/zlib"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// RefWatch tells a unit's changes to one repository's refs from everyone
// else's. It is told of each change that the unit makes there, so all others
// are not the unit's. It is not safe for concurrent use.
type RefWatch struct {
	*refStore
	// folds says that the file system gives one file several names.
	folds bool
	// open holds the scopes that the unit is busy with, each with the files that it touched.
	open map[string][]string
	// whole says that the unit stays busy with everything until it ends.
	whole bool
	made  map[string]bool

	// The rest is kept only for a repository that was there at the start.
	start     *Repo
	last      refValues
	steps     []step
	unitsRefs map[string]bool
	// byHost says who moved a ref last, and byUnit whether the unit ever did.
	byHost, byUnit map[string]bool
	fromHost       refValues
	checkedOut     map[string]bool
	nextLook       time.Time
}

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
		refStore: b, folds: err == nil, open: map[string][]string{}, made: map[string]bool{},
		unitsRefs: map[string]bool{}, byHost: map[string]bool{}, byUnit: map[string]bool{}, fromHost: refValues{}, checkedOut: map[string]bool{},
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

// Hold charges the unit with all that happens until End, for when its changes cannot be seen.
func (t *RefWatch) Hold() error {
	if t.whole {
		return nil
	}
	t.whole = true
	return t.begin(everything)
}

// Born is Hold for a repository that the unit is making.
func (t *RefWatch) Born() error {
	if t.whole {
		return nil
	}
	t.whole, t.open[everything] = true, nil
	return t.edit(func(rec *record) {
		rec.Born, rec.Busy[t.site.Unit.ID] = true, []string{everything}
		clear(rec.Branches)
	})
}

// Idle says that dropping the watch loses nothing. What the record has as
// busy is settled by whoever opens it after the unit's end.
func (t *RefWatch) Idle() bool { return t.start == nil && (t.whole || len(t.open) == 0) }

// Drop releases the watch.
func (t *RefWatch) Drop() {
	defer t.common.Close()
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
	if t.gone() {
		return nil
	}
	for scope := range t.open {
		err = errors.Join(err, t.end(scope))
	}
	return err
}

// scope returns what a change to a file of the common directory can move: one
// branch or HEAD, one other ref, everything, or nothing. isLock says that git
// renames such a file into place.
func (t *RefWatch) scope(file string) (scope string, isLock bool) {
	if t.folds {
		file = strings.ToLower(file)
	}
	ref, isLock := strings.CutSuffix(file, ".lock")
	top, _, _ := strings.Cut(file, "/")
	switch {
	case file == "packed-refs" || file == "packed-refs.new":
		return everything, file != "packed-refs"
	case top == "reftable" || strings.Contains(file, "/reftable/") && top == "worktrees" || file == "refs" || file == "refs/heads":
		return everything, isLock
	case file == "HEAD" || top == "worktrees" && strings.Count(file, "/") == 2 && strings.HasSuffix(file, "/HEAD"):
		return file, false
	case t.folds && (file == "head" || top == "refs"), top == "refs" && strings.ContainsFunc(ref, func(r rune) bool { return r > unicode.MaxASCII }):
		return everything, isLock
	case top == "refs":
		return ref, isLock
	}
	return "", false
}

// HoldsRefs says whether a file of the common directory is one that refs are read from.
func (t *RefWatch) HoldsRefs(file string) bool {
	scope, _ := t.scope(file)
	return scope != ""
}

// Change calls do, which changes a file that holds refs for the unit.
func (t *RefWatch) Change(file string, do func() error) error {
	scope, _ := t.scope(file)
	if t.whole {
		return do()
	} else if strings.HasPrefix(scope, "refs/") && !isBranch(scope) {
		t.unitsRefs[scope] = true // A fetch moves thousands, and none of them vouches.
		return do()
	}
	if dir, _, ok := strings.Cut(file, "/reftable/"); ok {
		t.unitsRefs[dir+"/HEAD"] = true
	}
	touched, open := t.open[scope]
	if !open {
		if err := t.begin(scope); err != nil {
			return err
		}
	}
	err := do()
	if err == nil && !slices.Contains(touched, file) {
		t.open[scope] = append(touched, file)
	}
	for scope, touched := range t.open {
		if t.atRest(touched) {
			_ = t.end(scope) // If this fails, the record goes on blaming the unit.
		}
	}
	return err
}

// atRest says that the unit cannot alter these files again without our knowing.
func (t *RefWatch) atRest(files []string) bool {
	return !slices.ContainsFunc(files, func(name string) bool {
		file, err := t.common.Read(name)
		if err != nil {
			return !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR)
		}
		defer file.Close()
		_, isLock := t.scope(name)
		return isLock || safefs.OpenForWriting(file)
	})
}

// read returns at least the refs of a scope.
func (t *RefWatch) read(scope string) refValues {
	if scope == everything {
		return t.refs()
	}
	now := refValues{}
	for _, ref := range []string{"HEAD", scope} {
		data, err := readFile(t.common, ref, maxLogBytes)
		now[ref] = looseValue(data)
		if err != nil && isBranch(ref) {
			now[ref] = t.packed(ref)
		}
	}
	return now
}

// packed finds one ref without parsing the others.
func (t *RefWatch) packed(ref string) string {
	data, _ := readFile(t.common, "packed-refs", maxRefBytes) // there need be none
	before, _, found := strings.Cut(string(data), " "+ref+"\n")
	if !found {
		return ""
	}
	return strings.ToLower(before[strings.LastIndexByte(before, '\n')+1:])
}

func (t *RefWatch) begin(scope string) error {
	// The unit may be about to build on what the host has done to any other ref.
	if began := time.Now(); t.start != nil && scope != everything && began.After(t.nextLook) {
		t.look(everything, t.refs())
		t.nextLook = time.Now().Add(4 * time.Since(began))
	}
	err := t.edit(func(rec *record) {
		now := t.read(scope)
		t.look(scope, now)
		if isBranch(scope) || scope == everything {
			rec.begin(t.site.Unit.ID, scope, now)
		}
	})
	if err == nil {
		t.open[scope] = nil
	}
	return err
}

func (t *RefWatch) end(scope string) error {
	defer delete(t.open, scope)
	return t.edit(func(rec *record) {
		now := t.read(scope)
		t.look(scope, now)
		if isBranch(scope) || scope == everything {
			rec.end(t.site.Unit.ID, scope, now)
		}
	})
}

// look notes which refs of a scope have moved since it last looked, and by whom.
func (t *RefWatch) look(scope string, now refValues) {
	if t.start == nil {
		return
	}
	if t.last == nil {
		t.last = t.start.parseRefs(t.start.Files)
		t.last[t.start.head()] = t.last["HEAD"]
	}
	names := []string{scope}
	if scope == everything {
		names = slices.Collect(maps.Keys(now))
		for ref := range t.last {
			if now[ref] == "" && strings.HasPrefix(ref, "refs/") {
				names = append(names, ref)
			}
		}
	}
	_, all := t.open[everything]
	for _, ref := range names {
		if now[ref] == t.last[ref] {
			continue
		}
		_, open := t.open[ref]
		byUnit := t.whole || all || open || t.unitsRefs[ref]
		t.byUnit[ref] = t.byUnit[ref] || byUnit
		if target, ok := symbolic(now[ref]); ok && byUnit && strings.HasSuffix(ref, "HEAD") {
			t.checkedOut[target] = true
		}
		t.last[ref], t.byHost[ref] = now[ref], !byUnit
		if isID(now[ref]) {
			t.steps = append(t.steps, step{now[ref], byUnit})
			if !byUnit {
				t.fromHost[ref] = now[ref]
			}
		}
	}
}

// Wrote notes a loose object that the unit has put in the repository, if it is a commit.
func (t *RefWatch) Wrote(dir int, name, id string) error {
	if !isID(id) || t.whole {
		return nil
	}
	fd, err := safefs.Open(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil // git cannot read it either
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	kind := make([]byte, len("commit "))
	if content, err := zlib.NewReader(io.NewSectionReader(file, 0, 1<<16)); err == nil {
		_, _ = io.ReadFull(content, kind) // a short one is no commit
	}
	if string(kind) != "commit " {
		return nil
	}
	t.made[id] = true
	return t.edit(func(rec *record) { rec.Made = newest(rec.Made, id, maxMade) })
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
