package undo

import (
	"errors"
	"fmt"
	"io/fs"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/loss"
	"agent-supervisor/internal/safefs"
)

// putBackObjects is for a repository from which the unit has taken objects, as "git gc" also does.
func (e *ending) putBackObjects(common string, before *before) error {
	if _, err := fs.Stat(before, common[1:]+"/HEAD"); err != nil || before.look(common).Kind != changes.Directory {
		return nil // It was no repository, or is none now.
	}
	objects := common + "/objects"
	p, err := e.newPast()
	if err != nil {
		return err
	}
	defer p.close()
	p.wanted = func(rec *record) bool { return takesFrom(objects, rec) }
	if _, err := e.read(0, p.take); err != nil {
		return err
	}
	s := &span{past: p, to: present}
	found := s.differences()
	harm := s.harm(found, common)
	needed := harm.others > 0
	if !needed && len(harm.removed) > 0 {
		needed, err = e.judge.Needed(common, harm.removed)
	}
	if !needed {
		return err
	}
	defer e.judge.ObjectsLost(common, len(harm.removed)+harm.others, harm.argv)
	if failure := e.repair(s.invert(found)); failure != nil {
		return errors.Join(err, fmt.Errorf("the objects of %s could not be put back: %w", common, failure))
	}
	e.report.Events = append(e.report.Events, audit.Event{
		Kind: audit.PathReverted, Source: audit.FromBroker, Path: objects, Detail: "the objects that the unit had removed or harmed were put back",
	})
	return err
}

// takesFrom picks the changes that take from a directory of objects. Without those that only add, the
// unit's own objects count as having been there. Without the removal of directories, each path has one slot.
func takesFrom(objects string, rec *record) bool {
	adds := rec.Before.Kind == changes.Absent && !isObject(rec.From) && rec.Moved.Kind != changes.Directory
	if adds || rec.Op == opCreate || rec.Op == opRemove && rec.Before.Kind == changes.Directory {
		return false
	}
	return safefs.Within(objects, rec.Path) || safefs.Within(objects, rec.From)
}

// harm is what a unit did to a repository's objects.
type harm struct {
	removed []loss.Object
	// others counts what it overwrote, closed or moved away, which git never does.
	others int
	argv   []string
}

// harm also leaves as changed only those differences that are part of it.
func (s *span) harm(found []difference, common string) (h harm) {
	gitDir := &repo{path: common, existed: true}
	for i := range found {
		d := &found[i]
		movedAway := d.from != "" && safefs.Within(common+"/objects", d.thenPath)
		object := d.then != nil && isObject(d.thenPath) && !s.stillServes(d)
		closed := d.then.isDir() && d.now.isDir() && d.then.Mode&^d.now.Mode&0o500 != 0
		d.repo, d.changed = gitDir, d.changed && (movedAway || object || closed || d.leaves)
		if !d.changed || d.leaves {
			continue
		}
		if d.command != nil {
			h.argv = d.command.argv
		}
		if side := s.side(d.then); d.now == nil && side.In != nil {
			h.removed = append(h.removed, loss.Object{Path: d.thenPath, Kept: side.In.Path(side.Name)})
		} else if d.now != nil || movedAway {
			h.others++
		}
	}
	return h
}

// stillServes says whether an object has its content, and can be read by all who could.
func (s *span) stillServes(d *difference) bool {
	return d.now != nil && d.then.Mode&^d.now.Mode&0o444 == 0 && s.sameContent(d.then, d.now, d.thenPath)
}

func (e *ending) repair(in *inverse) error {
	plan, err := in.site().Plan(in.list())
	if err != nil {
		return err
	}
	if err := plan.Refusal("that", true); err != nil {
		return err
	}
	return e.carryOut(plan, isUndo|isRepair)
}
