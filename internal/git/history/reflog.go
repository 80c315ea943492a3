package history

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	stashRef = "refs/stash"
	stashLog = "logs/" + stashRef
)

// logEntry is one move of a ref. log is the file that holds it, or that would without a reftable.
type logEntry struct{ log, old, id, message string }

// names returns all that git may take from the entry for REF@{N} and @{-N}.
func (e logEntry) names() []string {
	names := []string{e.old, e.id}
	if rest, ok := strings.CutPrefix(e.message, "checkout: moving from "); ok {
		from, _, _ := strings.Cut(rest, " to ")
		if id := strings.ToLower(from); IsID(id) {
			names = append(names, id)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.Trim(name, "0") == "" })
}

// logLine takes all that git does, which needs no tab before the message.
var logLine = text.Regexp(`^([0-9a-fA-F]+) ([0-9a-fA-F]+) (?:[^>]*> \s*\S+ [+-]\d{4}\t?(.*))?`)

func parseLog(log string, data []byte) (entries []logEntry) {
	for line := range strings.Lines(string(data)) {
		if m := logLine().FindStringSubmatch(line); m != nil && IsID(strings.ToLower(m[2])) {
			entries = append(entries, logEntry{log, strings.ToLower(m[1]), strings.ToLower(m[2]), m[3]})
		}
	}
	return entries
}

// stashes lists the stash's entries, oldest first. files are those that hold the refs.
func stashes(common fs.FS, files []RefFile, reftable bool, idSize func() int) (ids []string) {
	entries := parseLog(stashLog, optional(common, stashLog))
	if reftable {
		entries, _ = tableLogs(files, "", idSize()) // What cannot be read is left out.
	}
	for _, entry := range entries {
		if entry.log == stashLog {
			ids = append(ids, entry.id)
		}
	}
	return ids
}

// tableLogs returns the logs in those files that are reftables, oldest first, and whether those are all.
// dir leads from the common directory to the one that has the tables.
func tableLogs(files []RefFile, dir string, idSize int) (entries []logEntry, complete bool) {
	records, complete := map[string]logEntry{}, true
	for _, file := range files {
		if strings.HasPrefix(string(file.Name), "reftable/") && file.Name != tableList {
			blocks, ok := logBlocks(file.Data)
			for _, block := range blocks {
				ok = addLogRecords(records, &tableReader{data: block}, idSize) && ok
			}
			complete = complete && ok
		}
	}
	// Keys sort newest first.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(records))) {
		if entry := records[key]; strings.Trim(entry.old+entry.id, "0") != "" {
			ref, _, _ := strings.Cut(key, "\x00")
			entry.log = dir + "logs/" + ref
			entries = append(entries, entry)
		}
	}
	return entries, complete
}

// logBlocks returns the records of each of a table's log blocks, inflated.
func logBlocks(table []byte) (blocks [][]byte, complete bool) {
	const headerV1, headerV2, blockHeader, logPositionFromEnd = 24, 28, 4, 20
	if len(table) < headerV2+logPositionFromEnd {
		return nil, false
	}
	start := uint64(headerV1)
	if table[4] == 2 {
		start = headerV2
	}
	start = max(start, binary.BigEndian.Uint64(table[len(table)-logPositionFromEnd:]))
	rest := table[min(start, uint64(len(table))):]
	for room := int64(maxRefBytes); len(rest) > blockHeader && rest[0] == 'g'; {
		deflated := bytes.NewReader(rest[blockHeader:])
		inflater, err := zlib.NewReader(deflated)
		if err != nil {
			return blocks, false
		}
		block, err := safefs.ReadAll(inflater, room)
		if err != nil || len(block) < 2 {
			return blocks, false
		}
		end := len(block) - 2 - 3*int(binary.BigEndian.Uint16(block[len(block)-2:]))
		blocks = append(blocks, block[:max(end, 0)])
		room -= int64(len(block))
		rest = rest[len(rest)-deflated.Len():]
	}
	return blocks, true
}

func addLogRecords(records map[string]logEntry, t *tableReader, idSize int) (complete bool) {
	const deletion, zoneSize, maxKey = 0, 2, 4096
	for key := ""; len(t.data) > 0 && !t.broken; {
		shared, header := t.varint(), t.varint()
		if shared > len(key) || shared+header>>3 > maxKey {
			return false
		}
		key = key[:shared] + string(t.take(header>>3))
		if header&7 == deletion {
			delete(records, key)
			continue
		}
		old, id := t.take(idSize), t.take(idSize)
		t.take(t.varint()) // the name
		t.take(t.varint()) // the address
		t.varint()         // the time
		t.take(zoneSize)
		records[key] = logEntry{old: hex.EncodeToString(old), id: hex.EncodeToString(id), message: string(t.take(t.varint()))}
	}
	return !t.broken
}
