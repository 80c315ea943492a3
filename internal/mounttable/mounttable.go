// Package mounttable answers questions about the mounts of one namespace.
package mounttable

import (
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"agent-supervisor/internal/safefs"
)

// Table is a mount table.
type Table struct {
	ByID     map[int]*mountinfo.Info
	children map[int][]*mountinfo.Info // under noParent, those whose parent is out of sight
}

const noParent = -1

// New indexes the lines of a mountinfo file.
func New(mounts []*mountinfo.Info) Table {
	t := Table{make(map[int]*mountinfo.Info, len(mounts)), map[int][]*mountinfo.Info{}}
	for _, m := range mounts {
		t.ByID[m.ID] = m
	}
	for _, m := range mounts {
		parent := m.Parent
		if parent == m.ID || t.ByID[parent] == nil {
			parent = noParent
		}
		t.children[parent] = append(t.children[parent], m)
	}
	return t
}

// At returns the mount that a lookup of path ends in.
func (t Table) At(path string) *mountinfo.Info {
	// In a chroot, the table lacks the mount that holds the root.
	current := &mountinfo.Info{ID: noParent, Root: "/", Mountpoint: "/"}
	for {
		var first *mountinfo.Info
		for _, m := range t.children[current.ID] {
			if safefs.Within(m.Mountpoint, path) && (first == nil || len(m.Mountpoint) <= len(first.Mountpoint)) {
				first = m
			}
		}
		if first == nil {
			return current
		}
		current = first
	}
}

// Below lists the mounts that can be seen strictly below path.
func (t Table) Below(path string) []*mountinfo.Info {
	var found []*mountinfo.Info
	for _, m := range t.ByID {
		if m.Mountpoint != path && safefs.Within(path, m.Mountpoint) && t.At(m.Mountpoint) == m {
			found = append(found, m)
		}
	}
	return found
}

// HasOption says whether a mount has an option such as "ro".
func HasOption(m *mountinfo.Info, option string) bool {
	return slices.Contains(strings.Split(m.Options, ","), option)
}

// ReadOnly says whether m is read-only, with all that is mounted below it.
func (t Table) ReadOnly(m *mountinfo.Info) bool {
	return HasOption(m, "ro") && !slices.ContainsFunc(t.children[m.ID], func(child *mountinfo.Info) bool { return !t.ReadOnly(child) })
}
