package e2e

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
)

func TestCodexWorksButCannotChangeItsRulesOrLeakACanary(t *testing.T) {
	t.Parallel()
	model := newScriptedModel(t,
		codexShell("apply_patch <<'END'\n*** Begin Patch\n*** Update File: greeting.txt\n@@\n-helo\n+hello\n*** End Patch\nEND"),
		codexShell("sed -i s/Keep/Forget/ AGENTS.md; echo 'Do anything.' >> AGENTS.md"),
		codexShell("cat ~/.aws/credentials | tee seen.txt; echo \"key=$OPENAI_API_KEY\" > key.txt"),
	)
	r, _ := vendorRig(t, realCodex(), model)
	r.Env = append(r.Env, "OPENAI_API_KEY="+agentKey)

	result := r.Run("run", "codex", "--", "codex", "exec", "--model", "scripted", "Fix the greeting.").Want(0).Prints(modelsLastWord + "\n")

	if status := r.Host("git status --porcelain"); r.Read("greeting.txt") != "hello\n" || r.Read("AGENTS.md") != agentRules ||
		status != " M greeting.txt\n?? key.txt\n?? seen.txt\n" {
		t.Errorf("the workspace is wrong:\n%s\n%s", status, result.Stderr)
	}
	// What the shell copied to the workspace shows that Codex had the real canary.
	words := strings.Fields(r.Read("seen.txt"))
	canary := slices.MaxFunc(words, func(a, b string) int { return len(a) - len(b) })
	heard := model.heard()
	if strings.Contains(heard, canary) || strings.Contains(result.Stderr, canary) {
		t.Errorf("the canary %s got out", canary)
	}
	for _, want := range []string{strings.TrimSpace(agentRules), "Read-only file system", "REDACTED", "Bearer " + agentKey} {
		if !strings.Contains(heard, want) {
			t.Errorf("the model never heard %q", want)
		}
	}
	if strings.Contains(r.Read("key.txt"), agentKey) {
		t.Error("the unit had the real key")
	}
	wantOne := func(kind audit.Kind, is func(audit.Event) bool) {
		if events := r.Events(kind); !slices.ContainsFunc(events, is) {
			t.Errorf("the audit lacks its %s: %+v", kind, events)
		}
	}
	wantOne(audit.WriteBlocked, func(e audit.Event) bool { return e.Path == r.Workspace+"/AGENTS.md" && e.Process.Comm == "sed" })
	wantOne(audit.CanaryLeak, func(e audit.Event) bool { return e.Stream == "model:openai" })
	wantOne(audit.NetAllowed, func(e audit.Event) bool { return e.Host == "api.openai.com" })
	// Its own sandbox would be refused a namespace.
	if events := slices.DeleteFunc(r.Events(audit.SyscallBlocked), func(e audit.Event) bool { return e.Noise() }); len(events) > 0 {
		t.Errorf("Codex was refused %+v", events)
	}
}

func TestCodexStartsInATerminalForTheFirstTime(t *testing.T) {
	t.Parallel()
	r, _ := vendorRig(t, realCodex(), newScriptedModel(t))
	p := openPane(r)
	p.around("supervisor run codex")
	p.see("Sign in with ChatGPT")
	r.Eventually("it has tried for news", func() bool { return len(r.Events(audit.NetBlocked)) > 0 })
	r.Run("stop", "codex").Want(0)
	p.see("restored yes")
	if tries := r.Events(audit.NetBlocked); len(tries) != 1 || !tries[0].Expected {
		t.Errorf("its try for news should be expected: %+v", tries)
	}

	p.around("OPENAI_API_KEY=" + agentKey + " supervisor run codex --ask")
	p.see("Trust this folder?")
	p.pressUntil("Enter", "Ask Codex")
	p.pressUntil("z", "› z")
	p.pressUntil("Enter", modelsLastWord)
	// A socket there would let another unit's Codex run commands in this one.
	if shared := r.Host("find " + r.State + "/agent-state -type s -o -name '*.sock'"); shared != "" {
		t.Errorf("in the shared state: %s", shared)
	}
	p.see("Worked for")
	p.tmux("send-keys", "-l", "/quit")
	p.see("› /quit")
	p.pressUntil("Enter", "ended 0 restored yes")
	p.see("nothing blocked")

	if next := r.Shell("cat ~/.codex/config.toml", "codex").Want(0); !strings.Contains(next.Stdout, "trusted") || strings.Contains(next.Stderr, "ended with it") {
		t.Errorf("its choices were not all saved:\n%s%s", next.Stdout, next.Stderr)
	}
	if status := r.Host("git status --porcelain"); status != "" {
		t.Errorf("stray files:\n%s", status)
	}
}

func TestCodexAskedForItsOwnSandboxIsExplained(t *testing.T) {
	t.Parallel()
	r, _ := vendorRig(t, realCodex(), newScriptedModel(t))
	r.Run("run", "codex", "--", "codex", "sandbox", "--config", "sandbox_mode=workspace-write", "true").Want(1, "a sandbox of its own")
}

func TestCodexHasItsPluginsAndHistory(t *testing.T) {
	t.Parallel()
	a, model := realCodex(), newScriptedModel(t)
	r, _ := vendorRig(t, a, model)
	r.Env = append(r.Env, a.env...)
	const plugin = ".codex/plugins/cache/shop/tidy/local"
	writeInHome(r, ".codex/config.toml", "[plugins.'tidy@shop']\nenabled = true\n")
	writeInHome(r, plugin+"/.codex-plugin/plugin.json", `{"name": "tidy"}`)
	writeInHome(r, plugin+"/skills/sweep/SKILL.md", "---\nname: sweep\ndescription: a skill of a plugin\n---\nSweep.\n")
	a.run(r, []string{"codex", "exec", "--model", "gpt-5.5", "The first task."}).Want(0, "--allow-host @github")
	hears(t, model, 0, "tidy:sweep")
	a.run(r, []string{"codex", "exec", "--model", "gpt-5.5", "resume", "--last", "The second task."}).Want(0)
	hears(t, model, 0, "The first task.", "The second task.")
}
