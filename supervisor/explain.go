package supervisor

import (
	"context"
	"slices"

	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Explanation is what a run of a workload would be given.
type Explanation struct {
	Policy *policy.Policy
	Plan   *mounts.Plan
	// Guard is the one that the run would get on this host.
	Guard    policy.Guard
	Warnings []string
}

// Explain plans a workload exactly as Start does, and starts nothing.
func Explain(ctx context.Context, w Workload) (Explanation, error) {
	p, err := loadPolicy(Options{Workload: w})
	if err != nil {
		return Explanation{}, err
	}
	p.Unit = p.State.Name(state.Unit{Workspace: p.Policy.Workspace, Staged: p.Policy.Mode == policy.Staged})
	if err := p.lay(); err != nil {
		return Explanation{}, err
	}
	guards, err := p.layout.Plan(ctx)
	if err != nil {
		return Explanation{}, err
	}
	return Explanation{p.Policy, guards, p.guard, slices.Concat(p.warnings, guards.Warnings())}, nil
}
