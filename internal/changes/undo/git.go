package undo

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// objectName is what follows "objects/" in the path of a loose object, a pack's file, or one of Git LFS's.
var objectName = text.Regexp(`^([0-9a-f]{2}/([0-9a-f]{2}/)?[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.(pack|idx|rev|bitmap|mtimes|promisor))$`)

func isObject(name string) bool {
	i := strings.LastIndex(name, "/objects/")
	return i >= 0 && objectName().MatchString(name[i+len("/objects/"):])
}

// scraps are the files that git writes in passing. The host's later ones stay, and are no conflict.
var scraps = []string{"FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "gc.log", "gc.pid", "packs", "commit-graph", "refs"}

// adjustForGit applies what is special in a git directory.
func (in *inverse) adjustForGit(d *difference, c *changes.Change) {
	if !d.changed {
		return
	}
	inner, _ := safefs.Rel(d.repo.path, d.thenPath)
	inner = "/" + inner
	amongObjects := strings.Contains(inner+"/", "/objects/") && !strings.Contains(inner, "/refs/")
	var have changes.Entry
	if !d.vacant {
		have = in.look(d.nowPath)
	}
	untouched := have.Still(c.Old, func() (string, error) { return in.digestAt(in.host, c.At, d.nowPath) })
	switch name := path.Base(inner); {
	case d.leaves || d.from != "":
	case d.then != nil && !d.then.isDir() && strings.HasSuffix(name, ".lock"):
		// It would stop every later git.
		d.then, c.New, d.changed = nil, changes.Entry{}, d.now != nil
	case !d.repo.existed && isIndex(name):
		in.adjustIndex(d, c, have)
	case !d.repo.existed:
	case amongObjects && d.then == nil && (d.now.isDir() || isObject(inner)):
		d.changed = false // A later commit may need it.
	case amongObjects && d.then.isDir():
		c.Old, c.Conflict = have, ""
	case amongObjects && isObject(inner):
		// Its name says what it holds, so only the unit's harm to it is undone.
		harmed := d.now != nil && untouched && !in.alike(d.then, d.now, d.thenPath)
		d.changed, c.Old, c.Conflict = harmed || d.now == nil && have.Kind == changes.Absent, have, ""
	case name == "index":
		in.adjustIndex(d, c, have)
	case slices.Contains(scraps, name) && !d.then.isDir() && !d.now.isDir():
		d.changed = untouched && !d.broken
	case d.then == nil && have.Kind == changes.Absent && in.isPacked(d.repo.path, inner[1:]):
		c.Conflict = ""
		in.notes = append(in.notes, text.Line(inner[1:])+" stays, since the host has packed it; git can delete it")
	}
}

// adjustIndex goes by what an index stages.
func (in *inverse) adjustIndex(d *difference, c *changes.Change, have changes.Entry) {
	sum, err := in.digestAt(in.host, c.At, d.nowPath)
	switch {
	case err != nil || d.vacant:
	case d.then != nil && d.then.Kind == changes.Regular && sum == in.digestOf(d.then, d.nowPath) && have.Mode == d.then.Mode:
		d.changed = false
	case d.now != nil && d.now.Kind == changes.Regular && sum == in.digestOf(d.now, d.nowPath):
		c.Old = have
	}
}

func (in *inverse) isPacked(gitDir, ref string) bool {
	if !strings.HasPrefix(ref, "refs/") {
		return false
	}
	packed, _ := safefs.ReadFile(gitDir+"/packed-refs", gitdir.MaxIndex) // There may be none.
	return bytes.Contains(packed, []byte(" "+ref+"\n"))
}
