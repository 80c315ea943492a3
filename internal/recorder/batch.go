package recorder

import (
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
)

// allowance is how much of one kind of deed a batch lists. Deeds come in
// families: the runs of one program, or the files of one directory.
type allowance struct {
	// below is the size of the file up to which this holds.
	below int64
	// lines bounds the deeds that are listed singly, and siblings those of one family.
	lines, siblings int
	// families bounds those that get a count of their own.
	families int
}

// The fuller the file, the more is only counted, so that a flood early in a run
// leaves room for the hours after it.
var allowances = []allowance{
	{logfile.ActivityCap / 4, 256, 32, 64},
	{logfile.ActivityCap * 3 / 4, 16, 2, 8},
	{logfile.ActivityCap, 2, 1, 1},
}

// line is one deed with its repeats, or the count of many.
type line struct {
	audit.Activity
	// dir holds all the files of a mixed line, whose Path is one of them.
	dir string
}

type family struct {
	listed int
	rest   *line
}

// tally is a batch's part for one kind of deed. Kinds share no room.
type tally struct {
	same     map[uint64]*line
	families map[string]*family
	counted  int
	rest     *line
}

// batch folds the deeds of about a second.
type batch struct {
	workspace string
	allowed   allowance
	lines     []*line
	kinds     map[audit.Deed]*tally
}

func newBatch(workspace string, stored int64) *batch {
	b := &batch{workspace: workspace, kinds: map[audit.Deed]*tally{}}
	b.limit(stored)
	return b
}

// limit fits the batch to the size of the file.
func (b *batch) limit(stored int64) {
	for _, b.allowed = range allowances {
		if stored < b.allowed.below {
			return
		}
	}
	b.allowed = allowance{}
}

func (b *batch) add(deed audit.Activity) {
	// Nor do downloads take the room of the requests that change something.
	kind := deed.Kind + audit.Deed(deed.Method)
	if deed.Plumbing {
		kind = "plumbing"
	}
	t := b.kinds[kind]
	if t == nil {
		t = &tally{same: map[uint64]*line{}, families: map[string]*family{}}
		b.kinds[kind] = t
	}
	key := hashAll(hashAll(0, deed.Argv...), deed.Command, deed.Path, deed.From, deed.Commit, deed.Host, deed.Detail) + uint64(deed.Status)
	if l := t.same[key]; l != nil {
		l.Count++
		return
	}
	name, bulk := b.familyOf(&deed)
	f := t.families[name]
	single := !bulk && len(t.same) < b.allowed.lines && (f == nil || f.listed < b.allowed.siblings || deed.Kind == audit.DidRequest)
	if f == nil && (single || t.counted < b.allowed.families) {
		f = &family{}
		t.families[name] = f
	}
	switch {
	case single:
		f.listed++
		t.same[key] = b.open(deed)
	case f != nil && f.rest != nil:
		f.rest.Count++
	case t.counted < b.allowed.families:
		t.counted++
		f.rest = b.open(audit.Activity{Time: deed.Time, Kind: deed.Kind, Argv: deed.Argv[:min(len(deed.Argv), 1)], Path: deed.Path, Ref: deed.Ref, Host: deed.Host, Method: deed.Method, Plumbing: deed.Plumbing, Mixed: true})
		f.rest.dir = name
	case t.rest == nil:
		t.rest = b.open(audit.Activity{Time: deed.Time, Kind: deed.Kind, Path: deed.Path, Plumbing: deed.Plumbing, Mixed: true})
		t.rest.dir = name
	default:
		t.rest.Count++
		t.rest.dir = sharedDir(t.rest.dir, deed.Path)
	}
}

func (b *batch) open(deed audit.Activity) *line {
	deed.Count = 1
	if deed.Time.IsZero() {
		deed.Time = time.Now()
	}
	l := &line{Activity: deed}
	b.lines = append(b.lines, l)
	return l
}

// familyOf names a deed's family. bulk says that nobody wants its members
// listed, as with the files in .git or node_modules.
func (b *batch) familyOf(deed *audit.Activity) (name string, bulk bool) {
	if len(deed.Argv) > 0 {
		return deed.Argv[0], false
	}
	if deed.Kind == audit.DidRequest {
		return deed.Host, false
	}
	if deed.Path == "" {
		return deed.Ref, false
	}
	dir, end := deed.Path[:max(strings.LastIndexByte(deed.Path, '/'), 0)], -1
	for part := range strings.SplitSeq(dir, "/") {
		end += len(part) + 1
		if (pattern.Skipped(part) || part == "__pycache__") && !safefs.Within(dir[:end], b.workspace) {
			return dir[:end], true
		}
	}
	return dir, false
}

// sharedDir is the deepest directory, at or above dir, that holds path.
func sharedDir(dir, path string) string {
	for dir != "" && (len(path) <= len(dir) || path[len(dir)] != '/' || path[:len(dir)] != dir) {
		dir = dir[:max(strings.LastIndexByte(dir, '/'), 0)]
	}
	if dir == "" {
		return "/"
	}
	return dir
}
