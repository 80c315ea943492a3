package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// writeSetup gives the workload "job" a script for its setup, and any further lines.
func writeSetup(r *rig.Rig, script string, more ...string) {
	file := fmt.Sprintf("version: 1\nworkloads:\n  job:\n    command: [echo, ran]\n    setup: [sh, -ec, %q]\n", script)
	for _, line := range more {
		file += "    " + line + "\n"
	}
	r.Write("supervisor.yaml", file)
}

// wantSetups checks how many units have run a setup so far.
func wantSetups(r *rig.Rig, want int) {
	r.T.Helper()
	got := 0
	for _, e := range r.Events(audit.UnitStart) {
		if strings.HasSuffix(e.Name, "-setup") {
			got++
		}
	}
	if got != want {
		r.T.Fatalf("%d setups have run, want %d", got, want)
	}
}

const installing = "rm -rf node_modules; mkdir node_modules; cat package-lock.json >node_modules/one"

func TestNPMSetsUpEachWorktreeAndSparesTheUsersOwn(t *testing.T) {
	t.Parallel()
	r, web := packageRig(t)
	newMockNPM(t, web)
	r.Env = append(r.Env, "NODE_EXTRA_CA_CERTS="+web.AuthorityFile)
	r.Write("package.json", `{"name":"app","scripts":{"test":"node -e 'require(\"one\")'"},"dependencies":{"one":"1.0.0"}}`)
	r.Write(".gitignore", "node_modules\n")
	r.Unprivileged()
	r.Host(`npm install; echo 'console.log("patched")' >node_modules/one/index.js; supervisor init
		sed -i 's/# setup:/setup:/; s/# network:/network:/' supervisor.yaml; supervisor trust; git init -q; git add -A; git commit -qm one`)
	run := func(flags ...string) rig.Result {
		return r.Shell(`node -e 'require("one")'`, append(nodeFlags(t), flags...)...)
	}
	run().Want(0, "the setup (npm ci) is left out", "node_modules").Prints("patched\n")
	run("--worktree", "a").Want(0, "running the setup", "added 1 package", "a-setup exited with 0: nothing blocked").Prints("one\n")
	run("--worktree", "a").Want(0).Prints("one\n")
	wantSetups(r, 1)
	run("--worktree", "b", "--staged").Want(0, "added 1 package").Prints("one\n")

	run("--setup", "always").Want(0, "changes of yours in node_modules", "supervisor undo").Prints("one\n")
	r.Run("undo", "default-setup").Want(0)
	run().Want(0, "is left out").Prints("patched\n")
	r.Run("audit", "--findings", "--json").Want(0).Prints("")
}

func TestASetupRunsWhenItIsDue(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		writeSetup(r, installing+"; cat; echo out; echo err >&2; echo tidied >>web/yarn.lock")
		r.Write("package-lock.json", "1\n")
		r.Write("web/yarn.lock", "1\n")
		r.Host("git init -q; git add -A; git commit -qm one; git config --global safe.directory '*'")
		become()
		if tree := r.Run("explain").Want(0).Stdout; !strings.Contains(tree, "(due, since it has not run in this worktree)") {
			t.Errorf("explain says:\n%s", tree)
		}
		r.Run("run", "--setup", "never").Want(0).Prints("ran\n")
		r.Run("run", "--setup", "often").Want(125, "auto, always or never")
		piped := r.Command("run", "--", "cat", "-", "node_modules/one")
		piped.Stdin = strings.NewReader("typed\n")
		r.Finish(piped).Want(0, "out\n", "err\n").Prints("typed\n1\n")
		r.Run("run").Want(0)
		wantSetups(r, 1)

		r.Shell("echo 2 >web/yarn.lock").Want(0)
		r.Run("run").Want(0, "since web/yarn.lock changed")
		r.Run("undo", "job-setup").Want(0)
		r.Run("run").Want(0, "since it was undone")
		r.Shell("rm -r node_modules").Want(0)
		r.Run("run", "--detach").Want(0, "gone from node_modules")
		r.Run("logs", "-f", "job").Want(0).Prints("ran\n")

		r.Run("run", "--worktree", "a").Want(0, "has not run")
		r.Host("git worktree remove --force ../work.worktrees/a")
		r.Run("run", "--worktree", "a").Want(0, "has not run")
		r.Host("git worktree remove --force ../work.worktrees/a")
		if pruned := r.Run("prune").Want(0).Stdout; strings.Count(pruned, "deleted the record of the setup") != 1 {
			t.Errorf("prune says:\n%s", pruned)
		}
		r.Run("run").Want(0)
		wantSetups(r, 6)
	})
}

func TestASetupThatDoesNotSucceedKeepsTheCommandFromStarting(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	writeSetup(r, ". ./step", "protect: [golden]")
	r.Write("golden", "")
	step := func(script string) { r.Write("step", script); r.Own() }
	r.Unprivileged()

	step("echo no such package; exit 3")
	r.Run("run").Want(125, "no such package", "exited with 3", "was not started").Prints("")
	var exit struct{ Setup, Reason, Error string }
	rig.Must(t, json.Unmarshal([]byte(r.Run("run", "--quiet", "--output", "json").Want(125, "no such package").Stdout), &exit))
	if exit.Reason != "refused" || !strings.Contains(exit.Error, "exited with 3") {
		t.Errorf("the only frame is %+v", exit)
	}
	r.Run("logs", exit.Setup).Want(0).Prints("no such package\n")
	step("! rm golden")
	r.Run("run", "--fail-on", "blocked").Want(123, "failed a check (fail-on)").Prints("")
	step("sleep 1000")
	r.Run("run", "--timeout", "50ms").Want(125, "timed out").Prints("")

	// It takes a stop for a success.
	step("trap 'exit 0' TERM; touch waiting; sleep 1000 & wait")
	waiting := func(flags ...string) *rig.Background {
		run := r.Background(r.Command(append([]string{"run"}, flags...)...))
		r.Eventually("the setup runs", func() bool { return os.Remove(r.Workspace+"/waiting") == nil })
		return run
	}
	run := waiting()
	r.Run("stop", "job-setup").Want(0)
	run.Finish().Want(125, "was stopped").Prints("")
	run = waiting("--detach")
	rig.Must(t, run.Process.Signal(syscall.SIGINT))
	run.Finish().Want(130, "cut short").Prints("")
	run = waiting()
	rig.Must(t, run.Process.Kill())
	run.Finish().Prints("")

	step("! rm golden")
	r.Run("run").Want(0, "its last run did not succeed", "the setup has findings of its own").Prints("ran\n")
}

func TestRunsThatStartAtOnceShareOneSetup(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	writeSetup(r, "touch waiting; until [ -e go ]; do sleep 0.01; done; "+installing)
	r.Write("package-lock.json", "1\n")
	r.Unprivileged()
	first := r.Background(r.Command("run", "--", "cat", "node_modules/one"))
	r.Eventually("the setup runs", func() bool { return os.Remove(r.Workspace+"/waiting") == nil })
	second := r.Background(r.Program("sh", "-c", "supervisor run -- cat node_modules/one 2>&1"))
	second.Await("waiting for another run's setup")
	r.Host("touch go")
	first.Finish().Want(0).Prints("1\n")
	second.Await("\n1\n")
	second.Finish().Want(0)
	wantSetups(r, 1)

	// The setup may have read a lock file before the user changed it.
	r.Host("rm go")
	third := r.Background(r.Command("run", "--setup", "always"))
	r.Eventually("the setup runs", func() bool { return os.Remove(r.Workspace+"/waiting") == nil })
	r.Host("echo 2 >package-lock.json; touch go")
	third.Finish().Want(0)
	r.Run("run").Want(0, "since package-lock.json changed")
}

func TestAStagedSetupReachesTheWorkspaceWithApply(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		writeSetup(r, installing+"; rm old; echo obey >AGENTS.md")
		r.Write("package-lock.json", "1\n")
		r.Write("old", "")
		r.Host("git init -q; git add -A; git commit -qm one; git config --global safe.directory '*'")
		become()
		const work = "cat node_modules/one; test ! -e old; test ! -e AGENTS.md && touch new"
		if said := r.Shell(work, "--staged").Want(0, "3 added, 0 modified, 1 deleted").Prints("1\n").Stderr; strings.Count(said, "next:") != 1 {
			t.Errorf("it offers more than one stage:\n%s", said)
		}
		wantText(t, "the workspace's changes", r.Host("git status --porcelain --ignored"), "")
		r.Run("discard", "job").Want(0)
		r.Shell(work, "--staged").Want(0, "has not run").Prints("1\n")
		r.Run("apply", "job").Want(0)
		wantText(t, "the workspace's changes", r.Host("git status --porcelain"), " D old\n?? new\n?? node_modules/\n")
		if said := r.Shell("cat node_modules/one").Want(0).Prints("1\n").Stderr; strings.Contains(said, "setup") {
			t.Errorf("after apply:\n%s", said)
		}
	})
}

func TestASetupLacksWhatIsTheAgents(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const look = `echo "key=${ANTHROPIC_API_KEY+yes} other=${OPENAI_API_KEY+yes} token=${NPM_TOKEN+yes} home=${CLAUDE_CONFIG_DIR+yes} $(cat .env)."`
	writeSetup(r, look, "extends: claude-code", "secrets: [{env: NPM_TOKEN}, {env: OPENAI_API_KEY}]", "identity: {agent: ada, values: [VALUES.md]}")
	r.Write("VALUES.md", "Be kind.\n")
	r.Write(".env", "hidden")
	r.Write(".claude/settings.json", `{"permissions": {"deny": ["Read(./.env)"]}}`)
	r.Env = append(r.Env, "ANTHROPIC_API_KEY=made-up-Xc3Hq2Lw5Zr7Tn4", "OPENAI_API_KEY=made-up-Lq0Zw5Vb9Kd83", "NPM_TOKEN="+packageToken)
	r.Unprivileged()
	r.Run("trust").Want(0)
	r.Shell("true", "--setup", "never").Want(0)
	history := r.Run("identity", "log", "job").Want(0).Stdout
	r.Shell(look).Want(0, "key= other= token=yes home= .").Prints("key=yes other=yes token=yes home=yes .\n")
	wantText(t, "the agent's history", r.Run("identity", "log", "job").Want(0).Stdout, history)
}

func TestASetupRunsInTheImageWithoutItsEntryPoint(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	writeSetup(r, "readlink -f /bin/sh >shell")
	image := rig.Busybox(t, "agent:1")
	image.Config.Config.Entrypoint = []string{"cat"}
	r.Import(image)
	r.Run("run").Want(0)
	if shell := r.Run("run", "--image", "agent:1", "--", "shell").Want(0, "it last ran in the image host").Stdout; !strings.Contains(shell, "busybox") {
		t.Errorf("the setup's shell was %q", shell)
	}
}

func TestKeysTypedDuringASetupAreTheCommands(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	writeSetup(r, `cat; echo "installing $((1+1))"; until [ -e go ]; do sleep 0.01; done`)
	r.Unprivileged()
	p := openPane(r)
	p.around("supervisor run")
	p.see("installing 2")
	p.tmux("send-keys", "C-c")
	p.see("ended 130 restored yes")

	p.around(`supervisor run -- sh -c 'read line; test -t 0 && echo "got $line"'`)
	p.see("its last run did not succeed")
	p.enter("early")
	r.Host("touch go")
	p.see("got early")
	p.see("ended 0 restored yes")
}

func TestASetupIsDueOnceAnotherHasChangedItsPackages(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", `version: 1
workloads:
  all: {setup: [sh, -c, "mkdir -p node_modules; echo all > node_modules/kind"]}
  few: {setup: [sh, -c, "mkdir -p node_modules; echo few > node_modules/kind"]}
  other: {setup: [touch, elsewhere]}
`)
	for _, workload := range []string{"all", "few", "all"} {
		r.Run("run", workload, "--", "cat", "node_modules/kind").Want(0, "running the setup").Prints(workload + "\n")
	}
	r.Run("run", "other", "--", "true").Want(0, "running the setup")
	if said := r.Run("run", "all", "--", "true").Want(0).Stderr; strings.Contains(said, "running the setup") {
		t.Errorf("a setup that left the packages alone made it due: %s", said)
	}
}
