package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	recordVersion = 2
	recordDir     = "repositories"
	// everything stands for all of a repository's branches.
	everything = "*"
	// The lists in a record keep their newest entries.
	maxMade, maxMoves, maxConfirmed, maxAccepted = 2000, 200, 16, 200
)

var errLocked = errors.New("another supervisor holds the lock on the records of repositories; resume or end that one")

// record is what units have done to one repository. It outlives them, since a
// branch that a unit left must not pass for the host's in a later run. Each
// entry is stored before the change that it describes, so a crash loses none.
type record struct {
	V int `json:"v"`
	// Born says that a unit made the repository, and so chose its remotes.
	Born bool `json:"born,omitempty"`
	// Reported lists the commits with which units have changed protected paths.
	Reported []string `json:"reported,omitempty"`
	// Branches holds HEAD, the stash and the branches that are not as the host left them.
	Branches map[string]branch `json:"branches,omitempty"`
	// Busy lists, by unit, the branches that it may be changing right now.
	Busy map[string][]string `json:"busy,omitempty"`
	// Made lists commits that units wrote, and Moves what they did to HEAD's branch.
	Made  []string `json:"made,omitempty"`
	Moves []move   `json:"moves,omitempty"`
	// Visits lists the times in which units could reach a server, and Doubted what its default branch gained in them.
	Visits  []visit  `json:"visits,omitempty"`
	Doubted []string `json:"doubted,omitempty"`
	// Remotes holds a digest of each remote that a unit added.
	Remotes []string `json:"remotes,omitempty"`
	// Confirmed lists commits of a remote's default branch that paths have followed.
	Confirmed []string `json:"confirmed,omitempty"`
	// Accepted lists what units have made of the host's changes to protected paths, by merging or committing them.
	Accepted []change `json:"accepted,omitempty"`
}

// branch holds a ref's value as the host left it and as a unit did. Empty is absent.
type branch struct {
	Host string `json:"host,omitempty"`
	Unit string `json:"unit,omitempty"`
}

type move struct {
	From string `json:"from"`
	To   string `json:"to"`
}

func isBranch(ref string) bool {
	return (ref == "HEAD" || ref == stashRef || strings.HasPrefix(ref, "refs/heads/")) && utf8.ValidString(ref)
}

func (r remote) digest() string {
	sum := sha256.Sum256([]byte(r.name + "\x00" + r.url))
	return hex.EncodeToString(sum[:])
}

// newest appends an entry, unless it is there, and drops the oldest past a limit.
func newest[T comparable](list []T, entry T, limit int) []T {
	if !slices.Contains(list, entry) {
		list = append(list, entry)
	}
	return list[max(0, len(list)-limit):]
}

func (rec *record) busy(ref string) bool {
	for _, scopes := range rec.Busy {
		if slices.Contains(scopes, ref) || slices.Contains(scopes, everything) {
			return true
		}
	}
	return false
}

// hosts returns a ref's value as the host left it, given its value now.
func (rec *record) hosts(ref, now string) string {
	if b, ok := rec.Branches[ref]; rec.busy(ref) || ok && b.Unit == now {
		return b.Host
	}
	return now
}

// names lists the branches of a scope that exist or did.
func (rec *record) names(scope string, now refValues) []string {
	if scope != everything {
		return []string{scope}
	}
	var names []string
	for ref := range now {
		if _, listed := rec.Branches[ref]; !listed && isBranch(ref) {
			names = append(names, ref)
		}
	}
	for ref := range rec.Branches {
		names = append(names, ref)
	}
	return names
}

// begin notes that a unit is about to change the branches of a scope.
func (rec *record) begin(unit, scope string, now refValues) {
	for _, ref := range rec.names(scope, now) {
		if !rec.busy(ref) {
			rec.Branches[ref] = branch{Host: rec.hosts(ref, now[ref]), Unit: now[ref]}
		}
	}
	rec.Busy[unit] = append(rec.Busy[unit], scope)
}

// end charges the unit with the new values of the branches that it has moved. head is the value of HEAD.
func (rec *record) end(unit, scope string, moved refValues, head string) {
	rec.Busy[unit] = slices.DeleteFunc(rec.Busy[unit], func(s string) bool { return s == scope })
	if len(rec.Busy[unit]) == 0 {
		delete(rec.Busy, unit)
	}
	for _, ref := range rec.names(scope, moved) {
		b := rec.Branches[ref]
		now, ok := moved[ref]
		if !ok {
			now = b.Unit
		}
		if "ref: "+ref == rec.hosts("HEAD", head) && IsID(b.Unit) && IsID(now) && b.Unit != now {
			rec.Moves = newest(rec.Moves, move{b.Unit, now}, maxMoves)
		}
		b.Unit = now
		if b.Unit == b.Host && !rec.busy(ref) {
			delete(rec.Branches, ref)
		} else {
			rec.Branches[ref] = b
		}
	}
}

// endUnseen is end for when nobody saw what the unit did. It is charged with whatever the branches hold now.
func (rec *record) endUnseen(unit, scope string, now refValues) {
	moved := refValues{}
	for _, ref := range rec.names(scope, now) {
		moved[ref] = now[ref]
	}
	rec.end(unit, scope, moved, now["HEAD"])
}

// refStore is a repository's refs, and the place of its record.
type refStore struct {
	site   Site
	common *safefs.Dir
	// path is named for the directory itself, which may be renamed.
	path     string
	reftable bool
	// born says that a unit is making the repository.
	born bool
}

func (s Site) openRefStore(common string) (*refStore, error) {
	dir, err := safefs.OpenDir(common)
	if err != nil {
		return nil, err
	}
	var st unix.Statx_t
	if err := unix.Statx(dir.Fd(), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	name := fmt.Sprintf("%d-%d.%d", st.Ino, st.Btime.Sec, st.Btime.Nsec)
	if st.Mask&unix.STATX_BTIME == 0 {
		name = fmt.Sprintf("%d-%d", st.Ino, unix.Mkdev(st.Dev_major, st.Dev_minor))
	}
	return &refStore{s, dir, s.State.Path(recordDir, name+".json"), usesReftable(View{CommonDir: dir}, common), false}, nil
}

func (r *Repo) withRefStore(use func(*refStore) error) error {
	b, err := r.site.openRefStore(string(r.CommonDir))
	if err != nil {
		return err
	}
	defer b.common.Close()
	return use(b)
}

// IsUnits says whether a unit of any run made the repository, and so chose its settings. In doubt, one did.
func (r *Repo) IsUnits() bool {
	born := true
	_ = r.withRefStore(func(b *refStore) error { return b.edit(func(rec *record) { born = rec.Born }) }) // That is a doubt.
	return born
}

// refs reads all refs, with the HEAD of the main work tree.
func (b *refStore) refs() refValues {
	r := Repo{Reftable: b.reftable}
	return r.parseRefs(r.readRefFiles(View{GitDir: b.common, CommonDir: b.common}))
}

// lock keeps all other units from the record. One that is stopped while it has the lock must not stop the rest for ever.
func (b *refStore) lock() (*os.File, error) {
	const wait = 30 * time.Second
	dir := filepath.Dir(b.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), wait, errLocked)
	defer cancel()
	return safefs.WaitLock(ctx, dir, safefs.Exclusive)
}

// edit calls change with the record, locked against all other units, and stores what it alters.
func (b *refStore) edit(change func(*record)) error {
	lock, err := b.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	_, err = b.rewrite(change)
	return err
}

// rewrite is edit for one who has the lock.
func (b *refStore) rewrite(change func(*record)) (*record, error) {
	rec, stored, err := b.load()
	if err != nil {
		return nil, err
	}
	for _, unit := range b.endedUnits(rec) {
		now := b.refs()
		for _, scope := range slices.Clone(rec.Busy[unit]) {
			rec.endUnseen(unit, scope, now)
		}
	}
	change(rec)
	data, err := json.Marshal(rec)
	data = append(data, '\n')
	if err != nil || bytes.Equal(data, stored) {
		return rec, err
	}
	return rec, safefs.WriteFile(b.path, data, 0o600)
}

// endedUnits lists those that died while they were busy.
func (b *refStore) endedUnits(rec *record) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(rec.Busy)), b.runs)
}

func newRecord() *record {
	return &record{V: recordVersion, Branches: map[string]branch{}, Busy: map[string][]string{}}
}

// parseRecord reads a record's line, and the amendments after it. Version 1 had none.
func parseRecord(data []byte) (*record, error) {
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	rec := newRecord()
	rec.V = 0
	if err := json.Unmarshal(first, rec); err != nil {
		return rec, err
	}
	if rec.V == 1 {
		rec.V = recordVersion
	}
	return rec, rec.applyLines(rest)
}

func (b *refStore) load() (rec *record, stored []byte, err error) {
	stored, err = os.ReadFile(b.path)
	if errors.Is(err, fs.ErrNotExist) {
		return b.inherit(), nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	rec, err = parseRecord(stored)
	if err != nil && rec.V <= recordVersion {
		// The file is damaged, so any branch may be a unit's, until the host moves it.
		rec = newRecord()
		rec.endUnseen("", everything, b.refs())
	}
	return rec, stored, state.CheckVersion(b.path, rec.V, recordVersion)
}

// inherit starts a record. A repository may be a copy of one that has a record, or have been moved to another
// file system. So a branch that stands where a unit left it, in any repository with a reported commit, is still that unit's.
func (b *refStore) inherit() *record {
	rec := newRecord()
	if b.born {
		return rec
	}
	files, _ := os.ReadDir(filepath.Dir(b.path)) // There may be none yet.
	now := sync.OnceValue(b.refs)
	for _, file := range files {
		data, _ := os.ReadFile(filepath.Join(filepath.Dir(b.path), file.Name())) // One that cannot be read passes nothing on.
		other, err := parseRecord(data)
		if err != nil || len(other.Reported) == 0 {
			continue
		}
		related := false
		for ref, left := range other.Branches {
			// A commit that the unit wrote tells a copy from a clone that has the same public ones.
			if IsID(left.Unit) && now()[ref] == left.Unit && slices.Contains(other.Made, left.Unit) {
				rec.Branches[ref], related = left, true
			}
		}
		if related {
			rec.Reported, rec.Made, rec.Doubted, rec.Accepted = other.Reported, other.Made, other.Doubted, other.Accepted
			rec.Remotes = append(rec.Remotes, other.Remotes...)
		}
	}
	return rec
}

// hostBranches returns HEAD and the branches as the host left them, and the record.
func (b *refStore) hostBranches() (branches refValues, rec *record, err error) {
	branches = refValues{}
	err = b.edit(func(current *record) {
		rec = current
		now := b.refs()
		for _, ref := range rec.names(everything, now) {
			if value := rec.hosts(ref, now[ref]); value != "" {
				branches[ref] = value
			}
		}
	})
	if err != nil {
		return nil, nil, err
	}
	return branches, rec, nil
}
