// Package changes brings a list of changes to the host's files, and shows one as a diff.
// Stages, undo and the quarantine each make such a list.
//
// The adversaries are the unit that shaped the files, so no path passes through a link, and
// an interruption, so each write keeps what it replaces and a new plan finishes the job.
package changes

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Kind is the type of what is at a path.
type Kind string

// The kinds.
const (
	Absent    Kind = ""
	Regular   Kind = "file"
	Directory Kind = "dir"
	Symlink   Kind = "link"
	Special   Kind = "special"
)

// Entry is what is at a path.
type Entry struct {
	Kind   Kind        `json:"kind,omitempty"`
	Mode   uint32      `json:"mode,omitempty"`
	Size   int64       `json:"size,omitempty"`
	Target safefs.Name `json:"target,omitempty"`
	// Inode and Changed, the ctime, show that a file is untouched without reading it.
	Inode   uint64 `json:"ino,omitempty"`
	Changed int64  `json:"ctime,omitempty"`
	// Digest, if known, shows that a touched file is the same all the same.
	Digest string `json:"sha256,omitempty"`

	// Details are put in place too, if they are known. A stage does not store them.
	Details `json:"-"`
}

// Details are the rest of what the kernel says of a file.
type Details struct {
	// Bits holds what Mode leaves out: the file's type, and its setuid, setgid and sticky bits.
	Bits     uint32
	UID, GID uint32
	Links    uint32
	Modified int64
	// Device and Born tell a file from others with its inode number. Stands is the device that a special file stands for.
	Device, Stands uint64
	Born           int64
	// Used is the room that it takes on the disk.
	Used int64
}

// Look describes a path. One that leads through a link is absent.
func Look(dir *safefs.Dir, name string) (e Entry, err error) {
	err = dir.At("stat", name, func(dir int, base string) (err error) {
		e, err = LookAt(dir, base)
		return err
	})
	if safefs.Gone(err) {
		return Entry{}, nil
	}
	return e, err
}

// LookAt describes one name in an open directory or, with no name, fd itself.
func LookAt(fd int, name string) (Entry, error) {
	var st unix.Statx_t
	err := safefs.Statx(fd, name, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	if errors.Is(err, unix.ENOENT) {
		return Entry{}, nil
	} else if err != nil {
		return Entry{}, err
	}
	nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	e := Entry{Kind: Special, Mode: uint32(st.Mode) & 0o777, Inode: st.Ino, Changed: nanoseconds(st.Ctime), Details: Details{
		Bits: uint32(st.Mode) &^ 0o777, UID: st.Uid, GID: st.Gid, Links: st.Nlink, Modified: nanoseconds(st.Mtime),
		Device: unix.Mkdev(st.Dev_major, st.Dev_minor), Stands: unix.Mkdev(st.Rdev_major, st.Rdev_minor), Born: nanoseconds(st.Btime),
		Used: int64(st.Blocks) * 512,
	}}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.Kind, e.Size = Regular, int64(st.Size)
	case unix.S_IFDIR:
		e.Kind = Directory
	case unix.S_IFLNK:
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, name, buffer[:])
		e.Kind, e.Mode, e.Target = Symlink, 0, safefs.Name(buffer[:max(n, 0)])
		return e, err
	}
	return e, nil
}

// ID tells the file from every other.
func (e Entry) ID() safefs.ID { return safefs.ID{Device: e.Device, Inode: e.Inode, Born: e.Born} }

// Alike compares all but the content of files.
func (e Entry) Alike(other Entry) bool {
	return e.Kind == other.Kind && e.Mode == other.Mode && e.Size == other.Size && e.Target == other.Target
}

// Untouched says whether nothing has been done to a path since it was looked at.
func (e Entry) Untouched(since Entry) bool {
	return e.Alike(since) && (e.Kind != Regular || e.Inode == since.Inode && e.Changed == since.Changed)
}

// Still says whether a path is as it was. Its digest is asked for only where that decides.
func (e Entry) Still(was Entry, digest func() (string, error)) bool {
	if !e.Alike(was) || e.Untouched(was) {
		return e.Alike(was)
	}
	if was.Digest != "" {
		if sum, err := digest(); err == nil {
			return sum == was.Digest
		}
	}
	// A new name for a file changes its ctime, and a file that was put back has a new inode.
	return was.Bits != 0 && e.Modified == was.Modified
}

// List returns the names in a directory.
func List(dir *safefs.Dir, name string) ([]string, error) {
	file, err := dir.Read(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(0)
}

// Digest is the SHA-256 of a file.
func Digest(dir *safefs.Dir, name string) (string, error) {
	file, err := dir.Read(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// CopyFile creates a file with another's content.
func CopyFile(from *safefs.Dir, source string, to *safefs.Dir, dest string, mode uint32) error {
	in, err := from.Read(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := to.OpenFile(dest, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = Copy(in, out); err == nil {
		err = out.Chmod(os.FileMode(mode))
	}
	if err = errors.Join(err, out.Close()); err != nil {
		_ = to.At("remove", dest, func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
	}
	return err
}

// Copy fills an empty file with another's content. Holes stay holes, and
// where the file system can share blocks, the kernel's copy does.
func Copy(in, out *os.File) error {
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

// DirEntry is for a view of files that are not on the disk as such.
func DirEntry(name string, kind Kind) fs.DirEntry { return dirEntry{name, kind} }

type dirEntry struct {
	name string
	kind Kind
}

func (e dirEntry) Name() string               { return e.name }
func (e dirEntry) IsDir() bool                { return e.kind == Directory }
func (e dirEntry) Info() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }

func (e dirEntry) Type() fs.FileMode {
	return map[Kind]fs.FileMode{Directory: fs.ModeDir, Symlink: fs.ModeSymlink, Special: fs.ModeIrregular}[e.kind]
}

// LookWithDigest is Look that also reads a regular file, for its digest.
func LookWithDigest(dir *safefs.Dir, name string) (Entry, error) {
	e, err := Look(dir, name)
	if err == nil && e.Kind == Regular {
		e.Digest, err = Digest(dir, name)
	}
	return e, err
}
