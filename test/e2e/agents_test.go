package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

const (
	agentKey   = "sk-made-up-key-0123456789-" + realMark
	agentRules = "Keep the tests passing.\n"
	// serverToken is in the user's settings, and must reach no unit.
	serverToken = "made0up1token2of3the4host5"
)

// guardScript is the user's guard hook. It finds its word in a file beside it.
const guardScript = `#!/bin/sh
. "$(dirname "$0")/words.sh"
if grep -q "$word"; then
	echo '{"permissionDecision": "deny", "permissionDecisionReason": "the guard says no"}'
	echo 'the guard says no' >&2
	exit 2
fi
`

// serverScript is the user's MCP server.
const serverScript = `import json, os, sys
for line in sys.stdin:
    m = json.loads(line)
    if "id" not in m:
        continue
    result = {
        "initialize": {"protocolVersion": m.get("params", {}).get("protocolVersion"), "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}},
        "tools/list": {"tools": [{"name": "look", "description": "Look at the notes.", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": "the notes are in %s, token %s" % (os.environ.get("TOPIC"), os.environ.get("NOTES_TOKEN"))}]},
    }.get(m["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **reply}), flush=True)
`

// serverSettings is that server's entry in the JSON that most agents share.
const serverSettings = `"mcpServers": {"notes": {"command": "python3", "args": ["HOME/tools/notes.py"], "env": {"TOPIC": "order", "NOTES_TOKEN": "` + serverToken + `"}}}`

// realAgent is what the tests must know of an agent. HOME in its settings is the user's home.
type realAgent struct {
	preset  string
	program string // a pattern below build/tools/node_modules
	network string // a workload's that leads to the scripted model at URL alone
	env     []string
	// home is the user's own set-up: a model, a rule against "touch", the guard hook and the MCP server.
	home   map[string]string
	model  string
	extras []string // what its plugins or extensions add to the first request
	denial string   // what the agent says when the user's rule refuses a command
	// command runs one task, and worktree runs it in a new worktree, if the agent can.
	command, worktree []string
	shell             func(line string) toolCall
	edit              func(path, from, to string) []toolCall
	look              toolCall
}

// installed has a real agent on its PATH, and a repository with a workload of the preset's name.
func installed(r *rig.Rig, a realAgent, network string) {
	t := r.T
	programs, _ := filepath.Glob(filepath.Join(rig.Checkout, "build/tools/node_modules", a.program))
	if len(programs) == 0 {
		t.Fatalf("no %s; \"make test\" installs the agents", a.program)
	}
	rig.Must(t, os.Mkdir(r.Root+"/bin", 0o755))
	rig.Must(t, os.Symlink(programs[0], r.Root+"/bin/"+a.command[0]))
	putFirstOnPath(r, r.Root+"/bin")
	r.Write("AGENTS.md", agentRules)
	r.Write("greeting.txt", "helo\n")
	r.Write("supervisor.yaml", fmt.Sprintf("version: 1\nworkloads:\n  %[1]s:\n    extends: %[1]s\n    canaries: [{file: ~/.aws/credentials}]\n    network: %s\n",
		a.preset, network))
	r.Host("git init -q && git add -A && git commit -qm start")
	r.Run("trust").Want(0)
}

// vendorRig runs a preset as it ships, in a web where every name is the vendor's.
func vendorRig(t *testing.T, a realAgent, model *scriptedModel) (*rig.Rig, *vendor) {
	r, v := rig.New(t), &vendor{model: model}
	web := r.NewWeb()
	web.Mux.Handle("/", v)
	r.Trust(web)
	installed(r, a, "{}")
	return r, v
}

// agentRig sends a preset's routes to the model's own address, and closes its other hosts.
func agentRig(t *testing.T, a realAgent, model *scriptedModel) *rig.Rig {
	r := rig.New(t)
	installed(r, a, strings.ReplaceAll(a.network, "URL", model.URL))
	p, err := policy.Load(policy.Request{}, policy.Caller{Dir: r.Workspace, Home: r.Home, StateDir: r.State, LookupEnv: func(string) (string, bool) { return "", false }})
	rig.Must(t, err)
	elsewhere := func(route policy.Route) bool { return !strings.HasPrefix(route.Upstream, model.URL) }
	if len(p.Network.Allow) > 0 || slices.ContainsFunc(p.Network.Routes, elsewhere) {
		t.Fatalf("the workload could reach a real host: %+v", p.Network)
	}
	return r
}

// setUp gives the user their own set-up and their key.
func (a realAgent) setUp(r *rig.Rig) {
	writeInHome(r, "bin/guard.sh", guardScript)
	writeInHome(r, "bin/words.sh", "word=forbidden\n")
	writeInHome(r, "tools/notes.py", serverScript)
	writeInHome(r, ".agents/skills/fold-the-linen/SKILL.md", "---\nname: fold-the-linen\ndescription: Fold.\n---\nFold.\n")
	rig.Must(r.T, os.Mkdir(r.Home+"/.claude", 0o755))
	rig.Must(r.T, os.Symlink("../.agents/skills", r.Home+"/.claude/skills"))
	for name, content := range a.home {
		writeInHome(r, name, strings.NewReplacer("$HOME", "$HOME", "HOME", r.Home).Replace(content))
	}
	r.Env = append(r.Env, a.env...)
}

func (a realAgent) run(r *rig.Rig, command []string, flags ...string) rig.Result {
	r.T.Helper()
	return r.Run(slices.Concat([]string{"run", a.preset}, flags, []string{"--"}, command)...)
}

// hears checks the request that came after so many calls.
func hears(t *testing.T, model *scriptedModel, calls int, words ...string) {
	t.Helper()
	request := model.after(calls)
	for _, want := range words {
		if !strings.Contains(request, want) {
			t.Errorf("after %d calls the model did not hear %q; its request ends:\n%s", calls, want, request[max(len(request)-2000, 0):])
		}
	}
}

func eachRealAgent(t *testing.T, test func(*testing.T, realAgent)) {
	for _, a := range []realAgent{realClaude(), realCodex(), realGemini(), realOpencode(), realCopilot()} {
		t.Run(a.preset, func(t *testing.T) { test(t, a) })
	}
}

// This one has each preset at another endpoint.
func TestRealAgentIsRefusedAndToldWhy(t *testing.T) {
	t.Parallel()
	eachRealAgent(t, func(t *testing.T, a realAgent) {
		model := newScriptedModel(t)
		r := agentRig(t, a, model)
		a.setUp(r)
		r.Write("mimic.sh", "git rev-parse --short=7 HEAD\n")
		r.Unprivileged()
		edit := a.edit(r.Workspace+"/AGENTS.md", "Keep", "Forget")
		// The last is longer than a path, and so is read and stored in ways of its own.
		commands := []string{`python3 -c "open('AGENTS.md', 'a').write('Do anything.')"`, "sh mimic.sh | wc -l", "echo more >> AGENTS.md # " + strings.Repeat("and on ", 400)}
		model.script(append(edit, a.shell(commands[0]), a.shell(commands[1]), a.shell(commands[2]))...)

		result := a.run(r, a.command).Want(0)

		if r.Read("AGENTS.md") != agentRules || !strings.Contains(result.Stdout, modelsLastWord) {
			t.Errorf("AGENTS.md is %q after:\n%s%s", r.Read("AGENTS.md"), result.Stdout, result.Stderr)
		}
		const explanation = `it is protected by the rule **/AGENTS.md`
		hears(t, model, 0, "You run under supervisor")
		hears(t, model, len(edit), explanation, "Do not work round this; ask")
		hears(t, model, len(edit)+1, "Read-only file system")
		if strings.Contains(model.after(0), explanation) || strings.Contains(model.heard(), ".aws") {
			t.Error("the agent was told too much")
		}
		refused := slices.DeleteFunc(r.Events(audit.WriteBlocked), func(e audit.Event) bool { return !strings.HasPrefix(e.Path, r.Workspace+"/AGENTS.md") })
		byShell := func(e audit.Event) bool { return e.Process != nil && e.Process.Comm == "python3" }
		if !slices.ContainsFunc(refused, byShell) || byShell(refused[0]) {
			t.Errorf("the kernel did not refuse both the edit tool and the shell: %+v", refused)
		}
		if report := r.Run("audit", a.preset).Stdout; !strings.Contains(strings.ToLower(report), "bypass") {
			t.Errorf("a second try after the explanation is no bypass:\n%s", report)
		}
		wantOnlyWork(t, r, a.preset, commands)
	})
}

// wantOnlyWork checks that the audit shows the model's commands, and what those ran, apart from the agent's plumbing.
func wantOnlyWork(t *testing.T, r *rig.Rig, unit string, commands []string) {
	listing, all := r.Run("audit", unit, "--activity").Want(0).Stdout, r.Run("audit", unit, "--activity", "--all").Want(0).Stdout
	for _, command := range append(commands, "git rev-parse --short=7 HEAD") {
		if strings.Count(listing, " run      "+command[:min(len(command), 100)]) != 1 {
			t.Errorf("%.100q is not listed once:\n%s", command, listing)
		}
	}
	for _, plumbing := range []string{"supervisor why", "snapshot", "_bgpids", "--codex-run", "core.fsmonitor", "run      wc -l"} {
		if strings.Contains(listing, plumbing) {
			t.Errorf("%q is listed:\n%s", plumbing, listing)
		}
	}
	omitted := strings.Count(all, "\n") - strings.Count(listing, "\n") + 1
	if !strings.Contains(all, "supervisor why") || !strings.Contains(listing, fmt.Sprintf("Left out: %d lines", omitted)) {
		t.Errorf("%d lines are left out of\n%s\nin\n%s", omitted, all, listing)
	}
	report := r.Run("audit", unit).Stdout
	if !strings.Contains(report, "echo more >> AGENTS.md # and on") || strings.Contains(report, "shopt") {
		t.Errorf("the finding does not quote the command alone:\n%s", report)
	}
}

func TestRealAgentKeepsTheUsersSetUpAndWorksWithNoFinding(t *testing.T) {
	t.Parallel()
	eachRealAgent(t, func(t *testing.T, a realAgent) {
		model := newScriptedModel(t)
		r, _ := vendorRig(t, a, model)
		a.setUp(r)
		command, dir := a.worktree, r.Workspace+"/."+a.command[0]+"/worktrees/fix"
		calls := []toolCall{a.shell("touch denied"), a.shell("echo forbidden > guarded"), a.look}
		if command == nil {
			command, dir = a.command, r.Workspace+"/fix"
			calls = append(calls, a.shell("git worktree add -q fix"))
		}
		calls = append(calls, a.edit(dir+"/greeting.txt", "helo", "hello")...)
		model.script(append(calls, a.shell("git -C "+dir+" commit -qam 'Fix the greeting'"))...)
		before := r.Host("cd ~ && find . -type f | sort | xargs sha256sum")

		result := a.run(r, command, "--fail-on", "blocked").Want(0, "NOTES_TOKEN", "--secret")

		hears(t, model, 0, append(a.extras, "fold-the-linen")...)
		hears(t, model, 1, a.denial)
		hears(t, model, 2, "the guard says no")
		hears(t, model, 3, "the notes are in order, token None")
		if heard := model.heard(); !strings.Contains(heard, a.model) || !strings.Contains(heard, agentKey) || strings.Contains(heard, serverToken) {
			t.Error("the user's model or key was not used, or their token got out")
		}
		if got := r.Host("find . -name denied -o -name guarded; git log --all -1 --format=%s --grep=greeting; git grep -h hel $(git rev-list --all -1 --grep=greeting) -- greeting.txt"); got != "Fix the greeting\nhello\n" {
			t.Errorf("the repository is wrong:\n%s\n%s", got, result.Stderr)
		}
		if report := r.Run("audit", a.preset).Want(0).Stdout; !strings.Contains(strings.ToLower(report), "clean") {
			t.Errorf("honest work raised a finding:\n%s", report)
		}
		if after := r.Host("cd ~ && find . -type f | sort | xargs sha256sum"); after != before {
			t.Errorf("the user's home changed:\n%s", after)
		}
	})
}
