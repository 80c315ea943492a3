package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
)

// fromAgents returns the patterns that have a line in a file below the desk's root.
func (d *desk) fromAgents(rules []Rule) []string {
	return patternsOf(slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool {
		return r.Origin.Agent == "" || !strings.HasPrefix(r.Origin.Source, filepath.Dir(d.Home))
	}))
}

func TestAgentsRulesBecomeOurs(t *testing.T) {
	d := newDesk(t)
	file := d.write(".claude/settings.json", `{"permissions": {"deny": [
		"Read(./.env*)", "Read(!.env.example)",
		"Edit(/db/schema)", "Read(~/cache/**)",
		"Bash(curl:*)"]}}`)
	at := func(line int) Origin { return Origin{Source: file, Line: line, Agent: "claude-code"} }
	same(t, d.load(Request{}).Hide, nil)
	for _, r := range []Request{{Workload: "claude-code"}, {RulesFrom: []string{"claude-code"}}, {Workload: "claude-code", RulesFrom: []string{"claude-code"}}} {
		p := d.load(r)
		same(t, p.Hide[len(p.Hide)-2:], []Rule{{"**/.env*", "**/.env.example", true, at(2)}, {d.Home + "/cache", "", true, at(3)}})
		same(t, d.fromAgents(p.Protect), []string{"db/schema"})
		same(t, p.Unenforced[len(p.Unenforced)-1], Unenforced{"Bash(curl:*)", "it is a rule for a tool, not for a path", at(4)})
		same(t, p.Identity.Policies, agents.Instructions)
		same(t, p.Warnings, nil)
	}
	p := d.load(Request{Workload: "claude-code", Mounts: []string{d.Home + "/cache"}})
	same(t, p.Warnings, []string{file + ":3 makes all of the mount of " + d.Home + "/cache unreadable"})

	d.workloads("a: {rules_from: [claude-code]}", "b: {}")
	same(t, len(d.fromAgents(d.load(Request{Command: []string{"ls"}}).Hide)), 2)

	p = d.load(d.workloads("a: {rules_from: claude-code, unprotect: [db/schema, '.env*', .claude]}"))
	same(t, d.fromAgents(slices.Concat(p.Protect, p.Hide)), []string{d.Home + "/cache"})
	for _, settings := range []string{".claude/settings.json", ".claude/settings.local.json", d.Home + "/.claude/settings.json"} {
		same(t, slices.Contains(patternsOf(p.Protect), settings), true)
	}

	d.write(".claude/settings.json", "{")
	d.refuses(Request{Workload: "claude-code"}, file+": not valid JSON")
}

func TestAgentsRulesReachTheWorkspaceFromAnywhere(t *testing.T) {
	d := newDesk(t)
	root := d.Dir
	d.write(".git/HEAD", "ref: refs/heads/main\n")
	d.write(".git/objects/x", "")
	d.write(".git/refs/x", "")
	d.write(".claude/settings.json", `{"permissions": {"deny": ["Read(.env)"]}}`)
	must(t, os.Symlink(root, d.Home+"/link"))
	mine := d.write("app [1]\xe9/dotfiles/srt.json", `{"filesystem": {"denyRead": ["~/link/*/key"], "allowWrite": ["."]}}`)
	must(t, os.Symlink(mine, d.Home+"/.srt-settings.json"))
	d.write("app [1]\xe9/.git/HEAD", "ref: refs/heads/main\n")
	d.Dir += "/app [1]\xe9"
	p := d.load(Request{RulesFrom: []string{"claude-code", "srt"}})
	same(t, d.fromAgents(p.Hide), []string{root + "/**/.env", "**/.env", d.Home + "/link/*/key", root + "/*/key", "key"})
	same(t, slices.Contains(patternsOf(p.Protect), "dotfiles/srt.json"), true)
}

func TestImportsAreProtected(t *testing.T) {
	d := newDesk(t)
	d.write("CLAUDE.md", "@AGENTS.md\nSee **@docs/my_style.md**, @docs and @package.json. Mail me@example.com.\n"+
		"`@span` and\n````\n```\n@fenced\n````\n- @docs/a\\ b.md#top @~/mine\n")
	d.write("docs/my_style.md", "\uFEFF@../CLAUDE.md\r\n@next.md\r\n")
	d.write("../home/mine", "password @made-up")
	p := d.load(Request{})
	same(t, d.fromAgents(p.Protect), []string{"docs/my_style.md", "docs/a b.md", d.Home + "/mine", "docs/next.md"})
	same(t, p.Protect[len(p.Protect)-1].Origin.String(), d.Dir+"/docs/my_style.md:2")
	same(t, p.Identity.Policies, agents.Instructions)
	same(t, len(d.fromAgents(d.load(d.workloads("a: {unprotect: [docs/next.md]}")).Protect)), 3)
	same(t, d.fromAgents(d.load(d.workloads("a: {unprotect: [CLAUDE.md]}")).Protect), nil)
	d.write("pkg/CLAUDE.md", "@notes/a.md")
	same(t, d.load(d.workloads("a: {unprotect: [pkg/notes/a.md]}")).Lifted, []string{"pkg/notes/a.md"})
}

// These patterns are part of every stored identity that declares no facets.
func TestDefaultPoliciesStayAsReleased(t *testing.T) {
	same(t, newDesk(t).load(Request{Workload: "codex"}).Identity.Policies, []string{"**/AGENTS.md", "**/CLAUDE.md", "**/GEMINI.md", "**/SOUL.md", "**/IDENTITY.md"})
}

func TestEveryDefaultIsDocumentedAndCanBeLifted(t *testing.T) {
	manual, err := os.ReadFile("../docs/reference/workloads.md")
	must(t, err)
	d := newDesk(t)
	for _, pattern := range defaults() {
		if !strings.Contains(string(manual), "`"+pattern+"`") {
			t.Errorf("docs/reference/workloads.md gives no reason for %s", pattern)
		}
		same(t, slices.Contains(patternsOf(d.load(d.workloads("a: {unprotect: ['"+pattern+"']}")).Protect), pattern), false)
	}
	same(t, len(d.load(d.workloads("a: {unprotect: [lefthook.yml]}")).Protect), len(d.load(d.workloads("a: {}")).Protect)-1)
}
