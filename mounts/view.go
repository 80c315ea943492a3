package mounts

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"

	"agent-supervisor/internal/tree"
)

// table is a mount table.
type table struct {
	byID     map[int]*mountinfo.Info
	children map[int][]*mountinfo.Info // under noParent, those whose parent is out of sight
}

const noParent = -1

func newTable(mounts []*mountinfo.Info) table {
	t := table{make(map[int]*mountinfo.Info, len(mounts)), map[int][]*mountinfo.Info{}}
	for _, m := range mounts {
		t.byID[m.ID] = m
	}
	for _, m := range mounts {
		parent := m.Parent
		if parent == m.ID || t.byID[parent] == nil {
			parent = noParent
		}
		t.children[parent] = append(t.children[parent], m)
	}
	return t
}

// at returns the mount that a lookup of path ends in.
func (t table) at(path string) *mountinfo.Info {
	// In a chroot, the table lacks the mount that holds the root.
	current := &mountinfo.Info{ID: noParent, Root: "/", Mountpoint: "/"}
	for {
		var first *mountinfo.Info
		for _, m := range t.children[current.ID] {
			if tree.Within(m.Mountpoint, path) && (first == nil || len(m.Mountpoint) <= len(first.Mountpoint)) {
				first = m
			}
		}
		if first == nil {
			return current
		}
		current = first
	}
}

// below lists the mounts that can be seen strictly below path.
func (t table) below(path string) []*mountinfo.Info {
	var found []*mountinfo.Info
	for _, m := range t.byID {
		if m.Mountpoint != path && tree.Within(path, m.Mountpoint) && t.at(m.Mountpoint) == m {
			found = append(found, m)
		}
	}
	return found
}

// location names a file by its file system, which is the same through every mount.
type location struct {
	major, minor int
	path         string
}

func (t table) locate(path string) location {
	m := t.at(path)
	rel, _ := tree.Rel(m.Mountpoint, path)
	return location{m.Major, m.Minor, tree.Join(m.Root, rel)}
}

func (l location) rel(inner location) (string, bool) {
	if l.major != inner.major || l.minor != inner.minor {
		return "", false
	}
	return tree.Rel(l.path, inner.path)
}

// within is tree.Within, seeing through second mounts.
func (t table) within(dir, path string) bool {
	_, ok := t.locate(dir).rel(t.locate(path))
	return ok || tree.Within(dir, path)
}

// window is one mount of the unit: a bind, or a host mount that came with one.
type window struct {
	bind           *Bind
	source, target string
	root           location
	fsType         string
	// blind marks a host mount below an overlay, which does not show it.
	blind bool
}

// view maps between the host's paths and the unit's. One file of the host can
// show in several places: through two binds, or through the host's own.
type view struct {
	host    table
	windows []*window // by bind, parents first
}

func newView(binds []Bind) (view, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return view{}, fmt.Errorf("read the host's mount table: %w", err)
	}
	v := view{host: newTable(mounts)}
	for i := range binds {
		b := &binds[i]
		sources := []string{b.Source}
		for _, m := range v.host.below(b.Source) {
			sources = append(sources, m.Mountpoint)
		}
		slices.Sort(sources)
		for _, source := range sources {
			rel, _ := tree.Rel(b.Source, source)
			v.windows = append(v.windows, &window{
				bind: b, source: source, target: tree.Join(b.Target, rel), root: v.host.locate(source),
				fsType: v.host.at(source).FSType, blind: b.Overlay != nil && rel != "",
			})
		}
	}
	return v, nil
}

// at returns the window that shows a path of the unit, if any, and the rest of the path.
func (v view) at(path string) (*window, string) {
	for _, w := range slices.Backward(v.windows) {
		if rel, ok := tree.Rel(w.target, path); ok {
			return w, rel
		}
	}
	return nil, ""
}

// place is where the unit sees something of the host.
type place struct {
	*window
	rel string
}

func (p place) unit() string { return tree.Join(p.target, p.rel) }
func (p place) host() string { return tree.Join(p.source, p.rel) }

// places lists where the unit sees a host path and, with contents, any part of
// what lies below it.
func (v view) places(path string, contents bool) []place {
	locations := []location{v.host.locate(path)}
	if contents {
		for _, m := range v.host.below(path) {
			locations = append(locations, v.host.locate(m.Mountpoint))
		}
	}
	var places []place
	for _, l := range locations {
		for _, w := range v.windows {
			rel, ok := w.root.rel(l)
			if !ok && contents {
				_, ok = l.rel(w.root)
				rel = ""
			}
			if !ok || w.blind {
				continue
			}
			if top, _ := v.at(tree.Join(w.target, rel)); top == w {
				places = append(places, place{w, rel})
			}
		}
	}
	return places
}

// writable says whether some bind lets the unit change a host path.
func (v view) writable(path string) bool {
	return slices.ContainsFunc(v.places(path, false), func(p place) bool { return p.bind.Writable })
}

// exposed is writable, for changes that reach the host at once.
func (v view) exposed(path string) bool {
	return slices.ContainsFunc(v.places(path, false), func(p place) bool { return p.bind.Writable && p.bind.Overlay == nil })
}
