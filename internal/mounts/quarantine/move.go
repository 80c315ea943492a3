package quarantine

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mounts/tree"
)

// move renames without replacing, or else copies and removes. If it copied a
// regular file it returns the original, still open.
func move(fromDir int, from string, toDir int, to string) (*os.File, error) {
	err := unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EACCES) {
		// A unit can take away its own permissions, which are also ours.
		defer tree.Unlock(fromDir, filepath.Dir(from))()
		tree.Unlock(fromDir, from)
		err = unix.Renameat2(fromDir, from, toDir, to, unix.RENAME_NOREPLACE)
	}
	// EINVAL is a file system without RENAME_NOREPLACE.
	if !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EINVAL) {
		return nil, err
	}
	defer tree.Unlock(fromDir, filepath.Dir(from))()
	original, err := copyEntry(fromDir, from, toDir, to)
	if err != nil {
		return nil, err
	}
	parent, err := tree.Open(fromDir, filepath.Dir(from), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return original, err
	}
	defer unix.Close(parent)
	return original, os.RemoveAll("/proc/self/fd/" + strconv.Itoa(parent) + "/" + filepath.Base(from))
}

func copyEntry(fromDir int, from string, toDir int, to string) (*os.File, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(fromDir, from, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	tree.Unlock(fromDir, from)
	switch perm := st.Mode & uint32(fs.ModePerm); st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return copyFile(fromDir, from, toDir, to, perm|0o600)
	case unix.S_IFDIR:
		return nil, copyDir(fromDir, from, toDir, to, perm|0o700)
	case unix.S_IFLNK:
		text := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fromDir, from, text)
		if err != nil {
			return nil, err
		}
		return nil, unix.Symlinkat(string(text[:n]), toDir, to)
	default:
		return nil, unix.Mknodat(toDir, to, st.Mode&unix.S_IFMT|perm, 0)
	}
}

func copyFile(fromDir int, from string, toDir int, to string, perm uint32) (*os.File, error) {
	source, err := tree.Open(fromDir, from, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	original := os.NewFile(uintptr(source), from)
	fd, err := unix.Openat(toDir, to, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, perm)
	if err == nil {
		err = fill(os.NewFile(uintptr(fd), to), original)
	}
	if err != nil {
		original.Close()
		return nil, err
	}
	return original, nil
}

// fill syncs, because the original is about to go.
func fill(file, original *os.File) error {
	n, err := io.Copy(file, io.NewSectionReader(original, 0, math.MaxInt64))
	if err == nil {
		err = cmp.Or(file.Truncate(n), file.Sync())
	}
	return cmp.Or(err, file.Close())
}

func recopy(original *os.File, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return fill(file, original)
}

func copyDir(fromDir int, from string, toDir int, to string, perm uint32) error {
	source, err := tree.Open(fromDir, from, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	if err := unix.Mkdirat(toDir, to, perm); err != nil {
		return err
	}
	made, err := tree.Open(toDir, to, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(made)
	entries, err := tree.Read(source)
	for _, entry := range entries {
		original, failure := copyEntry(source, entry.Name, made, entry.Name)
		if original != nil {
			original.Close()
		}
		if !tree.Gone(failure) {
			err = cmp.Or(err, failure)
		}
	}
	return err
}
