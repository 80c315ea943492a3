package history

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

const tableList = "reftable/tables.list"

// usesReftable asks the config, which a unit cannot write, and only if need be.
func usesReftable(view View, common string) bool {
	if _, err := fs.Stat(view.CommonDir, tableList); err != nil {
		return false
	}
	settings, _ := gitdir.ReadConfig(common + "/config") // git cannot use a broken one either
	return slices.ContainsFunc(settings, func(s gitdir.Setting) bool { return s.Key == "extensions.refstorage" && s.Value == "reftable" })
}

// stack reads a directory's tables, oldest first.
func (r *refReader) stack(dir fs.FS) {
	for _, table := range strings.Fields(string(r.file(dir, tableList))) {
		r.file(dir, "reftable/"+table)
	}
}

// tableReader consumes part of a table. After any fault it yields only zeros.
type tableReader struct {
	data   []byte
	broken bool
}

func (t *tableReader) take(n int) []byte {
	t.broken = t.broken || n < 0 || n > len(t.data)
	if t.broken {
		return nil
	}
	taken := t.data[:n]
	t.data = t.data[n:]
	return taken
}

func (t *tableReader) varint() (n int) {
	const maxBytes = 8
	for range maxBytes {
		b := t.take(1)
		if b == nil {
			break
		}
		n = n<<7 | int(b[0]&0x7f)
		if b[0] < 0x80 {
			return n
		}
		n++
	}
	t.broken = true
	return 0
}

// addTable applies the ref blocks of a table, as git's reftable format defines
// them. A deleted ref becomes "". It reports whether they were well formed.
func (refs refValues) addTable(table []byte) bool {
	const headerV1, headerV2, blockHeader = 24, 28, 4
	start, idSize := headerV1, 20
	switch {
	case len(table) < headerV2:
		return false
	case bytes.HasPrefix(table, []byte("REFT\x02")):
		start = headerV2
		if string(table[headerV1:headerV2]) == "s256" {
			idSize = 32
		}
	case !bytes.HasPrefix(table, []byte("REFT\x01")):
		return false
	}
	// The first block's length counts the file's header too.
	for ; len(table) > start+blockHeader && table[start] == 'r'; start = 0 {
		length := int(binary.BigEndian.Uint32(table[start:]) & 0xffffff)
		if length < start+blockHeader+2 || length > len(table) {
			return false
		}
		end := length - 2 - 3*int(binary.BigEndian.Uint16(table[length-2:]))
		if end < start+blockHeader || !refs.addRecords(&tableReader{data: table[start+blockHeader : end]}, idSize) {
			return false
		}
		table = bytes.TrimLeft(table[length:], "\x00")
	}
	return true
}

func (refs refValues) addRecords(t *tableReader, idSize int) bool {
	const deletion, plain, peeled, symbolic, maxName = 0, 1, 2, 3, 4096
	for name := ""; len(t.data) > 0 && !t.broken; {
		shared, header := t.varint(), t.varint()
		if shared > len(name) || shared+header>>3 > maxName {
			return false
		}
		name = name[:shared] + string(t.take(header>>3))
		t.varint() // the update index
		switch kind := header & 7; kind {
		case deletion:
			refs[name] = ""
		case plain, peeled:
			ids := t.take(kind * idSize)
			refs[name] = looseValue([]byte(hex.EncodeToString(ids[:len(ids)/kind])))
		case symbolic:
			refs[name] = looseValue(append([]byte("ref: "), t.take(t.varint())...))
		default:
			return false
		}
	}
	return !t.broken
}
