package stage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"agent-supervisor/internal/caller"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// dying is how long a unit may outlive a supervisor that crashed.
const dying = 2 * time.Second

// openSealed locks a stage and reads it. One whose supervisor did not live to
// seal it is sealed now.
func (d Dir) openSealed(ctx context.Context) (*Stage, *manifest, *os.File, error) {
	s, held, err := d.lock()
	if err != nil {
		return nil, nil, nil, err
	}
	m := &manifest{}
	if err = s.load(recordFile, &s.record); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("unit %s never started, and staged nothing", s.unit.ID)
	} else if err == nil {
		if err = s.load(changesFile, m); errors.Is(err, fs.ErrNotExist) {
			m, err = s.sealLate(ctx)
		}
	}
	if err != nil {
		return nil, nil, nil, errors.Join(err, held.Close())
	}
	return s, m, held, nil
}

func (s *Stage) sealLate(ctx context.Context) (*manifest, error) {
	user, err := caller.Current()
	if err != nil {
		return nil, err
	}
	if s.record.Trusted && !user.Root {
		return nil, fmt.Errorf("unit %s ran under sudo and was cut short, so only root can read its stage; use sudo this once", s.unit.ID)
	}
	// A stage that was filled from a cluster was never mounted, and has no unit to wait for.
	if marks, err := os.ReadDir(s.path(s.workspaceLayer().work)); err != nil || len(marks) > 0 {
		select {
		case <-time.After(dying):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	protects, err := s.replan(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the protected paths of %s: %w", s.workspace(), err)
	}
	return s.seal(ctx, protects, nil)
}

// replan finds what the stored rules protect, which is more than they match.
func (s *Stage) replan(ctx context.Context) (func(rel string) bool, error) {
	rules := func(patterns []string) (rules []policy.Rule) {
		for _, pattern := range patterns {
			rules = append(rules, policy.Rule{Pattern: pattern})
		}
		return rules
	}
	unprotected, err := mounts.LoadUnprotected(s.unit.Dir)
	if err != nil {
		return nil, err
	}
	layout, err := mounts.Lay(&policy.Policy{
		Workspace: s.workspace(), Mode: policy.Staged, Protect: rules(s.record.Protect), Hide: rules(s.record.Hide), Git: s.record.Git,
	}, mounts.Options{Deny: []string{s.stateDir()}, Unprotected: unprotected})
	if err != nil {
		return nil, err
	}
	plan, err := layout.Plan(ctx)
	if err != nil {
		return nil, err
	}
	return plan.Protects, nil
}
