// Package dirlock marks a directory as in use, by a lock that ends with the
// file that holds it, or with its process.
package dirlock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Kind says who else may hold a directory.
type Kind int

// The kinds of lock.
const (
	Shared    Kind = unix.LOCK_SH
	Exclusive Kind = unix.LOCK_EX
)

// ErrBusy is in the error for a directory that another holds.
var ErrBusy error = unix.EWOULDBLOCK

// Try locks a directory without waiting. If its last holder has just deleted or
// replaced it, the error is fs.ErrNotExist.
func Try(path string, kind Kind) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var locked, named unix.Stat_t
	if err = unix.Flock(int(dir.Fd()), int(kind)|unix.LOCK_NB); err == nil {
		if unix.Fstat(int(dir.Fd()), &locked) == nil && unix.Stat(path, &named) == nil && locked.Ino == named.Ino {
			return dir, nil
		}
		err = unix.ENOENT
	}
	dir.Close()
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// Wait locks a directory as soon as it can. It polls, because nothing can
// interrupt a flock that waits.
func Wait(ctx context.Context, path string, kind Kind) (*os.File, error) {
	for {
		if dir, err := Try(path, kind); !errors.Is(err, ErrBusy) {
			return dir, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Held says whether anyone holds the directory.
func Held(path string) bool {
	dir, err := Try(path, Exclusive)
	if err == nil {
		dir.Close()
	}
	return errors.Is(err, ErrBusy)
}
