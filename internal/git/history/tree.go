package history

import (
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

// children is empty for all but a tree.
func (o *objects) children(e entry) (listing, error) {
	if !e.isTree() {
		return nil, nil
	}
	if t, ok := o.trees[e.id]; ok {
		return t, context.Cause(o.ctx)
	}
	kind, content, err := o.read(e.id)
	if err != nil {
		return nil, err
	}
	t, ok := parseTree(content, len(e.id)/2)
	if kind != "tree" || !ok {
		return nil, fmt.Errorf("tree %.12s is malformed", e.id)
	}
	if o.treeBytes += len(content); o.treeBytes > maxTrees {
		clear(o.trees)
		o.treeBytes = len(content)
	}
	o.trees[e.id] = t
	return t, nil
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
	from, errFrom := o.children(a)
	to, errTo := o.children(b)
	if err := errors.Join(errFrom, errTo); err != nil {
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
