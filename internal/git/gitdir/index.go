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
	Flags IndexFlags
	// End is where the next entry begins.
	End int
}

// IndexFlags are an entry's two words of flags, less its stage and its length. The second is the upper half.
type IndexFlags uint32

// The flags.
const (
	AssumeUnchanged IndexFlags = 0x8000
	SkipWorkTree    IndexFlags = 0x4000 << 16
	IntentToAdd     IndexFlags = 0x2000 << 16
	// Unwatched are those with which git does not look at the file.
	Unwatched = AssumeUnchanged | SkipWorkTree
)

// MaxIndex bounds an index that is read.
const MaxIndex = 512 << 20

// ErrIndex is the error for bytes that are no index of versions 2 to 4.
var ErrIndex = errors.New("not a git index")

// IndexEntries walks an index whose object IDs have idSize bytes. It ends after an error.
func IndexEntries(index []byte, idSize int) iter.Seq2[IndexEntry, error] {
	const headerSize, statSize = 12, 40
	const extended, longName = 0x4000, 0xfff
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
			marks := IndexFlags(flags) & AssumeUnchanged
			if flags&extended != 0 {
				marks |= IndexFlags(binary.BigEndian.Uint16(rest[at:])) << 16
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
			// Git goes by the length in the flags, and must not find other entries than we do.
			if length < 0 || drop < 0 || drop > len(name) || int(flags&longName) != min(len(name)-drop+length, longName) {
				yield(IndexEntry{}, ErrIndex)
				return
			}
			name = append(name[:len(name)-drop], rest[at:at+length]...)
			at += length + 1
			if index[7] != 4 {
				at = (at + 7) &^ 7
			}
			entry := IndexEntry{Stat: rest[:statSize], ID: rest[statSize : statSize+idSize], Name: name, Stage: int(flags >> 12 & 3), Flags: marks}
			rest = rest[min(at, len(rest)):]
			entry.End = len(index) - len(rest)
			if !yield(entry, nil) {
				return
			}
		}
	}
}
