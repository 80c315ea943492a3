package undo

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// indexMark begins the digest of an index, which is that of what it stages. Each "git status" may write the rest anew.
const indexMark = "index:"

// digest reads an open file, which belongs at path.
func digest(file *os.File, path string) (string, error) {
	sum := sha256.New()
	if isIndex(path) {
		if index, _, err := safefs.ReadOpen(file, gitdir.MaxIndex); err == nil && sumIndex(sum, index, path) {
			return indexMark + hex.EncodeToString(sum.Sum(nil)), nil
		}
		sum.Reset()
	}
	var buffer [16 << 10]byte
	_, err := io.CopyBuffer(sum, io.NewSectionReader(file, 0, math.MaxInt64), buffer[:])
	if err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func sumIndex(sum io.Writer, index []byte, path string) bool {
	repo, err := gitdir.At(filepath.Dir(path))
	size := repo.IDSize()
	if err != nil || len(index) < size {
		return false
	}
	const modeAt = 24
	lines := bufio.NewWriterSize(sum, 64<<10)
	for e, err := range gitdir.IndexEntries(index[:len(index)-size], size) {
		if err != nil {
			return false
		}
		line := append(append(lines.AvailableBuffer(), e.Stat[modeAt:modeAt+4]...), e.ID...)
		line = strconv.AppendBool(append(line, byte(e.Stage)), e.Flags&gitdir.Unwatched != 0)
		line = append(append(line, e.Name...), 0)
		_, _ = lines.Write(line) // A hash takes all.
	}
	return lines.Flush() == nil
}

func (p *past) digestAt(in *safefs.Dir, name, path string) (string, error) {
	file, err := in.Read(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return digest(file, path)
}

// holdings is what the store has of a file.
type holdings struct {
	// link is the name of the very inode, which now looks like linked.
	link   string
	linked changes.Entry
	// copy is the name of a copy of the content that was asked for.
	copy string
}

func (p *past) holdings(v *version) (found holdings) {
	for _, k := range slices.Backward(v.file.kept) {
		if k.content != v.content && found.link != "" {
			continue
		}
		name := keptName(k.serial)
		switch e, _ := changes.LookAt(p.dir.Fd(), name); { // It may have given way.
		case e.Kind == changes.Absent:
		case e.ID() == v.ID():
			found.link, found.linked = name, e
		case k.content == v.content && e.Size == v.Size:
			found.copy = name
		}
	}
	return found
}

// has says whether the inode, which looks like now, still has a version's content.
func (v *version) has(now changes.Entry) bool {
	last := v.file.now
	return last.content == v.content && now.ID() == v.ID() && now.Size == last.Size && now.Modified == last.Modified
}

// side finds a version's content, wherever that is by now.
func (p *past) side(v *version) changes.Side {
	side := changes.Side{Entry: v.entry()}
	if side.Kind != changes.Regular {
		return side
	}
	switch held := p.holdings(v); {
	case held.copy != "":
		side.In, side.Name = p.dir, held.copy
	case v.has(held.linked):
		side.In, side.Name = p.dir, held.link
	default:
		for _, s := range v.file.slots {
			if path := s.path(); v.has(p.look(path)) {
				side.In, side.Name = p.host, path[1:]
			}
		}
	}
	return side
}

// digestOf returns "" if the content is not at hand, or would take too long to read.
func (p *past) digestOf(v *version, path string) string {
	if v.content.digest == "" && p.budget > 0 {
		if side := p.side(v); side.In != nil && v.Size < p.budget {
			p.budget -= v.Size + block
			v.content.digest, _ = p.digestAt(side.In, side.Name, path)
		}
	}
	return v.content.digest
}

// sameContent compares two versions, of which one belongs at path. In doubt, they differ.
func (p *past) sameContent(a, b *version, path string) bool {
	switch {
	case a.Kind != b.Kind:
		return false
	case a.Kind != changes.Regular:
		return a.Target == b.Target && a.Stands == b.Stands && (a.Kind != changes.Special || a.Bits == b.Bits)
	case a.content == b.content:
		return true
	case a.unsettled || b.unsettled || a.Size != b.Size && !isIndex(path):
		return false
	}
	return a.Size+b.Size == 0 || p.digestOf(a, path) != "" && a.content.digest == p.digestOf(b, path)
}

// alike says whether two versions differ in no more than their times.
func (p *past) alike(a, b *version, path string) bool {
	switch {
	case a == nil || b == nil || a == b:
		return a == b
	case a.isDir():
		return a.file == b.file && a.Mode == b.Mode
	}
	return a.Mode == b.Mode && p.sameContent(a, b, path)
}

// same says whether there is nothing to undo between two versions.
func (p *past) same(a, b *version, path string) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	if isIndex(path) && p.alike(a, b, path) && strings.HasPrefix(a.content.digest, indexMark) {
		return true
	}
	// A file that has other names is not the same as a copy of it.
	apart := a.file != b.file && a.Kind == changes.Regular && a.file.shared && (len(a.file.slots) > 0 || p.holdings(a).link != "")
	return a.Modified == b.Modified && a.Bits == b.Bits && a.GID == b.GID && !apart && p.alike(a, b, path)
}
