package stage

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// scanner compares a view with the baseline.
type scanner struct {
	*view
	rules   rules
	stage   *safefs.Dir
	found   []changes.Change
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
	for i := range s.found {
		c := &s.found[i]
		if c.New.Links > 1 && s.twins[c.New.Inode] == "" {
			s.twins[c.New.Inode] = c.Path
		}
		if twin := s.twins[c.New.Inode]; c.New.Links > 1 && twin != c.Path {
			c.Twin = twin
		}
		c.New = changes.Entry{Kind: c.New.Kind, Mode: c.New.Mode, Size: c.New.Size, Target: c.New.Target}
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
		if dir.Kind == changes.Directory {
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
	if parent.Kind == changes.Directory {
		if n, err = s.child(parent, path.Base(rel)); err != nil {
			return true, err
		}
	}
	inPlace := n.lower == rel
	if n.Kind == changes.Absent && old.Kind == changes.Absent || inPlace && (n.upper == "" || old.Kind == sealedOff || isDotGit(path.Base(rel))) {
		return false, nil
	}
	c := changes.Change{Path: safefs.Name(rel), Old: old.Entry, New: n.Entry}
	if n.upper == "" {
		c.New.Links = 0 // inodes are only compared within the upper layer
	}
	if weakens(c) && s.rules.holdsProtected(rel, old) {
		s.omit(rel, old, isProtected)
		c.New.Mode = old.Mode
	}
	if reason := s.rules.bar(c, n, s.isGit(n)); reason != "" {
		return s.omit(rel, old, reason), nil
	}
	if n.Kind == changes.Regular {
		c.Content, err = s.content(n)
	}
	if err != nil || s.unchanged(&c) {
		return false, err
	}
	mark := len(s.found)
	s.found = append(s.found, c)
	if old.Kind != changes.Directory && n.Kind != changes.Directory {
		return false, nil
	}
	stays, err = s.children(rel, old.Children, n)
	switch {
	case err != nil:
		s.found = s.found[:mark]
	case stays && n.Kind != changes.Directory:
		s.found[mark].New, s.found[mark].Content = old.Entry, ""
		if n.Kind != changes.Absent {
			s.omit(rel, old, isOccupied)
		}
	}
	if err == nil && s.found[mark].KeepsDir() && (old.Mode&0o300 == 0o300 || len(s.found) == mark+1) {
		s.found = slices.Delete(s.found, mark, mark+1)
	}
	return stays, err
}

func (s *scanner) omit(rel string, old *original, reason reason) (stays bool) {
	s.omitted = append(s.omitted, omission{safefs.Name(rel), reason})
	return old.Kind != changes.Absent
}

func (s *scanner) isGit(n node) bool {
	return n.Kind == changes.Directory && looksLikeGit(func(name string) bool {
		found, err := s.child(n, name)
		return err == nil && found.Kind != changes.Absent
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
	return safefs.Name(name), changes.CopyFile(s.lower, n.lower, s.stage, name, 0o600)
}

// unchanged is true of a file or link that the unit only touched. It also
// notes the digest of the old file, while the workspace still has that.
func (s *scanner) unchanged(c *changes.Change) bool {
	if c.Old.Kind != changes.Regular {
		return c.Old.Kind == changes.Symlink && c.Old.Alike(c.New)
	}
	sum, err := changes.Digest(s.lower, string(c.Path))
	if now, lookErr := changes.Look(s.lower, string(c.Path)); err != nil || lookErr != nil || !now.Untouched(c.Old) {
		return false
	}
	c.Old.Digest = sum
	if !c.Old.Alike(c.New) {
		return false
	}
	if staged, err := changes.Digest(s.stage, string(c.Content)); err != nil || staged != sum {
		return false
	}
	if c.New.Links > 1 && s.twins[c.New.Inode] == "" {
		s.twins[c.New.Inode] = c.Path
	}
	return true
}
