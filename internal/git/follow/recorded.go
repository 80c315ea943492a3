package follow

import (
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
)

// These take no lock, since they are asked from within Around.

// Recorded lists the repositories of the workspace as they were at the start.
func (w *Watch) Recorded() (repos []*history.Repo) {
	for _, t := range w.trees {
		repos = append(repos, t.Repo)
	}
	return repos
}

// User is the one whose git works in the repositories.
func (w *Watch) User() gitdir.User { return w.site.User }
