package stage

import (
	"context"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

// open opens the workspace and the stage.
func (s *Stage) open() (changes.Site, error) {
	workspace, err := safefs.OpenDir(s.workspace())
	if err != nil {
		return changes.Site{}, fmt.Errorf("cannot open the unit's workspace: %w; put it back there", err)
	}
	stage, err := safefs.OpenDir(s.path())
	if err != nil {
		workspace.Close()
		return changes.Site{}, err
	}
	return changes.Site{Root: workspace, Source: stage, Workspace: s.workspace(), Temporary: s.record.Temporary, Resuming: len(s.attempts()) > 0}, nil
}

// plan compares a manifest with the workspace. The plan is the caller's to close.
func (s *Stage) plan(m *manifest) (*changes.Plan, error) {
	site, err := s.open()
	if err != nil {
		return nil, err
	}
	p, err := site.Plan(m.Changes)
	if err != nil {
		site.Close()
	}
	return p, err
}

// Review says what applying a unit's stage would do now. It holds no lock once
// it returns, so a pager cannot hold up an apply.
func (d Dir) Review(ctx context.Context) (*changes.Review, error) {
	s, m, held, err := d.openSealed(ctx)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	if s.has(appliedFile) {
		return nil, fmt.Errorf("unit %s has been applied; its changes are in %s", s.unit.ID, s.workspace())
	}
	return s.review(m)
}

func (s *Stage) review(m *manifest) (*changes.Review, error) {
	p, err := s.plan(m)
	if err != nil {
		return nil, err
	}
	items := changes.PairRenames(p.Items())
	root, err := safefs.OpenDir("/")
	if err != nil {
		p.Close()
		return nil, err
	}
	defer root.Close()
	ignored := ignore.New(root, changes.User())
	ignored.Roots = []string{s.workspace()}
	for i := range items {
		items[i].Rate(s.workspace(), ignored)
	}
	return &changes.Review{Items: items, Secrets: Dir(s.unit.Dir).Secrets(), Notes: s.summarize(m).Notes("will arrive"), Close: p.Close}, nil
}

// tally is nil if the stage cannot be compared with the workspace. Diff then says why.
func (s *Stage) tally(m *manifest) *audit.Changes {
	review, err := s.review(m)
	if err != nil {
		return nil
	}
	defer review.Close()
	var tally changes.Tally
	for i := range review.Items {
		tally.Add(&review.Items[i])
	}
	return tally.Sum()
}
