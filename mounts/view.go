package mounts

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"

	"agent-supervisor/internal/mounttable"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
)

// location names a file by its file system, which is the same through every mount.
type location struct {
	major, minor int
	path         string
}

func (v view) locate(path string) location {
	m := v.host.At(path)
	rel, _ := safefs.Rel(m.Mountpoint, path)
	return location{m.Major, m.Minor, safefs.Join(m.Root, rel)}
}

func (l location) rel(inner location) (string, bool) {
	if l.major != inner.major || l.minor != inner.minor {
		return "", false
	}
	return safefs.Rel(l.path, inner.path)
}

// within is safefs.Within, seeing through second mounts.
func (v view) within(dir, path string) bool {
	_, ok := v.locate(dir).rel(v.locate(path))
	return ok || safefs.Within(dir, path)
}

// mount is one mount of the unit: a bind, or a host mount that came with one.
type mount struct {
	bind           *bind
	source, target string
	root           location
	fsType         string
	form           spelling.Form
	// blind marks a host mount below an overlay, which does not show it.
	blind bool
}

// view maps between the host's paths and the unit's. One file of the host can
// show in several places: through two binds, or through the host's own.
type view struct {
	host   mounttable.Table
	mounts []*mount // by bind, parents first
}

func newView(binds []bind) (view, error) {
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return view{}, fmt.Errorf("read the host's mount table: %w", err)
	}
	v := view{host: mounttable.New(table)}
	for i := range binds {
		b := &binds[i]
		sources := []string{b.Source}
		for _, m := range v.host.Below(b.Source) {
			sources = append(sources, m.Mountpoint)
		}
		slices.Sort(sources)
		for _, source := range sources {
			rel, _ := safefs.Rel(b.Source, source)
			w := &mount{
				bind: b, source: source, target: safefs.Join(b.Target, rel), root: v.locate(source),
				fsType: v.host.At(source).FSType, blind: b.Staged && rel != "",
			}
			// A directory that is marked to fold case is only looked for where the user works.
			if !spelling.IsExactType(w.fsType) || b.Role != ownBind && rel == "" {
				w.form = spelling.Of(source, w.fsType)
			}
			v.mounts = append(v.mounts, w)
		}
	}
	return v, nil
}

// at returns the mount that shows a path of the unit, if any, and the rest of the path.
func (v view) at(path string) (*mount, string) {
	for _, w := range slices.Backward(v.mounts) {
		if rel, ok := safefs.Rel(w.target, path); ok {
			return w, rel
		}
	}
	return nil, ""
}

// formAt says how names are compared at a host path that the unit is shown.
func (v view) formAt(path string) spelling.Form {
	innermost := &mount{}
	for _, w := range v.mounts {
		if len(w.source) > len(innermost.source) && safefs.Within(w.source, path) {
			innermost = w
		}
	}
	return innermost.form
}

// place is where the unit sees something of the host.
type place struct {
	*mount
	rel string
}

func (p place) unit() string { return safefs.Join(p.target, p.rel) }
func (p place) host() string { return safefs.Join(p.source, p.rel) }

// places lists where the unit sees a host path and, with contents, any part of
// what lies below it.
func (v view) places(path string, contents bool) []place {
	locations := []location{v.locate(path)}
	if contents {
		for _, m := range v.host.Below(path) {
			locations = append(locations, v.locate(m.Mountpoint))
		}
	}
	var places []place
	for _, l := range locations {
		for _, w := range v.mounts {
			rel, ok := w.root.rel(l)
			if !ok && contents {
				_, ok = l.rel(w.root)
				rel = ""
			}
			if !ok || w.blind {
				continue
			}
			if top, _ := v.at(safefs.Join(w.target, rel)); top == w {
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
	return slices.ContainsFunc(v.places(path, false), func(p place) bool { return p.bind.Writable && !p.bind.Staged })
}

// inUnit lists all the places where the unit sees some host paths.
func (v view) inUnit(paths []string) []string {
	var seen []string
	for _, path := range paths {
		for _, at := range v.places(path, false) {
			seen = append(seen, at.unit())
		}
	}
	return seen
}
