package stage

import (
	"context"
	"fmt"
	"slices"
)

// Status says what apply would do at a path.
type Status string

// The statuses.
const (
	Added    Status = "added"
	Modified Status = "modified"
	Deleted  Status = "deleted"
	Renamed  Status = "renamed"
)

// Item is one difference between the workspace and the stage.
type Item struct {
	Status Status
	Path   string
	// From is the old path of a renamed file.
	From string
	// Type is "file", "dir" or "link".
	Type string
	// Conflict says how the host has changed the path too, if it has.
	Conflict string

	before, after entry
	content       string
}

// Review is what applying a stage would do now.
type Review struct {
	Summary
	Items   []Item
	planner *planner
	stage   *Stage
}

// Review compares a unit's stage with its workspace. It holds no lock once
// it returns, so a pager cannot hold up an apply.
func (d Dir) Review(ctx context.Context) (*Review, error) {
	s, m, held, err := d.openSealed(ctx)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	if s.has(appliedFile) {
		return nil, fmt.Errorf("unit %s has been applied; its changes are in %s", s.unit.ID, s.workspace())
	}
	p, err := s.plan(m)
	if err != nil {
		return nil, err
	}
	r := &Review{Summary: s.summarize(m), planner: p, stage: s}
	for i, st := range p.steps {
		if st.done && st.conflict == "" || st.unchangedDir() && st.conflict == "" {
			continue
		}
		after := m.Changes[i].New
		item := Item{
			Status: Modified, Path: string(st.Path), Type: string(after.Kind), Conflict: st.conflict,
			before: st.have, after: after, content: string(st.Content),
		}
		if after.Kind == absent {
			item.Status, item.Type = Deleted, string(st.have.Kind)
		} else if st.have.Kind == absent {
			item.Status = Added
		}
		if st.conflict == "" {
			item.before.Digest = st.Old.Digest
		}
		r.Items = append(r.Items, item)
	}
	r.pairRenames()
	return r, nil
}

// Close releases the review.
func (r *Review) Close() { r.planner.close() }

// pairRenames joins each added file with a deleted one of the same content.
func (r *Review) pairRenames() {
	deleted, sizes := map[string][]Item{}, map[int64]bool{}
	for _, item := range r.Items {
		if item.Status == Deleted && item.before.Digest != "" && item.before.Size > 0 {
			deleted[item.before.Digest], sizes[item.before.Size] = append(deleted[item.before.Digest], item), true
		}
	}
	paired := map[string]bool{}
	for i := range r.Items {
		item := &r.Items[i]
		if item.Status != Added || item.after.Kind != regular || item.Conflict != "" || !sizes[item.after.Size] {
			continue
		}
		if sum, err := digest(r.planner.stage, item.content); err == nil && len(deleted[sum]) > 0 {
			source := deleted[sum][0]
			item.Status, item.From, item.before = Renamed, source.Path, source.before
			deleted[sum], paired[source.Path] = deleted[sum][1:], true
		}
	}
	r.Items = slices.DeleteFunc(r.Items, func(item Item) bool { return paired[item.Path] })
}
