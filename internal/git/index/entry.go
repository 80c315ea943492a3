package index

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
)

// The places of an entry's words.
const (
	modifiedAt = 8
	deviceAt   = 16
	inodeAt    = 20
	modeAt     = 24
	ownerAt    = 28
	sizeAt     = 36
	statSize   = 40
)

// Submodule is the mode of an entry that is another repository.
const Submodule = unix.S_IFDIR | unix.S_IFLNK

// Entry is one version of a path.
type Entry struct {
	// Name ends in a slash if the entry stands for a whole directory of a sparse checkout.
	Name string
	// Stage is 0 unless the path is in conflict.
	Stage uint8
	Flags gitdir.IndexFlags
	// fixed holds what git saw of the file, and then the object's ID.
	fixed []byte
}

// NewEntry makes an entry whose file git has never seen.
func NewEntry(name string, mode uint32, id []byte) Entry {
	e := Entry{Name: name, fixed: append(make([]byte, statSize), id...)}
	binary.BigEndian.PutUint32(e.fixed[modeAt:], mode)
	return e
}

func (e Entry) word(at int) uint32 { return binary.BigEndian.Uint32(e.fixed[at:]) }

// Mode is as in a tree.
func (e Entry) Mode() uint32 { return e.word(modeAt) }

// ID names the object.
func (e Entry) ID() []byte { return e.fixed[statSize:] }

// Modified is the time that git saw on the file.
func (e Entry) Modified() time.Time {
	return time.Unix(int64(e.word(modifiedAt)), int64(e.word(modifiedAt+4)))
}

// Stages says whether two entries stage the same thing.
func (e Entry) Stages(other Entry) bool {
	return e.Stage == other.Stage && e.Mode() == other.Mode() && bytes.Equal(e.ID(), other.ID()) && (e.Flags^other.Flags)&gitdir.IntentToAdd == 0
}

func (e Entry) equal(other Entry) bool {
	return e.Stage == other.Stage && e.Flags == other.Flags && bytes.Equal(e.fixed, other.fixed)
}

// Seeing is the entry as it would be had git just seen this file there. The zero stat has git read the file.
func (e Entry) Seeing(st unix.Stat_t) Entry {
	mode := int64(e.Mode())
	e.fixed = bytes.Clone(e.fixed)
	for i, value := range []int64{
		st.Ctim.Sec, st.Ctim.Nsec, st.Mtim.Sec, st.Mtim.Nsec, int64(st.Dev), int64(st.Ino), mode, int64(st.Uid), int64(st.Gid), st.Size,
	} {
		binary.BigEndian.PutUint32(e.fixed[4*i:], uint32(value))
	}
	return e
}

// Saw says whether git saw this very file, as it is now.
func (e Entry) Saw(st unix.Stat_t) bool {
	now := e.Seeing(st)
	return bytes.Equal(e.fixed[:deviceAt], now.fixed[:deviceAt]) && e.word(inodeAt) == now.word(inodeAt) && bytes.Equal(e.fixed[ownerAt:], now.fixed[ownerAt:])
}

// Holds says whether git would check the entry out as this content: as it is, with other line ends, or through Git LFS.
func (e Entry) Holds(content []byte) bool {
	is := func(blob []byte) bool { return IsBlob(e.ID(), blob) }
	return is(content) || is(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))) ||
		is(fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n", sha256.Sum256(content), len(content)))
}

// IsBlob says whether a raw ID names the blob with just this content.
func IsBlob(id, content []byte) bool {
	sum := newHash(len(id))
	fmt.Fprintf(sum, "blob %d\x00", len(content))
	sum.Write(content)
	return bytes.Equal(sum.Sum(nil), id)
}
