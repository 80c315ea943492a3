package gitdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
)

// IndexEntry is one path of an index. Its slices point into the index's bytes,
// but for Name, which is valid until the next entry.
type IndexEntry struct {
	// Stat holds ten big-endian words: ctime and mtime (seconds, then
	// nanoseconds), device, inode, mode, user, group and size.
	Stat []byte
	ID   []byte
	Name []byte
	// Stage is 0 unless the path is in conflict.
	Stage int
	// Skipped says that git does not look at the file.
	Skipped bool
}

// MaxIndex bounds an index that is read.
const MaxIndex = 512 << 20

// ErrIndex is the error for bytes that are no index of versions 2 to 4.
var ErrIndex = errors.New("not a git index")

// IndexEntries walks an index whose object IDs have idSize bytes. It ends after an error.
func IndexEntries(index []byte, idSize int) iter.Seq2[IndexEntry, error] {
	const headerSize, statSize = 12, 40
	const assumeValid, extended, skipWorktree = 0x8000, 0x4000, 0x4000
	return func(yield func(IndexEntry, error) bool) {
		if len(index) < headerSize || string(index[:7]) != "DIRC\x00\x00\x00" || index[7] < 2 || index[7] > 4 {
			yield(IndexEntry{}, ErrIndex)
			return
		}
		rest, fixed := index[headerSize:], statSize+idSize+2
		var name []byte
		for range binary.BigEndian.Uint32(index[8:]) {
			if len(rest) < fixed+2 {
				yield(IndexEntry{}, ErrIndex)
				return
			}
			flags, at, drop := binary.BigEndian.Uint16(rest[fixed-2:]), fixed, len(name)
			skipped := flags&assumeValid != 0
			if flags&extended != 0 {
				skipped = skipped || binary.BigEndian.Uint16(rest[at:])&skipWorktree != 0
				at += 2
			}
			if index[7] == 4 {
				// A name is told by how much of the one before it to drop.
				for drop = -1; at < len(rest) && drop <= len(name); {
					drop, at = (drop+1)<<7|int(rest[at]&0x7f), at+1
					if rest[at-1]&0x80 == 0 {
						break
					}
				}
			}
			length := bytes.IndexByte(rest[at:], 0)
			if length < 0 || drop < 0 || drop > len(name) {
				yield(IndexEntry{}, ErrIndex)
				return
			}
			name = append(name[:len(name)-drop], rest[at:at+length]...)
			if !yield(IndexEntry{rest[:statSize], rest[statSize : statSize+idSize], name, int(flags >> 12 & 3), skipped}, nil) {
				return
			}
			at += length + 1
			if index[7] != 4 {
				at = (at + 7) &^ 7
			}
			rest = rest[min(at, len(rest)):]
		}
	}
}
