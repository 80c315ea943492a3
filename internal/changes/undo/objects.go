package undo

import (
	"errors"
	"io/fs"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/loss"
)

// putBackObjects is for a repository from which the unit has taken objects, as "git gc" also does.
func (e *ending) putBackObjects(common string, before *before) error {
	objects := common + "/objects"
	if _, err := fs.Stat(before, common[1:]+"/HEAD"); err != nil || before.look(common).Kind != changes.Directory {
		return nil //nolint:nilerr // It was no repository, or is none now.
	}
	p, err := e.newPast()
	if err != nil {
		return err
	}
	defer p.close()
	p.wanted = func(rec *record) bool {
		// Without what only adds, the unit's own objects count as having been there. Without
		// the removal of directories, each path has one slot.
		adds := rec.Before.Kind == changes.Absent && !isObject(rec.From) && rec.Moved.Kind != changes.Directory
		if adds || rec.Op == opCreate || rec.Op == opRemove && rec.Before.Kind == changes.Directory {
			return false
		}
		return strings.HasPrefix(rec.Path, objects) || strings.HasPrefix(rec.From, objects)
	}
	if _, err := e.read(0, p.take); err != nil {
		return err
	}
	s := &span{past: p, to: present}
	found := s.differences()
	var removed []loss.Object
	var argv []string
	harmed := 0
	for i := range found {
		d := &found[i]
		d.repo = &repo{path: common, existed: true}
		isStore := d.from != "" && strings.HasPrefix(d.thenPath, objects)
		d.changed = d.changed && (isStore || d.leaves || d.then != nil && (isObject(d.thenPath) && !s.alike(d.then, d.now, d.thenPath) || d.then.isDir() && d.now.isDir()))
		if !d.changed || d.leaves {
			continue
		}
		if d.command != nil {
			argv = d.command.argv
		}
		if side := p.side(d.then); d.now == nil && side.In != nil {
			removed = append(removed, loss.Object{Path: d.thenPath, Kept: side.In.Path(side.Name)})
		} else if d.now != nil || isStore {
			harmed++
		}
	}
	needed := harmed > 0
	if !needed && len(removed) > 0 {
		needed, err = e.judge.Needed(common, removed)
	}
	if !needed {
		return err
	}
	plan, planErr := p.site().Plan(s.invert(found).list())
	if planErr == nil {
		planErr = plan.Refusal("putting back git's objects", true)
	}
	if planErr == nil {
		planErr = e.carryOut(plan, isUndo|isRepair)
	}
	e.judge.ObjectsLost(common, len(removed)+harmed, argv)
	if planErr == nil {
		e.report.Events = append(e.report.Events, audit.Event{
			Kind: audit.PathReverted, Source: audit.FromBroker, Path: objects, Detail: "the objects that the unit had removed or harmed were put back",
		})
	}
	return errors.Join(err, planErr)
}
