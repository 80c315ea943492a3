package undo

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// op says what a record is. The numbers are stored.
type op uint8

const (
	opBegin   op = iota + 1 // a step begins
	opEnd                   // and ends
	opCommand               // Serial stands for Argv, within the step

	// These come before the change that they describe. Before is what Path has then.
	opCreate // From is the file that gets a further name, if one does
	opRemove
	opRename // From is "" for a file that comes from the store
	opWrite  // Path is "" for a file that has lost its name
	opAlter

	opMade   // the change with this Serial has left After
	opFailed // or was not made
	opLook   // a file that was written looks like After
)

// flags say more of a record. The bits are stored.
type flags uint16

const (
	isKept     flags = 1 << iota // the store may have a file for the record
	isOwn                        // that file's content is the unit's own
	isExchange                   // the rename swaps its names
	isOpen                       // the file may still be written
	isUndo                       // the step is not the unit's
	isForced                     // that undo overrode the host's changes
	isRepair                     // the supervisor made it, unasked
	isLast                       // the recorder has ended
	movesOwn                     // the content of the file that moves is the unit's own
	makesDir                     // what is created is a directory
	isFinished                   // the undo whose step ends has made all its changes
)

// record is one entry of the log.
type record struct {
	Op     op
	Flags  flags
	Serial uint64
	Time   int64
	// Path and From are the host's. Git is the length of the git directory that Path begins with, if any.
	Path, From string
	Git        int
	// DirTime and FromDirTime are the mtimes of their directories.
	DirTime, FromDirTime int64
	Before, Moved, After changes.Entry
	Command              uint64
	Argv                 string // joined by NULs

	// argv is the command that Command stands for, and dir is Path's directory. Neither is stored.
	argv string
	dir  dirID
}

func (r *record) has(f flags) bool { return r.Flags&f != 0 }

func (r *record) isChange() bool { return r.Op >= opCreate && r.Op <= opAlter }

// destroys says whether the change takes a name from the file that is Before.
func (r *record) destroys() bool { return r.Op == opRemove || r.Op == opRename && !r.has(isExchange) }

// codec reads or writes a record, so that one list of fields serves both.
// Numbers are varints, and a text is its length and its bytes.
type codec struct {
	data    []byte
	reading bool
	// workspace is left out of the paths that begin with it.
	workspace string
}

type integer interface {
	~int | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

func number[T integer](c *codec, n *T) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*n))
		return
	}
	value, size := binary.Uvarint(c.data)
	*n, c.data = T(value), c.data[max(size, 0):]
}

func words[T ~string](c *codec, s *T) {
	size := uint64(len(*s))
	number(c, &size)
	if !c.reading {
		c.data = append(c.data, *s...)
		return
	}
	size = min(size, uint64(len(c.data)))
	*s, c.data = T(c.data[:size]), c.data[size:]
}

func (c *codec) path(path *string) {
	if c.reading {
		words(c, path)
		if *path != "" && !strings.HasPrefix(*path, "/") {
			*path = safefs.Join(c.workspace, *path)
		}
	} else if rel, ok := safefs.Rel(c.workspace, *path); ok && rel != "" {
		words(c, &rel)
	} else {
		words(c, path)
	}
}

var kinds = map[uint32]changes.Kind{unix.S_IFREG: changes.Regular, unix.S_IFDIR: changes.Directory, unix.S_IFLNK: changes.Symlink}

func (c *codec) entry(e *changes.Entry) {
	if number(c, &e.Bits); e.Bits == 0 {
		return
	}
	if c.reading {
		if e.Kind = kinds[e.Bits&unix.S_IFMT]; e.Kind == changes.Absent {
			e.Kind = changes.Special
		}
	}
	for _, n := range [...]*uint32{&e.Mode, &e.UID, &e.GID, &e.Links} {
		number(c, n)
	}
	for _, n := range [...]*uint64{&e.Device, &e.Inode, &e.Stands} {
		number(c, n)
	}
	for _, n := range [...]*int64{&e.Size, &e.Modified, &e.Changed, &e.Born} {
		number(c, n)
	}
	words(c, &e.Target)
	words(c, &e.Digest)
}

func (c *codec) record(r *record) {
	number(c, &r.Op)
	number(c, &r.Flags)
	number(c, &r.Serial)
	number(c, &r.Time)
	c.path(&r.Path)
	c.path(&r.From)
	number(c, &r.Git)
	number(c, &r.DirTime)
	number(c, &r.FromDirTime)
	c.entry(&r.Before)
	c.entry(&r.Moved)
	c.entry(&r.After)
	number(c, &r.Command)
	words(c, &r.Argv)
}

// In the log, a record follows its length and its CRC-32, each of four bytes.
const (
	frameSize = 8
	maxRecord = 64 << 20
)

func appendRecord(data []byte, workspace string, r *record) []byte {
	c := codec{data: append(data, make([]byte, frameSize)...), workspace: workspace}
	c.record(r)
	frame, body := c.data[len(data):], c.data[len(data)+frameSize:]
	binary.LittleEndian.PutUint32(frame, uint32(len(body)))
	binary.LittleEndian.PutUint32(frame[4:], crc32.ChecksumIEEE(body))
	return c.data
}

// errEnough ends a reading early.
var errEnough = errors.New("enough")

// read visits the records from an offset on, and returns the offset after the last one that
// visit took. The record is only valid meanwhile. One that a crash has cut short ends the log.
func (s *store) read(from int64, visit func(*record) error) (end int64, err error) {
	file, err := os.Open(s.path(logFile))
	if err != nil {
		return from, err
	}
	defer file.Close()
	in := bufio.NewReaderSize(io.NewSectionReader(file, from, math.MaxInt64-from), 256<<10)
	var frame [frameSize]byte
	var body []byte
	var r record
	for end = from; ; end += int64(frameSize + len(body)) {
		_, err := io.ReadFull(in, frame[:])
		size := binary.LittleEndian.Uint32(frame[:])
		if err == nil && size <= maxRecord {
			body = append(body[:0], make([]byte, size)...)
			_, err = io.ReadFull(in, body)
		}
		switch {
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || err == nil && size == 0:
			return end, nil
		case err != nil:
			return end, err
		case size > maxRecord || crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(frame[4:]):
			return end, fmt.Errorf("%s is damaged at byte %d; the kept files are in %s", file.Name(), end, s.path(keptDir))
		}
		r = record{}
		(&codec{data: body, reading: true, workspace: string(s.Workspace)}).record(&r)
		if err := visit(&r); errors.Is(err, errEnough) {
			return end, nil
		} else if err != nil {
			return end, err
		}
	}
}
