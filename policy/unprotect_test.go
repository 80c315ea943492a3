package policy

import (
	"os"
	"strings"
	"testing"
)

func (d *desk) unprotect(p *Policy, name string) (*Allowance, error) {
	return p.Allow(Change{Unprotect: []string{name}}, d.Caller)
}

func TestWhereAnUnprotectedPathStarts(t *testing.T) {
	d := newDesk(t)
	p, work := d.load(Request{Command: []string{"true"}}), d.Dir
	must(t, os.Mkdir(work+"/sub", 0o755))
	must(t, os.Symlink(work, d.Home+"/link"))
	for _, c := range []struct{ dir, name, want string }{
		{work, "./sub/../AGENTS.md", "/AGENTS.md"},
		{work + "/sub", "AGENTS.md", "/sub/AGENTS.md"},
		{work + "/sub", "../.envrc", "/.envrc"},
		{d.Home, "AGENTS.md", "/AGENTS.md"},
		{d.Home + "/link", "AGENTS.md", "/AGENTS.md"},
		{"/", d.Home + "/link/.github/workflows/", "/.github/workflows"},
	} {
		d.Dir = c.dir
		a, err := d.unprotect(p, c.name)
		must(t, err)
		same(t, a.Unprotect, []string{work + c.want})
	}
}

func TestWhatIsNeverUnprotected(t *testing.T) {
	d := newDesk(t)
	d.write("compose.yaml", "services: {db: {image: postgres}}")
	file := d.write("ci/agent.yaml", "version: 1\nworkloads:\n  job: {command: [make], workspace: .., compose: ../compose.yaml}\n"+
		"  other: {command: [make], workspace: .., identity: {goals: [docs/goals]}}\n  declared: {command: [make], workspace: .., identity: {agent: bot}}\n")
	check := func(workload string) *Policy {
		f, err := Open(file, d.Dir)
		must(t, err)
		p, err := f.Check(Request{Workload: workload}, d.Caller)
		must(t, err)
		return p
	}
	p := check("job")
	for name := range strings.FieldsSeq("ci/agent.yaml supervisor.json sub/supervisor.yaml compose.yaml compose.override.yaml .claude/settings.json .cursorignore") {
		_, err := d.unprotect(p, name)
		refused(t, err, "a file that rules come from")
	}
	_, err := d.unprotect(p, "docs/goals/first.md")
	refused(t, err, "a declared identity facet")
	_, err = d.unprotect(check("declared"), "AGENTS.md")
	refused(t, err, "a declared identity facet")
	for name := range strings.FieldsSeq("AGENTS.md CLAUDE.md .envrc .claude/commands/review.md .vscode/settings.json") {
		_, err := d.unprotect(p, name)
		must(t, err)
	}
}

func TestTheManagedPolicyBoundsWhatIsUnprotected(t *testing.T) {
	d := newDesk(t)
	d.manage("require: {protect: [.github/workflows/release.yml]}\npermit: {unprotect: [.github]}")
	p := d.load(Request{Command: []string{"true"}})
	_, err := d.unprotect(p, ".github/workflows/ci.yml")
	must(t, err)
	_, err = d.unprotect(p, ".github/workflows/release.yml")
	refused(t, err, "protected by the managed policy ("+ManagedDir)
	_, err = d.unprotect(p, ".github/../AGENTS.md")
	refused(t, err, ManagedDir)
}

func TestAnUnprotectedPathIsSavedOnlyIfThatMeansTheSame(t *testing.T) {
	d := newDesk(t)
	p := d.load(d.workloads("job: {command: [make], protect: [Makefile]}"))
	for name, want := range map[string]string{
		".github/workflows/ci.yml": `would lift all of ".github/workflows"`,
		"AGENTS.md":                `would lift all of "**/AGENTS.md"`,
		"Makefile":                 `does not lift "Makefile"`,
		".vscode":                  ".vscode/mcp.json",
		"main.go":                  "no rule names it",
	} {
		a, err := d.unprotect(p, name)
		must(t, err)
		refused(t, a.CheckSave(d.Caller), want)
	}
	a, err := d.unprotect(p, ".github/workflows")
	must(t, err)
	_, err = a.Save(d.Caller)
	must(t, err)
	same(t, patternsOf(lacking(ruleKey, p.Protect, d.load(Request{File: p.File}).Protect)), []string{".github/workflows"})
}
