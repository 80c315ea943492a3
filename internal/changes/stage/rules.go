package stage

import (
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
)

// maxPath leaves room for one more name within the kernel's limit.
const maxPath = 3800

// reason says why a change of the unit's is never applied.
type reason string

// The reasons.
const (
	isProtected  reason = "protected"
	isGitDir     reason = "git directory"
	isSpecial    reason = "socket, FIFO or device"
	isUnreadable reason = "unreadable"
	isTooLong    reason = "path too long"
	isOccupied   reason = "holds something that stays"
)

// omission is a change that is left out, with all below it.
type omission struct {
	Path   safefs.Name `json:"path"`
	Reason reason      `json:"reason"`
}

// rules decide which changes may reach the workspace.
type rules struct {
	protects            func(rel string) bool
	protect             pattern.Cursor
	workspace, stateDir string
	// unprotected lists the host paths that the operator has unprotected.
	unprotected []string
	// bareRoot says that the unit's workspace is itself a git directory.
	bareRoot bool
}

// bar returns the reason to leave out a change to what n is, or "".
func (r rules) bar(c changes.Change, n node, isGit bool) reason {
	rel := string(c.Path)
	gitFiles := []string{"HEAD", "commondir", "config", "hooks", "objects", "packed-refs", "refs"}
	switch {
	case safefs.Within(r.stateDir, safefs.Join(r.workspace, rel)):
		return isProtected
	case isGit || c.Old.Kind == sealedOff || isDotGit(path.Base(rel)) || r.bareRoot && slices.Contains(gitFiles, rel):
		return isGitDir
	case c.KeepsDir() && n.lower == rel:
		return "" // no change in itself; what is below is judged one by one
	case c.Old.Kind == changes.Absent && n.Kind == changes.Directory && n.lower == "" && r.leadsToUnprotected(rel):
		return "" // likewise
	case r.protects(rel):
		return isProtected
	case n.lower != "" && (r.protects(n.lower) || safefs.Within(r.stateDir, safefs.Join(r.workspace, n.lower))):
		return isProtected
	case n.Kind == changes.Symlink && r.leadsToProtected(rel):
		return isProtected
	case n.Kind == changes.Special || c.Old.Kind == changes.Special:
		return isSpecial
	}
	return ""
}

func (r rules) leadsToUnprotected(rel string) bool {
	return slices.ContainsFunc(r.unprotected, func(path string) bool { return safefs.Within(safefs.Join(r.workspace, rel), path) })
}

// weakens says whether a directory's new mode lets others write in it, or keeps its owner out.
func weakens(c changes.Change) bool {
	gained, lost := c.New.Mode&^c.Old.Mode, c.Old.Mode&^c.New.Mode
	return c.Old.Kind == changes.Directory && c.New.Kind == changes.Directory && (gained&0o022 != 0 || lost&0o700 != 0)
}

// holdsProtected says whether a directory had a protected path below it.
func (r rules) holdsProtected(rel string, dir *original) bool {
	return slices.ContainsFunc(dir.Children, func(child *original) bool {
		name := path.Join(rel, string(child.Name))
		return r.protects(name) || r.holdsProtected(name, child)
	})
}

// leadsToProtected is true where a link would supply a protected path, as one
// at .github does .github/workflows.
func (r rules) leadsToProtected(rel string) bool {
	cursor := r.protect
	names := strings.Split(rel, "/")
	for _, name := range names[:len(names)-1] {
		cursor = cursor.Step(name)
	}
	return cursor.Follow(names[len(names)-1]).Live()
}
