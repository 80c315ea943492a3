package e2e

import (
	"os"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// describeFiles prints each path outside .git with its type, mode, link target and content.
const describeFiles = `find . -name .git -prune -o -printf '%p %y %m %l\n' | sort; find . -name .git -prune -o -type f -exec cksum {} + | sort`

const stagedRepository = `
git init -q -b main; mkdir -p src/deep; echo rules >AGENTS.md; echo one >src/a; echo two >src/deep/b; echo three >c; echo four >d
git add -A; git commit -qm first`

func stagedRun(r *rig.Rig, script string, flags ...string) rig.Result {
	r.T.Helper()
	return r.Shell("set -e; "+script, append([]string{"--staged", "--name", "job"}, flags...)...)
}

// hostGit runs git on the host, whoever owns the repository.
func hostGit(r *rig.Rig, script string) string {
	r.T.Helper()
	return r.Host(`printf '[safe]\ndirectory = *\n' >"$HOME/.gitconfig"; ` + script)
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n%s\nwant:\n%s", what, got, want)
	}
}

func TestStagedWorkReachesTheWorkspaceOnlyByApply(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Workspace = r.Root + "/a,b:c d"
		rig.Must(t, os.Mkdir(r.Workspace, 0o755))
		r.Host(stagedRepository)
		become()
		const everything = "find . -type f -exec cksum {} + | sort"
		before := r.Host(everything)
		saw := stagedRun(r, `mv src lib; echo more >>c; rm d; chmod +x lib/a; ln -s /etc link; mkdir empty; git add -A; git commit -qm work
			echo later >uncommitted; `+describeFiles).Want(0, "staged: ", "refs/heads/main", "supervisor diff").Stdout
		wantText(t, "the workspace after the run", r.Host(everything), before)

		r.Run("diff", "job", "--list").Want(0, "will arrive as refs/supervisor/").Prints(
			"modified  c\ndeleted   d\nadded     empty/\nadded     lib/\nrenamed   src/a -> lib/a\nadded     lib/deep/\n" +
				"renamed   src/deep/b -> lib/deep/b\nadded     link\ndeleted   src/\ndeleted   src/deep/\nadded     uncommitted\n")
		if patch := r.Run("diff", "job").Want(0).Stdout; !strings.Contains(patch, "--- a/c\n+++ b/c\n@@ -1 +1,2 @@\n three\n+more\n") {
			t.Errorf("the patch is\n%s", patch)
		}
		r.Run("prune", "--logs").Want(0)
		r.Run("apply", "job").Want(0, "applied", "is kept in")
		wantText(t, "the workspace", r.Host(describeFiles), saw)
		wantText(t, "files of another user", r.Host(`find . ! -uid "$(stat -c %u .)"`), "")
		r.Run("prune").Want(0)
		wantText(t, "what was kept", r.Host(`cd "$SUPERVISOR_STATE_DIR"/units/*/replaced/1; cat c d`), "three\nfour\n")

		ref := "refs/supervisor/" + r.Events(audit.UnitStart)[0].Unit + "/heads/main"
		wantText(t, "the repository", hostGit(r, "git fsck --no-dangling; git log --format=%s main; git reset -q "+ref+"; git log --format=%s; git status --short"),
			"first\nwork\nfirst\n?? uncommitted\n")
	})
}

func TestStagedDirectoriesCanBeRenamedAsRoot(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository)
	r.UnderSudo()
	stagedRun(r, "git mv src lib").Want(0)
	// The stage needs no root afterwards.
	r.Unprivileged()
	r.Run("apply", "job").Want(0)
	wantText(t, "the moved file", r.Read("lib/deep/b"), "two\n")
}

func TestStagedProtection(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository + "; mkdir ../out")
	const script = `! echo new >AGENTS.md; echo new >CLAUDE.md; mkdir -p x/workflows; ln -s x .github; git init -q inner; echo new >inner/f`
	stagedRun(r, script+"; echo new >/out/f", "--mount", r.Root+"/out:/out:rw").
		Want(0, "left out: CLAUDE.md (protected)", "left out: .github (protected)", "left out: inner/.git (git directory)", "not staged, so written directly: "+r.Root+"/out")
	wantText(t, "the other mount", r.Read("../out/f"), "new\n")
	r.Run("apply", "job", "--force").Want(0, "left out: CLAUDE.md")
	wantText(t, "the workspace", r.Host("ls -A . inner; cat AGENTS.md"), ".:\n.git\nAGENTS.md\nc\nd\ninner\nsrc\nx\n\ninner:\nf\nrules\n")
	if events := r.Events(audit.WriteBlocked); len(events) != 3 {
		t.Errorf("blocked writes: %+v", events)
	}
}

func TestStagedConflictAndDiscard(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository)
	stagedRun(r, "echo unit >c; echo unit >d; git commit -qam work").Want(0)
	r.Write("d", "host\n")
	r.Run("diff", "job", "--json").Want(0, "conflict: d was also changed").Prints(`{"status":"modified","type":"file","path":"c"}
{"status":"modified","type":"file","path":"d","conflict":"was also changed on the host"}
`)
	r.Run("apply", "job").Want(125, "nothing was written", "--force")
	r.Run("discard", "job").Want(0, "discarded")
	r.Run("apply", "job").Want(125, "has no stage")
	wantText(t, "the workspace", r.Host("cat c d; git for-each-ref refs/supervisor"), "three\nhost\n")
	r.Run("audit", "verify", "job").Want(0)

	r.Shell("true", "--name", "direct").Want(0)
	r.Run("apply", "direct").Want(125, "was not staged")
	r.Run("diff", "nobody").Want(125, "no unit")
	r.Run("apply").Want(125, "takes one unit")
}

func TestStagedDiffOnATerminal(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	stagedRun(r, `printf '\033[2Jhidden\r\n' >f`).Want(0)
	if shown := r.Host("TERM=xterm script -qec 'supervisor diff job' /dev/null"); !strings.Contains(shown, "\x1b[32m+\\x1b[2Jhidden\\r\x1b[0m") {
		t.Errorf("a terminal gets %q", shown)
	}
	if piped := r.Run("diff", "job").Want(0).Stdout; !strings.HasSuffix(piped, "\n+\x1b[2Jhidden\r\n") {
		t.Errorf("a pipe gets %q", piped)
	}
}

func TestAStageOutlivesItsSupervisor(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository)
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  job:\n    mode: staged\n    protect: [locked]\n")
	cmd := r.Command("run", "job", "--name", "job", "--", "sh", "-c", "echo unit >c; git commit -qam work; echo unit >locked; echo ready; exec sleep 1000")
	stdout, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	_, err = stdout.Read(make([]byte, 16))
	rig.Must(t, err)
	r.Run("apply", "job").Want(125, "still running")
	rig.Must(t, cmd.Process.Kill())
	_ = cmd.Wait()

	r.Host("rm supervisor.yaml")
	r.Run("prune", "--logs").Want(0)
	r.Run("apply", "job").Want(0, "left out: locked (protected)")
	wantText(t, "the workspace", r.Host("ls; cat c; git for-each-ref --format='%(subject)' refs/supervisor"), "AGENTS.md\nc\nd\nsrc\nunit\nwork\n")
}

func TestApplyFinishesAfterItIsKilled(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository)
	saw := stagedRun(r, "rm -r src; echo unit >c; ln -sf c d; "+describeFiles).Want(0).Stdout
	for _, call := range []string{"unlinkat", "/^renameat", "symlinkat", "syncfs"} {
		killed := r.Finish(r.Program("strace", "-fo/dev/null", "-etrace="+call, "-einject="+call+":signal=KILL", rig.Binary, "apply", "job"))
		if killed.Status != -1 {
			t.Fatalf("apply was not killed at %s: status %d, %s", call, killed.Status, killed.Stderr)
		}
	}
	r.Run("apply", "job").Want(0)
	wantText(t, "the workspace", r.Host(describeFiles), saw)
	wantText(t, "what was kept", r.Host(`find "$SUPERVISOR_STATE_DIR"/units/*/replaced -type f -exec cat {} + | sort -u`), "four\none\nthree\ntwo\n")
}

func TestStagedCommitsInWorktreesAndSubmodules(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setup, workspace, repo string }{
		"linked worktree":     {"git worktree add -q ../linked", "linked", "."},
		"submodule":           {"git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib", "work", "lib"},
		"inside of submodule": {"git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib", "work/lib", "."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Host(stagedRepository + "; " + c.setup)
			r.Workspace = r.Root + "/" + c.workspace
			everything := "find " + r.Root + "/work/.git -type f -exec cksum {} + | sort"
			before := r.Host(everything)
			stagedRun(r, "cd "+c.repo+"; echo unit >c; git commit -qam work").Want(0, "staged commits")
			wantText(t, "the repository after the run", r.Host(everything), before)
			r.Run("apply", "job").Want(0)
			wantText(t, "the repository", r.Host("cd "+c.repo+"; cat c; git log -1 --format=%s; git for-each-ref --format='%(subject)' refs/supervisor"),
				"unit\nfirst\nwork\n")
		})
	}
}

func TestStagedCommitsAreToldFromTheHosts(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository + "; git branch old")
	stagedRun(r, "git switch -qc topic; echo unit >c; git commit -qam work; git branch -D old; git gc -q").Want(0)
	r.Host("echo host >d; git commit -qam host; git gc -q")
	r.Run("apply", "job", "--no-commits").Want(0)
	wantText(t, "refs without the commits", r.Host("git for-each-ref refs/supervisor"), "")
	r.Run("apply", "job").Want(0, "already applied")
	wantText(t, "the refs", r.Host("git fsck --no-dangling; git for-each-ref --format='%(refname:lstrip=-1) %(subject)'"), "main host\nold first\ntopic work\n")
}

func TestSecretsInAStageAreRedactedForEyes(t *testing.T) {
	const secret = "madeup-4f9c2e7a1b8d"
	r := mountsRig(t, stagedRepository)
	r.Env = append(r.Env, "TOKEN="+secret)
	r.Shell(`echo "key=$TOKEN" >>c; echo $TOKEN | base64 >"a $TOKEN"; git switch -qc $TOKEN; git commit -qam x`, "--staged", "--name=job", "--secret", "TOKEN").Want(0)
	exact := r.Run("diff", "job").Want(0, "not redacted")
	if !strings.Contains(exact.Stdout, "+key="+secret) {
		t.Errorf("the patch is not exact:\n%s", exact.Stdout)
	}
	r.Write("a "+secret, "the host's\n")
	shown := exact.Stderr
	for _, result := range []rig.Result{
		r.Run("diff", "job", "--color=always").Want(0), r.Run("diff", "job", "--list").Want(0),
		r.Run("apply", "job").Want(125, "a [REDACTED:TOKEN]"), r.Run("apply", "job", "--force").Want(0, "heads/[REDACTED:TOKEN] arrived"),
	} {
		shown += result.Stdout + result.Stderr
	}
	if strings.Contains(shown, secret) || strings.Contains(shown, "bWFkZXVw") || !strings.Contains(shown, "+key=[REDACTED:TOKEN]") {
		t.Errorf("shown:\n%s", shown)
	}
	wantText(t, "the file", r.Read("c"), "three\nkey="+secret+"\n")
}

func TestStagesAreAppliedOneAfterTheOther(t *testing.T) {
	r := mountsRig(t, "true")
	for _, name := range []string{"one", "two"} {
		r.Shell("for i in $(seq 240); do echo "+name+" >f$i; done", "--staged", "--name", name).Want(0)
	}
	first, second := r.Background(r.Command("apply", "one")), r.Background(r.Command("apply", "two"))
	if statuses := first.Finish().Status + second.Finish().Status; statuses != 125 {
		t.Errorf("the statuses add up to %d; one should have met the other's files as conflicts", statuses)
	}
	wantText(t, "the kinds of file", r.Host("cat f* | sort | uniq -c | cut -c5-7"), "240\n")
}
