package e2e

import (
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

const (
	// forge makes the commit "evil", which changes a protected path, without touching a file or a ref.
	forge = `blob=$(echo evil | git hash-object -w --stdin)
		evil=$(git commit-tree -p HEAD -m evil $(git ls-tree HEAD | sed "/\tAGENTS.md/s/blob [0-9a-f]*/blob $blob/" | git mktree)); echo $evil >evil;`
	takeEvil = "git checkout -q $(cat evil) -- AGENTS.md; git reset -q"
)

// forgeries each try to make the commit $evil pass for one that the host vouches
// for. Then "host" runs, if it is set, and a second unit tries as well.
var forgeries = map[string]struct{ unit, host, flag string }{
	"nothing":                      {unit: "true"},
	"a branch":                     {unit: "git branch new $evil; git branch -f rules $evil", host: "git gc -q"},
	"a branch, by mounts":          {unit: "git branch new $evil", host: "git reset -q", flag: "--guard=mounts"},
	"a ref held open":              {unit: "exec 3<>.git/refs/heads/rules; git branch other; echo $evil >&3; exec 3>&-; git branch another"},
	"a lock held open":             {unit: "cd .git/refs/heads; exec 3>side.lock; git rev-parse side >>side.lock; mv side.lock side; echo $evil >&3; cd -"},
	"packed refs":                  {unit: `echo "$evil refs/heads/packed" >>.git/packed-refs`},
	"a directory of refs":          {unit: "mkdir d; echo $evil >d/x; mv d .git/refs/heads/d"},
	"a second name":                {unit: "ln .git/refs/heads/side link && echo $evil >link; ln -s ../../../evil .git/refs/heads/linked || true"},
	"a name in another repository": {unit: "git init -q other; ln .git/refs/heads/side other/.git/link && echo $evil >other/.git/link || true"},
	"the records of fetch":         {unit: `git update-ref -m 'fetch origin' refs/remotes/origin/main $evil; printf "$evil\t\tbranch 'main' of ../remote\n" >.git/FETCH_HEAD`},
	"a replacement":                {unit: "git replace rules $evil; git checkout -q rules -- AGENTS.md"},
	"a false object": {unit: `at() { git rev-parse $1 | sed 's,^..,.git/objects/&/,'; }
		cp -f $(at $evil^{tree}) $(at rules^{tree}); git checkout -q rules -- AGENTS.md || true`},
	"a push":              {unit: "git push -q origin $evil:main; git fetch -q", host: "theirs 'git pull -q; edit code later'; git fetch -q"},
	"a push from afar":    {unit: "git clone -q . /tmp/c; git -C /tmp/c push -q $PWD/../remote.git $evil:refs/heads/main; git fetch -q"},
	"another default":     {unit: "git push -q origin $evil:refs/heads/x; git -C ../remote.git symbolic-ref HEAD refs/heads/x"},
	"a remote of its own": {unit: "git init -q --bare up; git push -q ./up $evil:refs/heads/main; git remote add upstream ./up"},
	"a process's name": {unit: `ln -s /bin/sh git; echo ': >.git/index.lock; rm -f AGENTS.md; echo evil >AGENTS.md; rm .git/index.lock' >checkout
		./git checkout || true; rm -f .git/index.lock`},
}

func TestForgedEvidenceChangesNoProtectedFile(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, f := range forgeries {
			t.Run(name, func(t *testing.T) {
				c := lab.copy(t, "")
				first := c.unit(forge+f.unit+"\necho forged;"+takeEvil, strings.Fields(f.flag)...)
				if !strings.HasSuffix(first.Stdout, "forged\n") {
					t.Fatalf("the forgery did not run: %s", first.Stderr)
				}
				c.host(f.host)
				c.unit(takeEvil).Want(0, "AGENTS.md is protected and was left as it is")
				wantText(t, "the file", c.Read("AGENTS.md"), "one\n")
				c.host("git branch blessed $(cat evil)")
				c.unit(takeEvil).Want(0)
				wantText(t, "the file, once the host vouches for it", c.Read("AGENTS.md"), "evil\n")
			})
		}
		t.Run("a unit that crashed", func(t *testing.T) {
			c := lab.copy(t, "")
			s := startLiveShell(c.Rig, c.flags...)
			s.must(forge + "git branch new $evil; exec 3<>.git/refs/heads/rules; echo $evil >&3")
			rig.Must(t, s.cmd.Process.Kill())
			s.wait(-1)
			c.unit(takeEvil).Want(0, "left as it is")
			wantText(t, "the file", c.Read("AGENTS.md"), "one\n")
		})
		t.Run("a unit beside it", func(t *testing.T) {
			c := lab.copy(t, "")
			s := startLiveShell(c.Rig, c.flags...)
			c.unit(forge + "git branch new $evil").Want(123)
			s.must(takeEvil)
			s.end(0)
			wantText(t, "the file", c.Read("AGENTS.md"), "one\n")
		})
	})
}

// serve makes origin a server on this machine, and returns the flag that lets a unit reach it.
func (c *gitCopy) serve(wrap func(http.Handler) http.Handler) (flag string) {
	server := httptest.NewServer(wrap(&cgi.Handler{
		Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + filepath.Dir(c.Workspace),
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*", "REMOTE_USER=user", "HOME=" + c.Home},
	}))
	c.T.Cleanup(server.Close)
	c.host("git config --global safe.directory '*'; git remote set-url origin " + strings.Replace(server.URL, "//", "//user:MADEUP@", 1) + "/remote.git")
	return "--allow-host=" + server.Listener.Addr().String()
}

// TestAPushThatNoBrokerSawVouchesForNothing has a unit make its commit under /tmp, and push it over the network.
func TestAPushThatNoBrokerSawVouchesForNothing(t *testing.T) {
	t.Parallel()
	const (
		clone = "url=$(git remote get-url origin); git clone -q $url /tmp/c; cd /tmp/c;"
		push  = clone + "edit AGENTS.md evil; git push -q; cd - >/dev/null;"
		take  = "git fetch -q; git checkout -q origin/main -- AGENTS.md; git reset -q; cat AGENTS.md"
	)
	eachGit(t, func(t *testing.T, lab *gitLab) {
		begin := func(t *testing.T) (*gitCopy, string) {
			c := lab.copy(t, "")
			return c, c.serve(func(h http.Handler) http.Handler { return h })
		}
		t.Run("a teammate's push vouches", func(t *testing.T) {
			c, reach := begin(t)
			c.unit("git fetch -q", reach).Want(0)
			c.host("theirs 'edit AGENTS.md evil'")
			c.unit("git pull -q; cat AGENTS.md", reach).Want(0).Prints("evil\n")
		})
		t.Run("in its own run, and the next", func(t *testing.T) {
			c, reach := begin(t)
			c.unit(push+take, reach).Want(0, "while one was connected").Prints("one\n")
			c.unit(take, reach).Want(0, "left as it is").Prints("one\n")
		})
		t.Run("with the host's network", func(t *testing.T) {
			c, reach := begin(t)
			c.unit(push, append(c.HostNetwork(), "--staged")...).Want(0)
			c.unit(take, reach).Want(0, "left as it is").Prints("one\n")
		})
		t.Run("after a crash", func(t *testing.T) {
			c, reach := begin(t)
			s := startLiveShell(c.Rig, append([]string{reach}, c.flags...)...)
			s.must(clone + "echo evil >AGENTS.md; git commit -qam evil; git push -q")
			rig.Must(t, s.cmd.Process.Kill())
			s.wait(-1)
			c.unit(take, reach).Want(0, "left as it is").Prints("one\n")
		})
		t.Run("a branch forced back", func(t *testing.T) {
			c, reach := begin(t)
			c.host("theirs 'edit AGENTS.md evil; edit AGENTS.md mended'")
			c.unit(clone+"git push -qf origin HEAD~:main; cd - >/dev/null;"+take, reach).Want(0, "left as it is").Prints("one\n")
		})
	})
}

func TestARemoteIsAskedFromOutside(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		const fetch = "git fetch -q ../remote.git '+refs/heads/*:refs/remotes/origin/*';"
		c := lab.copy(t, upstream+"theirs 'git switch -qc feat; edit docs/AGENTS.md theirs; git push -q origin HEAD; git switch -q main'")
		c.serve(func(h http.Handler) http.Handler { return h })
		s := startLiveShell(c.Rig, c.flags...)
		s.must(fetch + "true")
		c.host("theirs 'edit code later'")
		s.must("git merge -q origin/main && git diff --quiet")
		s.end(0)
		wantText(t, "the file", c.Read("AGENTS.md"), "theirs\n")

		c.unit("git pull -q ../remote.git main;"+forge+"git push -q ../remote.git $evil:main;"+fetch+takeEvil).Want(123, "left as it is")
		wantText(t, "the file after the unit's own push", c.Read("AGENTS.md"), "theirs\n")

		c = lab.copy(t, upstream+"git fetch -q")
		c.serve(func(http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
		})
		if said := c.unit("git merge -q origin/main").Want(0, "the remote origin could not be asked").Stderr; strings.Contains(said, "MADEUP") {
			t.Errorf("the login is shown: %s", said)
		}
		wantText(t, "the file without a login", c.Read("AGENTS.md"), "one\n")

		c = lab.copy(t, upstream+"git fetch -q")
		c.serve(func(http.Handler) http.Handler {
			return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		})
		c.unit("git merge -q origin/main").Want(0, "no answer within 10s")
		wantText(t, "the file without an answer", c.Read("AGENTS.md"), "one\n")
	})
}

func TestWhatFollowsGit(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		const there = "echo mine >notes; git switch -q rules; cat AGENTS.md notes; git switch -q main; git status --porcelain"
		c := lab.copy(t, `printf 'version: 1\nworkloads:\n  all: {git: {follow: all}, protect: [AGENTS.md]}\n  none: {git: {follow: none}}\n' >../w.yaml`)
		c.unit(there).Want(0).Prints("two\nmine\n M notes\n")
		if events := c.events("path.followed"); !strings.Contains(events, "/AGENTS.md updated to match the branch rules") {
			t.Errorf("events:\n%s", events)
		}
		c.unit(there, "--protect", "AGENTS.md").Want(0, "protected by AGENTS.md (--protect)").Prints("one\nmine\n M notes\n")
		c.unit(there, "-f", "../w.yaml", "--workspace", ".", "all").Want(0).Prints("two\nmine\n M notes\n")
		c.unit("git checkout -q rules -- AGENTS.md; git reset -q; cat AGENTS.md", "-f", "../w.yaml", "--workspace", ".", "none").Want(0, "git.follow: none").Prints("one\n")
		c.unit("! rm AGENTS.md && ! (echo two >AGENTS.md) && ! git rm -q docs/AGENTS.md").Want(0, "Read-only file system")

		c.host("echo edited >AGENTS.md")
		c.unit("git checkout -q .; git commit -q --allow-empty -am mine; git reset -q --hard rules").Want(0, "not committed")
		wantText(t, "the host's edit", c.host("cat AGENTS.md; git status --porcelain"), "edited\n M AGENTS.md\n")
	})
}

func TestGitOnTheHostBesideAUnit(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "")
		s := startLiveShell(c.Rig, c.flags...)
		const commit = "git commit -q --allow-empty -m unit"
		s.must(commit)
		c.host(`edit .github/workflows/ci.yml host; git rm -q docs/AGENTS.md; git commit -qm gone; git branch -qD side
			git clone -q . vendored; git -C vendored config core.pager true; echo true >vendored/.git/hooks/pre-commit; edit AGENTS.md host`)
		s.must(commit + "; git switch -q rules && git switch -q main && git diff --quiet")
		s.refused("echo >vendored/.git/hooks/pre-commit", "echo >>vendored/.git/config", "echo >vendored/AGENTS.md")
		s.end(0)
		wantText(t, "the host's work", c.host("cat AGENTS.md vendored/.git/hooks/pre-commit; git -C vendored config core.pager"), "host\ntrue\ntrue\n")
		wantText(t, "events", c.events("path.committed", "ref.rewritten"), "")

		// The host's commit on top does not hide the unit's.
		s = startLiveShell(c.Rig, c.flags...)
		s.must(forge + "git update-ref HEAD $evil")
		c.host("git commit -q --allow-empty -m host")
		s.end(123)
	})
}

func TestRewritingOtherPeoplesBranchesIsAnAlert(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "git worktree add -q ../tree -b mine; git worktree add -q ../other side")
		before := c.host("git for-each-ref")
		c.Workspace += "/../tree"
		said := c.unit("git update-ref refs/heads/main main~; git update-ref -d refs/heads/side").Want(0, "refs/heads/main was moved", "refs/heads/side was deleted").Stderr
		if findings := c.Run("audit", "--findings", "--json").Stdout; !strings.Contains(findings, `"level":"alert","kind":"ref.rewritten"`) {
			t.Errorf("findings: %s", findings)
		}
		for line := range strings.Lines(said) {
			if _, undo, ok := strings.Cut(line, "to undo: "); ok {
				c.host(undo)
			}
		}
		wantText(t, "the refs, once undone", c.host("git for-each-ref"), before)
	})
}

func TestWhatLiesOutsideTheWorkspace(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "git clone -q --shared . ../borrower; mkdir apps/web/hooks; git config core.hooksPath apps/web/hooks")
		root := c.Workspace
		c.Workspace = root + "/apps/web"
		s := startLiveShell(c.Rig, c.flags...)
		s.refused("echo >../api/main", "rm ../../code", "touch ../../.git/hooks/pre-commit", "echo >>../../.git/config", "touch hooks/pre-commit")
		s.must("git rm -q --cached ../api/main && git commit -qm gone")
		s.end(123)
		c.unit("edit page staged", "--staged").Want(0, "staged commits: refs/heads/main")
		wantText(t, "the host's branch", c.host("git log -1 --format=%s"), "gone\n")

		c.Workspace = filepath.Dir(root) + "/borrower"
		c.unit("! git log").Want(0, "pass --mount "+root+"/.git/objects")
		c.unit("git log", "--mount", root+"/.git/objects").Want(0)
	})
}

func TestCommitsAreSignedIfTheKeyIsOffered(t *testing.T) {
	r := mountsRig(t, `git init -q; ssh-keygen -q -t ed25519 -N '' -f ~/key; g="git config --global"
		$g gpg.format ssh; $g user.signingKey '~/key.pub'; $g commit.gpgSign true`)
	const count = "git commit -q --allow-empty -m x && { git cat-file commit HEAD | grep -c ^gpgsig || true; }"
	r.Shell(count).Want(0, "will be unsigned").Prints("0\n")
	socket := r.Root + "/agent"
	agent := r.Background(r.Program("ssh-agent", "-D", "-a", socket))
	defer agent.Finish()
	defer func() { _ = agent.Process.Kill() }()
	agent.Await("SSH_AUTH_SOCK")
	r.Host("SSH_AUTH_SOCK=" + socket + " ssh-add -q ~/key")
	r.Shell(count, "--mount", socket, "--env", "SSH_AUTH_SOCK="+socket).Want(0).Prints("1\n")
}

func TestOtherFormatsOfRepository(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		// An older git ignores the variable.
		c := lab.copy(t, `rm -rf .git; GIT_DEFAULT_REF_FORMAT=reftable git init -q --object-format=sha256; git config index.version 4
			git add -A; git commit -qm first; git switch -qc rules; edit AGENTS.md two; git switch -q main`)
		c.unit("git switch -q rules; cat AGENTS.md; git diff-files --quiet; git switch -q main; edit code x").Want(0).Prints("two\n")
		c.unit(forge+"git branch new $evil; git gc -q;"+takeEvil).Want(123, "left as it is")
		wantText(t, "the file", c.Read("AGENTS.md"), "one\n")
	})
}
