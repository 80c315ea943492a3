package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

const (
	workflows = ".github/workflows"
	ciFile    = workflows + "/ci.yml"
	// guardedProject has an edit to the protected file that is not staged, which git in a unit passes over.
	guardedProject = `mkdir -p .github/workflows .vscode; for f in .github/workflows/ci.yml .github/workflows/release.yml .vscode/tasks.json AGENTS.md; do echo one >$f; done
		ln -s AGENTS.md CLAUDE.md; git add -A; git commit -qm first; echo mine >>.github/workflows/ci.yml;`
	// everyMeans leaves "one" and "five" in a file that began with "one".
	everyMeans = `save() { echo two >>$1 && sed -i 2,\$d $1 && cp $1 $1.tmp.7 && echo three >>$1.tmp.7 && mv $1.tmp.7 $1 && rm $1 && printf 'one\nfive\n' >$1; };`
)

func TestOneProtectedFileIsGivenToARunningUnit(t *testing.T) {
	t.Parallel()
	lab := newRemoteLab(t, githost.HTTPS, false)
	r := lab.Rig
	lab.host(guardedProject + "git push -q; git switch -qc fix; echo made-up >" + workflows + "/.env")
	s := startLiveShell(r, "--name", "u", "--remote", "push", "--hide", "**/.env")
	s.must(everyMeans + "cd " + workflows)
	s.refused("echo two >>ci.yml")
	wantText(t, "the status before", s.must("git status --short"), "")
	if told := s.must("supervisor why"); !strings.Contains(told, "request --unprotect "+r.Workspace+"/"+ciFile) {
		t.Errorf("the agent is told:\n%s", told)
	}
	if ok, told := s.try("supervisor request --path $PWD/ci.yml:rw --reason fix"); ok || !strings.Contains(told, "--unprotect") {
		t.Errorf("the agent is told: %s", told)
	}
	s.must("supervisor request --unprotect ci.yml --reason fix; ! supervisor request --unprotect ../../.git/config --reason no")

	r.Run("allow", "u", "--mount", ciFile+":rw").Want(125, "--unprotect")
	r.Run("allow", "u", "--unprotect", ciFile, "--save").Want(125, "cannot be saved")
	r.Run("allow", "u", "--unprotect", ciFile, "--unprotect", workflows+"/../../.git/hooks/pre-push").Want(125, "git's own files")
	r.Run("allow", "u", "--unprotect", workflows).Want(125, "hidden")
	s.refused("echo two >>ci.yml")
	r.Run("allow", "u", "--unprotect", ciFile, "--unprotect", "AGENTS.md").Want(0, "may now change")
	r.Run("allow", "u", "--unprotect", ciFile, "--remote", "push", "--mount", ".:rw").Want(0, "already")
	want := fmt.Sprintf(`host {"action":"allow","unprotect":["%s/%s","%[1]s/AGENTS.md"]}`, r.Workspace, ciFile)
	if got := policyChanges(r); !slices.Equal(got, []string{want}) || len(openRequests(r)) > 0 {
		t.Errorf("the changes are %q, and the requests %v", got, openRequests(r))
	}

	wantText(t, "the status after", s.must("git status --short"), " M ci.yml\n")
	s.must(`save ci.yml && sed -i.bak s/five/six/ ci.yml && test ! -s .env && test ! -w release.yml && cd ../.. && save AGENTS.md && git add -A && git commit -qm fix && git push -q origin fix`)
	s.must("git mv " + ciFile + " moved && git mv moved " + ciFile)
	r.Host("cd " + workflows + "; sed -i s/one/host/ release.yml")
	s.refused("echo x >>"+workflows+"/release.yml", "echo x >"+workflows+"/new.yml")
	s.must("test $(supervisor why | grep -c 'refused a change.*ci.yml') = 0")
	summary := s.end(0)
	for _, words := range []string{"you unprotected " + ciFile, "2 paths unprotected"} {
		if !strings.Contains(summary, words) {
			t.Errorf("the summary lacks %q:\n%s", words, summary)
		}
	}
	lab.wantOnServer("show --format= --name-only fix", ciFile+"\nAGENTS.md\n")
	wantText(t, "the host's status", r.Host("git status --short; git ls-files -v "+ciFile), " M "+workflows+"/release.yml\n?? "+workflows+"/.env\nH "+ciFile+"\n")
	if page := r.Run("audit", "u").Stdout; !strings.Contains(page, "allow unprotect") || strings.Contains(page, "BREACH") || strings.Contains(page, "ALERT") {
		t.Errorf("the audit is:\n%s", page)
	}
	if changes := r.Events(audit.IdentityChange); len(changes) == 0 || changes[0].Actor != audit.ByUnit {
		t.Errorf("the changes of identity are %+v", changes)
	}
	r.Run("undo", "u").Want(0)
	wantText(t, "the files after an undo", r.Host("cat AGENTS.md "+ciFile), "one\none\nmine\n")
}

func TestUnprotectingWithoutABroker(t *testing.T) {
	t.Parallel()
	begin := func(t *testing.T, rootless bool, flags ...string) (*rig.Rig, *liveShell) {
		t.Parallel()
		r := rig.New(t)
		r.Host("git init -q; " + guardedProject)
		if rootless {
			r.Unprivileged()
		}
		s := startLiveShell(r, append(flags, "--name", "u")...)
		s.must(everyMeans)
		s.refused("echo two >>"+ciFile, "echo two >>AGENTS.md")
		return r, s
	}
	t.Run("mounts", func(t *testing.T) {
		r, s := begin(t, false, "--guard", "mounts")
		r.Run("allow", "u", "--unprotect", ciFile).Want(125, "with mounts alone")
		r.Run("allow", "u", "--unprotect", workflows, "--unprotect", "AGENTS.md", "--unprotect", ".vscode", "--unprotect", ".envrc").Want(0)
		s.must("save " + ciFile + " && save AGENTS.md && save .envrc && rm -r .vscode && git add -A && git commit -qm fix")
		s.end(0)
		r.Shell("true", "--mount", ciFile+":rw").Want(125, "unprotect")
	})
	for name, crash := range map[string]bool{"staged": false, "staged, and killed": true} {
		t.Run(name, func(t *testing.T) {
			r, s := begin(t, !crash, "--staged")
			for _, path := range []string{ciFile, "AGENTS.md", ".github/actions/new/action.yml"} {
				r.Run("allow", "u", "--unprotect", path).Want(0)
			}
			wantText(t, "the status", s.must("git status --short"), " M "+ciFile+"\n")
			s.refused("echo x >>" + workflows + "/release.yml")
			s.must("save " + ciFile + " && save AGENTS.md && mkdir -p .github/actions/new && save .github/actions/new/action.yml && git add -A && git commit -qm fix")
			s.must("echo x >" + workflows + "/new.yml")
			if crash {
				rig.Must(t, s.cmd.Process.Kill())
				_ = s.cmd.Wait()
			} else {
				s.end(0)
			}
			r.Run("apply", "u").Want(0, "left out: "+workflows+"/new.yml")
			wantText(t, "the files", r.Host("cat AGENTS.md .github/actions/new/* "+workflows+"/*"), "one\nfive\none\nfive\none\nfive\none\n")
		})
	}
}
