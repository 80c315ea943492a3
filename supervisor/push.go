package supervisor

import (
	"context"
	"io"
	"sync"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/outgoing"
	"agent-supervisor/internal/git/remote"
	"agent-supervisor/mounts"
)

// pushChecks is what checking a unit's pushes has to remember.
type pushChecks struct {
	// repos holds the repositories as they were at the start, by their work trees, unless they are staged.
	repos   map[string]*history.Repo
	opening sync.Once
	checker *outgoing.Checker
}

// Opened is told of the repositories before the unit starts.
func (o observer) Opened(repos map[string]*history.Repo) { o.session.pushes.repos = repos }

var _ remote.Checker = (*session)(nil)

// CheckPush refuses what changes a protected path, or holds a secret.
func (s *session) CheckPush(ctx context.Context, p remote.Push) error {
	return s.pushChecker().CheckPush(ctx, p)
}

// CheckContent refuses what holds a secret.
func (s *session) CheckContent(ctx context.Context, name string, content io.Reader) error {
	return s.pushChecker().CheckContent(ctx, name, content)
}

func (s *session) pushChecker() *outgoing.Checker {
	s.pushes.opening.Do(func() {
		p := s.plan
		s.pushes.checker = outgoing.New(outgoing.Unit{
			Site: history.NewSite(p.Policy, p.Caller, p.Unit), Workspace: p.Policy.Workspace,
			Repo: s.repoOf, Versions: s.secrets.Versions, Secrets: s.redactor,
			Protects: func(rel string) bool { return s.box.Plan().Protects(rel) },
			Hidden:   func() []string { return s.box.Plan().Hidden() },
			Hides: func(host string) bool {
				refusal, refused := s.box.Plan().At(host).Refusal()
				return refused && refusal.Kind == mounts.Hide
			},
		})
	})
	return s.pushes.checker
}

// startRepos returns the repositories as they were at the start, by their work trees.
func (s *session) startRepos() map[string]*history.Repo {
	if mode, ok := s.plan.mode.(*staged); ok {
		return mode.stage.Repos()
	}
	return s.pushes.repos
}

// repoOf returns a work tree's repository as it was at the start, if it was there, and where else the unit may have put its objects.
func (s *session) repoOf(workTree string) (repo *history.Repo, objects string) {
	repo = s.startRepos()[workTree]
	if mode, ok := s.plan.mode.(*staged); ok && repo != nil {
		return repo, mode.stage.Objects(repo)
	}
	if found, err := gitdir.Find(workTree); err == nil && repo == nil {
		return nil, found.Common + "/objects"
	}
	return repo, ""
}
