package follow

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

// bornCommits lists the recent commits of the repositories that the unit has created or cloned in the workspace.
func (w *Watch) bornCommits(ctx context.Context) (all []audit.Activity) {
	const most, patience = 16, 5 * time.Second
	workspace := w.Now(w.policy.Workspace)
	var trees []string
	for _, t := range w.refWatches {
		if dir, inside := safefs.Rel(workspace, t.Dir()); inside && !t.IsUsers() && path.Base(dir) == ".git" {
			trees = append(trees, path.Dir(dir))
		}
	}
	// A test suite may leave hundreds, and the nearest matter most.
	slices.SortFunc(trees, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, tree := range trees[:min(len(trees), most)] {
		if repo, err := w.site.Open(workspace, tree); err == nil && repo != nil {
			all = append(all, repo.Recent(ctx)...)
		}
	}
	return all
}
