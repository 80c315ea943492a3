package history

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	recordVersion = 1
	recordDir     = "repositories"
	// everything stands for all of a repository's branches.
	everything = "*"
	// The lists in a record keep their newest entries.
	maxMade, maxMoves, maxConfirmed = 2000, 200, 16
)

// record is what units have done to one repository. It outlives them, since a
// branch that a unit left must not pass for the host's in a later run. Each
// entry is stored before the change that it describes, so a crash loses none.
type record struct {
	V int `json:"v"`
	// Born says that a unit made the repository, and so chose its remotes.
	Born bool `json:"born,omitempty"`
	// Branches holds HEAD and the branches that are not as the host left them.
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
	return (ref == "HEAD" || strings.HasPrefix(ref, "refs/heads/")) && utf8.ValidString(ref)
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

// end charges the unit with whatever the branches of a scope hold now.
func (rec *record) end(unit, scope string, now refValues) {
	rec.Busy[unit] = slices.DeleteFunc(rec.Busy[unit], func(s string) bool { return s == scope })
	if len(rec.Busy[unit]) == 0 {
		delete(rec.Busy, unit)
	}
	for _, ref := range rec.names(scope, now) {
		b := rec.Branches[ref]
		if "ref: "+ref == rec.hosts("HEAD", now["HEAD"]) && isID(b.Unit) && isID(now[ref]) && b.Unit != now[ref] {
			rec.Moves = newest(rec.Moves, move{b.Unit, now[ref]}, maxMoves)
		}
		b.Unit = now[ref]
		if b.Unit == b.Host && !rec.busy(ref) {
			delete(rec.Branches, ref)
		} else {
			rec.Branches[ref] = b
		}
	}
}

// refStore is a repository's refs, and the place of its record.
type refStore struct {
	site   Site
	common *safefs.Dir
	// path is named for the directory itself, which may be renamed.
	path     string
	reftable bool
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
	return &refStore{s, dir, s.State.Path(recordDir, name+".json"), usesReftable(View{CommonDir: dir}, common)}, nil
}

func (r *Repo) withRefStore(use func(*refStore) error) error {
	b, err := r.site.openRefStore(string(r.CommonDir))
	if err != nil {
		return err
	}
	defer b.common.Close()
	return use(b)
}

// refs reads all refs, with the HEAD of the main work tree.
func (b *refStore) refs() refValues {
	r := Repo{Reftable: b.reftable}
	return r.parseRefs(r.readRefFiles(View{GitDir: b.common, CommonDir: b.common}))
}

// edit calls change with the record, locked against all other units, and stores what it alters.
func (b *refStore) edit(change func(*record)) error {
	if err := os.MkdirAll(filepath.Dir(b.path), 0o700); err != nil {
		return err
	}
	lock, err := safefs.Lock(filepath.Dir(b.path), safefs.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Close()
	rec, stored, err := b.load()
	if err != nil {
		return err
	}
	for unit, scopes := range rec.Busy {
		if !b.runs(unit) {
			now := b.refs()
			for _, scope := range slices.Clone(scopes) {
				rec.end(unit, scope, now)
			}
		}
	}
	change(rec)
	data, err := json.Marshal(rec)
	if err != nil || string(data) == stored {
		return err
	}
	// A commit makes several edits, and load recovers from a power cut.
	return safefs.WriteCache(b.path, data, 0o600)
}

func (b *refStore) load() (rec *record, stored string, err error) {
	data, err := os.ReadFile(b.path)
	if errors.Is(err, fs.ErrNotExist) {
		data = fmt.Appendf(nil, `{"v":%d}`, recordVersion)
	} else if err != nil {
		return nil, "", err
	}
	rec = &record{Branches: map[string]branch{}, Busy: map[string][]string{}}
	if err := json.Unmarshal(data, rec); err != nil && rec.V <= recordVersion {
		// A power cut can empty the file. Then any branch may be a unit's, until the host moves it.
		rec = &record{V: recordVersion, Branches: map[string]branch{}, Busy: map[string][]string{}}
		rec.end("", everything, b.refs())
	}
	return rec, string(data), state.CheckVersion(b.path, rec.V, recordVersion)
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
	return branches, rec, err
}
