package safefs

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// TooLarge is the error for content past a limit, which it holds in bytes.
type TooLarge int64

func (limit TooLarge) Error() string {
	switch {
	case limit%(1<<20) == 0:
		return fmt.Sprintf("it is over %d MiB", limit>>20)
	case limit%(1<<10) == 0:
		return fmt.Sprintf("it is over %d KiB", limit>>10)
	}
	return fmt.Sprintf("it is over %d bytes", limit)
}

// Unwrap gives the errno, for a call that is made on a unit's behalf.
func (TooLarge) Unwrap() error { return unix.EFBIG }

// ReadAll reads to the end. Past the limit it fails, and never returns a part for the whole.
func ReadAll(r io.Reader, limit int64) ([]byte, error) { return readAll(r, 0, limit) }

func readAll(r io.Reader, expected, limit int64) ([]byte, error) {
	content := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	n, err := content.ReadFrom(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if n > limit {
		return nil, TooLarge(limit)
	}
	return content.Bytes(), nil
}

const readFlags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

// ReadFile reads a regular file. It follows links.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, readFlags, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, _, err := ReadOpen(file, limit)
	return content, err
}

// ReadAt reads a regular file below the directory dir, and returns its permission bits too.
func ReadAt(dir int, path string, limit int64) ([]byte, fs.FileMode, error) {
	fd, err := Open(dir, path, readFlags)
	if err != nil {
		return nil, 0, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	return ReadOpen(file, limit)
}

// ReadOpen reads an open regular file from its start, and leaves its position alone.
func ReadOpen(file *os.File, limit int64) ([]byte, fs.FileMode, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	var content []byte
	switch {
	case !info.Mode().IsRegular():
		err = ErrSpecial
	case info.Size() > limit:
		err = TooLarge(limit)
	default:
		content, err = readAll(io.NewSectionReader(file, 0, limit+1), info.Size(), limit)
	}
	if err != nil {
		return nil, 0, &fs.PathError{Op: "read", Path: file.Name(), Err: Cause(err)}
	}
	return content, info.Mode().Perm(), nil
}
