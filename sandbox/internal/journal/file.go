package journal

import (
	"bufio"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// A journal's file has a line of JSON, then from the next page the ring, and then the summary.
// It ends where the part that is in use does.
const (
	version     = 2
	ringSize    = 1 << 17
	segmentSize = 1 << 12
	slotBytes   = int64(unsafe.Sizeof(slot{}))
	bodyBytes   = int64(unsafe.Sizeof(body{}))
	pageBytes   = 4096
)

// The permissions of the file say two things, since they can be changed on a full disk.
const (
	// runningBit goes when the unit is known to have ended. The file's time then says when.
	runningBit fs.FileMode = 0o200
	// spoiledBit says that the journal lacks changes, and so vouches for nothing.
	spoiledBit fs.FileMode = 0o100
)

type header struct {
	V     int           `json:"v"`
	Began time.Time     `json:"began"`
	Roots []safefs.Name `json:"roots"`
	// Complete says that a broker notes the unit's changes.
	Complete bool `json:"complete"`
}

// unreadable stands for a journal that cannot be understood: it covers everything, and notes nothing.
var unreadable = header{Roots: []safefs.Name{"/"}}

func (h header) covers(path string) bool {
	return slices.ContainsFunc(h.Roots, func(root safefs.Name) bool { return safefs.Within(string(root), path) })
}

type body struct {
	ring    [ringSize]slot
	summary summary
}

// file is an open journal.
type file struct {
	header
	handle *os.File
	// start is where the body begins.
	start int64
	// Set by mapIn. To touch it past the file's end, or on a full disk, is a fault.
	*body
	mapping []byte
}

func bodyStart(line []byte) int64 { return (int64(len(line)) + pageBytes - 1) / pageBytes * pageBytes }

// create makes a journal, and locks it.
func create(path string, h header) (*file, error) {
	line, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	line = append(line, '\n')
	handle, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err = safefs.LockFile(handle, safefs.Exclusive); err == nil {
		_, err = handle.Write(line)
	}
	if err != nil {
		return nil, errors.Join(err, handle.Close(), os.Remove(path))
	}
	return &file{header: h, handle: handle, start: bodyStart(line)}, nil
}

func open(path string, flag int) (*file, error) {
	handle, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(handle).ReadBytes('\n') // A part of it is no header.
	f := &file{handle: handle, start: bodyStart(line)}
	if json.Unmarshal(line, &f.header) != nil || f.V != version {
		f.header = unreadable
	}
	return f, nil
}

func (f *file) mapIn(protection int) (err error) {
	if f.mapping, err = unix.Mmap(int(f.handle.Fd()), 0, int(f.start+bodyBytes), protection, unix.MAP_SHARED); err != nil {
		return err
	}
	// Reading ahead would only fill the cache with the zeros of a sparse file.
	_ = unix.Madvise(f.mapping, unix.MADV_RANDOM)
	f.body = (*body)(unsafe.Pointer(&f.mapping[f.start]))
	return nil
}

func unmap(mapping []byte) { _ = unix.Munmap(mapping) } // It fails if there is none.

// onFault is deferred, after debug.SetPanicOnFault, wherever a mapping is touched.
func onFault(then func()) {
	if p := recover(); p != nil {
		if _, isFault := p.(interface{ Addr() uintptr }); !isFault {
			panic(p)
		}
		then()
	}
}

// inUse returns the part of the ring that the file has by now, and the summary if it has that too.
func (f *file) inUse() (ring []slot, s *summary, err error) {
	info, err := f.handle.Stat()
	if err != nil || info.Size() <= f.start {
		return nil, nil, err
	}
	if f.body == nil {
		if err := f.mapIn(unix.PROT_READ); err != nil {
			return nil, nil, err
		}
	}
	size := info.Size() - f.start
	if size >= bodyBytes {
		s = &f.summary
	}
	return f.ring[:min(size/slotBytes, ringSize)], s, nil
}

// vouches says whether the journal has every change of its unit.
func (f *file) vouches() bool {
	info, err := f.handle.Stat()
	return err == nil && info.Mode()&spoiledBit == 0
}

func (f *file) spoil() { f.changeMode(spoiledBit, 0) }

func (f *file) markEnded(at time.Time) {
	_ = os.Chtimes(f.handle.Name(), time.Time{}, at) // Another unit may have removed it.
	f.changeMode(0, runningBit)
}

func (f *file) changeMode(set, unset fs.FileMode) {
	if info, err := f.handle.Stat(); err == nil {
		_ = f.handle.Chmod(info.Mode()&^unset | set) // There is no other way left to say it.
	}
}

func (f *file) close() {
	unmap(f.mapping)
	f.handle.Close()
}
