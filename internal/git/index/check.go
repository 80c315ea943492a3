package index

import (
	"bytes"
	"errors"
	"fmt"
	"hash"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
)

// Check refuses an index that git would not have written: one with a path that leads out of the
// work tree or into a git directory, or whose cached trees would be committed in place of its entries.
func (f *File) Check() error {
	_, err := f.Since(Empty(f.idSize))
	return err
}

// Since is Check for what has changed since an index that is trusted. It returns the paths whose entries differ.
func (f *File) Since(trusted *File) (names []string, err error) {
	for i := 1; i < len(f.Entries); i++ {
		previous, e := &f.Entries[i-1], &f.Entries[i]
		switch order := strings.Compare(previous.Name, e.Name); {
		case order > 0 || order == 0 && (previous.Stage == 0 || previous.Stage >= e.Stage):
			return nil, errors.New("the entries of the index are out of order")
		case strings.HasSuffix(previous.Name, "/") && strings.HasPrefix(e.Name, previous.Name):
			return nil, errors.New("the index has entries in a directory that stands for them")
		}
	}
	c := treeCheck{File: f, sum: newHash(f.idSize), restaged: map[string]bool{}, ids: map[string][]byte{}}
	for name, change := range Differences(trusted, f) {
		if i := slices.IndexFunc(change.After, func(e Entry) bool { return !e.isValid() }); i >= 0 {
			return nil, fmt.Errorf("the index has the entry %.200q, which git would never add", name)
		}
		names = append(names, name)
		if !change.Before.Stages(change.After) {
			c.restage(name)
		}
	}
	if !c.check(trusted) {
		return nil, errors.New("the trees that the index caches are not those of its entries")
	}
	return names, nil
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

// cachedTree is what an index claims of one directory: how many entries lie in it, and its tree's ID.
type cachedTree struct {
	// dir is "" or ends in a slash.
	dir   string
	count int
	id    []byte
}

// cachedTrees lists those that are not marked as out of date, each before the ones inside it.
func (f *File) cachedTrees() (trees []cachedTree, ok bool) {
	type level struct {
		dir  string
		left int
	}
	rest, size := f.extensions[cachedTrees], 0
	for levels := []level{{left: min(len(rest), 1)}}; len(levels) > 0; {
		top := &levels[len(levels)-1]
		if top.left <= 0 {
			levels = levels[:len(levels)-1]
			continue
		}
		top.left--
		name, after, _ := bytes.Cut(rest, []byte{0})
		numbers, after, _ := bytes.Cut(after, []byte("\n"))
		first, second, _ := bytes.Cut(numbers, []byte(" "))
		count, countErr := strconv.Atoi(string(first))
		inner, innerErr := strconv.Atoi(string(second))
		dir := ""
		if len(levels) > 1 {
			dir = top.dir + string(name) + "/"
		}
		size += len(dir)
		if countErr != nil || innerErr != nil || len(name) == 0 != (len(levels) == 1) || bytes.Contains(name, []byte("/")) ||
			size > gitdir.MaxIndex || count >= 0 && len(after) < f.idSize {
			return nil, false
		}
		if rest = after; count >= 0 {
			trees, rest = append(trees, cachedTree{dir, count, after[:f.idSize]}), after[f.idSize:]
		}
		levels = append(levels, level{dir, inner})
	}
	return trees, len(rest) == 0
}

// treeCheck compares the cached trees of an index with its entries.
type treeCheck struct {
	*File
	sum hash.Hash
	// restaged holds the directories in which something has changed, and ids the trees that were found true.
	restaged map[string]bool
	ids      map[string][]byte
}

func (c *treeCheck) restage(name string) {
	for dir := name; dir != ""; c.restaged[dir] = true {
		dir, _ = path.Split(strings.TrimSuffix(dir, "/"))
		if c.restaged[dir] {
			break
		}
	}
	c.restaged[name] = true // It may stand for a directory.
}

func (c *treeCheck) check(trusted *File) bool {
	before, _ := trusted.cachedTrees() // Then none is taken on trust.
	known := make(map[string]*cachedTree, len(before))
	for i := range before {
		known[before[i].dir] = &before[i]
	}
	trees, ok := c.cachedTrees()
	for _, tree := range slices.Backward(trees) {
		if old := known[tree.dir]; old == nil || c.restaged[tree.dir] || old.count != tree.count || !bytes.Equal(old.id, tree.id) {
			entries := c.Entries
			if tree.dir != "" {
				entries = below(entries, tree.dir[:len(tree.dir)-1])
			}
			if tree.count != len(entries) || !bytes.Equal(tree.id, c.hash(entries, tree.dir)) {
				return false
			}
		}
		c.ids[tree.dir] = tree.id
	}
	return ok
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
