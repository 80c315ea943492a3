package judge

import (
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
)

// noHost has recorded no repository, and its user has no settings.
type noHost struct{}

func (noHost) Recorded() []*history.Repo { return nil }

func (noHost) User() gitdir.User {
	return gitdir.User{LookupEnv: func(name string) (string, bool) { return "1", name == "GIT_CONFIG_NOSYSTEM" }}
}
