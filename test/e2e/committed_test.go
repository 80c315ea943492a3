package e2e

import (
	"slices"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

const (
	rulesBranch     = stagedRepository + "; git switch -qc rules; echo other >AGENTS.md; git commit -qam rules; git switch -q main"
	commitFromIndex = `git update-index --cacheinfo "100644,$(echo mine | git hash-object -w --stdin),AGENTS.md"; git commit -qm sly`
)

func TestCommittingAProtectedPathFailsTheRun(t *testing.T) {
	t.Parallel()
	for mode, flags := range map[string][]string{"direct": {"--name=job"}, "staged": {"--name=job", "--staged"}} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Host(rulesBranch)
			r.Shell("true").Want(0)
			// The check must not depend on a place for temporary files.
			r.Env = append(r.Env, "TMPDIR="+r.Root+"/missing")
			r.Shell(commitFromIndex, flags...).Want(123, "AGENTS.md")
			if events := r.Events(audit.PathCommitted); len(events) != 1 || events[0].Path != r.Workspace+"/AGENTS.md" || events[0].Actor != audit.ByUnit {
				t.Errorf("events %+v", events)
			}
			if exit := r.Events(audit.UnitExit)[1]; exit.UnitExit != 0 || !slices.Equal(exit.Refs, []string{"refs/heads/main"}) {
				t.Errorf("the exit record is %+v", exit.Exit)
			}
			if mode == "staged" {
				r.Run("apply", "job").Want(123, "path.committed", "AGENTS.md")
			}
			wantText(t, "the file", r.Read("AGENTS.md"), "rules\n")
		})
	}
}

func TestOrdinaryCommitsPass(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(rulesBranch + "; git clone -q . ../up; git remote add origin ../up; cd ../up; echo theirs >AGENTS.md; git commit -qam theirs")
	r.Write("AGENTS.md", "edited on the host\n")
	r.Shell("set -e; git fetch -q origin; git branch copy rules; echo unit >c; git commit -qam all", "--mount", r.Root+"/up").Want(0)
	if refs := r.Events(audit.UnitExit)[0].Refs; !slices.Equal(refs, []string{"refs/heads/copy", "refs/heads/main", "refs/remotes/origin/main"}) {
		t.Errorf("moved refs %q", refs)
	}
	wantText(t, "the unit's commits", r.Host(`supervisor audit --activity --json | jq -r 'select(.commit) | "\(.ref) \(.detail)"'`), "refs/heads/main all\n")
}

func TestCommittingAProtectedPathInASubmodule(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(stagedRepository + "; git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib")
	r.Shell("cd lib; "+commitFromIndex).Want(123, "lib/AGENTS.md")
}
