package changes

import (
	"cmp"
	"slices"

	"agent-supervisor/internal/safefs"
)

// Status says what becomes of a path.
type Status string

// The statuses.
const (
	Added    Status = "added"
	Modified Status = "modified"
	Deleted  Status = "deleted"
	Renamed  Status = "renamed"
)

// Side is a path before or after a change.
type Side struct {
	Entry
	// In and Name say where the content of a file is. In is nil if that was not kept.
	In   *safefs.Dir
	Name string
}

// Item is one difference.
type Item struct {
	Status Status
	Path   string
	// From is the old path of a renamed file.
	From string
	// Type is "file", "dir", "link" or "special".
	Type string
	// Conflict says how the host has changed the path too, if it has.
	Conflict string
	// Runs says why the host will probably run the file, if it will.
	Runs string
	// Ignored says that git ignores it, or that it is made by a build.
	Ignored bool

	Before, After Side
}

// NewItem describes what takes a path from one side to the other.
func NewItem(path string, before, after Side) Item {
	item := Item{Status: Modified, Path: path, Type: string(cmp.Or(after.Kind, before.Kind)), Before: before, After: after}
	if after.Kind == Absent {
		item.Status = Deleted
	} else if before.Kind == Absent {
		item.Status = Added
	}
	return item
}

// Review is a list of differences that can be shown.
type Review struct {
	Items   []Item
	Secrets Secrets
	// Notes say what a list of files does not. They are safe for a terminal.
	Notes []string
	// Close releases the directories that hold the content.
	Close func()
}

// Items says what carrying out the plan would do.
func (p *Plan) Items() []Item {
	items := make([]Item, 0, len(p.tasks))
	for _, t := range p.tasks {
		if t.Conflict == "" && (t.done || t.KeepsDir()) {
			continue
		}
		before := Side{t.have, p.Root, t.At}
		after := Side{t.New, p.holder(t.Change), cmp.Or(string(t.Content), t.Take)}
		if t.done {
			after = Side{} // It is a directory that should go.
		}
		if t.Leaves {
			before = Side{}
		} else if t.Conflict == "" {
			before.Digest = t.Old.Digest
		}
		item := NewItem(p.Show(string(t.Path)), before, after)
		item.Conflict = t.Conflict
		if t.From != "" {
			item.Status, item.From = Renamed, p.Show(t.From)
		} else if after.Kind == Absent {
			item.Path = p.Show(t.At)
		}
		if item.Type != "" {
			items = append(items, item)
		}
	}
	return items
}

// PairRenames joins each added file with a deleted one of the same content, where that one's digest is known.
func PairRenames(items []Item) []Item {
	deleted, sizes := map[string][]Item{}, map[int64]bool{}
	for _, item := range items {
		if sum := item.Before.Digest; item.Status == Deleted && sum != "" && item.Before.Size > 0 {
			deleted[sum], sizes[item.Before.Size] = append(deleted[sum], item), true
		}
	}
	paired := map[string]bool{}
	for i := range items {
		item := &items[i]
		if item.Status != Added || item.After.Kind != Regular || item.Conflict != "" || !sizes[item.After.Size] {
			continue
		}
		if sum, err := Digest(item.After.In, item.After.Name); err == nil && len(deleted[sum]) > 0 {
			source := deleted[sum][0]
			item.Status, item.From, item.Before = Renamed, source.Path, source.Before
			deleted[sum], paired[source.Path] = deleted[sum][1:], true
		}
	}
	return slices.DeleteFunc(items, func(item Item) bool { return paired[item.Path] })
}
