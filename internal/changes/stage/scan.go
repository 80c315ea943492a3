package stage

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"

	"agent-supervisor/internal/safefs"
)

// pathChange takes one path from its state before the run to the one that the unit left.
type pathChange struct {
	Path safefs.Name `json:"path"`
	Old  entry       `json:"old,omitzero"`
	New  entry       `json:"new,omitzero"`
	// Content is where the stage holds a new file.
	Content safefs.Name `json:"content,omitempty"`
	// Twin is a path that the new file is a hard link to.
	Twin safefs.Name `json:"twin,omitempty"`
}

// unchangedDir is true of a read-only directory that stays as it is, but that apply
// must open for a while.
func (c pathChange) unchangedDir() bool { return c.Old.Kind == directory && c.Old.alike(c.New) }

// scanner compares a view with the baseline.
type scanner struct {
	*view
	rules   rules
	stage   *safefs.Dir
	changes []pathChange
	omitted []omission
	// twins holds the first name of each inode with several, or one that did not change.
	twins  map[uint64]safefs.Name
	copies int
}

func (s *scanner) scan(before baseline) error {
	s.rules.bareRoot = s.isGit(rootNode)
	if _, err := s.children(".", before.Root, rootNode); err != nil {
		return err
	}
	for i := range s.changes {
		c := &s.changes[i]
		if c.New.links > 1 && s.twins[c.New.Inode] == "" {
			s.twins[c.New.Inode] = c.Path
		}
		if twin := s.twins[c.New.Inode]; c.New.links > 1 && twin != c.Path {
			c.Twin = twin
		}
		c.New = entry{Kind: c.New.Kind, Mode: c.New.Mode, Size: c.New.Size, Target: c.New.Target}
	}
	return nil
}

// children visits what may differ below rel. It reports whether anything of
// the baseline must stay there though the unit does not have it.
func (s *scanner) children(rel string, before []*original, dir node) (stays bool, err error) {
	originals := map[string]*original{}
	for _, o := range before {
		originals[string(o.Name)] = o
	}
	var names []string
	if dir.lower == rel {
		// The workspace shows through here, so only the upper layer can differ.
		names, err = s.names(node{upper: dir.upper})
	} else {
		if dir.Kind == directory {
			names, err = s.names(dir)
		}
		names = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(names, maps.Keys(originals)))))
	}
	if err != nil {
		return true, err
	}
	for _, name := range names {
		old := originals[name]
		if old == nil {
			old = &original{}
		}
		kept, err := s.visit(path.Join(rel, name), old, dir)
		if errors.Is(err, fs.ErrPermission) {
			kept, err = s.omit(path.Join(rel, name), old, isUnreadable), nil
		}
		if err != nil {
			return true, err
		}
		stays = stays || kept
	}
	return stays, nil
}

// visit records the changes at and below rel, parents first.
func (s *scanner) visit(rel string, old *original, parent node) (stays bool, err error) {
	if len(rel) > maxPath {
		return s.omit(rel, old, isTooLong), nil
	}
	var n node
	if parent.Kind == directory {
		if n, err = s.child(parent, path.Base(rel)); err != nil {
			return true, err
		}
	}
	inPlace := n.lower == rel
	if n.Kind == absent && old.Kind == absent || inPlace && (n.upper == "" || old.Kind == sealedOff || isDotGit(path.Base(rel))) {
		return false, nil
	}
	c := pathChange{Path: safefs.Name(rel), Old: old.entry, New: n.entry}
	if n.upper == "" {
		c.New.links = 0 // inodes are only compared within the upper layer
	}
	if reason := s.rules.bar(c, n, s.isGit(n)); reason != "" {
		return s.omit(rel, old, reason), nil
	}
	if n.Kind == regular {
		c.Content, err = s.content(n)
	}
	if err != nil || s.unchanged(&c) {
		return false, err
	}
	mark := len(s.changes)
	s.changes = append(s.changes, c)
	if old.Kind != directory && n.Kind != directory {
		return false, nil
	}
	stays, err = s.children(rel, old.Children, n)
	switch {
	case err != nil:
		s.changes = s.changes[:mark]
	case stays && n.Kind != directory:
		s.changes[mark].New, s.changes[mark].Content = old.entry, ""
		if n.Kind != absent {
			s.omit(rel, old, isOccupied)
		}
	}
	if err == nil && s.changes[mark].unchangedDir() && (old.Mode&0o300 == 0o300 || len(s.changes) == mark+1) {
		s.changes = slices.Delete(s.changes, mark, mark+1)
	}
	return stays, err
}

func (s *scanner) omit(rel string, old *original, reason reason) (stays bool) {
	s.omitted = append(s.omitted, omission{safefs.Name(rel), reason})
	return old.Kind != absent
}

func (s *scanner) isGit(n node) bool {
	return n.Kind == directory && looksLikeGit(func(name string) bool {
		found, err := s.child(n, name)
		return err == nil && found.Kind != absent
	})
}

// content says where the stage holds a file. The files of a renamed directory
// are still only in the workspace, and are copied.
func (s *scanner) content(n node) (safefs.Name, error) {
	if n.upper != "" {
		return safefs.Name("upper/" + n.upper), nil
	}
	s.copies++
	name := movedDir + "/" + strconv.Itoa(s.copies)
	return safefs.Name(name), copyFile(s.lower, n.lower, s.stage, name, 0o600)
}

// unchanged is true of a file or link that the unit only touched. It also
// notes the digest of the old file, while the workspace still has that.
func (s *scanner) unchanged(c *pathChange) bool {
	if c.Old.Kind != regular {
		return c.Old.Kind == symlink && c.Old.alike(c.New)
	}
	sum, err := digest(s.lower, string(c.Path))
	if now, lookErr := look(s.lower, string(c.Path)); err != nil || lookErr != nil || !now.untouched(c.Old) {
		return false
	}
	c.Old.Digest = sum
	if !c.Old.alike(c.New) {
		return false
	}
	if staged, err := digest(s.stage, string(c.Content)); err != nil || staged != sum {
		return false
	}
	if c.New.links > 1 && s.twins[c.New.Inode] == "" {
		s.twins[c.New.Inode] = c.Path
	}
	return true
}
