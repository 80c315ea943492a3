package safefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/stall"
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

// Lock locks a directory or file, and waits for as long as that takes, unless a holder is stopped.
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

// LockFile is Lock for a file that is open. After an error the file must be closed.
func LockFile(file *os.File, kind LockKind) error {
	if err := TryLockFile(file, kind); !errors.Is(err, ErrBusy) {
		return err
	}
	// Nothing can interrupt a flock that waits, so it gets a descriptor that it can be left with.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	locked := make(chan error, 1)
	go func() {
		same := os.NewFile(uintptr(fd), file.Name())
		locked <- errors.Join(Outwait(same, kind), same.Close())
	}()
	ctx, cancel := watchHolders(context.Background(), file.Name())
	defer cancel()
	select {
	case err := <-locked:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Outwait is LockFile that never gives up, for when nobody is kept waiting.
func Outwait(file *os.File, kind LockKind) error { return flock(file, int(kind)) }

func watchHolders(ctx context.Context, path string) (context.Context, context.CancelFunc) {
	return stall.Watch(ctx, "the holder of the lock on "+path, func() []int { return Holders(path) })
}

// Holders lists the processes that have locked a directory or file.
func Holders(path string) (pids []int) {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return nil
	}
	locks, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(locks)) {
		// A line reads "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF". On btrfs, stat gives another device.
		if fields := strings.Fields(line); len(fields) > 5 && fields[1] == "FLOCK" && strings.HasSuffix(fields[5], fmt.Sprint(":", st.Ino)) {
			pid, _ := strconv.Atoi(fields[4])
			pids = append(pids, pid)
		}
	}
	return pids
}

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

// WaitLock locks a directory or file as soon as it can, unless a holder is stopped. It polls, because
// nothing can interrupt a flock that waits.
func WaitLock(ctx context.Context, path string, kind LockKind) (*os.File, error) {
	ctx, cancel := watchHolders(ctx, path)
	defer cancel()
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
