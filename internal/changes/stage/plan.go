package stage

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// step is a change, set against the workspace as it is now.
type step struct {
	pathChange
	have entry
	// done says that there is nothing to write.
	done bool
	// conflict says how the host has changed the path too.
	conflict string
	// blocked marks a conflict that force does not settle.
	blocked bool
}

// planner compares a manifest with the workspace, and writes nothing.
type planner struct {
	workspace, stage *safefs.Dir
	temporary        string
	// resuming says that an earlier apply may have left paths between two states.
	resuming bool
	steps    []step
	index    map[string]*step
}

func (s *Stage) plan(m *manifest) (*planner, error) {
	workspace, err := safefs.OpenDir(s.workspace())
	if err != nil {
		return nil, fmt.Errorf("cannot open the unit's workspace: %w; put it back there", err)
	}
	stage, err := safefs.OpenDir(s.path())
	if err != nil {
		workspace.Close()
		return nil, err
	}
	p := &planner{
		workspace: workspace, stage: stage, temporary: s.record.Temporary, resuming: len(s.attempts()) > 0,
		steps: make([]step, len(m.Changes)), index: map[string]*step{},
	}
	for i, c := range m.Changes {
		p.steps[i].pathChange, p.index[string(c.Path)] = c, &p.steps[i]
	}
	// A directory can only go if what is in it does, so that is judged first.
	for i := range slices.Backward(p.steps) {
		if err := p.judge(&p.steps[i]); err != nil {
			p.close()
			return nil, err
		}
	}
	return p, nil
}

func (p *planner) close() {
	p.workspace.Close()
	p.stage.Close()
}

func (p *planner) judge(s *step) (err error) {
	name := string(s.Path)
	if s.have, err = look(p.workspace, name); err != nil {
		return err
	}
	if s.New.Kind == regular {
		if staged, err := look(p.stage, string(s.Content)); err != nil || staged.Kind != regular || staged.Size != s.New.Size {
			return fmt.Errorf("the stage's copy of %q is damaged, as after a power cut; what remains is in %s", name, p.stage.Path("upper"))
		}
	}
	s.done = p.holds(name, s.have, s.pathChange)
	if s.done {
		return nil
	}
	switch between := (s.Old.Kind == directory) != (s.New.Kind == directory) && s.have.Kind == absent; {
	case s.have.Kind == special:
		s.conflict, s.blocked = "is now a socket, FIFO or device", true
		return nil
	case p.isOld(s):
	case p.resuming && (between || s.have.Kind == directory && (s.Old.Kind == directory || s.New.Kind == directory)):
	case s.have.Kind == absent:
		s.conflict = "was deleted on the host"
	case s.Old.Kind == absent:
		s.conflict = "was also created on the host"
	default:
		s.conflict = "was also changed on the host"
	}
	if s.have.Kind == directory && s.New.Kind != directory {
		return p.judgeEmptied(s)
	}
	if s.have.Kind == absent {
		return p.judgeParent(s)
	}
	return nil
}

// holds says whether the workspace has a change's new state at name.
func (p *planner) holds(name string, have entry, c pathChange) bool {
	if !have.alike(c.New) || have.Kind != regular {
		return have.alike(c.New)
	}
	there, err := digest(p.workspace, name)
	staged, stagedErr := digest(p.stage, string(c.Content))
	return err == nil && stagedErr == nil && there == staged
}

func (p *planner) isOld(s *step) bool {
	if s.have.untouched(s.Old) {
		return true
	}
	if !s.have.alike(s.Old) || s.Old.Digest == "" {
		return false
	}
	sum, err := digest(p.workspace, string(s.Path))
	return err == nil && sum == s.Old.Digest
}

// judgeEmptied looks for what the host has added to a directory that is to go.
// Force then leaves the directory, if nothing is to take its place.
func (p *planner) judgeEmptied(s *step) error {
	names, err := list(p.workspace, string(s.Path))
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if inner := p.index[path.Join(string(s.Path), name)]; name != p.temporary && (inner == nil || inner.done) {
			s.conflict = fmt.Sprintf("holds %q, from the host", name)
			s.blocked = s.New.Kind != absent
			if !s.blocked {
				s.New, s.done = s.have, true
			}
			break
		}
	}
	return nil
}

// judgeParent makes sure that a new path has a real directory to go into.
func (p *planner) judgeParent(s *step) error {
	for dir := path.Dir(string(s.Path)); dir != "."; dir = path.Dir(dir) {
		if planned := p.index[dir]; planned != nil && planned.New.Kind == directory {
			return nil
		}
		have, err := look(p.workspace, dir)
		if err != nil || have.Kind == directory {
			return err
		}
		s.conflict = fmt.Sprintf("is in %q, which was deleted on the host", dir)
		if have.Kind != absent {
			s.conflict, s.blocked = fmt.Sprintf("is in %q, which is no longer a directory", dir), true
			return nil
		}
	}
	return nil
}

// refusal is the error for the conflicts that stand in the way, or nil.
func (p *planner) refusal(force bool) error {
	var lines []string
	remedy := "undo the host's changes, or use --force, which keeps a copy of them"
	for _, s := range p.steps {
		if s.blocked || s.conflict != "" && !force {
			lines = append(lines, text.Line(string(s.Path))+" "+s.conflict)
		}
		if s.blocked {
			remedy = "move away what stands in the unit's way, and apply again"
		}
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("the stage conflicts with the workspace, so nothing was written:\n  %s\n%s", strings.Join(abridge(lines), "\n  "), remedy)
}
