// Package index reads and writes git's index, as gitformat-index(5) describes it.
//
// Git trusts an index: it checks neither its paths nor the trees that it caches.
// So one that a unit wrote is read here, and written anew if it holds more than was understood.
package index

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

const headerSize = 12

// File is an index. It is immutable.
type File struct {
	// Entries are sorted by name and stage, if Check passes.
	Entries []Entry
	// Shared is the name of the file with which it was split, or "".
	Shared string

	idSize int
	// packed says that names share their beginnings, and unsummed that the checksum is left out.
	packed, unsummed bool
	// extensions holds those that are kept, by signature.
	extensions map[string][]byte
	// dropped says that there were others.
	dropped bool
	// read is what it was parsed from, unless it has been changed since.
	read []byte
}

// The extensions that are kept. The others are caches that git makes again, or would have it read other entries.
const (
	cachedTrees = "TREE"
	conflicts   = "REUC"
	untracked   = "UNTR"
	sparseDirs  = "sdir"
)

var kept = []string{cachedTrees, conflicts, untracked, sparseDirs}

// Empty is the index of a new repository.
func Empty(idSize int) *File { return &File{idSize: idSize} }

// Read reads the index of a git directory. One that is not there is empty.
func Read(dir string, idSize int) (*File, error) {
	data, err := safefs.ReadFile(dir+"/index", gitdir.MaxIndex)
	if safefs.Gone(err) {
		return Empty(idSize), nil
	} else if err != nil {
		return nil, err
	}
	return Parse(data, idSize, dir)
}

// Parse reads an index, which must not change afterwards. If it is split, its other part is in dir.
func Parse(data []byte, idSize int, dir string) (*File, error) {
	if len(data) < headerSize+idSize {
		return nil, gitdir.ErrIndex
	}
	body, trailer := data[:len(data)-idSize], data[len(data)-idSize:]
	f := &File{read: data, idSize: idSize, packed: data[7] == 4, unsummed: slices.Max(trailer) == 0, extensions: map[string][]byte{}}
	const smallestEntry = 64
	f.Entries = make([]Entry, 0, min(int(binary.BigEndian.Uint32(data[8:])), len(data)/smallestEntry))
	var names strings.Builder
	names.Grow(max(len(data)-cap(f.Entries)*smallestEntry, 0))
	end := headerSize
	for e, err := range gitdir.IndexEntries(body, idSize) {
		// Names that share their beginnings could fill the memory.
		if err != nil || names.Len() > gitdir.MaxIndex {
			return nil, gitdir.ErrIndex
		}
		names.Write(e.Name)
		name := names.String()[names.Len()-len(e.Name):]
		f.Entries = append(f.Entries, Entry{Name: name, Stage: uint8(e.Stage), Flags: e.Flags, fixed: e.Stat[:statSize+idSize]})
		end = e.End
	}
	if err := f.parseExtensions(body[end:], dir); err != nil {
		return nil, err
	}
	if f.hasOutdatedTrees() {
		delete(f.extensions, cachedTrees)
		f.dropped = true
	}
	return f, nil
}

// hasOutdatedTrees recognises an index in which jj has noted a new file. Git would have marked the top tree as out of date.
func (f *File) hasOutdatedTrees() bool {
	trees := f.extensions[cachedTrees]
	if len(trees) == 0 || bytes.HasPrefix(trees, []byte("\x00-")) {
		return false
	}
	return slices.ContainsFunc(f.Entries, func(e Entry) bool { return e.Flags&gitdir.IntentToAdd != 0 })
}

func (f *File) parseExtensions(rest []byte, dir string) error {
	for len(rest) > 0 {
		if len(rest) < 8 || int(binary.BigEndian.Uint32(rest[4:])) > len(rest)-8 {
			return gitdir.ErrIndex
		}
		signature, data := string(rest[:4]), rest[8:8+binary.BigEndian.Uint32(rest[4:])]
		rest = rest[8+len(data):]
		_, repeated := f.extensions[signature]
		switch {
		case repeated:
			return gitdir.ErrIndex
		case slices.Contains(kept, signature):
			f.extensions[signature] = data
		case signature == "link" && dir != "" && f.Shared == "":
			if err := f.join(data, dir); err != nil {
				return err
			}
			f.dropped = true
		case signature[0] >= 'A' && signature[0] <= 'Z':
			f.dropped = true
		default:
			return fmt.Errorf("the index needs the extension %q, which the supervisor does not know", signature)
		}
	}
	return nil
}

// Whole says whether Bytes leaves out nothing that the file had.
func (f *File) Whole() bool { return !f.dropped }

func newHash(idSize int) hash.Hash {
	if idSize == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// Bytes encodes the index.
func (f *File) Bytes() []byte {
	if f.read != nil && f.Whole() {
		return f.read
	}
	return f.encode()
}

func (f *File) encode() []byte {
	const extended, longName, mostExtra = 0x4000, 0xfff, 12
	version, size := byte(2), headerSize+f.idSize
	for _, e := range f.Entries {
		size += len(e.fixed) + len(e.Name) + mostExtra
		if e.Flags>>16 != 0 {
			version = 3
		}
	}
	for _, data := range f.extensions {
		size += 8 + len(data)
	}
	if f.packed {
		version = 4
	}
	out := append(make([]byte, 0, size), 'D', 'I', 'R', 'C', 0, 0, 0, version)
	out = binary.BigEndian.AppendUint32(out, uint32(len(f.Entries)))
	previous := ""
	for _, e := range f.Entries {
		start := len(out)
		flags := uint16(e.Flags) | uint16(e.Stage)<<12 | uint16(min(len(e.Name), longName))
		out = append(out, e.fixed...)
		if e.Flags>>16 == 0 {
			out = binary.BigEndian.AppendUint16(out, flags)
		} else {
			out = binary.BigEndian.AppendUint32(out, uint32(flags|extended)<<16|uint32(e.Flags>>16))
		}
		if f.packed {
			out, previous = appendPacked(out, previous, e.Name), e.Name
		} else {
			out = append(out, e.Name...)
			out = append(out, make([]byte, 8-(len(out)-start)%8)...)
		}
	}
	for _, signature := range kept {
		if data, ok := f.extensions[signature]; ok {
			out = binary.BigEndian.AppendUint32(append(out, signature...), uint32(len(data)))
			out = append(out, data...)
		}
	}
	if f.unsummed {
		return append(out, make([]byte, f.idSize)...)
	}
	sum := newHash(f.idSize)
	sum.Write(out)
	return sum.Sum(out)
}

// appendPacked tells a name by how much of the one before it to drop.
func appendPacked(out []byte, previous, name string) []byte {
	common := 0
	for common < min(len(previous), len(name)) && previous[common] == name[common] {
		common++
	}
	drop, at := len(previous)-common, len(out)
	out = append(out, byte(drop&0x7f))
	for drop >>= 7; drop > 0; drop >>= 7 {
		drop--
		out = slices.Insert(out, at, byte(drop&0x7f|0x80))
	}
	return append(append(out, name[common:]...), 0)
}

// Conflicted lists the paths whose resolved conflicts git could bring back.
func (f *File) Conflicted() (names []string) {
	for rest := f.extensions[conflicts]; len(rest) > 0; {
		fields := bytes.SplitN(rest, []byte{0}, 5)
		if len(fields) < 5 {
			break
		}
		names, rest = append(names, string(fields[0])), fields[4]
		for _, mode := range fields[1:4] {
			if len(bytes.Trim(mode, "0")) > 0 {
				rest = rest[min(f.idSize, len(rest)):]
			}
		}
	}
	return names
}

// WithoutConflicted is the index with no record of resolved conflicts.
func (f *File) WithoutConflicted() *File { return f.without(conflicts) }
