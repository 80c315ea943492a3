// Package journal tells which unit changed a file, among those that run side by
// side. Each unit's broker notes every change before it makes it, so a change
// that no journal has is the host's.
package journal

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// kind says what was done to a path.
type kind uint8

// The kinds of record.
const (
	changed kind = iota
	opened       // for writing, which may go on for long after
	moved        // a directory, with all that is in it
	full         // the journal has reached its limit, and says no more
	root         // a directory that the unit was given while it ran
)

const (
	version    = 1
	dirName    = "journals"
	recordSize = 16 // the time, with the kind in its three lowest bits, and a hash of the path
	maxRecords = 4 << 20
	kindBits   = 7
)

// header is the first line of a journal.
type header struct {
	V     int           `json:"v"`
	Began time.Time     `json:"began"`
	Roots []safefs.Name `json:"roots"`
	// Complete says that a broker notes the unit's changes.
	Complete bool `json:"complete"`
}

// Journal is one running unit's. It is locked until Close.
type Journal struct {
	header
	dir     string
	file    *os.File
	fd      int
	records atomic.Int64
	wide    atomic.Bool // it has roots beyond the header's
	notes   notes
}

// Open starts the journal of a unit that can change the host's files in roots.
func Open(stateDir, unit string, roots []string, complete bool) (_ *Journal, err error) {
	j := &Journal{header: header{V: version, Began: time.Now(), Complete: complete}, dir: filepath.Join(stateDir, dirName)}
	j.notes.byPath = map[string]note{}
	for _, root := range roots {
		j.Roots = append(j.Roots, safefs.Name(root))
	}
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return nil, err
	}
	if j.file, err = os.OpenFile(filepath.Join(j.dir, unit), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600); err != nil {
		return nil, err
	}
	j.fd = int(j.file.Fd())
	if err = safefs.LockFile(j.file, safefs.Exclusive); err == nil {
		err = json.NewEncoder(j.file).Encode(j.header)
	}
	if err != nil {
		return nil, errors.Join(err, j.file.Close(), os.Remove(j.file.Name()))
	}
	return j, nil
}

func (h header) covers(path string) bool {
	return slices.ContainsFunc(h.Roots, func(root safefs.Name) bool { return safefs.Within(string(root), path) })
}

// unnoted says whether a path lies among packages or git's objects, where changes are too many to note.
func unnoted(path string) bool {
	return strings.Contains(path, "/node_modules/") || strings.Contains(path, "/site-packages/") || strings.Contains(path, "/.git/objects/")
}

func hash(path string) uint64 {
	h := fnv.New64a()
	_, _ = io.WriteString(h, path) // A hash takes all.
	return h.Sum64()
}

// Add notes a change that is about to be made.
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
	if path == "" || !j.covers(path) && !j.wide.Load() || unnoted(path) && kind != root {
		return
	}
	count := j.records.Add(1)
	if count > maxRecords {
		return
	} else if count == maxRecords {
		kind = full
	}
	var record [recordSize]byte
	binary.LittleEndian.PutUint64(record[:], uint64(time.Now().UnixNano())&^kindBits|uint64(kind))
	binary.LittleEndian.PutUint64(record[8:], hash(path))
	if n, _ := unix.Write(j.fd, record[:]); n != recordSize {
		// The disk is full. A journal that nobody can read vouches for nothing.
		j.records.Store(maxRecords)
		_ = j.file.Chmod(0o200)
	}
}

// Widen adds a directory in which the unit can change files.
func (j *Journal) Widen(dir string) {
	j.wide.Store(true)
	j.add(dir, root)
}

// other is the journal of another unit.
type other struct {
	header
	unit    string
	records []byte
	// ended is zero while its unit runs.
	ended time.Time
}

func (j *Journal) others(withRecords bool) []other {
	entries, _ := os.ReadDir(j.dir) // Our own journal is in it.
	var all []other
	for _, entry := range entries {
		if o, ok := read(filepath.Join(j.dir, entry.Name()), withRecords); ok && entry.Name() != filepath.Base(j.file.Name()) {
			all = append(all, o)
		}
	}
	return all
}

// read takes a journal that it cannot understand to cover everything, and to note nothing.
func read(path string, withRecords bool) (other, bool) {
	o := other{unit: filepath.Base(path), header: header{Roots: []safefs.Name{"/"}}}
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return o, false
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return o, false
	}
	defer file.Close()
	if safefs.TryLockFile(file, safefs.Shared) == nil {
		o.ended = info.ModTime()
	}
	content, err := os.Open(path)
	if err != nil || info.Mode().Perm() != 0o600 {
		return o, true
	}
	defer content.Close()
	reader := bufio.NewReader(content)
	line, _ := reader.ReadBytes('\n')
	var h header
	if json.Unmarshal(line, &h) == nil && h.V == version {
		o.header = h
		if withRecords {
			o.records, err = io.ReadAll(reader)
			o.Complete = o.Complete && err == nil
		}
	}
	return o, true
}

// blame names another unit that has changed a path since a time. It is not
// certain if one may have done so without a record of it.
func (j *Journal) blame(path string, since time.Time) (unit string, certain bool) {
	var st unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st) // It may have been removed.
	born := time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))
	certain = true
	for _, o := range j.others(true) {
		if !o.ended.IsZero() && o.ended.Before(since) {
			continue
		}
		did, may := o.touched(path, since, born)
		if did {
			return o.unit, true
		}
		certain = certain && !may
	}
	return "", certain
}

// touched reads a journal for a file that was made at born.
func (o other) touched(path string, since, born time.Time) (did, may bool) {
	self, above := hash(path), map[uint64]bool{}
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		above[hash(dir)] = true
	}
	reaches, noted := o.covers(path), o.Complete && !unnoted(path)
	// A record comes a moment before its change.
	const lead = 100 * time.Millisecond
	for record := range slices.Chunk(o.records[:len(o.records)/recordSize*recordSize], recordSize) {
		stamp, name := binary.LittleEndian.Uint64(record), binary.LittleEndian.Uint64(record[8:])
		at := time.Unix(0, int64(stamp))
		kind := kind(stamp & kindBits)
		// A file that was made later than the record is not the one that it speaks of.
		concerns := (name == self || kind == moved && above[name]) && !born.After(at.Add(lead))
		switch {
		case kind == root:
			reaches = reaches || name == self || above[name]
		case kind == full:
			noted = false
		case concerns && !at.Before(since):
			did = true
		case concerns && kind == opened:
			may = true
		}
	}
	return did, may || reaches && !noted
}

// Close ends the journal, and removes those that no running unit can still ask about.
func (j *Journal) Close() error {
	others := j.others(false)
	oldest := time.Now().Add(time.Hour)
	for _, o := range others {
		if o.ended.IsZero() && o.Began.Before(oldest) {
			oldest = o.Began
		}
	}
	for _, o := range append(others, other{unit: filepath.Base(j.file.Name()), ended: time.Now()}) {
		if !o.ended.IsZero() && o.ended.Before(oldest) {
			_ = os.Remove(filepath.Join(j.dir, o.unit)) // Another unit may have been quicker.
		}
	}
	// Its time says when the unit ended.
	_ = os.Chtimes(j.file.Name(), time.Time{}, time.Now())
	return j.file.Close()
}
