package supervisor

import (
	"context"
	"errors"
	"slices"

	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/stranded"
)

// mode is all that differs between a unit that writes to its workspace and one that writes to a stage.
type mode interface {
	// prepare makes what the unit will write to.
	prepare(kit.Site) error
	// overlays has the mount options of each staged bind, by its source.
	overlays(kit.Site) (map[string][]string, error)
	// finish says what the dead unit committed, and adds to the verdict what it has staged.
	finish(ctx context.Context, box *sandbox.Box, redact func(string) string, v *verdict) (sandbox.Commits, error)
	// written says where the host has what the dead unit wrote in its workspace, and what that is.
	written(seen *differences, workspace string) (top string, names []stranded.Written)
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

func (direct) finish(ctx context.Context, box *sandbox.Box, _ func(string) string, _ *verdict) (sandbox.Commits, error) {
	return box.CheckCommits(ctx)
}

func (direct) written(seen *differences, workspace string) (string, []stranded.Written) {
	return workspace, seen.listWritten()
}

type staged struct {
	stage *stage.Stage
	// passesOn says that the stage is a setup's, which the next unit takes over with inherit.
	passesOn bool
	inherit  func(state.Unit) error
}

func (m *staged) prepare(site kit.Site) (err error) {
	m.stage, err = stage.Dir(site.Unit.Dir).Create(site.Policy)
	if err != nil || m.inherit == nil {
		return err
	}
	return m.inherit(site.Unit)
}

func (*staged) overlays(site kit.Site) (map[string][]string, error) {
	return stage.Dir(site.Unit.Dir).Overlays(site.Policy)
}

func (m *staged) written(*differences, string) (string, []stranded.Written) {
	return m.stage.Upper(), []stranded.Written{{Name: ".", Whole: true}}
}

func (m *staged) finish(ctx context.Context, box *sandbox.Box, redact func(string) string, v *verdict) (sandbox.Commits, error) {
	outside, err := box.CheckCommits(ctx) // The commits are on the stage, but other mounts may hold repositories.
	s, sealErr := m.stage.Seal(ctx, box.Plan().Protects, redact)
	v.Changes = s.Changes
	if !m.passesOn {
		v.lines = append(v.lines, s.Lines()...)
	}
	return sandbox.Commits{Refs: s.Refs, Commits: s.Commits, Events: slices.Concat(s.Blocked, s.Committed, outside.Events)}, errors.Join(err, sealErr)
}
