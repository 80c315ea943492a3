package stage

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// view reads an overlay as the unit saw it, from its two layers and with no mount.
type view struct {
	upper, lower *safefs.Dir
	trusted      bool
}

// node is a name in a view, with its path in each layer that it draws on. A
// directory that the unit renamed has different paths in the two.
type node struct {
	changes.Entry
	upper, lower string
}

var rootNode = node{Entry: changes.Entry{Kind: changes.Directory}, upper: ".", lower: "."}

func (s *Stage) openView(l layer) (*view, error) {
	upper, err := safefs.OpenDir(s.path(l.upper))
	if err != nil {
		return nil, err
	}
	lower, err := safefs.OpenDir(l.lower)
	if err != nil {
		return nil, errors.Join(err, upper.Close())
	}
	// The unit may have closed its root; that mode is never applied.
	return &view{upper, lower, s.record.Trusted}, unix.Chmod(s.path(l.upper), 0o700)
}

func (v *view) close() {
	v.upper.Close()
	v.lower.Close()
}

func (v *view) child(dir node, name string) (n node, err error) {
	if dir.upper != "" {
		n.upper = path.Join(dir.upper, name)
		if n.Entry, err = changes.Look(v.upper, n.upper); err != nil || n.Bits&unix.S_IFMT == unix.S_IFCHR && n.Stands == 0 {
			return node{}, err
		}
		if n.Kind != changes.Absent {
			return v.complete(dir, n)
		}
	}
	if dir.lower == "" {
		return node{}, nil
	}
	n = node{lower: path.Join(dir.lower, name)}
	n.Entry, err = changes.Look(v.lower, n.lower)
	return n, err
}

// complete lets the owner read a node of the upper layer, for good, and finds
// the lower directory that shows through it.
func (v *view) complete(parent, n node) (node, error) {
	if readable := map[changes.Kind]uint32{changes.Regular: 0o400, changes.Directory: 0o500}[n.Kind]; n.Mode&readable != readable {
		n.Mode |= readable
		err := v.upper.At("chmod", n.upper, func(dir int, base string) error { return unix.Fchmodat(dir, base, n.Mode, 0) })
		if err != nil {
			return n, err
		}
	}
	if n.Kind != changes.Directory {
		return n, nil
	}
	opaque, redirect, err := v.marks(n.upper)
	switch {
	case err != nil || opaque:
		return n, err
	case strings.HasPrefix(redirect, "/"):
		n.lower = redirect[1:]
	case parent.lower == "":
		return n, nil
	case redirect != "":
		n.lower = path.Join(parent.lower, redirect)
	default:
		n.lower = path.Join(parent.lower, path.Base(n.upper))
	}
	below, err := changes.Look(v.lower, n.lower)
	if below.Kind != changes.Directory {
		n.lower = ""
	}
	return n, err
}

// marks reads what the kernel noted on an upper directory: that it hides the
// lower one, or where it was renamed from.
func (v *view) marks(name string) (opaque bool, redirect string, err error) {
	dir, err := v.upper.Read(name)
	if err != nil {
		return false, "", err
	}
	defer dir.Close()
	get := func(attribute string) (string, error) {
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Fgetxattr(int(dir.Fd()), attribute, buffer)
		if errors.Is(err, unix.ENODATA) {
			return "", nil
		} else if err != nil {
			return "", &fs.PathError{Op: "read " + attribute + " of", Path: dir.Name(), Err: err}
		}
		return string(buffer[:n]), nil
	}
	var mark string
	if v.trusted {
		err = caller.Privileged(func() (err error) {
			if mark, err = get("trusted.overlay.opaque"); err == nil {
				redirect, err = get("trusted.overlay.redirect")
			}
			return err
		})
	} else {
		mark, err = get("user.overlay.opaque")
	}
	return mark == "y", redirect, err
}

// names lists a directory's names in either layer, deleted ones included.
func (v *view) names(dir node) (names []string, err error) {
	if dir.upper != "" {
		if names, err = changes.List(v.upper, dir.upper); err != nil {
			return nil, err
		}
	}
	if dir.lower != "" {
		lower, err := changes.List(v.lower, dir.lower)
		if err != nil {
			return nil, err
		}
		names = append(names, lower...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (v *view) find(from node, name string) (n node, err error) {
	n = from
	for part := range strings.SplitSeq(name, "/") {
		switch {
		case part == "." || part == "":
		case n.Kind == changes.Absent:
			return node{}, nil
		case n.Kind != changes.Directory || part == "..":
			return node{}, unix.ENOTDIR
		default:
			if n, err = v.child(n, part); err != nil {
				return node{}, err
			}
		}
	}
	return n, nil
}

// subtree is a directory of a view, as an fs.ReadDirFS.
type subtree struct {
	view *view
	root node
}

func (t subtree) existing(name string) (node, error) {
	n, err := t.view.find(t.root, name)
	if err == nil && n.Kind == changes.Absent {
		err = fs.ErrNotExist
	}
	return n, err
}

func (t subtree) Open(name string) (fs.File, error) {
	n, err := t.existing(name)
	if err != nil {
		return nil, err
	}
	if n.upper != "" {
		return t.view.upper.Open(n.upper)
	}
	return t.view.lower.Open(n.lower)
}

func (t subtree) ReadDir(name string) ([]fs.DirEntry, error) {
	dir, err := t.existing(name)
	if err != nil {
		return nil, err
	}
	names, err := t.view.names(dir)
	if err != nil {
		return nil, err
	}
	var entries []fs.DirEntry
	for _, name := range names {
		n, err := t.view.child(dir, name)
		if err != nil {
			return nil, err
		}
		if n.Kind != changes.Absent {
			entries = append(entries, changes.DirEntry(name, n.Kind))
		}
	}
	return entries, nil
}
