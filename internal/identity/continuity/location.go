package continuity

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// location is where an agent's ledger lies. Links lead there from the agent's name
// and from each workload that has run as it, so a workload that renames its
// agent still meets its history.
type location struct {
	dir string
	// known says that a link leads here, so there has been a ledger.
	known bool
	// unbound are the links that do not exist yet.
	unbound []string
}

func locate(p *policy.Policy, dir state.Dir) (location, error) {
	inRepository := repositoryPaths(p.Workspace)
	name := []string{"workload", inRepository(p.Workspace), p.Name}
	if p.Identity.Agent != "" {
		name = []string{"agent", p.Identity.Agent}
	}
	keys := [][]string{
		{"seat", p.Workspace, p.File, p.Name},
		{"seat", inRepository(p.Workspace), inRepository(p.File), p.Name},
		name,
	}
	l := location{dir: dir.Path("identity", "ledgers", keyDigest(name))}
	for _, key := range keys {
		link := dir.Path("identity", "names", keyDigest(key))
		switch target, err := os.Readlink(link); {
		case errors.Is(err, fs.ErrNotExist):
			l.unbound = append(l.unbound, link)
		case err != nil:
			return l, err
		case !l.known:
			l.dir, l.known = dir.Path("identity", "ledgers", filepath.Base(target)), true
		}
	}
	return l, nil
}

func keyDigest(key []string) string { return receipt.Sum([]byte(strings.Join(key, "\x00")))[:24] }

// repositoryPaths returns a function that spells a path alike in all the
// worktrees of the workspace's repository.
func repositoryPaths(workspace string) func(string) string {
	for top := workspace; top != filepath.Dir(top); top = filepath.Dir(top) {
		repo, err := gitdir.Find(top)
		if err != nil {
			continue
		}
		// Without Owns, a planted pointer would lead to another repository's agent.
		if repo.Dir == repo.Common || !repo.Owns(top) {
			break
		}
		return func(path string) string {
			if rest, ok := strings.CutPrefix(path+"/", top+"/"); ok {
				return filepath.Join(strings.TrimSuffix(repo.Common, "/.git"), rest)
			}
			return path
		}
	}
	return func(path string) string { return path }
}

// bind makes the missing links. Call it once the ledger has a record.
func (l *location) bind() error {
	for _, link := range l.unbound {
		if err := ledger.MakeDir(filepath.Dir(link)); err != nil {
			return err
		}
		if err := os.Symlink("../ledgers/"+filepath.Base(l.dir), link); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	l.known, l.unbound = true, nil
	return nil
}

func (l *location) path(names ...string) string { return filepath.Join(l.dir, filepath.Join(names...)) }
