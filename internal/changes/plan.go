package changes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/internal/text"
)

// Change takes one path from the state that it should have to a new one.
type Change struct {
	Path safefs.Name `json:"path"`
	Old  Entry       `json:"old,omitzero"`
	New  Entry       `json:"new,omitzero"`
	// Content is where the source holds the bytes of a new file.
	Content safefs.Name `json:"content,omitempty"`
	// Twin is a path that the new file is a hard link to.
	Twin safefs.Name `json:"twin,omitempty"`

	Route `json:"-"`
}

// Route is for a change that moves files, and does not only replace them. A file that is
// kept, moved or taken is the very inode, and Content, if there is any, is written into it.
type Route struct {
	// At is what the path is called until the directories above it have moved.
	At string
	// Vacant says that the path's directory is yet to be made, where At now leads elsewhere.
	Vacant bool
	// Leaves says that what is there moves, to the change whose From is this one's At.
	Leaves bool
	From   string
	// Take is a file of the source, which moves out of it. Ready says that it needs nothing more.
	Take  string
	Ready bool
	// Stays says that the file which is there is kept.
	Stays bool
	// InRoot says that Content is a path of the root, and not of the source.
	InRoot bool
	// Empties says that the new file has no bytes, and so needs no Content.
	Empties bool
	// Conflict is one that only the maker of the list can see.
	Conflict string
}

// KeepsDir is true of a read-only directory that stays as it is, but that must be opened for a while.
func (c Change) KeepsDir() bool {
	return c.Old.Kind == Directory && c.Old.Alike(c.New) && !c.Leaves && c.From == ""
}

// task is a change, set against the files as they are now.
type task struct {
	Change
	have Entry
	// done says that there is nothing to write.
	done bool
	// blocked marks a conflict that force does not settle.
	blocked bool
}

// Site is where changes go, and where their content comes from.
type Site struct {
	Root, Source *safefs.Dir
	// Workspace is the directory from which paths are shown.
	Workspace string
	// Temporary is the name under which a file is prepared.
	Temporary string
	// Resuming says that an earlier attempt may have left paths between two states.
	Resuming bool
}

// Close releases the directories.
func (site Site) Close() {
	site.Root.Close()
	site.Source.Close()
}

// Show names a path for the user: from the workspace if it lies there, and else in full.
func (site Site) Show(name string) string {
	full := site.Root.Path(name)
	if rel, ok := safefs.Rel(site.Workspace, full); ok {
		return cmp.Or(rel, ".")
	}
	return full
}

// Plan compares changes with the files. Making one writes nothing.
type Plan struct {
	Site
	tasks []task
	// now has the tasks by At, and later by Path.
	now, later map[string]*task
}

// Plan takes changes that have each directory before what is in it.
func (site Site) Plan(changes []Change) (*Plan, error) {
	p := &Plan{Site: site, tasks: make([]task, len(changes)), now: map[string]*task{}, later: map[string]*task{}}
	for i, c := range changes {
		t := &p.tasks[i]
		t.Change, t.At = c, cmp.Or(c.At, string(c.Path))
		if !t.Vacant {
			p.now[t.At] = t
		}
		if t.New.Kind != Absent {
			p.later[string(t.Path)] = t
		}
	}
	// A directory can only go if what is in it does, so that is judged first.
	for i := range slices.Backward(p.tasks) {
		if err := p.judge(&p.tasks[i]); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Plan) judge(t *task) (err error) {
	if !t.Vacant {
		t.have, err = Look(p.Root, t.At)
	}
	if errors.Is(err, fs.ErrPermission) && p.opens(t.At) {
		t.have, err = t.Old, nil // The writer looks again, once it has opened the directory.
	}
	if err != nil {
		return err
	}
	if t.Content != "" {
		if kept, err := Look(p.holder(t.Change), string(t.Content)); err != nil || kept.Kind != Regular || kept.Size != t.New.Size {
			return fmt.Errorf("the copy of %q is damaged, as after a power cut; what remains is in %s", t.Path, p.Source.Path("."))
		}
	}
	old := t.have.Still(t.Old, func() (string, error) { return Digest(p.Root, t.At) })
	// Where details are known, a file with the right content may still need its times.
	settled := !old || t.Conflict != "" || t.New.Bits == 0 || t.KeepsDir()
	if t.done = settled && !t.Leaves && t.From == "" && p.holds(t.At, t.have, t.Change); t.done {
		t.Conflict = ""
		return nil
	}
	switch between := (t.Old.Kind == Directory) != (t.New.Kind == Directory) && t.have.Kind == Absent; {
	case old:
	case t.have.Kind == Special:
		t.Conflict, t.blocked = "is now a socket, FIFO or device", true
		return nil
	case p.Resuming && (between || t.have.Kind == Directory && (t.Old.Kind == Directory || t.New.Kind == Directory)):
	case t.have.Kind == Absent:
		t.Conflict = "was deleted on the host"
	case t.Old.Kind == Absent:
		t.Conflict = "was also created on the host"
	default:
		t.Conflict = "was also changed on the host"
	}
	t.Leaves = t.Leaves && t.have.Kind == t.Old.Kind
	if t.Stays && t.have.Kind != t.New.Kind {
		t.Stays, t.done = false, t.Content == "" && !t.Empties
	}
	if t.have.Kind == Directory && !t.Leaves && (t.New.Kind != Directory || t.From != "") {
		return p.judgeEmptied(t)
	}
	if t.have.Kind == Absent && t.New.Kind != Absent {
		return p.judgeParent(t)
	}
	return nil
}

// holder is the directory that has a change's content.
func (p *Plan) holder(c Change) *safefs.Dir {
	if c.InRoot {
		return p.Root
	}
	return p.Source
}

// opens says whether the plan has a closed directory above a path.
func (p *Plan) opens(name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if t := p.now[dir]; t != nil && t.Old.Kind == Directory && t.Old.Mode&0o700 != 0o700 {
			return true
		}
	}
	return false
}

// holds says whether the file at name has a change's new state.
func (p *Plan) holds(name string, have Entry, c Change) bool {
	if !have.Alike(c.New) || have.Kind != Regular {
		return have.Alike(c.New)
	}
	content := cmp.Or(string(c.Content), c.Take)
	if content == "" {
		return have.Size == 0 || have.Modified == c.New.Modified
	}
	there, err := Digest(p.Root, name)
	wanted, wantedErr := Digest(p.holder(c), content)
	return err == nil && wantedErr == nil && there == wanted
}

// judgeEmptied looks for what the host has added to a directory that is to go.
// Force then leaves the directory, if nothing is to take its place.
func (p *Plan) judgeEmptied(t *task) error {
	names, err := List(p.Root, t.At)
	if errors.Is(err, fs.ErrPermission) {
		return nil // The kernel refuses to remove it, unless it is empty.
	} else if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if inner := p.taskOf(t.At, name, names); name != p.Temporary && (inner == nil || inner.done || inner.New.Kind != Absent) {
			t.Conflict = fmt.Sprintf("holds %q, from the host", name)
			t.blocked = t.New.Kind != Absent
			if !t.blocked {
				t.New, t.done = t.have, true
			}
			break
		}
	}
	return nil
}

// taskOf finds the task for an entry, given all the directory's names in order. A file system that
// ignores case may list a file by another name than it was made with.
func (p *Plan) taskOf(dir, name string, names []string) *task {
	if t := p.now[path.Join(dir, name)]; t != nil {
		return t
	}
	for at, t := range p.now {
		if t.have.Kind == Absent || path.Dir(at) != dir || !spelling.Alike(path.Base(at), name) {
			continue
		}
		if _, listed := slices.BinarySearch(names, path.Base(at)); !listed {
			return t
		}
	}
	return nil
}

// judgeParent makes sure that a new path has a real directory to go into.
func (p *Plan) judgeParent(t *task) error {
	for dir, at := path.Dir(string(t.Path)), path.Dir(t.At); dir != "."; dir, at = path.Dir(dir), path.Dir(at) {
		if planned := p.later[dir]; planned != nil && planned.New.Kind == Directory {
			return nil
		}
		have, err := Look(p.Root, at)
		if errors.Is(err, fs.ErrPermission) && p.opens(at) {
			return nil
		} else if err != nil || have.Kind == Directory {
			return err
		}
		t.Conflict = fmt.Sprintf("is in %q, which was deleted on the host", p.Show(at))
		if have.Kind != Absent {
			t.Conflict, t.blocked = fmt.Sprintf("is in %q, which is no longer a directory", p.Show(at)), true
			return nil
		}
	}
	return nil
}

// Refusal is the error for the conflicts that stand in the way, or nil. What names the list of changes.
func (p *Plan) Refusal(what string, force bool) error {
	var lines []string
	remedy := "undo the host's changes, or use --force, which keeps a copy of them"
	for _, t := range p.tasks {
		if t.blocked || t.Conflict != "" && !force {
			lines = append(lines, text.Line(p.Show(t.At))+" "+t.Conflict)
		}
		if t.blocked {
			remedy = "move away what stands in the way, and try again"
		}
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("%s conflicts with the workspace, so nothing was written:\n  %s\n%s", what, strings.Join(Abridge(lines), "\n  "), remedy)
}

// maxListed is how many paths of one sort a message names.
const maxListed = 10

// Abridge cuts a list short for a message.
func Abridge(items []string) []string {
	if len(items) <= maxListed {
		return items
	}
	return append(items[:maxListed:maxListed], fmt.Sprintf("and %d more", len(items)-maxListed))
}

// Turn waits until no other command writes changes, since each would miss the
// conflicts that the other makes. Closing the file ends the turn.
func Turn(stateDir string) (*os.File, error) {
	// NFS gives an exclusive lock only on a file that is open for writing.
	turn, err := os.OpenFile(filepath.Join(stateDir, "apply.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := safefs.LockFile(turn, safefs.Exclusive); err != nil {
		return nil, errors.Join(err, turn.Close())
	}
	return turn, nil
}
