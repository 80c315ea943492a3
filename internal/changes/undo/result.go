package undo

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// Result says what an undo did, or would do. Its text is the unit's, and is not yet safe to show.
type Result struct {
	// Step is the number of the one that the files are now at.
	Step int
	// Files lists those outside git directories, and Repos the git directories that change.
	Files []File
	Repos []string
	Notes []string
	// Replaced is the directory with copies of the host's versions, if Force overrode any.
	Replaced string
	// Begun says that writing has, even if it has then failed.
	Begun bool
}

// Describe says what goes back, and to when. It is safe for a terminal.
func (r Result) Describe() string {
	var parts []string
	files := len(slices.DeleteFunc(slices.Clone(r.Files), func(f File) bool { return f.Type == string(changes.Directory) }))
	if files > 0 {
		parts = append(parts, text.Count(files, "file"))
	}
	if dirs := len(r.Files) - files; dirs == 1 {
		parts = append(parts, "1 directory")
	} else if dirs > 1 {
		parts = append(parts, fmt.Sprint(dirs, " directories"))
	}
	for _, repo := range changes.Abridge(r.Repos) {
		parts = append(parts, "the repository in "+text.Line(repo))
	}
	when := "as at the unit's start"
	if r.Step > 0 {
		when = fmt.Sprint("as after step ", r.Step)
	}
	return strings.Join(append(parts, when), ", ")
}

// File is one path that a step or an undo changes.
type File struct {
	Status changes.Status
	// Path and From start at the workspace, unless they lie outside.
	Path, From string
	// Type is as for a changes.Item.
	Type string
}

// reportLost returns a note for the files that stay as they are. Unless git ignores them all, that takes force.
func (in *inverse) reportLost(force bool) (notes []string, err error) {
	ignored, matters := in.ignored(in.host), false
	for _, d := range in.lost {
		notes = append(notes, text.Line(in.show(d.thenPath))+" stays as it is: that version of it was too large to keep, or has given way to later ones")
		matters = matters || d.repo != nil || !d.then.content.own || !ignored.Ignored(d.thenPath)
	}
	notes = changes.Abridge(notes)
	if matters && !force {
		return nil, fmt.Errorf("not every file can go back, so nothing was written:\n  %s\nuse --force to undo the rest, or name the paths to undo", strings.Join(notes, "\n  "))
	}
	return notes, nil
}

func (in *inverse) describe(plan *changes.Plan) (files []File, repos []string) {
	inRepo := map[string]*repo{}
	for _, d := range in.found {
		if d.repo != nil {
			inRepo[in.show(d.thenPath)], inRepo[in.show(d.nowPath)] = d.repo, d.repo
		}
	}
	for _, item := range plan.Items() {
		if r := inRepo[item.Path]; r == nil {
			files = append(files, File{item.Status, item.Path, item.From, item.Type})
		} else if name := in.show(r.path); !slices.Contains(repos, name) {
			repos = append(repos, name)
		}
	}
	return files, repos
}

// blameOthers adds to an error about conflicts the units whose changes those may be.
func (s *store) blameOthers(conflicts error) error {
	if conflicts == nil {
		return nil
	}
	units, _ := state.Dir(s.stateDir()).Units() // The readable ones are still worth naming.
	var others []string
	for _, unit := range slices.Backward(units) {
		if other := Find(unit); other != nil && unit.ID != s.unit.ID && unit.Workspace == s.unit.Workspace && !other.Restored && other.Until.Add(-other.Age).After(s.unit.Started) {
			others = append(others, unit.ID)
		}
	}
	if others == nil {
		return conflicts
	}
	return fmt.Errorf("%w\nother units have worked there since, and can be undone first: %s", conflicts, strings.Join(changes.Abridge(others), ", "))
}
