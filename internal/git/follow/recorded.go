package follow

import (
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
)

// These take no lock, since they are asked from within Around.

// Recorded returns a repository as it was at the start, by its common directory, or nil.
func (w *Watch) Recorded(common string) *history.Repo {
	for _, t := range w.trees {
		if string(t.CommonDir) == common {
			return t.Repo
		}
	}
	return nil
}

// User is the one whose git works in the repositories.
func (w *Watch) User() gitdir.User { return w.site.User }
