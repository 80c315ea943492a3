package undo

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// reserve is how much room the log takes ahead, so that a unit can still delete its files when the disk is full.
const reserve = 1 << 20

// log appends records. Those that a reader can do without wait for the next write.
type log struct {
	file      *os.File
	fd        int
	workspace string
	waiting   []byte
	// size is what has been written, and reserved how far the disk has been asked for room.
	size, reserved int64
}

// openLog goes on after the last whole record, which ends at size.
func (s *store) openLog(size int64) (*log, error) {
	file, err := os.OpenFile(s.path(logFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Chmod(0o600), file.Truncate(size)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &log{file: file, fd: int(file.Fd()), workspace: string(s.Workspace), size: size}, nil
}

func (l *log) add(r *record) { l.waiting = appendRecord(l.waiting, l.workspace, r) }

// write returns once the kernel has the record, and all before it. After an error the log lacks it.
func (l *log) write(r *record) error {
	others := len(l.waiting)
	l.add(r)
	err := l.flush()
	if err != nil {
		l.waiting = l.waiting[:others]
	}
	return err
}

func (l *log) flush() error {
	if len(l.waiting) == 0 {
		return nil
	}
	if l.reserved-l.size < reserve/2 {
		_ = unix.Fallocate(l.fd, unix.FALLOC_FL_KEEP_SIZE, l.size, reserve) // Not every file system can.
		l.reserved = l.size + reserve
	}
	if _, err := l.file.WriteAt(l.waiting, l.size); err != nil {
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.size, l.waiting = l.size+int64(len(l.waiting)), l.waiting[:0]
	return nil
}

// touch is a sign of life.
func (l *log) touch() { _, _, _ = unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(l.fd), 0, 0, 0, 0, 0) }

// close gives back the room that was taken ahead.
func (l *log) close() error {
	return errors.Join(l.flush(), l.file.Truncate(l.size), l.file.Close())
}
