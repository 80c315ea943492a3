package index

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// join makes a split index whole. Its own entries first replace some of the shared file's, and then add to them.
func (f *File) join(link []byte, dir string) error {
	if len(link) < f.idSize {
		return gitdir.ErrIndex
	}
	id, link := link[:f.idSize], link[f.idSize:]
	if slices.Max(id) == 0 {
		return nil
	}
	f.Shared = "sharedindex." + hex.EncodeToString(id)
	data, err := safefs.ReadFile(dir+"/"+f.Shared, gitdir.MaxIndex)
	if err != nil {
		return fmt.Errorf("the index is split, and its other part cannot be read: %w", err)
	}
	shared, err := Parse(data, f.idSize, "")
	if err != nil {
		return err
	}
	deleted, link, ok := bitmap(link, len(shared.Entries))
	replaced, _, alsoOK := bitmap(link, len(shared.Entries))
	if !ok || !alsoOK {
		return gitdir.ErrIndex
	}
	var entries []Entry
	own := f.Entries
	for i, e := range shared.Entries {
		if replaced[i] && len(own) > 0 {
			own[0].Name = e.Name
			e, own = own[0], own[1:]
		}
		if !deleted[i] {
			entries = append(entries, e)
		}
	}
	order := func(a, b Entry) int { return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Stage, b.Stage)) }
	entries = slices.Concat(own, entries)
	slices.SortStableFunc(entries, order)
	f.Entries = slices.CompactFunc(entries, func(a, b Entry) bool { return order(a, b) == 0 })
	return nil
}

// bitmap decodes the first bits of one of git's EWAH bitmaps: runs of equal words, each followed by some literal ones.
func bitmap(data []byte, bits int) (set []bool, rest []byte, ok bool) {
	set = make([]bool, bits)
	if len(data) == 0 {
		return set, nil, true
	}
	if len(data) < 12 || int(binary.BigEndian.Uint32(data[4:])) > (len(data)-12)/8 {
		return nil, nil, false
	}
	words := data[8 : 8+8*int(binary.BigEndian.Uint32(data[4:]))]
	at, literals := 0, uint64(0)
	for raw := range slices.Chunk(words, 8) {
		word := binary.BigEndian.Uint64(raw)
		if literals == 0 {
			literals = word >> 33
			for end := min(at+64*int(uint32(word>>1)), bits); at < end; at++ {
				set[at] = word&1 != 0
			}
			continue
		}
		literals--
		for end := min(at+64, bits); at < end; at++ {
			set[at], word = word&1 != 0, word>>1
		}
	}
	return set, data[12+len(words):], true
}

// Unsplit is the index as Bytes has written it.
func (f *File) Unsplit() *File {
	next := *f
	next.Shared = ""
	return &next
}
