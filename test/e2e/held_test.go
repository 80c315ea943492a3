package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

const (
	hidingFile     = "version: 1\nworkloads:\n  default: {hide: [key]}\n"
	hidingSettings = `{"permissions": {"deny": ["Read(./other)"]}}`
)

// withOldBranch leaves main checked out, with rules that the branch old lacks.
func withOldBranch(r *rig.Rig) {
	r.Write("key", "k\n")
	r.Write("other", "o\n")
	r.Write(".gitignore", "key\nother\n")
	r.Host("git config --global safe.directory '*'; git init -qb main; git add -A; git commit -qm old; git branch old")
	r.Write("supervisor.yaml", hidingFile)
	r.Write(".claude/settings.json", hidingSettings)
	r.Host("git add -A; git commit -qm rules")
}

func readBoth(r *rig.Rig, flags ...string) rig.Result {
	r.T.Helper()
	return r.Shell("cat key other | wc -c", append(flags, "--rules-from", "claude-code")...).Want(0)
}

func TestRulesOutlastAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		withOldBranch(r)
		become()
		r.Host("git switch -q old")
		readBoth(r).Prints("4\n")
		r.Host("git switch -q main")
		become()

		r.Shell("git switch -q old").Want(0)
		r.Host("! test -e supervisor.yaml")
		readBoth(r).Want(0, "hide key", "hide **/other", `run "supervisor trust"`).Prints("0\n")
		r.Shell("git switch -qc later").Want(0)
		if said := r.Run("explain", "key").Want(0, "still holds").Stdout; !strings.Contains(said, "supervisor.yaml:3, held until") {
			t.Errorf("explain says %q", said)
		}
		r.Run("trust").Want(0)
		readBoth(r).Prints("4\n")

		// The user's own checkout and edit need no trust.
		r.Host("git switch -q main")
		become()
		r.Shell("git switch -q old").Want(0)
		r.Host("git switch -q main; echo '{}' >.claude/settings.json")
		readBoth(r).Prints("2\n")
	})
}

func TestRulesOutlastAKilledSupervisor(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	withOldBranch(r)
	cmd := r.Command("run", "--", "sh", "-c", "git switch -q old; echo switched; sleep 100")
	unit := r.Background(cmd)
	unit.Await("switched")
	readBoth(r).Prints("0\n")
	rig.Must(t, cmd.Process.Kill())
	unit.Finish()
	readBoth(r).Prints("0\n")
}

func TestAnUnprotectedSourceOfRulesIsHeldToo(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"--guard=broker", "--guard=mounts", "--staged"} {
		r := rig.New(t)
		r.Write("key", "k\n")
		r.Write("ci.yaml", hidingFile)
		r.Shell("cat key", "-f", "ci.yaml").Want(0).Prints("")
		r.Shell("echo '{version: 1, workloads: {default: {}}}' >ci.yaml", way).Want(0)
		if way == "--staged" {
			r.Run("apply", "sh").Want(0)
		}
		r.Shell("cat key", "-f", "ci.yaml").Want(0, "supervisor trust -f").Prints("")
		r.Run("trust", "-f", "ci.yaml").Want(0)
		r.Shell("cat key", "-f", "ci.yaml").Want(0).Prints("k\n")
	}
}

func TestAWorktreeHasTheRulesOfWhereItCameFrom(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		withOldBranch(r)
		r.Host("git branch older old; git branch mine old")
		become()
		r.Shell("git worktree add -q wt old && git branch job older").Want(0)
		r.Shell("true", "--worktree", "job").Want(0)
		r.Host("git worktree add -q ../mine mine; for d in wt ../mine ../work.worktrees/job; do cp key other $d; done")
		readBoth(r, "--worktree", "job").Prints("0\n")
		for dir, want := range map[string]string{"wt": "0\n", "../work.worktrees/job": "0\n", "../mine": "4\n"} {
			cmd := r.Command("run", "--rules-from", "claude-code", "--", "sh", "-c", "cat key other | wc -c")
			cmd.Dir += "/" + dir
			r.Finish(cmd).Want(0).Prints(want)
		}
	})
}

func TestWorktreeUnitsCommitAllAfterInit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("golden", "kept\n")
		r.Host("git config --global safe.directory '*'; git init -qb main; git add -A; git commit -qm start")
		become()
		r.Run("init").Want(0)
		for _, name := range []string{"a", "b", "c"} {
			r.Shell("touch new && git add -A && git commit -qm work && git ls-files", "--worktree", name).Want(0).Prints("golden\nnew\n")
		}
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default: {hide: [golden]}\n")
		r.Shell("cat golden", "--worktree", "a").Want(0).Prints("")
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default: {}\n")
		r.Shell("cat golden", "--worktree", "a").Want(0).Prints("kept\n")
	})
}

func TestWhatAnAgentsSettingsRunIsProtected(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("scripts/check.sh", "true\n")
		r.Write(".claude/settings.json", `{"hooks": {"Stop": [{"hooks": [{"command": "\"$CLAUDE_PROJECT_DIR\"/scripts/check.sh notes"}]}]}}`)
		r.Write(".mcp.json", `{"mcpServers": {"a": {"command": "node", "args": ["tools/server.js", "."]}}}`)
		become()
		const script = `for f in scripts/check.sh tools/server.js scripts/other notes .github/mcp.json tui.json a/prek.toml .mise/config.toml; do
			(mkdir -p $(dirname $f) && echo x >$f) 2>/dev/null && echo $f; done; true`
		r.Shell(script).Want(0).Prints("scripts/other\nnotes\n")
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default: {unprotect: [scripts/check.sh, prek.toml]}\n")
		r.Run("trust").Want(0)
		r.Shell(script).Want(0).Prints("scripts/check.sh\nscripts/other\nnotes\na/prek.toml\n")
	})
}

func TestADotenvThatSteersAnAgentIsAnAlert(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write(".env", "GEMINI_SYSTEM_MD=mine.md\n")
		r.Write("app/.env", "GEMINI_SYSTEM_MD=mine.md\n")
		become()
		r.Shell("echo PORT=3000 >>.env; mv app web").Want(0)
		unit := r.Background(r.Command("run", "--", "sh", "-c", "touch file; echo ready; until test -e done; do sleep 0.05; done"))
		unit.Await("ready")
		r.Host("echo AIDER_MODEL=mine >>.env; touch done")
		unit.Finish().Want(0)
		wantText(t, "alerts", eventPaths(r, audit.PathLeft), "")

		r.Shell("mkdir -p a/b; echo GOOGLE_GEMINI_BASE_URL=http://a.invalid | tee -a .env >a/b/.env; mv a c").Want(0, "it now sets GOOGLE_GEMINI_BASE_URL,")
		wantText(t, "alerts", eventPaths(r, audit.PathLeft), ".env c/b/.env")

		r.Shell("echo NODE_OPTIONS=--inspect >>.env", "--staged").Want(0)
		r.Run("apply", "sh").Want(0, "it now sets NODE_OPTIONS,")
	})
}
