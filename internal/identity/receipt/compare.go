package receipt

import (
	"slices"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"agent-supervisor/internal/identity/statement"
)

// What can become of a file, a statement or a commitment.
const (
	Added       = "added"
	Removed     = "removed"
	Changed     = "changed"
	Reformatted = "reformatted"
	Reordered   = "reordered"
	Kept        = "kept"
	Dropped     = "dropped"
)

// File is a file that differs between two states.
type File struct {
	Facet string `json:"facet"`
	Path  string `json:"path"`
	Kind  string `json:"kind"`

	before, after Entry
}

// Name is the file's path as the file system spells it.
func (f File) Name() string {
	if name, err := strconv.Unquote(f.Path); err == nil && f.Path[0] == '"' {
		return name
	}
	return f.Path
}

// Edit says what became of a statement.
type Edit struct {
	Facet  string `json:"facet"`
	Path   string `json:"path"`
	Kind   string `json:"kind"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// Comparison is how two states differ.
type Comparison struct {
	Touches        bool
	ExpansionOnly  bool
	TightlyBounded bool
	// Replaces says why the change makes another agent, if it does.
	Replaces string
	Files    []File
	Edits    []Edit
	// Commitments has each prior commitment as kept, changed or dropped.
	Commitments []Edit
}

// Files lists the files that differ, by facet and path.
func Files(before, after State) []File {
	var files []File
	for _, facet := range Facets {
		start := len(files)
		for _, old := range before.Facets[facet] {
			if i, ok := search(after.Facets[facet], old.Path); !ok {
				files = append(files, File{facet, old.Path, Removed, old, Entry{}})
			} else if now := after.Facets[facet][i]; now != old {
				files = append(files, File{facet, old.Path, Changed, old, now})
			}
		}
		for _, now := range after.Facets[facet] {
			if _, ok := search(before.Facets[facet], now.Path); !ok {
				files = append(files, File{facet, now.Path, Added, Entry{}, now})
			}
		}
		slices.SortFunc(files[start:], func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	}
	return files
}

// ExpansionOnly says that capabilities gained files, and nothing else changed.
func ExpansionOnly(before, after State) bool {
	return onlyFiles(before, after, func(f File) bool { return f.Facet == Capabilities && f.Kind == Added })
}

// MayBeRefinement is as much of TightlyBounded as shows without the contents.
func MayBeRefinement(before, after State) bool { return onlyFiles(before, after, File.mayBeLayout) }

func (f File) mayBeLayout() bool {
	return f.before.Mode == f.after.Mode && f.after.SHA256 != "" && statement.Structured(f.Path)
}

func onlyFiles(before, after State, allowed func(File) bool) bool {
	files := Files(before, after)
	return len(files) > 0 && SumJSON(before.Settings) == SumJSON(after.Settings) &&
		!slices.ContainsFunc(files, func(f File) bool { return !allowed(f) })
}

// Compare says how after differs from before.
func Compare(before, after Snapshot) Comparison {
	c := Comparison{Touches: before.Digest() != after.Digest()}
	if !c.Touches {
		return c
	}
	c.Files, c.ExpansionOnly = Files(before.State, after.State), ExpansionOnly(before.State, after.State)
	c.TightlyBounded = MayBeRefinement(before.State, after.State)
	r := reading{before: before, after: after, documents: map[Entry]statement.Document{}}
	for i, f := range c.Files {
		if f.mayBeLayout() && r.document(before, f.before).SameButLayout(r.document(after, f.after)) {
			c.Files[i].Kind = Reformatted
		} else {
			c.TightlyBounded = false
		}
	}
	var all tally
	for _, facet := range Facets {
		t := c.compareFacet(r, facet)
		all.prior, all.surviving = all.prior+t.prior, all.surviving+t.surviving
		if t.prior > 0 && t.now == 0 {
			c.Replaces = "the " + facet + " facet was emptied"
		}
	}
	if 2*all.surviving < all.prior && c.Replaces == "" {
		c.Replaces = "under half of its statements survive"
	}
	c.Edits = append(c.Edits, compareSettings(before.Settings, after.Settings)...)
	if before.Settings.Image != after.Settings.Image || !slices.Equal(before.Settings.Command, after.Settings.Command) ||
		slices.ContainsFunc(c.Files, func(f File) bool { return f.Facet == Architecture && f.Kind != Reformatted }) {
		c.Replaces = "its architecture changed"
	}
	return c
}

// Patch is the unified diff of the text files that differ.
func (c Comparison) Patch(before, after Snapshot) string {
	var patch strings.Builder
	shown := map[string]bool{}
	for _, f := range c.Files {
		old, wasText := before.text(f.before)
		now, isText := after.text(f.after)
		if !shown[f.Path] && (wasText || f.Kind == Added) && (isText || f.Kind == Removed) {
			patch.WriteString(udiff.Unified("a/"+f.Path, "b/"+f.Path, old, now))
			shown[f.Path] = true
		}
	}
	return patch.String()
}
