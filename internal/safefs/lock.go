package safefs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// LockKind says who else may hold a lock. A lock ends with the file that holds it, or with its process.
type LockKind int

// The kinds of lock.
const (
	Shared    LockKind = unix.LOCK_SH
	Exclusive LockKind = unix.LOCK_EX
)

// ErrBusy is in the error for a lock that another holds.
var ErrBusy error = unix.EWOULDBLOCK

// Lock locks a directory or file, and waits for as long as that takes.
func Lock(path string, kind LockKind) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := LockFile(file, kind); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// LockFile is Lock for a file that is open.
func LockFile(file *os.File, kind LockKind) error { return flock(file, int(kind)) }

// TryLockFile is LockFile that does not wait.
func TryLockFile(file *os.File, kind LockKind) error { return flock(file, int(kind)|unix.LOCK_NB) }

// UnlockFile gives up a lock, and leaves the file open.
func UnlockFile(file *os.File) error { return flock(file, unix.LOCK_UN) }

func flock(file *os.File, how int) error {
	for {
		err := unix.Flock(int(file.Fd()), how)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
	}
}

// TryLock locks a directory or file without waiting. If its last holder has just deleted or
// replaced it, the error is fs.ErrNotExist.
func TryLock(path string, kind LockKind) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := TryLockInPlace(dir, kind); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// TryLockInPlace is TryLock for a directory or file that is open.
func TryLockInPlace(file *os.File, kind LockKind) error {
	if err := TryLockFile(file, kind); err != nil {
		return err
	}
	locked, lockedErr := file.Stat()
	named, namedErr := os.Stat(file.Name())
	if lockedErr != nil || namedErr != nil || !os.SameFile(locked, named) {
		return &fs.PathError{Op: "lock", Path: file.Name(), Err: unix.ENOENT}
	}
	return nil
}

// WaitLock locks a directory or file as soon as it can. It polls, because nothing can
// interrupt a flock that waits.
func WaitLock(ctx context.Context, path string, kind LockKind) (*os.File, error) {
	for pause := 200 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 5*time.Millisecond) {
		if dir, err := TryLock(path, kind); !errors.Is(err, ErrBusy) {
			return dir, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return nil, context.Cause(ctx)
}

// Locked says whether anyone holds a lock.
func Locked(path string) bool {
	dir, err := TryLock(path, Exclusive)
	if err == nil {
		dir.Close()
	}
	return errors.Is(err, ErrBusy)
}

// OpenForWriting says whether any process may have a file open for writing.
func OpenForWriting(file *os.File) bool { return Writers(int(file.Fd())) != nil }

// Writers returns EAGAIN if any process has a file open for writing, and another error if the
// kernel will not say. It grants a lease only if none has. fd must be open for reading only.
func Writers(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return err
}
