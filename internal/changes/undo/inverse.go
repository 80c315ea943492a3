package undo

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// inverse is the list of changes that takes the files from the end of a span back to its start.
type inverse struct {
	*span
	found   []difference
	changes []changes.Change
	// lost lists the paths whose earlier version the store does not have.
	lost []*difference
	// notes are for the user.
	notes []string
	// leaving holds the changes that take a file from its path, and placed a path that will have it.
	leaving map[*file][]int
	placed  map[*file]*difference
	copied  int
}

func (s *span) invert(found []difference) *inverse {
	in := &inverse{span: s, found: found, leaving: map[*file][]int{}, placed: map[*file]*difference{}}
	in.changes = make([]changes.Change, len(found))
	for i := range found {
		d := &found[i]
		in.changes[i] = in.change(d)
		if d.repo != nil {
			in.adjustForGit(d, &in.changes[i])
		}
		switch {
		case d.now == nil || d.now.isDir():
		case !d.changed || d.then != nil && d.then.file == d.now.file:
			in.placed[d.now.file] = d
		case in.mayBeAt(d.nowPath, d.now):
			in.leaving[d.now.file] = append(in.leaving[d.now.file], i)
		}
	}
	for i := range found {
		if d := &found[i]; d.changed && d.then != nil && !d.then.isDir() && !in.route(d, &in.changes[i]) {
			in.lost = append(in.lost, d)
		}
	}
	in.leaveLost()
	return in
}

// mayBeAt says whether a file is at a path, for all that can be seen through a closed directory.
func (p *past) mayBeAt(name string, v *version) bool {
	e, err := changes.Look(p.host, name[1:])
	return e.ID() == v.ID() || errors.Is(err, fs.ErrPermission)
}

// list leaves out what needs no change, but for the directories that must be opened.
func (in *inverse) list() []changes.Change {
	list := make([]changes.Change, 0, len(in.changes))
	for i, c := range in.changes {
		if d := in.found[i]; d.changed || c.Leaves {
			list = append(list, c)
		} else if d.now.isDir() && !d.vacant {
			have := in.look(d.nowPath)
			if have.Kind == changes.Absent {
				have = d.now.Entry // It may lie in a closed directory.
			}
			if have.Bits != 0 && have.Kind == changes.Directory && have.Mode&0o700 != 0o700 && have.UID == in.user() {
				list = append(list, changes.Change{Path: c.Path, Old: have, New: have, Route: changes.Route{At: c.At}})
			}
		}
	}
	return list
}

// change says what a path is to become, and not yet where a file is to come from.
func (in *inverse) change(d *difference) changes.Change {
	c := changes.Change{Path: safefs.Name(d.thenPath[1:]), Old: d.now.entry(), New: d.then.entry()}
	c.At, c.Vacant, c.Leaves = d.nowPath[1:], d.vacant, d.leaves
	if strings.HasPrefix(c.Old.Digest, indexMark) {
		c.Old.Digest = "" // The planner's are of bytes.
	}
	if d.broken {
		c.Conflict = "was also changed on the host, between two of the unit's changes"
	}
	if !d.changed {
		return c
	}
	if d.now.isDir() && d.now.Bits == 0 {
		c.Old = in.look(d.nowPath)
	}
	if d.then.isDir() && d.then.Bits == 0 {
		c.New.Mode = cmp.Or(c.Old.Mode, 0o755)
	} else if d.then.isDir() && (d.now == nil || d.now.file != d.then.file || d.from != "") {
		c.New.Modified = in.modifiedThen(d.then)
	}
	if d.from != "" {
		c.From = d.from[1:]
		c.Conflict = cmp.Or(c.Conflict, in.hostsWork(d))
	}
	return c
}

// clockLag is how far the times that the kernel gives files can be behind.
const clockLag = int64(10 * time.Millisecond)

// hostsWork looks for a file that the host has written since the unit moved its directory.
func (in *inverse) hostsWork(d *difference) (conflict string) {
	// What cannot be listed moves back all the same.
	_ = changes.Walk(in.host, d.from[1:], func(name string, e changes.Entry) {
		if conflict == "" && e.Kind != changes.Directory && e.Modified > d.time && e.Changed > d.time-clockLag && !in.knows("/"+name, e) {
			conflict = fmt.Sprintf("was moved to %q, where the host has since changed %q", in.show(d.from), name[len(d.from):])
		}
	})
	return conflict
}

// knows says whether the log has the file at a path as it is.
func (h *history) knows(name string, e changes.Entry) bool {
	if f := h.files[e.ID()]; f != nil {
		return f.now.same(e)
	}
	s := h.lookUp(name, latest)
	return s != nil && s.now != nil && s.now.same(e)
}

func latest(s *slot) *version { return s.now }

// lookUp finds a path's slot, if there is one, by way of the directories that side gives.
func (h *history) lookUp(name string, side func(*slot) *version) *slot {
	dir := h.root
	for rest := name[1:]; ; {
		first, below, deeper := strings.Cut(rest, "/")
		s := dir.dir.entries[first]
		if s == nil || !deeper {
			return s
		}
		v := side(s)
		if !v.isDir() {
			return nil
		}
		dir, rest = v.file, below
	}
}

// route finds what brings an earlier version back, and says whether anything does. A file that
// has other names, attributes or another owner comes back as the very inode.
func (in *inverse) route(d *difference, c *changes.Change) bool {
	v, f := d.then, d.then.file
	held := in.holdings(v)
	// rewrite says whether the inode can be given the version's content, if it lacks that.
	rewrite := func(now *version) bool {
		if !in.sameContent(now, v, d.thenPath) {
			c.Content = safefs.Name(held.copy)
			return held.copy != "" || v.Size == 0
		}
		return true
	}
	var ok bool
	switch twin, leaving := in.placed[f], in.leaving[f]; {
	case d.now != nil && d.now.file == f:
		c.Stays, ok = true, rewrite(d.now)
	case len(leaving) > 0 && rewrite(in.found[leaving[0]].now):
		c.From, in.changes[leaving[0]].Leaves, ok = in.changes[leaving[0]].At, true, true
		in.leaving[f] = leaving[1:]
	case twin != nil && v.Kind == changes.Regular && in.sameContent(twin.then, v, d.thenPath):
		c.Twin, c.Content = safefs.Name(twin.thenPath[1:]), safefs.Name(held.copy)
		return true
	case twin == nil && f.shared && len(leaving) == 0 && len(f.slots) > 0 && v.has(in.look(f.slots[0].path())) && v.Finished(f.now.Entry):
		c.Twin, c.Content = safefs.Name(f.slots[0].path()[1:]), safefs.Name(held.copy) // That name is not to change.
		return true
	case held.link != "" && v.has(held.linked) && in.copies(v, held):
		c.Content, ok = safefs.Name(held.link), true
		in.copied++
	case held.link != "" && v.has(held.linked):
		c.Take, c.Ready, ok = held.link, held.linked.Finished(v.Entry), true
	case held.link != "" && f.shared && (held.copy != "" || v.Size == 0) && f.now.has(held.linked):
		c.Take, c.Content, ok = held.link, safefs.Name(held.copy), true
	case held.copy != "" || v.Kind != changes.Regular || v.Size == 0:
		c.Content, ok = safefs.Name(held.copy), true
	case held.link != "" && f.now.content == v.content:
		// Someone on the host has gone on writing to it, as they would have if it had stayed.
		c.Take, c.New, ok = held.link, held.linked, true
	case twin == nil:
		// It has been moved to a path that is not to change.
		side := in.side(v)
		c.Content, c.InRoot, ok = safefs.Name(side.Name), true, side.In != nil
	}
	if ok && in.placed[f] == nil {
		in.placed[f] = d
	}
	c.Empties = ok && v.Kind == changes.Regular && v.Size == 0 && c.Content == "" && f.now.content != v.content
	return ok
}

// maxCopies bounds the files that are copied although they could be moved, which is four times as quick.
const maxCopies = 1000

// copies says whether a copy of a kept inode will do as well as the inode. That then
// stays in the store, where the version outlasts whatever the host does to the file next.
func (in *inverse) copies(v *version, held holdings) bool {
	if in.copied == maxCopies || v.Kind != changes.Regular || v.Size > maxRecopied || v.file.shared || v.UID != in.user() || held.linked.Mode&0o400 == 0 {
		return false
	}
	var names [256]byte
	size, err := unix.Llistxattr(in.path(held.link), names[:])
	return errors.Is(err, unix.ENOTSUP) || err == nil && (size == 0 || string(names[:size]) == "security.selinux\x00")
}

// leaveLost leaves alone each path whose version is lost and, since they
// only make sense together, all the rest of its git directory.
func (in *inverse) leaveLost() {
	repos := map[*repo]bool{}
	for _, d := range in.lost {
		d.changed = false
		if d.repo != nil && !isObject(d.thenPath) {
			repos[d.repo] = true
		}
	}
	for i := range in.found {
		if d := &in.found[i]; repos[d.repo] && !isObject(d.thenPath) {
			d.changed, in.changes[i].Leaves = false, false
		}
	}
	for i := range in.found {
		// Its file goes elsewhere all the same.
		if c := &in.changes[i]; !in.found[i].changed && c.Leaves {
			c.New, c.Route = changes.Entry{}, changes.Route{At: c.At, Leaves: true}
		}
	}
}
