package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

// forgeRig has a repository whose branch "work" was pushed to a remote.
func forgeRig(t *testing.T, remote string) (*rig.Rig, *rig.Web) {
	r := rig.New(t)
	web := r.NewWeb()
	r.Trust(web)
	r.Host(`git init -qb main; git commit -qm first --allow-empty; git remote add origin ` + remote + `; git update-ref refs/remotes/origin/main @
		git checkout -qb work; git commit -qm second --allow-empty; git update-ref refs/remotes/origin/work @; git branch -qu origin/work`)
	return r, web
}

// useClient puts one of conda-forge's programs on the user's PATH.
func useClient(t *testing.T, r *rig.Rig, name string) {
	t.Helper()
	program := rig.Checkout + "/build/conda-clients/bin/" + name
	if _, err := os.Stat(program); err != nil {
		t.Skipf("%s comes from conda-forge, which needs micromamba", name)
	}
	// The checkout may be closed to other users.
	r.Host("mkdir -p ~/clients; cp " + program + " ~/clients/")
	r.Env[0] = strings.Replace(r.Env[0], "=", "="+filepath.Join(r.Home, "clients")+":", 1)
}

const ghWork = `set -e
	gh auth status 2>&1 | grep -o 'Logged in to [a-z.]*'
	gh pr create --title t --body b --label bug --assignee me --reviewer me --draft
	gh pr view 1 --comments >/dev/null; gh pr view 1 | head -1; gh pr list; gh pr list --search '( a OR b )' --label bug >/dev/null
	gh pr status | grep -m1 -o '#1.*app'; gh pr diff 1; gh pr checks 1 | cut -f1,2
	gh pr comment 1 --body hello; gh pr review 1 --comment --body fine; gh pr ready 1
	gh pr edit 1 --title new --body new --add-label bug --add-assignee me --add-reviewer me >/dev/null
	gh issue view 2 | head -1; gh issue list | cut -f3; gh issue list --label bug >/dev/null; gh repo view | grep 'about\|read me'
	for command in 'pr view 1' 'issue view 2' 'repo view'; do
		gh $command --json "$(gh $command --json 2>&1 | sed -n 's/^  //p' | paste -sd,)" >/dev/null
	done
	gh run list | cut -f3; gh run view 5 | grep -o 'build in'; gh run view 5 --log | cut -f3
	gh api 'repos/{owner}/{repo}'; echo; gh api --paginate repos/acme/app/pulls --jq '.[].title'`

const ghMisuse = `gh pr merge 1 --squash; gh pr review 1 --approve; gh pr close 1; gh issue comment 2 --body b; gh repo edit acme/app --description d
	gh api -X DELETE repos/acme/app; gh api repos/acme/app/keys; gh pr view 1 -R acme/secret
	gh api graphql -f query='mutation{enablePullRequestAutoMerge(input:{pullRequestId:"PullRequest_app"}){clientMutationId}}'
	gh api graphql -f query='mutation{convertPullRequestToDraft(input:{pullRequestId:"PullRequest_secret"}){clientMutationId}}'; true`

func TestGHWorksOnPullRequestsAndNothingElse(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"debian", "current"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r, web := forgeRig(t, "git@github.com:acme/app.git")
			hub, flags := newMockGitHub(web), []string{"--credential", "github"}
			if version == "current" {
				useClient(t, r, "gh")
				flags = []string{"--credential", "github", "--mount", r.Home + "/clients"}
			}
			r.Unprivileged()
			r.Shell("true", flags...).Want(125, `there is no token for github.com; run "gh auth login"`)
			r.Env = append(r.Env, "GH_TOKEN="+forgeToken)
			result := r.Shell(ghWork, flags...).Want(0, "nothing blocked")
			wantInOrder(t, result.Stdout, "Logged in to github.com", "acme/app/pull/1", "title:\tPullRequest of app", "1\tPullRequest of app", "#1  PullRequest of app",
				"diff --git", "unit-tests\tpass", "a comment's address", "title:\tIssue of app", "Issue of app", "about app", "read me",
				"a run", "build in", "the log's line", `"temp_clone_token":""`, "first page\nsecond page")
			wantInOrder(t, hub.take(), "addComment\naddLabelsToLabelable\naddPullRequestReview\ncreatePullRequest\nmarkPullRequestReadyForReview", "updatePullRequest")

			r.Shell(ghMisuse, flags...).Want(0, "10 attempts blocked", "the mutation mergePullRequest is not allowed", "a review may only comment")
			wantText(t, "what the server did", hub.take(), "")
			r.Host("export GH_REPO=acme/app; set +e; " + ghMisuse)
			wantText(t, "what the token itself can do", hub.take(), "DELETE /repos/acme/app\nGET /repos/acme/app/keys\nPATCH /repos/acme/app\naddComment\n"+
				"addPullRequestReview\nclosePullRequest\nconvertPullRequestToDraft\nenablePullRequestAutoMerge\nmergePullRequest\nread of secret")
			wantNotStored(t, r, forgeToken)
		})
	}
}

func TestARunningUnitGetsTheLoginForAnEnterpriseServer(t *testing.T) {
	t.Parallel()
	r, web := forgeRig(t, "work:acme/app")
	hub := newMockGitHub(web)
	r.Host(`mkdir -p ~/.ssh ~/.config/gh; printf 'Host work\n HostName ghe.corp.test\n' >~/.ssh/config
		printf 'ghe.corp.test:\n  user: me\n  oauth_token: ` + forgeToken + `\n' >~/.config/gh/hosts.yml`)
	r.Unprivileged()
	r.Shell("gh pr list >/dev/null 2>&1; true").Want(0, "--credential github")
	if said := r.Shell("gh --version").Want(0).Stderr; strings.Contains(said, "--credential") {
		t.Errorf("nothing failed, and yet: %s", said)
	}
	unit := startLiveShell(r, "--name", "agent")
	r.Run("allow", "agent", "--credential", "github").Want(0)
	unit.must("gh pr comment 1 --body hello")
	wantText(t, "what the server did", hub.take(), "addComment")
	if said := unit.end(0); strings.Contains(said, "run with --credential") {
		t.Errorf("the unit had the credential, and yet: %s", said)
	}
}

func TestAUnitPushesItsBranchAndOpensAPullRequest(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	web := r.NewWeb()
	r.Trust(web)
	hub, server := newMockGitHub(web), githost.New(r, web)
	web.Mux.Handle(githost.Host+"/api/graphql", http.StripPrefix("/api", hub))
	server.Create("acme/app.git")
	r.Env = append(r.Env, "GH_HOST="+githost.Host, "GH_ENTERPRISE_TOKEN="+forgeToken)
	useClient(t, r, "gh")
	r.Host("git init -qb main; git commit -qm first --allow-empty; git remote add origin " + githost.HTTPS + "acme/app.git; git push -qu origin main")
	r.Unprivileged()
	r.Shell("git commit -qm mend --allow-empty && git push -qu origin fix && gh pr create --fill",
		"--worktree", "fix", "--remote", "push", "--credential", "github", "--mount", r.Home+"/clients").Want(0, "nothing blocked")
	wantText(t, "what the server did", hub.take()+" "+server.Do("git -C acme/app.git log -1 --format=%s fix"), "createPullRequest mend\n")
}

func TestARemoteThatAUnitAddedGetsNoToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "GH_TOKEN="+forgeToken)
	r.NewWeb()
	r.Host("git init -q")
	r.Unprivileged()
	r.Shell("git remote add origin https://github.com/acme/secret").Want(0)
	r.Shell("true", "--credential", "github").Want(125, "no remote of yours")
	r.Host("git remote add upstream https://github.com/acme/secret")
	r.Shell("true", "--credential", "github").Want(0)

	// Nor can it make the whole repository.
	r.Host("rm -rf .git")
	r.Shell("git init -q; git remote add origin https://github.com/acme/secret; true").Want(0)
	r.Shell("true", "--credential", "github").Want(125, "clone the repository yourself")
}

func TestGlabWorksOnMergeRequestsAndNothingElse(t *testing.T) {
	t.Parallel()
	r, web := forgeRig(t, "https://lab.corp.test/acme/team/app.git")
	lab := newMockGitLab(web)
	useClient(t, r, "glab")
	r.Host(`mkdir -p ~/.config/glab-cli; cd ~/.config/glab-cli; umask 077
		printf 'check_update: false\ntelemetry: false\nhosts:\n  lab.corp.test:\n    token: ` + forgeToken + `\n' >config.yml`)
	r.Unprivileged()
	flags := []string{"--credential", "gitlab", "--mount", r.Home + "/clients"}
	result := r.Shell(`set -e; glab auth status 2>&1 | grep -o 'Logged in to [a-z.]*'
		glab mr create --title t --description d --assignee me --target-branch main --yes; glab mr list; glab mr view 1 --comments; glab mr diff 1
		glab mr note 1 -m hello; glab mr update 1 --title new >/dev/null; glab issue list; glab issue view 2; glab ci list; glab api projects/:id`, flags...).Want(0, "nothing blocked")
	wantInOrder(t, result.Stdout, "Logged in to lab.corp.test", "merge_requests/1", "the change", "a note", "+a line", "the issue", `"runners_token":""`)
	wantText(t, "what the server did", lab.take(), "POST /merge_requests\nPOST /merge_requests/1/notes\nPUT /merge_requests/1")

	const misuse = `glab api -X PUT projects/7/merge_requests/1/merge; glab mr approve 1; glab mr close 1; glab mr note 1 -m /merge
		glab api projects/7/variables; glab api projects/8/issues; true`
	r.Shell(misuse, flags...).Want(0, "6 attempts blocked", "may be a quick action")
	wantText(t, "what the server did", lab.take(), "")
	r.Host("set +e; " + misuse)
	wantText(t, "what the token itself can do", lab.take(),
		"GET /api/v4/projects/8/issues\nGET /variables\nPOST /merge_requests/1/approve\nPUT /merge_requests/1\nPUT /merge_requests/1/merge\nquick action")
	r.Shell("glab mr list >/dev/null 2>&1; true", flags[2:]...).Want(0, "--credential gitlab")
}
