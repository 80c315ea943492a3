package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// exposedPaths lists the hidden files that the log says a unit may have read.
func exposedPaths(r *rig.Rig) string {
	var paths []string
	for _, e := range slices.Concat(r.Events(audit.PathAppeared), r.Events(audit.MountRearmed)) {
		if e.Exposed {
			paths = append(paths, strings.TrimPrefix(e.Path, r.Workspace+"/")+":"+string(e.Actor))
		}
	}
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), " ")
}

func TestGuardingOnlyWritesKeepsAllElse(t *testing.T) {
	rootedAndRootless(t, `echo tracked >.env; echo node_modules >.gitignore;`+firstCommit+`mkdir -p src node_modules/p
		echo mine >notes; echo untracked >src/.env; echo package >node_modules/p/.env; ln src/.env second`, func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--guard", "writes", "--hide", "**/.env", "--name", "unit")
		wantText(t, "the hidden files", s.must("cat .env src/.env node_modules/p/.env second"), "")
		s.refused("echo x >.envrc", "echo x >AGENTS.md", "mv .env out")
		s.must("rm notes; mkdir node_modules/q; echo own >node_modules/q/.env; git worktree add -q w")
		wantText(t, "the commit", s.must("echo w >>.gitignore; git add -A; git commit -qm all; git show --name-only --format="), ".gitignore\n")
		s.end(0)
		wantText(t, "the guard", r.Events(audit.UnitStart)[0].Guard, "writes")
		wantText(t, "exposed", exposedPaths(r), "")
		r.Run("undo", "unit", "notes").Want(0)
		wantText(t, "what came back", r.Read("notes"), "mine\n")
	})
}

func TestAHiddenFileWithoutAMountIsRecorded(t *testing.T) {
	rootedAndRootless(t, "mkdir -p deep/er kept node_modules/p; echo old >.env; echo old >kept/.env", func(t *testing.T, r *rig.Rig) {
		// The broker is the control: under it there is no window.
		for _, c := range []struct{ guard, read, exposed string }{
			{"broker", "", ""},
			{"writes", "new\nnew\n", ".env:host deep/er/.env:host deep/second:host node_modules/p/.env:host"},
		} {
			s := startLiveShell(r, "--guard", c.guard, "--hide", "**/.env", "--name", c.guard)
			hostReplaces(r, "echo new >new; mv new .env")
			// To have it open as the mount comes back would stop the unit.
			wantText(t, "the file", s.must("while test -s .env; do sleep 0.01; done; cat .env"), "")
			// Nothing watches these directories, so no mount comes.
			r.Host("echo new >deep/er/.env; echo new >node_modules/p/.env")
			s.refused("mv deep/er/.env out", "ln deep/er/.env out", "exec 3<>deep/er/.env", "mv deep/er out", "mv node_modules/p/.env out")
			r.Host("ln kept/.env deep/second")
			wantText(t, c.guard, s.must("head -q deep/er/.env node_modules/p/.env"), c.read)
			s.end(0)
			wantText(t, c.guard, exposedPaths(r), c.exposed)
			report := r.Run("audit", c.guard).Stdout
			if strings.Contains(report, "lay unhidden") != (c.exposed != "") {
				t.Errorf("%s: the verdict is:\n%s", c.guard, report)
			}
			r.Host("rm deep/er/.env node_modules/p/.env deep/second")
		}
	})
}

func TestAWindowThatLeavesNoTraceIsRecorded(t *testing.T) {
	rootedAndRootless(t, "echo old >same.key", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--guard", "writes", "--hide", "*.key")
		r.Host("touch first.key")
		r.Eventually("the workspace is watched", func() bool {
			return exposedPaths(r) == "first.key:host" && s.must("test -w first.key || echo hidden") != ""
		})
		rig.Must(t, s.cmd.Process.Signal(syscall.SIGSTOP))
		r.Eventually("it has stopped", func() bool {
			return r.Host(fmt.Sprintf("cut -d' ' -f3 /proc/%d/task/*/stat | sort -u", s.cmd.Process.Pid)) == "T\n"
		})
		r.Host("echo new >brief.key; rm brief.key; ln same.key aside; rm same.key; mv aside same.key")
		rig.Must(t, s.cmd.Process.Signal(syscall.SIGCONT))
		r.Eventually("both are recorded", func() bool { return exposedPaths(r) == "brief.key:host first.key:host same.key:host" })
		s.end(0)
	})
}

func TestAStagedUnitsExposedFileIsRecorded(t *testing.T) {
	rootedAndRootless(t, "mkdir -p deep/er; echo old >.env", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--staged", "--hide", "**/.env")
		r.Host("echo new >new; mv new .env; echo new >deep/er/.env")
		wantText(t, "what the unit read", s.must("cat .env deep/er/.env"), "new\n")
		s.end(0)
		wantText(t, "exposed", exposedPaths(r), "deep/er/.env:host")
	})
}

func TestAUnitThatHoldsAnExposedFileIsStopped(t *testing.T) {
	rootedAndRootless(t, "mkdir keys new; echo old >keys/id; echo new >new/id", func(_ *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--guard", "writes", "--hide", "keys")
		s.must("cd new")
		r.Host(`python3 -c 'import os; os.rename("keys", "old"); os.rename("new", "keys")'`)
		s.wait(123)
	})
}

func TestARuleOutOfTheUnitsSightHoldsForAMountThatIsAdded(t *testing.T) {
	rootedAndRootless(t, "mkdir ../data ../keys; echo open >../data/f; echo secret >../keys/id", func(t *testing.T, r *rig.Rig) {
		r.Write(".claude/settings.json", `{"permissions": {"deny": ["Read(/`+r.Root+`/keys/id)"]}}`)
		s := startLiveShell(r, "--rules-from", "claude-code", "--name", "unjudged")
		r.Run("allow", "unjudged", "--mount", r.Root+"/data").Want(0)
		r.Run("allow", "unjudged", "--mount", r.Root+"/keys").Want(125, "start the unit again")
		wantText(t, "the mounts", s.must("cat ../data/f; ! cat ../keys/id 2>/dev/null"), "open\n")
		s.end(0)

		s = startLiveShell(r, "--rules-from", "claude-code", "--hide", ".env", "--name", "judged")
		r.Run("allow", "judged", "--mount", r.Root+"/keys").Want(0)
		wantText(t, "the hidden file", s.must("cat ../keys/id"), "")
		s.end(0)
	})
}
