package supervisor

import (
	"context"
	"os"
	"sync"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/pending"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/precommit"
	"agent-supervisor/supervisor/internal/why"
)

func planGit(site kit.Site) (kit.Kit, error) {
	s := settings.Plan(site.Policy, site.Caller, string(site.State))
	k := kit.Kit{Files: s.Files, Env: s.Env, Mounts: s.Mounts, Notes: append(s.Notes, jujutsuNotes(site.Policy)...)}
	k.Add(precommit.Plan(site))
	return k, nil
}

// makeShown makes a directory that the running unit then has at path, in agents.WhyDir. It returns the host's path.
func (p *plan) makeShown(path string) (string, error) {
	source := why.Source(p.Unit, path)
	return source, os.MkdirAll(source, 0o755)
}

// gitSettings reads each repository's settings once during the start, for both pushing and signing.
type gitSettings struct {
	user   gitdir.User
	config func() gitdir.Config
	read   map[*history.Repo]repoSettings
}

// repoSettings are those in effect in a repository: the user's, and its own.
type repoSettings struct{ users, local gitdir.Settings }

func newGitSettings(c policy.Caller) gitSettings {
	user := gitdir.User{Home: c.Home, LookupEnv: c.LookupEnv}
	return gitSettings{user, sync.OnceValue(user.Config), map[*history.Repo]repoSettings{}}
}

// of takes nil for a workspace with no repository.
func (g gitSettings) of(repo *history.Repo) repoSettings {
	if known, ok := g.read[repo]; ok {
		return known
	}
	var dirs gitdir.Repo
	if repo != nil {
		dirs = gitdir.Repo{Dir: string(repo.GitDir), Common: string(repo.CommonDir)}
	}
	users, local := g.user.Effective(g.config(), dirs)
	g.read[repo] = repoSettings{users, local}
	return g.read[repo]
}

// recoverGit takes back what crashed units left pending in git's directories, and tells of that. It comes before the workspace is read.
func (u *Unit) recoverGit(ctx context.Context, p *plan) {
	events, err := pending.Recover(ctx, p.State, p.Policy.Workspace)
	if err != nil {
		p.warnings = append(p.warnings, text.Line(err.Error()))
	}
	for _, e := range events {
		u.record.opening = append(u.record.opening, func() { u.record.Record(e) })
	}
}
