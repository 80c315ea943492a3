package index

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// Versions are the entries of one path: none, one, or those of a conflict.
type Versions []Entry

// Stages says whether two paths stage the same thing.
func (v Versions) Stages(other Versions) bool { return slices.EqualFunc(v, other, Entry.Stages) }

// Only returns the entry of a path that is there, and in no conflict.
func (v Versions) Only() (Entry, bool) {
	if len(v) != 1 || v[0].Stage != 0 {
		return Entry{}, false
	}
	return v[0], true
}

// from returns the entries whose names do not sort before this one.
func from(entries []Entry, name string) []Entry {
	i, _ := slices.BinarySearchFunc(entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
	return entries[i:]
}

// cut takes a name's entries off the front.
func cut(entries []Entry, name string) (Versions, []Entry) {
	n := 0
	for n < len(entries) && entries[n].Name == name {
		n++
	}
	return entries[:n:n], entries[n:]
}

// Find returns the entries of a path.
func (f *File) Find(name string) Versions {
	found, _ := cut(from(f.Entries, name), name)
	return found
}

// HasBelow says whether any entry lies in a directory.
func (f *File) HasBelow(dir string) bool {
	rest := from(f.Entries, dir+"/")
	return len(rest) > 0 && strings.HasPrefix(rest[0].Name, dir+"/")
}

// Change is a path's entries in two indexes.
type Change struct{ Before, After Versions }

// Differences yields the paths whose entries differ in any way.
func Differences(a, b *File) iter.Seq2[string, Change] {
	return func(yield func(string, Change) bool) {
		for x, y := a.Entries, b.Entries; len(x)+len(y) > 0; {
			var name string
			switch {
			case len(x) > 0 && len(y) > 0 && x[0].Stage == 0 && x[0].Name == y[0].Name && x[0].equal(y[0]):
				x, y = x[1:], y[1:]
				continue
			case len(y) == 0 || len(x) > 0 && x[0].Name <= y[0].Name:
				name = x[0].Name
			default:
				name = y[0].Name
			}
			var c Change
			c.Before, x = cut(x, name)
			c.After, y = cut(y, name)
			if !c.Before.Equal(c.After) && !yield(name, c) {
				return
			}
		}
	}
}

// With is the index in which some paths have other entries.
func (f *File) With(changes map[string]Versions) *File {
	same := true
	for name, entries := range changes {
		same = same && f.Find(name).Equal(entries)
	}
	if same {
		return f
	}
	entries, rest, restaged := make([]Entry, 0, len(f.Entries)+len(changes)), f.Entries, false
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		before := rest[:len(rest)-len(from(rest, name))]
		entries = append(append(entries, before...), changes[name]...)
		var old Versions
		old, rest = cut(rest[len(before):], name)
		restaged = restaged || !old.Stages(changes[name])
	}
	next := f.without()
	if restaged {
		next = f.without(cachedTrees, untracked)
	}
	entries = append(entries, rest...)
	next.Entries = entries
	return next
}

func (f *File) without(extensions ...string) *File {
	next := *f
	next.read = nil
	next.extensions = maps.Clone(f.extensions)
	for _, signature := range extensions {
		delete(next.extensions, signature)
	}
	return &next
}

// Equal says whether two paths have the very same entries.
func (v Versions) Equal(other Versions) bool { return slices.EqualFunc(v, other, Entry.equal) }
