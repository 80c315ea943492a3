package index

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
)

// Check refuses an index that git would not have written: one with a path that leads out of the
// work tree or into a git directory, or whose cached trees would be committed in place of its entries.
func (f *File) Check() error {
	var previous Entry
	for _, e := range f.Entries {
		switch order := cmp.Or(strings.Compare(previous.Name, e.Name), cmp.Compare(previous.Stage, e.Stage)); {
		case !e.isValid():
			return fmt.Errorf("the index has the entry %.200q, which git would never add", e.Name)
		case order >= 0 || previous.Name == e.Name && previous.Stage == 0:
			return errors.New("the entries of the index are out of order")
		case strings.HasSuffix(previous.Name, "/") && strings.HasPrefix(e.Name, previous.Name):
			return errors.New("the index has entries in a directory that stands for them")
		}
		previous = e
	}
	if trees, cached := f.extensions[cachedTrees]; cached {
		c := treeCheck{rest: trees, idSize: f.idSize, sum: newHash(f.idSize)}
		if name, ok := c.name(); !ok || name != "" || !c.check(f.Entries, "") || len(c.rest) > 0 {
			return errors.New("the trees that the index caches are not those of its entries")
		}
	}
	return nil
}

func (e Entry) isValid() bool {
	name, isDir := strings.CutSuffix(e.Name, "/")
	switch e.Mode() {
	case unix.S_IFREG | 0o644, unix.S_IFREG | 0o755, unix.S_IFREG | 0o664, unix.S_IFLNK, Submodule:
		if isDir {
			return false
		}
	case unix.S_IFDIR:
		if !isDir || e.Flags != gitdir.SkipWorkTree {
			return false
		}
	default:
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' && (part == "." || part == ".." || strings.EqualFold(part, ".git")) {
			return false
		}
	}
	return e.Flags&^(gitdir.Unwatched|gitdir.IntentToAdd) == 0
}

// treeCheck reads the cached trees, each of which is followed by those inside it.
type treeCheck struct {
	rest   []byte
	idSize int
	sum    hash.Hash
	// ids holds the trees that were found true, by directory.
	ids map[string][]byte
}

func (c *treeCheck) until(end byte) (string, bool) {
	field, rest, ok := bytes.Cut(c.rest, []byte{end})
	c.rest = rest
	return string(field), ok
}

func (c *treeCheck) name() (string, bool) { return c.until(0) }

func (c *treeCheck) number(end byte) (int, bool) {
	field, ok := c.until(end)
	n, err := strconv.Atoi(field)
	return n, ok && err == nil
}

// check is given the entries in a directory, which is "" or ends in a slash.
func (c *treeCheck) check(entries []Entry, dir string) bool {
	count, hasCount := c.number(' ')
	inner, hasInner := c.number('\n')
	if !hasCount || !hasInner || len(dir) > unix.PathMax || count >= 0 && len(c.rest) < c.idSize {
		return false
	}
	var id []byte
	if count >= 0 {
		id, c.rest = c.rest[:c.idSize], c.rest[c.idSize:]
	}
	for range inner {
		name, ok := c.name()
		if !ok || name == "" || strings.Contains(name, "/") || !c.check(below(entries, dir+name), dir+name+"/") {
			return false
		}
	}
	if count < 0 {
		return true // It is marked as out of date.
	}
	if c.ids == nil {
		c.ids = map[string][]byte{}
	}
	c.ids[dir] = id
	return count == len(entries) && bytes.Equal(id, c.hash(entries, dir))
}

func below(entries []Entry, dir string) []Entry {
	rest := from(entries, dir+"/")
	return rest[:len(rest)-len(from(rest, dir+"0"))] // "0" follows the slash.
}

// hash returns the ID of a directory's tree, or nil if it can have none.
func (c *treeCheck) hash(entries []Entry, dir string) []byte {
	if len(entries) == 1 && entries[0].Name == dir {
		return entries[0].ID()
	}
	var content []byte
	for len(entries) > 0 {
		e := entries[0]
		name, _, isDir := strings.Cut(e.Name[len(dir):], "/")
		mode, id, count := e.Mode(), e.ID(), 1
		if isDir {
			inside := below(entries, dir+name)
			mode, id, count = unix.S_IFDIR, c.ids[dir+name+"/"], len(inside)
			if id == nil && len(e.Name) < unix.PathMax {
				id = c.hash(inside, dir+name+"/")
			}
		}
		if id == nil || e.Stage != 0 || e.Flags&gitdir.IntentToAdd != 0 {
			return nil
		}
		content = append(strconv.AppendUint(content, uint64(mode), 8), ' ')
		content = append(append(append(content, name...), 0), id...)
		entries = entries[count:]
	}
	c.sum.Reset()
	fmt.Fprintf(c.sum, "tree %d\x00", len(content))
	c.sum.Write(content)
	return c.sum.Sum(nil)
}
