package history

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// entry is a name's place in a tree. The zero entry is an absent one.
type entry struct {
	mode uint32
	id   string
}

type listing map[string]entry

func (e entry) isTree() bool { return e.mode&unix.S_IFMT == unix.S_IFDIR }

// leaf is the entry, unless it is a tree.
func (e entry) leaf() entry {
	if e.isTree() {
		return entry{}
	}
	return e
}

// root is the entry of a commit's tree; a nil commit has none.
func (c *commit) root() entry {
	if c == nil {
		return entry{}
	}
	return entry{unix.S_IFDIR, c.tree}
}

// tree is one that has been read. Few are ever listed, since two are compared by their content.
type tree struct {
	id, content string
	listing     listing
}

// tree is empty for any other entry.
func (o *objects) tree(e entry) (*tree, error) {
	if !e.isTree() {
		return &tree{}, nil
	}
	if t, ok := o.trees[e.id]; ok {
		return t, context.Cause(o.ctx)
	}
	kind, content, err := o.read(e.id)
	if err != nil {
		return nil, err
	}
	t := &tree{id: e.id, content: content}
	if kind != "tree" {
		return nil, t.malformed()
	}
	// The few trees that are in use must fit, however large they are.
	if o.treeBytes > maxTrees && (len(o.trees) >= minTrees || o.treeBytes > maxObject) {
		clear(o.trees)
		o.treeBytes = 0
	}
	o.trees[e.id] = t
	o.treeBytes += overhead + len(content)
	return t, nil
}

func (t *tree) malformed() error { return fmt.Errorf("tree %.12s is malformed", t.id) }

// list parses some of the tree's content.
func (t *tree) list(content string) (listing, error) {
	entries, ok := parseTree(content, len(t.id)/2)
	if !ok {
		return nil, t.malformed()
	}
	return entries, nil
}

// children is empty for all but a tree.
func (o *objects) children(e entry) (listing, error) {
	t, err := o.tree(e)
	if err != nil {
		return nil, err
	}
	if t.listing == nil {
		t.listing, err = t.list(t.content)
	}
	return t.listing, err
}

// firstEntry returns the first entry of a tree's content, and that from its name on. A broken one is all the rest.
func firstEntry(content string, idSize int) (whole, fromName string) {
	end := strings.IndexByte(content, 0)
	if end < 0 {
		return content, content
	}
	whole = content[:min(end+1+idSize, len(content))]
	return whole, whole[strings.IndexByte(whole, ' ')+1:]
}

// unshared lists what only one of two trees has. Entries that are out of order may be in both lists.
func unshared(a, b *tree) (onlyA, onlyB listing, err error) {
	var keptA, keptB strings.Builder
	restA, restB := a.content, b.content
	for restA != "" && restB != "" {
		first, nameA := firstEntry(restA, len(a.id)/2)
		if strings.HasPrefix(restB, first) {
			restA, restB = restA[len(first):], restB[len(first):]
		} else if other, nameB := firstEntry(restB, len(b.id)/2); nameB < nameA {
			keptB.WriteString(other)
			restB = restB[len(other):]
		} else {
			keptA.WriteString(first)
			restA = restA[len(first):]
		}
	}
	onlyA, errA := a.list(keptA.String() + restA)
	onlyB, errB := b.list(keptB.String() + restB)
	if err := cmp.Or(errA, errB); err != nil {
		return nil, nil, err
	}
	if b.mayRepeat(onlyB, onlyA) {
		_, err = b.list(b.content)
	}
	return onlyA, onlyB, err
}

// mayRepeat says whether one of the added entries, unless it replaces a removed one, may have the name of another.
func (t *tree) mayRepeat(added, removed listing) bool {
	const maxSearches = 16
	searches := 0
	for name := range added {
		if _, replaces := removed[name]; replaces {
			continue
		}
		searches++
		if searches > maxSearches || strings.Count(t.content, " "+name+"\x00") > 1 {
			return true
		}
	}
	return false
}

// parseTree refuses the names that would make a path mean two things.
func parseTree(content string, idSize int) (listing, bool) {
	t := listing{}
	for content != "" {
		head, rest, _ := strings.Cut(content, "\x00")
		octal, name, _ := strings.Cut(head, " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		_, repeated := t[name]
		if err != nil || len(rest) < idSize || repeated || name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return nil, false
		}
		t[name] = entry{uint32(mode), hex.EncodeToString([]byte(rest[:idSize]))}
		content = rest[idSize:]
	}
	return t, true
}

// lookup returns the file, link or submodule that a commit has at a path.
func (o *objects) lookup(c *commit, name string) (entry, error) {
	e := c.root()
	for part := range strings.SplitSeq(name, "/") {
		t, err := o.children(e)
		if err != nil {
			return entry{}, err
		}
		e = t[part]
	}
	return e.leaf(), nil
}

func (o *objects) has(in *commit, name string, want entry) (bool, error) {
	got, err := o.lookup(in, name)
	return err == nil && got == want, err
}

// differences calls visit for each path at or below name where a and b differ.
func (o *objects) differences(name string, a, b entry, visit func(name string) error) error {
	if len(name) > unix.PathMax {
		return errors.New("a path is too long to check")
	}
	if a.leaf() != b.leaf() {
		if err := visit(name); err != nil {
			return err
		}
	}
	if a == b || !a.isTree() && !b.isTree() {
		return nil
	}
	treeA, errA := o.tree(a)
	treeB, errB := o.tree(b)
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	from, to, err := unshared(treeA, treeB)
	if err != nil {
		return err
	}
	changed := map[string]bool{}
	for _, side := range []listing{from, to} {
		for child := range side {
			if from[child] != to[child] {
				changed[child] = true
			}
		}
	}
	for _, child := range slices.Sorted(maps.Keys(changed)) {
		if err := o.differences(path.Join(name, child), from[child], to[child], visit); err != nil {
			return err
		}
	}
	return nil
}
