package history

import (
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"slices"

	"agent-supervisor/internal/git/command"
)

// These answer by IDs, for the judges of an index and of pending work.

// Version is what a tree has at a path. The zero value is nothing.
type Version struct {
	Mode uint32
	ID   string
}

// NewVersion takes a raw ID.
func NewVersion(mode uint32, id []byte) Version { return Version{mode, hex.EncodeToString(id)} }

// RawID is the ID as an index holds it.
func (v Version) RawID() []byte {
	id, _ := hex.DecodeString(v.ID) // It was made from bytes.
	return id
}

// Resolve returns the ID that a ref, or HEAD, has. It is "" if there is none.
func (v *Voucher) Resolve(ref string) string { return v.refs().id(ref) }

// Head is Resolve for HEAD, for one who reads no commits.
func (r *Repo) Head() string {
	refs, _ := r.refsOnHost() // What cannot be read has no refs.
	return refs.id("HEAD")
}

func (refs refValues) id(ref string) string {
	if id := refs.resolve(ref); IsID(id) {
		return id
	}
	return ""
}

// Git runs where the repository's objects are, and nothing else of it.
func (v *Voucher) Git() command.Git { return v.git }

func (v *Voucher) mustCommit(id string) (*commit, error) {
	if !IsID(id) {
		return nil, fmt.Errorf("%.40q is no commit", id)
	}
	c, err := v.commit(id)
	if err == nil && c == nil {
		err = fmt.Errorf("%.12s is no commit", id)
	}
	return c, err
}

// Parents returns those of a commit.
func (v *Voucher) Parents(id string) ([]string, error) {
	c, err := v.mustCommit(id)
	if err != nil {
		return nil, err
	}
	return c.parents, nil
}

// commitOrNone takes "" for the empty commit.
func (v *Voucher) commitOrNone(id string) (*commit, error) {
	if id == "" {
		return nil, nil
	}
	return v.mustCommit(id)
}

// VersionAt returns what a commit has at a path. The commit "" is empty.
func (v *Voucher) VersionAt(id, name string) (Version, error) {
	c, err := v.commitOrNone(id)
	if err != nil {
		return Version{}, err
	}
	e, err := v.lookup(c, name)
	return Version{e.mode, e.id}, err
}

// Differences calls visit for each path at which two commits differ. The commit "" is empty.
func (v *Voucher) Differences(from, to string, visit func(name string) error) error {
	a, err := v.commitOrNone(from)
	if err != nil {
		return err
	}
	b, err := v.commitOrNone(to)
	if err != nil {
		return err
	}
	return v.differences("", a.root(), b.root(), bounded(visit))
}

// bounded stops a walk of trees that share their subtrees, of which a few can name billions of paths.
func bounded(visit func(string) error) func(string) error {
	count := 0
	return func(name string) error {
		count++
		if count > maxPaths {
			return fmt.Errorf("it has over %d paths", maxPaths)
		}
		return visit(name)
	}
}

// Files calls visit for each file in a tree, which lies at dir.
func (v *Voucher) Files(dir string, tree Version, visit func(name string, file Version)) error {
	var walk func(dir string, tree entry) error
	count := bounded(func(string) error { return nil })
	walk = func(dir string, tree entry) error {
		children, err := v.children(tree)
		for _, name := range slices.Sorted(maps.Keys(children)) {
			if err == nil {
				err = count(name)
			}
			if child := children[name]; !child.isTree() {
				visit(path.Join(dir, name), Version{child.mode, child.id})
			} else if err == nil {
				err = walk(path.Join(dir, name), child)
			}
		}
		return err
	}
	return walk(dir, entry{tree.Mode, tree.ID})
}

// Vouches is VouchHere for a version that is known by its ID.
func (v *Voucher) Vouches(name string, version Version) bool {
	want := entry{version.Mode, version.ID}
	has := func(c candidate) bool {
		found, _ := v.has(c.commit, name, want) // What cannot be read vouches for nothing.
		return found
	}
	return slices.Contains(v.repo.mayHold(name), want) || slices.ContainsFunc(v.local, has) ||
		slices.ContainsFunc(v.confirmed, func(c candidate) bool { return has(c) && !v.planted(c.commit, name) })
}

// Reaches says whether a commit is in the history of a ref. In doubt, it is not.
func (v *Voucher) Reaches(ref, id string) bool {
	tip := v.Resolve(ref)
	return tip != "" && v.inAncestry(tip, id, func() []string { return []string{tip} })
}

// AnyReaches is Reaches for HEAD, the branches, the tags and the labels of a rebase.
func (v *Voucher) AnyReaches(id string) bool {
	return v.inAncestry(everything, id, func() []string {
		refs := maps.Clone(v.refs())
		delete(refs, stashRef)
		return refs.ids("refs/")
	})
}

func (v *Voucher) inAncestry(key, id string, tips func() []string) bool {
	c, err := v.mustCommit(id)
	if err != nil {
		return false
	}
	a := v.ancestries[key]
	if a == nil {
		if a, err = v.ancestryOfIDs(tips()); err != nil {
			return false
		}
		v.ancestries[key] = a
	}
	return a.walkTo(c) == nil && a.has[c]
}
