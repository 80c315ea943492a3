// Package commits finds the commits with which a unit changed a protected
// path, as it can without writing the file.
//
// Everything in a git directory is the unit's. Refs are read from their files.
// Objects are read by a git that sees only a scratch directory, so no hook,
// config, graft, replacement or commit graph of the repository counts, and
// each object is checked against its ID.
package commits

import (
	"errors"
	"path"

	"agent-supervisor/audit"
	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// Refs holds the refs of a workspace's repositories from before a run.
type Refs struct{ repos []*Repo }

// Snapshot records the repository of the workspace, and those of the nested
// work trees, given from the workspace root. It returns nil if there is none.
func Snapshot(workspace string, nested ...string) (*Refs, error) {
	var repos []*Repo
	seen := map[string]bool{}
	for _, dir := range append([]string{"."}, nested...) {
		if dir = path.Clean(dir); seen[dir] {
			continue
		}
		seen[dir] = true
		repo, err := Open(workspace, dir)
		if err != nil {
			return nil, err
		}
		if repo != nil {
			repos = append(repos, repo)
		}
	}
	if repos == nil {
		return nil, nil
	}
	return &Refs{repos}, nil
}

// Under tells the check which policy the unit runs under. See [Repo.Under].
func (r *Refs) Under(p *policy.Policy) {
	if r == nil {
		return
	}
	for _, repo := range r.repos {
		repo.Under(p)
	}
}

// Check returns the refs that have moved, and a path.committed event for each
// protected path that new commits change. A ref that cannot be checked gets an
// event too. Call it when the unit is dead and what it left is quarantined.
func (r *Refs) Check(protects func(rel string) bool) (moved []string, events []audit.Event, err error) {
	if r == nil {
		return nil, nil, nil
	}
	for _, repo := range r.repos {
		checkErr := repo.onHost(func(view View) error {
			work := repo.Compare(view)
			moved = append(moved, work.Names()...)
			found, err := work.Check(protects)
			events = append(events, found...)
			return err
		})
		if tree.Gone(checkErr) {
			continue // the repository is gone, and its commits with it
		}
		err = errors.Join(err, checkErr)
	}
	return moved, events, err
}
