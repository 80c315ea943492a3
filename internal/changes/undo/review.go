package undo

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// Review returns what a unit has changed from its start to its last step, whatever has been undone since.
func Review(ctx context.Context, unit state.Unit) (*changes.Review, error) {
	if err := prepare(ctx, unit); err != nil {
		return nil, err
	}
	s, err := openStore(unit)
	if errors.Is(err, errUnchanged) {
		return &changes.Review{Close: func() {}}, nil
	} else if err != nil {
		return nil, err
	}
	p, err := s.newPast()
	if err != nil {
		return nil, err
	}
	if err := p.load(); err != nil {
		p.close()
		return nil, err
	}
	last := slices.Max(p.numbered())
	review := &changes.Review{Secrets: s.secrets(), Close: p.close}
	ignored := s.ignored(p.host)
	repos := (&span{past: p, to: last}).items(func(item *changes.Item, d *difference) {
		item.Before, item.After = p.sideOf(d.then, item.Before), p.sideOf(d.now, item.After)
		item.Rate(string(s.Workspace), ignored)
		review.Items = append(review.Items, *item)
	})
	slices.SortStableFunc(review.Items, func(a, b changes.Item) int { return strings.Compare(a.Path, b.Path) })
	for _, repo := range repos {
		review.Notes = append(review.Notes, "it also changed the repository in "+text.Line(s.show(repo))+`; "git log" and "git status" show how`)
	}
	if p.step() > last && slices.ContainsFunc(p.steps[last+1:], func(info *stepInfo) bool { return info.flags&(isUndo|isRepair) == isUndo }) {
		review.Notes = append(review.Notes, "an undo has been run since; this is what the unit had left")
	}
	return review, nil
}

// sideOf finds the content of a version, where the log has one.
func (p *past) sideOf(v *version, side changes.Side) changes.Side {
	if v == nil || side.Kind == changes.Absent {
		return side
	}
	return p.side(v)
}

// items visits what a span has changed outside git directories, and returns those in which it has
// changed more than times. An item's sides lack their content, and neither argument outlasts the visit.
func (s *span) items(visit func(*changes.Item, *difference)) (repos []string) {
	found, changed := s.differences(), map[string]bool{}
	// arrivals holds the differences that bring a file to a path, and renamed those that another has told of.
	arrivals, renamed := map[*file]*difference{}, map[*difference]bool{}
	for i := range found {
		if d := &found[i]; d.changed && d.repo == nil && d.then == nil && !d.now.isDir() {
			arrivals[d.now.file] = d
		}
	}
	for i := range found {
		d := &found[i]
		if d.then == nil || d.now != nil || d.repo != nil {
			continue
		}
		if to := arrivals[d.then.file]; to != nil && !renamed[to] && s.sameContent(d.then, to.now, d.thenPath) {
			renamed[d], renamed[to] = true, true
			s.rename(&difference{net: net{then: d.then, now: to.now}, thenPath: d.thenPath, nowPath: to.nowPath}, visit)
		}
	}
	for i := range found {
		switch d := &found[i]; {
		case d.repo != nil:
			changed[d.repo.path] = changed[d.repo.path] || d.changed && !d.then.isDir() && !d.now.isDir() && !isObject(d.thenPath)
		case !renamed[d]:
			s.item(d, visit)
		}
	}
	maps.DeleteFunc(changed, func(_ string, changed bool) bool { return !changed })
	return slices.Sorted(maps.Keys(changed))
}

func (s *span) rename(d *difference, visit func(*changes.Item, *difference)) {
	item := changes.NewItem(s.show(d.nowPath), changes.Side{Entry: d.then.Entry}, changes.Side{Entry: d.now.Entry})
	item.Status, item.From = changes.Renamed, s.show(d.thenPath)
	visit(&item, d)
}

// item tells of one difference. In a directory that has moved, a file is renamed if it is unchanged, and else deleted and added.
func (s *span) item(d *difference, visit func(*changes.Item, *difference)) {
	tell := func(path string, then, now *version) {
		item := changes.NewItem(s.show(path), changes.Side{Entry: then.entry()}, changes.Side{Entry: now.entry()})
		if d.broken {
			item.Conflict = "was also changed on the host"
		}
		if then != nil || now != nil {
			visit(&item, d)
		}
	}
	then, now := d.then, d.now
	if d.from != "" || then.isDir() && now.isDir() && then.file == now.file && d.thenPath != d.nowPath {
		s.carried(d, visit)
	}
	if d.from != "" {
		then = nil
	}
	if d.leaves {
		now = nil
	}
	bothDirs := then.isDir() && now.isDir()
	switch {
	case bothDirs && (then.Mode == now.Mode || then.Bits == 0 || now.Bits == 0):
	case d.thenPath == d.nowPath || bothDirs:
		if d.changed && (bothDirs || !s.alike(then, now, d.nowPath)) {
			tell(d.nowPath, then, now)
		}
	case then != nil && now != nil && s.sameContent(then, now, d.nowPath):
		s.rename(d, visit)
	default:
		tell(d.thenPath, then, nil)
		tell(d.nowPath, nil, now)
	}
}

// carried tells of the files that have moved with their directory, and of which the log has nothing.
func (s *span) carried(d *difference, visit func(*changes.Item, *difference)) {
	dir, nowPath := d.then.file, d.nowPath
	if d.from != "" {
		nowPath = d.from
	}
	if len(dir.slots) == 0 {
		return
	}
	at := dir.slots[0].path()[1:]
	names, _ := changes.List(s.host, at) // What cannot be read cannot be shown.
	for _, name := range names {
		if dir.dir.entries[name] != nil {
			continue
		}
		_ = changes.Walk(s.host, at+"/"+name, func(path string, e changes.Entry) {
			if rest := path[len(at):]; e.Kind != changes.Directory && !strings.Contains(rest, "/.git/") {
				side := changes.Side{Entry: e, In: s.host, Name: path}
				item := changes.NewItem(s.show(nowPath+rest), side, side)
				item.Status, item.From = changes.Renamed, s.show(d.thenPath+rest)
				visit(&item, &difference{})
			}
		})
	}
}
