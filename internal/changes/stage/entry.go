package stage

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

type kind string

const (
	absent    kind = ""
	regular   kind = "file"
	directory kind = "dir"
	symlink   kind = "link"
	special   kind = "special"
	// sealedOff is a directory of the baseline that was not entered: git's, or our own state.
	sealedOff kind = "off"
)

// entry is what is at a path.
type entry struct {
	Kind   kind        `json:"kind,omitempty"`
	Mode   uint32      `json:"mode,omitempty"`
	Size   int64       `json:"size,omitempty"`
	Target safefs.Name `json:"target,omitempty"`
	// Inode and Changed, the ctime, show that a file is untouched without reading it.
	Inode   uint64 `json:"ino,omitempty"`
	Changed int64  `json:"ctime,omitempty"`
	// Digest, if known, shows that a touched file is the same all the same.
	Digest string `json:"sha256,omitempty"`

	modified int64
	links    uint64
	whiteout bool
}

// look describes a path. One that leads through a link is absent.
func look(dir *safefs.Dir, name string) (entry, error) {
	stat, err := dir.Stat(name)
	if safefs.Gone(err) {
		return entry{}, nil
	} else if err != nil {
		return entry{}, err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return entry{
			Kind: regular, Mode: stat.Mode & 0o777, Size: stat.Size, Inode: stat.Ino, Changed: stat.Ctim.Nano(),
			modified: stat.Mtim.Nano(), links: uint64(stat.Nlink), //nolint:unconvert // narrower on arm64
		}, nil
	case unix.S_IFDIR:
		return entry{Kind: directory, Mode: stat.Mode & 0o777}, nil
	case unix.S_IFLNK:
		target, err := dir.Target(name)
		return entry{Kind: symlink, Target: safefs.Name(target)}, err
	}
	return entry{Kind: special, whiteout: stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0}, nil
}

// alike compares all but the content of files.
func (e entry) alike(other entry) bool {
	return e.Kind == other.Kind && e.Mode == other.Mode && e.Size == other.Size && e.Target == other.Target
}

func (e entry) untouched(since entry) bool {
	return e.alike(since) && e.Inode == since.Inode && e.Changed == since.Changed
}

func list(dir *safefs.Dir, name string) ([]string, error) {
	file, err := dir.Read(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(0)
}

func digest(dir *safefs.Dir, name string) (string, error) {
	file, err := dir.Read(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// copyFile creates a file with another's content. Holes stay holes.
func copyFile(from *safefs.Dir, source string, to *safefs.Dir, dest string, mode uint32) error {
	in, err := from.Read(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := to.OpenFile(dest, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = copyData(in, out); err == nil {
		err = out.Chmod(os.FileMode(mode))
	}
	return errors.Join(err, out.Close())
}

func copyData(in, out *os.File) error {
	size, err := in.Seek(0, io.SeekEnd)
	for start, end := int64(0), int64(0); err == nil && end < size; {
		if start, err = in.Seek(end, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return out.Truncate(size)
		} else if err != nil {
			return err
		}
		if end, err = in.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		_, inErr := in.Seek(start, io.SeekStart)
		_, outErr := out.Seek(start, io.SeekStart)
		if err = errors.Join(inErr, outErr); err == nil {
			_, err = io.CopyN(out, in, end-start)
		}
	}
	return err
}
