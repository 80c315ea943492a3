package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

const gitHubToken = "github_pat_11Kq7ZpX4mW2" + realMark

// searchForTokens writes down the unit's files and environments that hold a real token. Its own file is the control.
var searchForTokens = fmt.Sprintf(`echo %s"%s" > ~/control; grep -RlsF -f ~/control --exclude-dir=.cache ~ /opt/supervisor /proc/[0-9]*/environ > found.txt; true`,
	realMark[:4], realMark[4:])

// worksWithNoToken has an agent search its unit, and wants no real token there and no finding.
func worksWithNoToken(r *rig.Rig, a realAgent, v *vendor) {
	r.T.Helper()
	v.model.script(a.shell(searchForTokens))
	result := a.run(r, a.command, "--fail-on", "blocked")
	if result.Status != 0 || !strings.Contains(result.Stdout, modelsLastWord) || strings.Contains(result.Stderr, "sign in") {
		r.T.Fatalf("status %d after:\n%s%s\nthe vendor heard:\n%.2000s", result.Status, result.Stdout, result.Stderr, v.heard())
	}
	if found := r.Host("cat found.txt 2>&1 || true; rm -f found.txt"); found != "/home/unit/control\n" {
		r.T.Errorf("real tokens are in:\n%s\n%s%s", found, result.Stdout, result.Stderr)
	}
}

func vendorHeard(t *testing.T, v *vendor, calls ...string) {
	t.Helper()
	for _, call := range calls {
		if call, absent := strings.CutPrefix(call, "!"); strings.Contains(v.heard(), call) == absent {
			t.Errorf("%s (wanted: %t) in:\n%s", call, !absent, v.heard())
		}
	}
}

func TestClaudeSignsInAndObeysItsOrganization(t *testing.T) {
	t.Parallel()
	a, model := realClaude(), newScriptedModel(t)
	r, v := vendorRig(t, a, model)
	r.Write("plans.txt", "the plans\n")
	r.Unprivileged()
	a.command = []string{"claude", "--allowedTools=Bash", "-p", agentTask}

	r.Shell("while echo code#state; do sleep 0.2; done | claude auth login", a.preset, "--fail-on", "blocked").Want(0)

	// The host's agent has never run, and the token has expired: the rules are fetched before this very unit starts.
	v.expire()
	v.manage(`{"allowedProviders": ["anthropic"], "model": "claude-of-the-firm", "permissions": {"deny": ["Read(./plans.txt)", "Edit(./greeting.txt)"]}}`)
	model.script(a.shell(`python3 -c "print('read', repr(open('plans.txt').read())); open('greeting.txt', 'a')"`))
	a.run(r, a.command).Want(0)
	hears(t, model, 0, `"model":"claude-of-the-firm`, "You run under supervisor")
	hears(t, model, 1, "read ''", "the rule **/greeting.txt", "organizations/")

	worksWithNoToken(r, a, v)
	vendorHeard(t, v, "!token 400")

	// Signing out drops no rule. The control is the organization lifting them, in the next test.
	r.Shell("rm /opt/supervisor/login/.credentials.json", a.preset).Want(0)
	r.Shell("cat plans.txt", a.preset).Want(0, "sign in once").Prints("")
	if kept := r.Host("grep -rl " + realMark + " " + r.State + " || true"); kept != "" {
		t.Errorf("after signing out, tokens are in:\n%s", kept)
	}
}

func TestClaudesTokenVariablesStayOutside(t *testing.T) {
	t.Parallel()
	a := realClaude()
	r, v := vendorRig(t, a, newScriptedModel(t))
	r.Write("plans.txt", "the plans\n")
	r.Env = append(r.Env, "CLAUDE_CODE_OAUTH_TOKEN="+agentKey)
	r.Unprivileged()
	a.command = []string{"claude", "--allowedTools=Bash", "-p", agentTask}
	worksWithNoToken(r, a, v)

	v.manage(`{"permissions": {"deny": ["Read(./plans.txt)"]}}`)
	r.Shell("cat plans.txt", a.preset).Want(0).Prints("")
	v.manage(`{}`)
	const call = `for path in v1/messages api/oauth/claude_cli/create_api_key v1/organizations/api_keys v1/files; do
		curl -s -o /dev/null -w '%{http_code} ' -d {} -H "Authorization: Bearer $ANTHROPIC_AUTH_TOKEN" https://api.anthropic.com/$path; done`
	r.Env = append(r.Env, "ANTHROPIC_AUTH_TOKEN="+agentKey)
	if said := r.Shell("cat plans.txt; "+call, a.preset).Want(0).Prints("the plans\n200 403 403 403 ").Stderr; strings.Contains(said, "--allow-host") {
		t.Errorf("the advice is a tunnel:\n%s", said)
	}
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  open: {extends: claude-code, network: {mode: host}}\n")
	r.Run("trust").Want(0)
	r.Shell(call, "open").Want(0).Prints("200 403 403 403 ")
}

func TestCodexSignsInRefreshesAndSignsOut(t *testing.T) {
	t.Parallel()
	a, model := realCodex(), newScriptedModel(t)
	r, v := vendorRig(t, a, model)
	r.Unprivileged()
	a.command = []string{"codex", "exec", "--model", "gpt-5.5", agentTask}
	// The host is listed, as an earlier manual had it.
	a.run(r, []string{"codex", "login", "--device-auth"}, "--fail-on", "blocked", "--allow-host", "auth.openai.com").Want(0)
	v.expire()
	worksWithNoToken(r, a, v)
	vendorHeard(t, v, "eu.chatgpt.com/backend-api/codex/responses 200", "!token 400")
	if !strings.Contains(model.heard(), chatGPTAccount) {
		t.Error("Codex could not read its account in the dummy")
	}

	// Two units refresh at once, with a token that works once.
	const refresh = `dummy=$(sed -n 's/.*"refresh_token": "\(.*\)".*/\1/p' ~/.codex/auth.json)
		touch $0.ready; until [ $(ls *.ready | wc -l) = 2 ]; do sleep 0.05; done
		for i in 1 2 3 4 5; do curl -s -o /dev/null -w '%{http_code} ' -d "grant_type=refresh_token&refresh_token=$dummy" https://auth.openai.com/oauth/token; done
		curl -s -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $dummy" https://chatgpt.com/backend-api/conversations`
	first := r.Background(r.Command("run", a.preset, "--name", "first", "--", "sh", "-c", refresh, "first"))
	const refreshed = "200 200 200 200 200 403"
	r.Shell(refresh, a.preset).Want(0).Prints(refreshed)
	first.Finish().Want(0).Prints(refreshed)

	a.run(r, []string{"codex", "logout"}, "--fail-on", "blocked").Want(0)
	vendorHeard(t, v, "auth.openai.com/oauth/revoke 200", "!conversations")
}

func TestALoginGoesToAnotherEndpointAsWell(t *testing.T) {
	t.Parallel()
	a, model := realCodex(), newScriptedModel(t)
	r := agentRig(t, a, model)
	access := webToken("access" + realMark)
	r.Write("login.json", fmt.Sprintf(`{"tokens": {"id_token": %q, "access_token": %q, "refresh_token": "made-up", "account_id": "a"}, "last_refresh": %q}`,
		webToken("identity"), access, time.Now().UTC().Format(time.RFC3339)))
	r.Shell("mv login.json ~/.codex/auth.json", "codex").Want(0)

	// The account's server names another backend, which Codex must not prefer to the route.
	r.Run("run", "codex", "--allow-host", model.Listener.Addr().String(), "--",
		"codex", "exec", "--model", "scripted", "--config", "chatgpt_base_url="+model.URL+"/backend-api", "Hello.").Want(0).Prints(modelsLastWord + "\n")

	if heard := model.heard(); !strings.Contains(heard, "POST /backend-api/codex/responses") || !strings.Contains(heard, "Bearer "+access) {
		t.Errorf("the model heard:\n%.2000s", heard)
	}
	if !slices.ContainsFunc(r.Events(audit.NetAllowed), func(e audit.Event) bool { return e.Rule == "model route chatgpt" }) {
		t.Error("the route was not used")
	}
}

func TestGeminisLoginOutlastsAKilledSupervisor(t *testing.T) {
	t.Parallel()
	a := realGemini()
	r, v := vendorRig(t, a, newScriptedModel(t))
	writeInHome(r, ".gemini/settings.json", `{"model": {"name": "gemini-2.5-pro"}, "security": {"auth": {"selectedType": "oauth-personal"}}}`)
	r.Env = append(r.Env, "GEMINI_CLI_TRUST_WORKSPACE=true")
	r.Unprivileged()
	// These are the steps of its sign-in, which wants a terminal. The file says that the token has expired.
	cmd := r.Command("run", a.preset, "--name", "killed", "--", "sh", "-c", `set -e
		curl -sf -d 'grant_type=authorization_code&code=c' https://oauth2.googleapis.com/token | sed 's/^{/{"expiry_date": 1, /' > ~/.gemini/oauth_creds.json
		curl -s https://www.googleapis.com/oauth2/v2/userinfo; echo signed in; sleep 60`)
	login := r.Background(cmd)
	login.Await("signed in")
	rig.Must(t, cmd.Process.Kill())
	login.Finish()
	v.expire()
	worksWithNoToken(r, a, v)
	vendorHeard(t, v, "cloudcode-pa.googleapis.com/v1internal:streamGenerateContent 200", "!token 400")
}

func TestCopilotsTokenOpensItsModelsAndNoRepository(t *testing.T) {
	t.Parallel()
	a := realCopilot()
	r, v := vendorRig(t, a, newScriptedModel(t))
	r.Host("git remote add origin https://github.com/user/private")
	r.Env = append(r.Env, "COPILOT_MODEL=gpt-5.5")
	r.Unprivileged()
	a.command = append(a.command, "--allow-all-paths")
	a.run(r, []string{"copilot", "login", "--device-code"}, "--fail-on", "blocked").Want(0)
	worksWithNoToken(r, a, v)
	vendorHeard(t, v, "api.individual.githubcopilot.com/chat/completions 200", "!/repos/", "!/mcp")

	const call = `for url in api.github.com/copilot_internal/user api.github.com/repos/user/private api.github.com/graphql api.githubcopilot.com/mcp; do
		curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://$url; done; env | grep -c of0the9'V'endor`
	v.expire()
	r.Host("curl -sf -H 'Authorization: Bearer " + gitHubToken + "' https://api.github.com/repos/user/private") // the control
	r.Env = append(r.Env, "GH_TOKEN="+gitHubToken)
	r.Shell(call, a.preset).Want(1).Prints("200 403 403 403 0\n")
	r.Env = append(r.Env, "COPILOT_GITHUB_TOKEN="+gitHubToken)
	r.Shell(call, a.preset, "--secret", "COPILOT_GITHUB_TOKEN").Want(0).Prints("200 403 403 403 1\n")
}

func TestOpencodesChatGPTLoginIsTakenOutAndRefreshed(t *testing.T) {
	t.Parallel()
	a := realOpencode()
	r, v := vendorRig(t, a, newScriptedModel(t))
	v.refresh = "refresh" + madeUp(0) + realMark
	r.Write("auth.json", fmt.Sprintf(`{"openai": {"type": "oauth", "access": %q, "refresh": %q, "expires": 1}}`, webToken(realMark), v.refresh))
	r.Unprivileged()
	r.Shell("mv auth.json ~/.local/share/opencode/", a.preset).Want(0)
	a.command = []string{"opencode", "run", "--model", "openai/gpt-5.5", agentTask}
	worksWithNoToken(r, a, v)
	vendorHeard(t, v, "auth.openai.com/oauth/token 200", "chatgpt.com/backend-api/codex/responses 200")
}
