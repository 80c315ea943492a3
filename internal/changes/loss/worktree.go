package loss

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

// workTree is one checkout of a repository.
type workTree struct {
	top, gitDir string
	repo        *repository
	// head is the path of its HEAD from the common directory.
	head        string
	before, now *index
	// merging says that a merge or the like was under way, so that what the index held came from commits.
	merging bool
	// touched has the paths of the starting index whose files the unit changed.
	touched map[string]bool
	// committed is the starting HEAD's tree, read when first needed.
	committed *listing
}

type index struct {
	entries map[string]indexEntry
	// written is the file's own time. An entry as new as that says nothing of its file's content.
	written int64
	blobs   map[blob]bool
}

type indexEntry struct {
	id         blob
	modified   int64
	size       uint32
	conflicted bool
}

type listing struct {
	paths map[string]blob
	blobs map[blob]bool
}

func parseIndex(data []byte, dir subtree, idSize int) *index {
	const modifiedAt, modeAt, sizeAt, directory, smallestEntry = 8, 24, 36, 0o040000, 80
	x := &index{entries: make(map[string]indexEntry, len(data)/smallestEntry)}
	if info, err := fs.Stat(dir, "index"); err == nil {
		x.written = info.ModTime().UnixNano()
	}
	for e, err := range gitdir.IndexEntries(data, idSize) {
		word := func(at int) uint32 { return binary.BigEndian.Uint32(e.Stat[at:]) }
		// A submodule has this bit too, as the directories of a sparse index do.
		if err == nil && word(modeAt)&directory == 0 {
			modified := int64(word(modifiedAt))*1e9 + int64(word(modifiedAt+4))
			x.entries[string(e.Name)] = indexEntry{blobOf(e.ID), modified, word(sizeAt), e.Stage != 0}
		}
	}
	return x
}

// recognize gives a file's ID if its size and time are those of its entry.
func (x *index) recognize(name string, f File) content {
	e, ok := x.entries[name]
	if ok && e.size == uint32(f.Size) && e.modified == f.Modified && (e.modified < x.written || x.written <= 0) {
		return content{e.id}
	}
	return content{}
}

// holds says whether any path has the content.
func (x *index) holds(c content) bool {
	if x.blobs == nil {
		x.blobs = make(map[blob]bool, len(x.entries))
		for _, e := range x.entries {
			x.blobs[e.id] = true
		}
	}
	return c.in(x.blobs)
}

// workTree returns the one that a directory is in, or nil.
func (j *Judge) workTree(dir ignore.Dir) *workTree {
	if dir.WorkTree == "" {
		return nil
	}
	if t := j.trees[dir.WorkTree]; t != nil {
		return t
	}
	t := &workTree{top: dir.WorkTree, gitDir: j.resolve(dir.Repo.Dir), repo: j.repository(j.resolve(dir.Repo.Common)), touched: map[string]bool{}}
	rel, _ := safefs.Rel(t.repo.common, t.gitDir)
	t.head = path.Join(rel, "HEAD")
	before, now := subtree{j.o.Before, t.gitDir}, subtree{j.disk, t.gitDir}
	old, current := before.read("index", gitdir.MaxIndex), now.read("index", gitdir.MaxIndex)
	t.before = parseIndex(old, before, t.repo.idSize)
	t.now = t.before
	if !bytes.Equal(old, current) {
		t.now = parseIndex(current, now, t.repo.idSize)
	}
	t.merging = len(before.read("MERGE_MSG", maxText)) > 0
	j.trees[t.top] = t
	return t
}

// resolve follows the links on the way to a git directory, if they lead to what they led to before the unit.
func (j *Judge) resolve(dir string) string {
	target, err := filepath.EvalSymlinks(dir)
	if err != nil || target == dir {
		return dir
	}
	for _, name := range []string{"HEAD", "config", "index"} {
		if !bytes.Equal(subtree{j.o.Before, dir}.read(name, gitdir.MaxIndex), subtree{j.o.Before, target}.read(name, gitdir.MaxIndex)) {
			return dir
		}
	}
	return target
}

func (t *workTree) name(path string) string {
	name, _ := safefs.Rel(t.top, path)
	return name
}

// atHead returns the blob that the starting HEAD has at a path. Untracked files alone do not make it list the whole tree.
func (j *Judge) atHead(t *workTree, name string) blob {
	if _, tracked := t.before.entries[name]; t.committed == nil && !tracked {
		if store, err := j.store(t.repo); err == nil {
			if id, err := store.Lookup(t.repo.before().Heads[t.head], name); err == nil {
				return parseBlob(id)
			}
		}
	}
	return j.committed(t).paths[name]
}

// committed lists the starting HEAD.
func (j *Judge) committed(t *workTree) *listing {
	if t.committed != nil {
		return t.committed
	}
	l := &listing{make(map[string]blob, len(t.before.entries)), make(map[blob]bool, len(t.before.entries))}
	t.committed = l
	add := func(name string, id blob) { l.paths[name], l.blobs[id] = id, true }
	head := t.repo.before().Heads[t.head]
	if head == "" {
		return l
	}
	store, err := j.store(t.repo)
	j.fail(err)
	var out string
	if err == nil {
		out, err = store.Git().Output(j.ctx, "ls-tree", "-r", "-z", head)
	}
	if command.Unfinished(err) {
		j.fail(err)
	}
	if err != nil {
		// Without the objects, the index is the best witness of what was committed.
		for name, e := range t.before.entries {
			add(name, e.id)
		}
		return l
	}
	for line := range strings.SplitSeq(out, "\x00") {
		description, name, _ := strings.Cut(line, "\t")
		if _, id, ok := strings.Cut(description, " blob "); ok {
			add(name, parseBlob(id))
		}
	}
	return l
}
