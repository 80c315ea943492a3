package supervisor

import (
	"context"
	"errors"

	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// mode is all that differs between a unit that writes to its workspace and one that writes to a stage.
type mode interface {
	// prepare makes what the unit will write to.
	prepare(kit.Site) error
	// overlays has the mount options of each staged bind, by its source.
	overlays(kit.Site) (map[string][]string, error)
	// finish says what the dead unit committed, with lines for the summary.
	finish(ctx context.Context, box *sandbox.Box, redact func(string) string) (sandbox.Commits, []string, error)
}

func modeOf(p *policy.Policy) mode {
	if p.Mode == policy.Staged {
		return &staged{}
	}
	return direct{}
}

type direct struct{}

func (direct) prepare(kit.Site) error { return nil }

func (direct) overlays(kit.Site) (map[string][]string, error) { return nil, nil }

func (direct) finish(ctx context.Context, box *sandbox.Box, _ func(string) string) (sandbox.Commits, []string, error) {
	commits, err := box.CheckCommits(ctx)
	return commits, nil, err
}

type staged struct{ stage *stage.Stage }

func (m *staged) prepare(site kit.Site) (err error) {
	m.stage, err = stage.Dir(site.Unit.Dir).Create(site.Policy)
	return err
}

func (*staged) overlays(site kit.Site) (map[string][]string, error) {
	return stage.Dir(site.Unit.Dir).Overlays(site.Policy)
}

func (m *staged) finish(ctx context.Context, box *sandbox.Box, redact func(string) string) (sandbox.Commits, []string, error) {
	_, err := box.CheckCommits(ctx) // The commits are on the stage, but the box's watch has to end.
	s, sealErr := m.stage.Seal(ctx, box.Plan().Protects, redact)
	return sandbox.Commits{Refs: s.Refs, Commits: s.Commits, Events: append(s.Blocked, s.Committed...)}, s.Lines(), errors.Join(err, sealErr)
}
