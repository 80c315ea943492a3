package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

// realMark is in every token that a vendor issues, and in the keys of the host.
const realMark = "of0the9Vendor"

// vendor is the accounts of all the agents' makers, in front of the scripted model. Like
// theirs, its refresh tokens work once, and a refresh ends the access token before it.
type vendor struct {
	model *scriptedModel

	mu              sync.Mutex
	access, refresh string
	issued          int
	// settings are those that the user's organization manages.
	settings string
	calls    []string
}

// expire ends the access token.
func (v *vendor) expire() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.access = "none that was issued"
}

func (v *vendor) manage(settings string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.settings = settings
}

// heard lists each request's host, path and status.
func (v *vendor) heard() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return strings.Join(v.calls, "\n")
}

func (v *vendor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v.mu.Lock()
	status, reply := v.answer(r)
	v.calls = append(v.calls, fmt.Sprint(r.Host, r.URL.Path, " ", status))
	v.mu.Unlock()
	if reply == "" {
		v.model.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprint(w, reply)
}

// answer returns no reply to a request that is the model's.
func (v *vendor) answer(r *http.Request) (status int, reply string) {
	address := r.Host + r.URL.Path
	switch address {
	case "platform.claude.com/v1/oauth/token", "auth.openai.com/oauth/token", "oauth2.googleapis.com/token", "github.com/login/oauth/access_token":
		return v.grant(r)
	}
	if reply, ok := signInReplies[address]; ok {
		return http.StatusOK, reply
	}
	token := strings.Fields("none " + r.Header.Get("Authorization") + r.Header.Get("X-Api-Key") + r.Header.Get("X-Goog-Api-Key"))
	if given := token[len(token)-1]; given != v.access && given != agentKey && given != gitHubToken {
		return http.StatusUnauthorized, `{"error": {"type": "authentication_error", "message": "the token is not valid"}}`
	}
	if address == "api.anthropic.com/api/claude_code/settings" && v.settings != "" {
		return http.StatusOK, `{"uuid": "organization", "checksum": "sha256:0", "settings": ` + v.settings + "}"
	}
	return http.StatusOK, accountReplies[address]
}

func (v *vendor) grant(r *http.Request) (status int, reply string) {
	body, _ := io.ReadAll(r.Body)
	var form struct {
		Refresh string `json:"refresh_token"`
	}
	if json.Unmarshal(body, &form) != nil {
		values, _ := url.ParseQuery(string(body))
		form.Refresh = values.Get("refresh_token")
	}
	if form.Refresh != "" && form.Refresh != v.refresh {
		return http.StatusBadRequest, `{"error": "invalid_grant"}`
	}
	v.issued++
	v.access, v.refresh = "access"+madeUp(v.issued)+realMark, "refresh"+madeUp(100+v.issued)+realMark
	identity := ""
	switch r.Host {
	case "github.com":
		v.access = "gho_" + v.access
		return http.StatusOK, fmt.Sprintf(`{"access_token": %q, "token_type": "bearer"}`, v.access)
	case "auth.openai.com":
		v.access = webToken(v.access)
		identity = fmt.Sprintf(`"id_token": %q,`, webToken("identity"+realMark))
	}
	return http.StatusOK, fmt.Sprintf(`{%s "access_token": %q, "refresh_token": %q, "expires_in": 3600, "token_type": "Bearer",
		"scope": "user:profile user:inference user:mcp_servers", "account": {"uuid": "a", "email_address": "user@example.com"}, "organization": {"uuid": "o"}}`,
		identity, v.access, v.refresh)
}

// webToken has the claims from which Codex and opencode learn the account.
func webToken(signature string) string {
	part := base64.RawURLEncoding.EncodeToString
	claims := fmt.Sprintf(`{"email":"user@example.com","exp":%d,"https://api.openai.com/auth":{"chatgpt_account_id":%q,"chatgpt_plan_type":"plus"}}`,
		time.Now().Add(time.Hour).Unix(), chatGPTAccount)
	return part([]byte(`{"alg":"RS256"}`)) + "." + part([]byte(claims)) + "." + signature
}

const chatGPTAccount = "7d1f0c52-93ab-4e68-b1c4-5a02e6f8d937"

var signInReplies = map[string]string{
	"auth.openai.com/api/accounts/deviceauth/usercode": `{"device_auth_id": "d", "user_code": "U", "interval": "0"}`,
	"auth.openai.com/api/accounts/deviceauth/token":    `{"authorization_code": "c", "code_challenge": "x", "code_verifier": "y"}`,
	"auth.openai.com/oauth/revoke":                     `{}`,
	"github.com/login/device/code":                     `{"device_code": "d", "user_code": "U", "verification_uri": "https://github.com/login/device", "interval": 1, "expires_in": 900}`,
}

var accountReplies = map[string]string{
	"api.anthropic.com/api/oauth/profile":                   `{"account": {"uuid": "a", "email": "user@example.com"}, "organization": {"uuid": "o", "organization_type": "claude_enterprise"}}`,
	"api.anthropic.com/api/oauth/claude_cli/roles":          `{}`,
	"api.anthropic.com/api/claude_code/policy_limits":       `{"restrictions": {}}`,
	"chatgpt.com/backend-api/wham/accounts/check":           `{"accounts": [{"id": "` + chatGPTAccount + `", "workspace_backend_origin": "https://eu.chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]}`,
	"oauth2.googleapis.com/tokeninfo":                       `{"expires_in": 3600, "scope": "all"}`,
	"www.googleapis.com/oauth2/v2/userinfo":                 `{"email": "user@example.com"}`,
	"cloudcode-pa.googleapis.com/v1internal:loadCodeAssist": `{"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"}`,
	"api.github.com/repos/user/private":                     `{"name": "private"}`,
	"api.github.com/copilot_internal/user": `{"login": "user", "copilot_plan": "individual", "chat_enabled": true,
		"endpoints": {"api": "https://api.individual.githubcopilot.com", "telemetry": "https://telemetry.individual.githubcopilot.com"}}`,
	"api.individual.githubcopilot.com/models": `{"data": [{"id": "gpt-5.5", "name": "GPT", "model_picker_enabled": true, "policy": {"state": "enabled"},
		"supported_endpoints": ["/chat/completions"], "capabilities": {"type": "chat", "family": "gpt-5.5", "supports": {"tool_calls": true, "streaming": true},
		"limits": {"max_prompt_tokens": 100000, "max_context_window_tokens": 128000, "max_output_tokens": 4000}}}]}`,
}
