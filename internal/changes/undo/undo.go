package undo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// Last stands for the unit's last step.
const Last = -1

// Request says what to undo.
type Request struct {
	// To is the step after which the files were as they are to be. Zero is the start.
	To int
	// Paths are absolute. With none, all goes back.
	Paths []string
	// Force overrides the host's changes, and passes over the files whose versions were not kept.
	Force  bool
	DryRun bool
}

// Undo puts back a unit's files. If it is interrupted, it can be run again.
func Undo(ctx context.Context, unit state.Unit, request Request) (Result, error) {
	if result, err := ask(ctx, unit, call{true, request}); !errors.Is(err, control.ErrNotRunning) {
		return result, err
	}
	s, err := openStore(unit)
	if errors.Is(err, errUnchanged) {
		return Result{}, checkStep(unit, request.To, 0)
	} else if err != nil {
		return Result{}, err
	}
	return s.undo(request, nil)
}

// Undo is for a unit that runs, and that the caller keeps from changing files meanwhile.
func (r *Recorder) Undo(request Request) (Result, error) {
	if !r.begun() {
		return Result{}, checkStep(r.unit, request.To, 0)
	}
	settle := r.flush
	if !request.DryRun {
		settle = func() error { return r.settle(false) }
	}
	if err := settle(); err != nil {
		return Result{}, err
	}
	return r.undo(request, r)
}

func checkStep(unit state.Unit, step, steps int) error {
	if step > steps {
		return fmt.Errorf("unit %s has %s, and no step %d; \"supervisor steps %[1]s\" lists them", unit.ID, text.Count(steps, "step"), step)
	}
	return nil
}

// undo goes on with the log itself, unless it is given the recorder of a running unit.
func (s *store) undo(request Request, r *Recorder) (result Result, err error) {
	turn, err := changes.Turn(s.stateDir())
	if err != nil {
		return result, err
	}
	defer turn.Close()
	p, err := s.newPast()
	if err != nil {
		return result, err
	}
	defer p.close()
	if err := p.load(); err != nil {
		return result, err
	}
	p.host.Remember()
	p.dir.Remember()
	numbered := p.numbered()
	if result.Step = request.To; request.To == Last {
		result.Step = len(numbered) - 1
	}
	if err := checkStep(s.unit, result.Step, len(numbered)-1); err != nil {
		return result, err
	}
	span := &span{past: p, from: numbered[result.Step], to: present}
	span.learnMoved(request.Paths)
	if err := span.checkPaths(request.Paths); err != nil {
		return result, err
	}
	found, added := span.pick(request.Paths)
	in := span.invert(found)
	for _, path := range changes.Abridge(added) {
		in.notes = append(in.notes, text.Line(s.show(path))+" goes back too, since the unit moved one to the other")
	}
	in.noteUnfound()
	plan, err := p.site().Plan(in.list())
	if err != nil {
		return result, err
	}
	lost, lostErr := in.reportLost(request.Force)
	result.Notes = slices.Concat(in.notes, lost)
	result.Files, result.Repos = in.describe(plan)
	if err := errors.Join(s.blameOthers(plan.Refusal("the undo", request.Force)), lostErr); err != nil || request.DryRun || len(result.Files)+len(result.Repos) == 0 {
		return result, err
	}
	if result.Replaced, err = s.saveConflicts(plan); err != nil {
		return result, err
	}
	if r == nil {
		r, err = p.resume()
		defer func() { err = errors.Join(err, r.Close()) }()
		if err != nil {
			return result, err
		}
	}
	how := isUndo
	result.Begun = true
	p.host.Forget()
	if request.Force {
		how |= isForced
	}
	if err := r.carryOut(plan, how); err != nil {
		return result, fmt.Errorf("undo stopped, with nothing lost: %w; run it again when that is mended", err)
	}
	if len(request.Paths) == 0 {
		r.Restored = result.Step == 0
	}
	return result, nil
}

// numbered lists the steps that have a number, from the start on: those of the unit's that changed something.
func (h *history) numbered() []int {
	indexes := []int{0}
	for i, info := range h.steps {
		if info.flags&isUndo == 0 && info.turns > 0 && i > 0 {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// checkPaths refuses a path of which the log has nothing, as it may be mistyped.
func (s *span) checkPaths(paths []string) error {
	whole := span{past: s.past, to: present}
	for _, path := range paths {
		known := path == "/" || s.lookUp(path, latest) != nil ||
			s.lookUp(path, func(at *slot) *version { return whole.netOf(at, path).then }) != nil ||
			s.lookUp(path, func(at *slot) *version { return s.netOf(at, path).then }) != nil
		if !known && s.look(path).Kind == changes.Absent {
			return fmt.Errorf("unit %s has not touched %s, and nothing is there; \"supervisor diff --list %[1]s\" shows what it changed", s.unit.ID, text.Line(s.show(path)))
		}
	}
	return nil
}

func (p *past) site() changes.Site {
	return changes.Site{Root: p.host, Source: p.dir, Workspace: string(p.Workspace), Temporary: changes.TemporaryName()}
}

// saveConflicts puts the host's versions where the user finds them by name. The log has them too.
func (s *store) saveConflicts(plan *changes.Plan) (string, error) {
	if plan.Refusal("", false) == nil {
		return "", nil
	}
	earlier, _ := os.ReadDir(s.path(replacedDir)) // There may be none.
	dir := s.path(replacedDir, strconv.Itoa(len(earlier)+1))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if saved, err := plan.SaveConflicts(dir); err != nil || saved > 0 {
		return dir, err
	}
	return "", os.Remove(dir)
}

// carryOut makes a plan's changes, as a step that is not the unit's.
func (r *Recorder) carryOut(plan *changes.Plan, how flags) error {
	err := r.setUndoing(0, how)
	for _, act := range plan.Actions(r.Keep) {
		if err == nil {
			err = act()
		}
	}
	if err != nil {
		return errors.Join(err, r.setUndoing(0, 0))
	}
	return r.setUndoing(isFinished, 0)
}
