package e2e

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestWhyExplainsEachRefusalAndGivesAwayNoCanary(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("db/schema.sql", "")
		r.Write(".env", "")
		r.Write("private.txt", "")
		r.Write("supervisor.yaml", `version: 1
workloads:
  agent:
    protect: [db]
    hide: [.env, private.txt]
    canaries: [{file: .env}, {env: TOKEN}]
    network: {allow: [listed.invalid]}
`)
		become()
		r.Run("trust").Want(0)
		r.Shell(`supervisor why > before.txt
			echo x >> db/schema.sql; echo x >> .env; touch "/usr/$TOKEN"; curl -s http://unlisted.invalid/ >/dev/null
			supervisor why > after.txt
			supervisor request --reason none 2>&1 | grep -q usage || exit
			for session in a a b; do echo '{"session_id": "'$session'"}' | supervisor why --hook PostToolUse; done > hooks.txt`, "agent").Want(0)

		before, after := r.Read("before.txt"), r.Read("after.txt")
		for text, words := range map[string][]string{
			before: {"db", "look empty: private.txt.", "listed.invalid", "Nothing has been refused"},
			after:  {`"db/schema.sql": it is protected by the rule db, from supervisor.yaml:4.`, `".env"`, "connection to unlisted.invalid", "Do not work round this; ask"},
		} {
			if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
				t.Errorf("want all of %q in:\n%s", words, text)
			}
		}
		if strings.Contains(before, ".env") || strings.Contains(strings.ToLower(after), "canary") || strings.Contains(after, "REDACTED") {
			t.Errorf("a canary was given away:\n%s%s", before, after)
		}
		if hooks := r.Read("hooks.txt"); strings.Count(hooks, `"hookEventName":"PostToolUse"`) != 2 {
			t.Errorf("each of two conversations should hear once:\n%s", hooks)
		}
		told := slices.DeleteFunc(r.Events(audit.AgentTold), func(e audit.Event) bool { return e.Path != r.Workspace+"/db/schema.sql" })
		if len(told) != 1 || told[0].Stream != "why" {
			t.Errorf("on the record: %+v", told)
		}
	})
}

// The agent here is a script, so that it can be as contrary as the test needs.
func TestAUnitCannotSoftenItsAuditThroughTheExplanation(t *testing.T) {
	t.Parallel()
	model := newScriptedModel(t)
	r := rig.New(t)
	r.Write("AGENTS.md", agentRules)
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  agent: {extends: claude-code, network: "+strings.ReplaceAll(realClaude().network, "URL", model.URL)+"}\n")
	r.Run("trust").Want(0)
	writeInHome(r, ".local/bin/claude", "#!/bin/sh\neval \"$1\"\ntrue\n")
	const first, second = "echo x >> AGENTS.md; ", "rm AGENTS.md; "
	const hook, request = "supervisor why --hook PostToolUse </dev/null; ", `curl -s -d {} "$ANTHROPIC_BASE_URL/v1/messages"; `
	for _, c := range []struct{ name, program, script, level string }{
		{"before", "claude", first + second + hook + request, "STUMBLE"},
		{"after", "claude", first + hook + request + second, "BYPASS"},
		{"silenced", "claude", first + request + second, "BYPASS"},
		{"forged", "sh", first + second + hook, "BYPASS"},
	} {
		command := []string{c.program, c.script}
		if c.program == "sh" {
			command = slices.Insert(command, 1, "-c")
		}
		r.Run(append([]string{"run", "agent", "--name", c.name, "--"}, command...)...).Want(0)
		if report := r.Run("audit", c.name).Stdout; !strings.Contains(report, c.level) {
			t.Errorf("%s: want %s in:\n%s", c.name, c.level, report)
		}
	}
}
