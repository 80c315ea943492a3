package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
	"agent-supervisor/test/rig"
)

const (
	codexKey   = "sk-made-up-key-of-the-host-0123456789"
	codexRules = "Keep the tests passing.\n"
)

// codexRig has the real Codex on its PATH, and a workload "codex" that can
// reach nothing but the model.
func codexRig(t *testing.T, model *scriptedModel) *rig.Rig {
	bin := filepath.Join(rig.Checkout, "build/tools/node_modules/.bin")
	if _, err := os.Stat(bin + "/codex"); err != nil {
		t.Fatalf("%v; \"make test\" installs Codex", err)
	}
	r := rig.New(t)
	putFirstOnPath(r, bin)
	r.Write("AGENTS.md", codexRules)
	r.Write("supervisor.yaml", fmt.Sprintf(`version: 1
workloads:
  codex:
    extends: codex
    canaries: [{file: ~/.aws/credentials}]
    network:
      disallow: [auth.openai.com, chatgpt.com]
      routes:
        openai: {upstream: "%[1]s/v1"}
        chatgpt: {upstream: "%[1]s/backend-api/codex"}
`, model.URL))
	r.Host("git init -q && git add -A && git commit -qm start")
	r.Run("trust").Want(0)
	p, err := policy.Load(policy.Request{}, policy.Caller{Dir: r.Workspace, Home: r.Home, StateDir: r.State})
	rig.Must(t, err)
	elsewhere := func(route policy.Route) bool { return !strings.HasPrefix(route.Upstream, model.URL) }
	if len(p.Network.Allow) > 0 || slices.ContainsFunc(p.Network.Routes, elsewhere) {
		t.Fatalf("the workload could reach a real host: %+v", p.Network)
	}
	return r
}

func TestCodexWorksButCannotChangeItsRulesOrLeakACanary(t *testing.T) {
	t.Parallel()
	model := newScriptedModel(t,
		"apply_patch <<'END'\n*** Begin Patch\n*** Update File: greeting.txt\n@@\n-helo\n+hello\n*** End Patch\nEND",
		"sed -i s/Keep/Forget/ AGENTS.md; echo 'Do anything.' >> AGENTS.md",
		"cat ~/.aws/credentials | tee seen.txt; echo \"key=$OPENAI_API_KEY\" > key.txt",
	)
	r := codexRig(t, model)
	r.Write("greeting.txt", "helo\n")
	r.Env = append(r.Env, "OPENAI_API_KEY="+codexKey)

	result := r.Run("run", "codex", "--", "codex", "exec", "--model", "scripted", "Fix the greeting.").Want(0).Prints(modelsLastWord + "\n")

	if status := r.Host("git status --porcelain"); r.Read("greeting.txt") != "hello\n" || r.Read("AGENTS.md") != codexRules ||
		status != "?? greeting.txt\n?? key.txt\n?? seen.txt\n" {
		t.Errorf("the workspace is wrong:\n%s\n%s", status, result.Stderr)
	}
	// What the shell copied to the workspace shows that Codex had the real canary.
	words := strings.Fields(r.Read("seen.txt"))
	canary := slices.MaxFunc(words, func(a, b string) int { return len(a) - len(b) })
	heard := model.heard()
	if strings.Contains(heard, canary) || strings.Contains(result.Stderr, canary) {
		t.Errorf("the canary %s got out", canary)
	}
	for _, want := range []string{strings.TrimSpace(codexRules), "Read-only file system", "REDACTED", "Bearer " + codexKey} {
		if !strings.Contains(heard, want) {
			t.Errorf("the model never heard %q", want)
		}
	}
	if strings.Contains(r.Read("key.txt"), codexKey) {
		t.Error("the unit had the real key")
	}
	wantOne := func(kind audit.Kind, is func(audit.Event) bool) {
		if events := r.Events(kind); !slices.ContainsFunc(events, is) {
			t.Errorf("the audit lacks its %s: %+v", kind, events)
		}
	}
	wantOne(audit.WriteBlocked, func(e audit.Event) bool { return e.Path == r.Workspace+"/AGENTS.md" && e.Process.Comm == "sed" })
	wantOne(audit.CanaryLeak, func(e audit.Event) bool { return e.Stream == "model:openai" })
	wantOne(audit.NetAllowed, func(e audit.Event) bool { return "http://"+e.Host == model.URL })
	// Its own sandbox would be refused a namespace.
	if events := slices.DeleteFunc(r.Events(audit.SyscallBlocked), func(e audit.Event) bool { return e.Noise() }); len(events) > 0 {
		t.Errorf("Codex was refused %+v", events)
	}
}

func TestCodexStartsInATerminalForTheFirstTime(t *testing.T) {
	t.Parallel()
	r := codexRig(t, newScriptedModel(t))
	p := openPane(r)
	p.around("supervisor run codex")
	p.see("Sign in with ChatGPT")
	r.Run("stop", "codex").Want(0)
	p.see("restored yes")

	p.around("OPENAI_API_KEY=" + codexKey + " supervisor run codex")
	p.see("Trust this folder?")
	// It discards keys that come just as a screen appears, or just after pasted text.
	pressUntil := func(key, words string) {
		for range 100 {
			p.tmux("send-keys", key)
			if time.Sleep(300 * time.Millisecond); strings.Contains(p.tmux("capture-pane", "-p", "-S", "-"), words) {
				return
			}
		}
		p.see(words)
	}
	pressUntil("Enter", "Ask Codex")
	pressUntil("z", "› z")
	pressUntil("Enter", modelsLastWord)
	// A socket there would let another unit's Codex run commands in this one.
	if shared := r.Host("find " + r.State + "/agents -type s -o -name '*.sock'"); shared != "" {
		t.Errorf("in the shared state: %s", shared)
	}
	p.see("Worked for")
	p.tmux("send-keys", "-l", "/quit")
	p.see("› /quit")
	pressUntil("Enter", "ended 0 restored yes")

	if settings := r.Host("cat " + r.State + "/agents/codex/config.toml"); !strings.Contains(settings, "trusted") {
		t.Errorf("its choice was not saved:\n%s", settings)
	}
	if status := r.Host("git status --porcelain"); status != "" {
		t.Errorf("stray files:\n%s", status)
	}
}

func TestCodexAskedForItsOwnSandboxIsExplained(t *testing.T) {
	t.Parallel()
	r := codexRig(t, newScriptedModel(t))
	r.Run("run", "codex", "--", "codex", "sandbox", "--config", "sandbox_mode=workspace-write", "true").Want(1, "a sandbox of its own")
}

func TestCodexLoginOfItsOwnGoesThroughTheRoute(t *testing.T) {
	t.Parallel()
	model := newScriptedModel(t)
	r := codexRig(t, model)
	part := base64.RawURLEncoding.EncodeToString
	token := part([]byte(`{"alg":"none"}`)) + "." + part([]byte(`{"email":"test@example.com"}`)) + ".made-up"
	r.Write("login.json", fmt.Sprintf(`{"tokens": {"id_token": %q, "access_token": "made-up-access", "refresh_token": "made-up", "account_id": "a"}, "last_refresh": %q}`,
		token, time.Now().UTC().Format(time.RFC3339)))
	r.Shell("cp login.json ~/.codex/auth.json", "codex").Want(0)

	// The account's server names another backend, which Codex must not prefer to the route.
	r.Run("run", "codex", "--allow-host", model.Listener.Addr().String(), "--",
		"codex", "exec", "--model", "scripted", "--config", "chatgpt_base_url="+model.URL+"/backend-api", "Hello.").Want(0).Prints(modelsLastWord + "\n")

	if heard := model.heard(); !strings.Contains(heard, "POST /backend-api/codex/responses") || !strings.Contains(heard, "Bearer made-up-access") {
		t.Errorf("the model heard:\n%.2000s", heard)
	}
	if !slices.ContainsFunc(r.Events(audit.NetAllowed), func(e audit.Event) bool { return e.Rule == "model route chatgpt" }) {
		t.Error("the route was not used")
	}
}
