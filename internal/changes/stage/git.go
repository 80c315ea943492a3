package stage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// gitWork is what the unit committed in one repository.
type gitWork struct {
	// Repo indexes the record's.
	Repo int           `json:"repo"`
	Tips []history.Tip `json:"tips"`
	// Objects is where the stage holds the unit's objects, if it wrote any.
	Objects safefs.Name `json:"objects,omitempty"`

	made []audit.Activity
}

// outerGit returns the workspace's repository, if that lies outside it. A
// pointer that leads out of the workspace counts only if the repository points back.
func outerGit(workspace, home string) safefs.Name {
	root, repo := gitdir.Enclosing(workspace, home)
	if root == "" || safefs.Within(workspace, repo.Common) || !repo.Owns(root) {
		return ""
	}
	return safefs.Name(repo.Common)
}

// site describes the unit from what the stage has kept.
func (s *Stage) site() (history.Site, error) {
	user, err := caller.Current()
	p := &policy.Policy{Workspace: s.workspace()}
	for _, source := range s.record.Unstaged {
		p.Mounts = append(p.Mounts, policy.Mount{Source: string(source), Writable: true})
	}
	return history.NewSite(p, policy.Caller{Home: user.Home, StateDir: s.stateDir(), LookupEnv: os.LookupEnv}, s.unit), err
}

// findRepos records the repositories that commits may be brought to.
func (s *Stage) findRepos(workTrees []string) error {
	site, err := s.site()
	if err != nil {
		return err
	}
	s.record.OuterGit = outerGit(s.workspace(), site.User.Home)
	if s.record.OuterGit != "" {
		if err := s.makeLayer(s.gitLayer()); err != nil {
			return err
		}
	}
	shared := map[safefs.Name]bool{}
	for _, workTree := range append([]string{site.Root(s.workspace())}, workTrees...) {
		repo, err := site.Open(s.workspace(), workTree)
		if err != nil {
			return err
		}
		if repo == nil || shared[repo.CommonDir] {
			continue
		}
		if l, ok := s.layerOf(repo); ok && safefs.Within(l.lower, string(repo.GitDir)) {
			shared[repo.CommonDir] = true
			s.record.Repos = append(s.record.Repos, repo)
			if err := repo.KeepIndex(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Repos returns the repositories as they were at the start, by their work trees.
func (s *Stage) Repos() map[string]*history.Repo {
	repos := map[string]*history.Repo{}
	for _, repo := range s.record.Repos {
		repos[repo.WorkTree()] = repo
	}
	return repos
}

// Objects returns the directory that takes the objects which the unit adds to one of those. It need not exist yet.
func (s *Stage) Objects(repo *history.Repo) string {
	l, _ := s.layerOf(repo)
	rel, _ := safefs.Rel(l.lower, string(repo.CommonDir))
	return s.path(path.Join(l.upper, rel, "objects"))
}

func (s *Stage) layerOf(repo *history.Repo) (layer, bool) {
	for _, l := range s.layers() {
		if safefs.Within(l.lower, string(repo.CommonDir)) {
			return l, true
		}
	}
	return layer{}, false
}

// readHistory finds and checks the unit's commits in one repository.
func (s *Stage) readHistory(ctx context.Context, index int, protects func(rel string) bool) (gitWork, []audit.Event, error) {
	site, err := s.site()
	if err != nil {
		return gitWork{}, nil, err
	}
	h, repo := gitWork{Repo: index}, site.Resume(s.record.Repos[index])
	l, _ := s.layerOf(repo)
	v, err := s.openView(l)
	if err != nil {
		return h, nil, err
	}
	defer v.close()
	find := func(dir string) node {
		rel, _ := safefs.Rel(l.lower, dir)
		n, findErr := v.find(rootNode, rel)
		if !safefs.Gone(findErr) {
			err = errors.Join(err, findErr)
		}
		return n
	}
	gitDir, common, objects := find(string(repo.GitDir)), find(string(repo.CommonDir)), find(string(repo.CommonDir)+"/objects")
	if err != nil || common.upper == "" || common.Kind != changes.Directory {
		return h, nil, err
	}
	view := history.View{GitDir: subtree{v, gitDir}, CommonDir: subtree{v, common}}
	if objects.Kind == changes.Directory && objects.upper != "" {
		h.Objects = safefs.Name(path.Join(l.upper, objects.upper))
		view.Objects = s.path(string(h.Objects))
	}
	work := repo.Compare(view)
	if err := work.ExceptHost(); err != nil && !safefs.Gone(err) {
		return h, nil, err
	}
	h.Tips = history.Importable(work.Moved)
	events, err := work.Check(ctx, protects)
	h.made = work.Made
	return h, events, errors.Join(err, context.Cause(ctx)) // Whoever next reads the stage checks it again.
}

// importHistories does nothing a second time, when the refs may have been put to use.
func (s *Stage) importHistories(ctx context.Context, m *manifest) error {
	if len(m.Histories) == 0 || s.has(importedFile) {
		return nil
	}
	site, err := s.site()
	if err != nil {
		return err
	}
	for _, h := range m.Histories {
		repo, objects := site.Resume(s.record.Repos[h.Repo]), ""
		if h.Objects != "" {
			objects = s.path(string(h.Objects))
		}
		if err := repo.Import(ctx, objects, h.Tips, s.unit.ID); err != nil {
			return fmt.Errorf("cannot bring the unit's commits to %s: %w; apply its files alone with --no-commits", repo.CommonDir, err)
		}
	}
	return os.WriteFile(s.path(importedFile), nil, 0o600)
}
