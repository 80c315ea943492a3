package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

// newGitServer starts a git server in the web, and makes the workspace a clone of its team/app.git, on main, with one commit.
// base is githost.SSH or githost.HTTPS. Call r.Unprivileged afterwards.
func newGitServer(r *rig.Rig, web *rig.Web, base string) *githost.Server {
	server := githost.New(r, web)
	server.Create("team/app.git")
	r.Host(`git init -q -b main; echo rules >AGENTS.md; echo one >code; git add -A; git commit -qm first
		git remote add origin ` + base + `team/app.git; git push -qu origin main`)
	return server
}

// TestGitServerWantsALogin is the control of the tests that use one: the user gets in, and a unit by itself does not.
func TestGitServerWantsALogin(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	newGitServer(r, r.NewWeb(), githost.SSH)
	r.Unprivileged()
	for _, base := range []string{githost.SSH, githost.HTTPS} {
		list := "git ls-remote " + base + "team/app.git"
		if refs := r.Host(list); !strings.Contains(refs, "refs/heads/main") {
			t.Errorf("%s lists %q", base, refs)
		}
		r.Shell("GIT_SSL_NO_VERIFY=1 GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' "+list, r.HostNetwork()...).Want(128)
	}
}
