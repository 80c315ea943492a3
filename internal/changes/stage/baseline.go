package stage

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// baseline is the workspace as it was before the unit started.
type baseline struct {
	versioned
	Root []*original `json:"root"`
}

// sealedOff is a directory of the baseline that was not entered: git's, or our own state.
const sealedOff changes.Kind = "off"

type original struct {
	Name safefs.Name `json:"name"`
	changes.Entry
	Children []*original `json:"children,omitempty"`
}

type baselineReader struct {
	workspace, stateDir string
	workTrees           []string
}

// survey returns the baseline, and the directories that hold a ".git".
func survey(workspace, stateDir string) (baseline, []string, error) {
	root, err := safefs.OpenDir(workspace)
	if err != nil {
		return baseline{}, nil, err
	}
	defer root.Close()
	s := baselineReader{workspace: workspace, stateDir: stateDir}
	top := &original{}
	err = s.enter(root, ".", top)
	return baseline{current, top.Children}, s.workTrees, err
}

// enter fills in the children of a directory. One that cannot be read has
// none, so that whatever apply finds there is a conflict.
func (s *baselineReader) enter(above *safefs.Dir, rel string, parent *original) error {
	dir, err := above.Sub(path.Base(rel))
	if err != nil {
		return unlessUnreachable(err)
	}
	defer dir.Close()
	names, err := changes.List(dir, ".")
	if err != nil {
		return unlessUnreachable(err)
	}
	if rel != "." && looksLikeGit(func(name string) bool { return slices.Contains(names, name) }) {
		parent.Kind = sealedOff
		return nil
	}
	for _, name := range names {
		found, err := changes.Look(dir, name)
		if err != nil {
			return unlessUnreachable(err)
		}
		if found.Kind == changes.Absent {
			continue
		}
		child := &original{Name: safefs.Name(name), Entry: found}
		parent.Children = append(parent.Children, child)
		if name == ".git" {
			s.workTrees = append(s.workTrees, rel)
		}
		if found.Kind != changes.Directory {
			continue
		}
		if below := path.Join(rel, name); isDotGit(name) || len(below) > maxPath || safefs.Join(s.workspace, below) == s.stateDir {
			child.Kind = sealedOff
		} else if err := s.enter(dir, below, child); err != nil {
			return err
		}
	}
	return nil
}

func unlessUnreachable(err error) error {
	if safefs.Gone(err) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// isDotGit ignores case, as some file systems do.
func isDotGit(name string) bool { return strings.EqualFold(name, ".git") }

// looksLikeGit is git's own test for a git directory, whatever its name.
func looksLikeGit(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
