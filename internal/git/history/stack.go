package history

import (
	"io/fs"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
)

// With a reftable, git moves a ref by listing one more small table. Following that must take no
// longer, so each table is read once, and only those are compared in which two lists differ.

// table is one that has been read. A ref that it deletes is "".
type table struct {
	RefFile
	stamp stamp
	refs  refValues
}

// stack is the tables of a list, oldest first.
type stack []*table

func (s stack) value(ref string) string {
	for _, t := range slices.Backward(s) {
		if value, ok := t.refs[ref]; ok {
			return value
		}
	}
	return ""
}

func (s stack) files() (files []RefFile) {
	for _, t := range s {
		files = append(files, t.RefFile)
	}
	return files
}

// readStack reads those tables that a known stack lacks. It fails unless all are well formed.
func (t *RefWatch) readStack(s scope, common fs.FS, known stack) (tables stack, ok bool) {
	reader := refReader{seen: map[string]bool{}}
	for _, file := range s.tables(common)[1:] {
		st, err := t.common.Stat(file)
		name, inside := strings.CutPrefix(file, s.name+"reftable/")
		if err != nil || !inside {
			return nil, false
		}
		next := &table{stamp: stamp{st.Ino, st.Size, st.Ctim}, refs: refValues{}}
		next.Name = safefs.Name("reftable/" + name)
		if i := slices.IndexFunc(known, func(k *table) bool { return k.Name == next.Name && k.stamp == next.stamp }); i >= 0 {
			next = known[i]
			reader.bytes += st.Size
		} else if next.Data = reader.file(common, file); !next.refs.addTable(next.Data) {
			return nil, false
		}
		tables = append(tables, next)
	}
	return tables, len(tables) > 0
}

// stackUpdate is a new list of tables that moves few refs.
type stackUpdate struct {
	before, after stack
	moved         []string
}

// findUpdate says whether a rename is such an update. Any other change to a stack has all of it read.
func (t *RefWatch) findUpdate(s scope, next renamed) (u stackUpdate, ok bool) {
	const maxMoved, maxTables = 8, 256
	if s.kind != refStack || next.from == "" || next.to != s.name+tableList || t.open[s] != nil {
		return u, false
	}
	if !t.atRest(next.from) {
		return u, false
	}
	files := slices.Concat(s.tables(t.common), s.tables(next))
	if len(files) > maxTables || !t.atRest(files...) {
		return u, false
	}
	if u.before, ok = t.readStack(s, t.common, t.tables[s]); !ok {
		return u, false
	}
	if u.after, ok = t.readStack(s, next, u.before); !ok {
		return u, false
	}
	shared := 0
	for shared < min(len(u.before), len(u.after)) && u.before[shared] == u.after[shared] {
		shared++
	}
	for _, table := range slices.Concat(u.before[shared:], u.after[shared:]) {
		for ref := range table.refs {
			if u.before.value(ref) != u.after.value(ref) && !slices.Contains(u.moved, ref) {
				u.moved = append(u.moved, ref)
			}
			if len(u.moved) > maxMoved {
				return u, false
			}
		}
	}
	return u, true
}

// update is begin and end for the refs that do moves.
func (t *RefWatch) update(s scope, u stackUpdate, do func() error) (err error) {
	t.lookAround()
	t.readTables(s, u.before.files(), false)
	var begun []string
	for _, ref := range u.moved {
		if !t.mayMove(s.name + ref) {
			t.saw(s.name+ref, u.before.value(ref), false)
		}
		if isBranch(s.name+ref) && err == nil {
			begun = append(begun, ref)
			err = t.amend(amendment{Begins: ref, Refs: refValues{ref: u.before.value(ref)}})
		}
	}
	if err == nil {
		err = do()
	}
	now := u.before
	if err == nil {
		now = u.after
		t.readTables(s, now.files(), true)
		for _, ref := range u.moved {
			t.saw(s.name+ref, now.value(ref), true)
		}
	}
	t.tables[s] = now
	for _, ref := range begun {
		// If this fails, the record goes on blaming the unit.
		_ = t.amend(amendment{Ends: ref, Refs: refValues{ref: now.value(ref)}, Head: now.value("HEAD")})
	}
	return err
}
