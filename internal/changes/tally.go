package changes

import (
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes/runs"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

// User is the caller, as git knows them.
func User() gitdir.User {
	home, _ := os.UserHomeDir() // Without one there are no settings to find.
	return gitdir.User{Home: home, LookupEnv: os.LookupEnv}
}

// Rate fills in what is likely to matter about a file: Ignored, and Runs.
func (item *Item) Rate(workspace string, ignored *ignore.Matcher) {
	if item.Type == string(Directory) {
		return
	}
	path := item.Path
	if !filepath.IsAbs(path) {
		path = safefs.Join(workspace, path)
	}
	if item.Ignored = ignored.Ignored(path); item.Ignored || item.Status == Deleted {
		return
	}
	item.Runs = runs.Why(item.Path, item.After.Kind == Regular && item.After.Mode&0o111 != 0, func() (before, after []byte) {
		// What cannot be read counts as empty.
		old, _, _ := item.Before.read()
		now, _, _ := item.After.read()
		return []byte(old), []byte(now)
	})
}

// Rank orders files by how much they need a look, the most first.
func (item *Item) Rank() int {
	switch {
	case item.Runs != "":
		return 0
	case item.Ignored:
		return 2
	}
	return 1
}

// maxNamed is how many files a tally names.
const maxNamed = 50

// Tally sums up any number of rated items, in bounded memory.
type Tally struct {
	audit.Changes
	byRank [3][]audit.ChangedFile
}

// Add counts an item, unless it is a directory.
func (t *Tally) Add(item *Item) {
	if item.Type == string(Directory) && item.Before.Kind != Regular && item.Before.Kind != Symlink {
		return
	}
	switch item.Status {
	case Added:
		t.Added++
	case Modified:
		t.Modified++
	case Deleted:
		t.Deleted++
	case Renamed:
		t.Renamed++
	}
	if named := &t.byRank[item.Rank()]; len(*named) < maxNamed {
		*named = append(*named, audit.ChangedFile{Path: item.Path, Status: string(item.Status), Runs: item.Runs})
	}
}

// Replace counts an added file whose path has been counted as deleted.
func (t *Tally) Replace(item *Item) {
	t.Deleted--
	for rank := range t.byRank {
		t.byRank[rank] = slices.DeleteFunc(t.byRank[rank], func(file audit.ChangedFile) bool { return file.Path == item.Path })
	}
	item.Status = Modified
	t.Add(item)
}

// Sum is for a unit's exit record.
func (t *Tally) Sum() *audit.Changes {
	sum := t.Changes
	sum.Files = slices.Concat(t.byRank[:]...)
	sum.Files = sum.Files[:min(len(sum.Files), maxNamed)]
	return &sum
}
