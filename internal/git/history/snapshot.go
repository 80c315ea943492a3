package history

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
)

// Snapshot is what the refs of a repository and of all its worktrees say.
type Snapshot struct {
	// Refs maps each ref that is not symbolic to its ID. A detached HEAD is there by its path from the common directory.
	Refs map[string]string
	// Heads maps the path of each HEAD to the commit that it leads to, or "".
	Heads map[string]string
	// Stashes lists the stash's entries, oldest first.
	Stashes []string
	// Usable says that HEAD and the place of the refs are there, without which git sees no repository.
	Usable bool
}

// ReadSnapshot reads a common directory. dir opens it, as ".", and the directories in it. What cannot be read is left out.
func ReadSnapshot(dir func(name string) fs.FS, reftable bool) Snapshot {
	common := dir(".")
	read := func(own fs.FS, shared bool) (refValues, []RefFile) {
		reader := refReader{seen: map[string]bool{}}
		switch {
		case reftable:
			reader.stack(own)
		case shared:
			reader.plain(View{GitDir: own, CommonDir: own})
		default:
			reader.file(own, "HEAD")
		}
		return (&Repo{Reftable: reftable}).parseRefs(reader.files), reader.files
	}
	refs, files := read(common, true)
	_, refsErr := fs.ReadDir(common, "refs")
	s := Snapshot{Refs: map[string]string{}, Heads: map[string]string{"HEAD": ""}}
	s.Usable = refsErr == nil && refs["HEAD"] != "" && refs["HEAD"] != unreadable && len(optional(common, "HEAD")) > 0
	linked, _ := fs.ReadDir(common, "worktrees") // most repositories have none
	for _, entry := range linked {
		name := path.Join("worktrees", entry.Name())
		own, _ := read(dir(name), false)
		refs[name+"/HEAD"], s.Heads[name+"/HEAD"] = own["HEAD"], ""
	}
	for name, value := range refs {
		// A reftable also holds ORIG_HEAD and the like, which keep nothing for long.
		if _, isHead := s.Heads[name]; isID(value) && (isHead || strings.HasPrefix(name, "refs/")) {
			s.Refs[name] = value
		}
	}
	for name := range s.Heads {
		if id := refs.resolve(name); isID(id) {
			s.Heads[name] = id
		}
	}
	if newest := s.Refs[stashRef]; newest != "" {
		s.Stashes = tableStashes(files, len(newest)/2)
		for _, entry := range readLog(common, stashRef) {
			s.Stashes = append(s.Stashes, entry.id)
		}
		if !slices.Contains(s.Stashes, newest) {
			s.Stashes = append(s.Stashes, newest)
		}
	}
	return s
}

const stashRef = "refs/stash"

// tableStashes returns the stash's log from those files that are reftables.
func tableStashes(files []RefFile, idSize int) (ids []string) {
	log := map[string]string{}
	for _, file := range files {
		if strings.HasPrefix(string(file.Name), "reftable/") {
			for _, block := range logBlocks(file.Data) {
				addStashRecords(log, &tableReader{data: block}, idSize)
			}
		}
	}
	// Keys sort newest first.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(log))) {
		if strings.Trim(log[key], "0") != "" {
			ids = append(ids, log[key])
		}
	}
	return ids
}

// logBlocks returns the records of each of a table's log blocks, inflated.
func logBlocks(table []byte) (blocks [][]byte) {
	const headerV1, headerV2, blockHeader, logPositionFromEnd = 24, 28, 4, 20
	if len(table) < headerV2+logPositionFromEnd {
		return nil
	}
	start := uint64(headerV1)
	if table[4] == 2 {
		start = headerV2
	}
	start = max(start, binary.BigEndian.Uint64(table[len(table)-logPositionFromEnd:]))
	rest := table[min(start, uint64(len(table))):]
	for room := int64(maxLogBytes); len(rest) > blockHeader && rest[0] == 'g'; {
		deflated := bytes.NewReader(rest[blockHeader:])
		inflater, err := zlib.NewReader(deflated)
		if err != nil {
			break
		}
		block, err := safefs.ReadAll(inflater, room)
		if err != nil || len(block) < 2 {
			break
		}
		end := len(block) - 2 - 3*int(binary.BigEndian.Uint16(block[len(block)-2:]))
		blocks = append(blocks, block[:max(end, 0)])
		room -= int64(len(block))
		rest = rest[len(rest)-deflated.Len():]
	}
	return blocks
}

func addStashRecords(log map[string]string, t *tableReader, idSize int) {
	const deletion, zoneSize, maxKey = 0, 2, 4096
	for key := ""; len(t.data) > 0 && !t.broken; {
		shared, header := t.varint(), t.varint()
		if shared > len(key) || shared+header>>3 > maxKey {
			return
		}
		key = key[:shared] + string(t.take(header>>3))
		if header&7 == deletion {
			delete(log, key)
			continue
		}
		t.take(idSize) // the old ID
		id := t.take(idSize)
		t.take(t.varint()) // the name
		t.take(t.varint()) // the address
		t.varint()         // the time
		t.take(zoneSize)
		t.take(t.varint()) // the message
		if strings.HasPrefix(key, stashRef+"\x00") {
			log[key] = hex.EncodeToString(id)
		}
	}
}
