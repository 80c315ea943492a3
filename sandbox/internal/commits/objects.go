package commits

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/safefs"
)

// These bound what is read while the unit's call waits. What lies beyond stays unknown.
const maxCommit, maxPack = 16 << 20, 512 << 20

// entryCost is the room that even an empty entry takes in a pack, since each costs time.
const entryCost = 512

// read returns the commits that parse finds in a regular file. Their IDs are computed, with the hash that gave like.
func read(e *fileop.Entry, like string, parse func(in *bufio.Reader, like string) []string) []string {
	handle := e.File
	if handle < 0 {
		var err error
		if handle, err = safefs.Open(e.Dir, e.Name, unix.O_PATH); err != nil {
			return nil
		}
		defer unix.Close(handle)
	}
	if info, err := safefs.StatEntry(handle, ""); err != nil || info.Type != unix.DT_REG {
		return nil
	}
	fd, err := safefs.Reopen(handle, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), e.Name)
	defer file.Close()
	return parse(bufio.NewReader(io.LimitReader(file, maxPack)), like)
}

func inLoose(in *bufio.Reader, like string) []string {
	inflated, err := zlib.NewReader(io.LimitReader(in, maxCommit))
	if err != nil {
		return nil
	}
	content := bufio.NewReader(inflated)
	header, err := content.ReadSlice(0)
	digits, isCommit := strings.CutPrefix(strings.TrimSuffix(string(header), "\x00"), "commit ")
	size, sizeErr := strconv.ParseInt(digits, 10, 64)
	if err != nil || !isCommit || sizeErr != nil {
		return nil
	}
	id, ok := commitID(content, size, like)
	if !ok {
		return nil
	}
	return []string{id}
}

// commitID reads to the end of a commit's content.
func commitID(content io.Reader, size int64, like string) (id string, ok bool) {
	sum := history.NewHash(like, "commit", size)
	n, err := io.Copy(sum, io.LimitReader(content, min(size+1, maxCommit)))
	return hex.EncodeToString(sum.Sum(nil)), err == nil && n == size && n < maxCommit
}

// The kinds of entry in a pack that matter here.
const commitEntry, deltaByOffset, deltaByID = 1, 6, 7

// inPack passes over deltas, since fast-import stores each commit whole.
func inPack(in *bufio.Reader, like string) (ids []string) {
	var header struct {
		Magic          [4]byte
		Version, Count uint32
	}
	if binary.Read(in, binary.BigEndian, &header) != nil || string(header.Magic[:]) != "PACK" {
		return nil
	}
	var inflated io.ReadCloser
	room := int64(maxPack)
	for range header.Count {
		kind, size, err := entryHeader(in, len(like)/2)
		room -= size + entryCost
		// One more than a log names, so that it tells of the gap.
		if err != nil || room < 0 || len(ids) > logfile.MaxCommits {
			return ids
		}
		if inflated == nil {
			inflated, err = zlib.NewReader(in)
		} else {
			err = inflated.(zlib.Resetter).Reset(in, nil)
		}
		if err != nil {
			return ids
		}
		if kind != commitEntry {
			if n, err := io.Copy(io.Discard, io.LimitReader(inflated, size+1)); err != nil || n != size {
				return ids
			}
		} else if id, ok := commitID(inflated, size, like); ok {
			ids = append(ids, id)
		} else {
			return ids
		}
	}
	return ids
}

// entryHeader reads up to the compressed content of a pack's next entry.
func entryHeader(in *bufio.Reader, idSize int) (kind byte, size int64, err error) {
	first, err := in.ReadByte()
	var high uint64
	if err == nil && first&0x80 != 0 {
		high, err = binary.ReadUvarint(in)
	}
	kind, size = first>>4&7, int64(min(high, maxPack))<<4|int64(first&15)
	switch {
	case err != nil:
	case kind == deltaByOffset:
		_, err = binary.ReadUvarint(in) // It means something else, but ends in the same way.
	case kind == deltaByID:
		_, err = in.Discard(idSize)
	}
	return kind, size, err
}
