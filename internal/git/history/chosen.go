package history

import (
	"slices"

	"agent-supervisor/internal/git/gitdir"
)

// ChosenByUnits returns a test for whether a unit, of any run, chose the address of one of
// a repository's remotes. In a repository that a unit made, it chose them all. It writes nothing.
func (s Site) ChosenByUnits(repo gitdir.Repo) (chose func(name, url string) bool, err error) {
	b, err := s.openRefStore(repo.Common)
	if err != nil {
		return nil, err
	}
	defer b.common.Close()
	rec, _, err := b.load()
	if err != nil {
		return nil, err
	}
	return func(name, url string) bool {
		return rec.Born || slices.Contains(rec.Remotes, remote{name, url}.digest())
	}, nil
}
