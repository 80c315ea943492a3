package judge

import (
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
)

// noHost has recorded no repository, and its user has no settings.
type noHost struct{}

func (noHost) Repos() map[string]*history.Repo { return nil }

func (noHost) Now(host string) string { return host }

func (noHost) Site() history.Site {
	return history.Site{User: gitdir.User{LookupEnv: func(name string) (string, bool) { return "1", name == "GIT_CONFIG_NOSYSTEM" }}}
}
