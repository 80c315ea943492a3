package agents

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

const claudeWorkload = `
command: [claude]
cache: true
expect: [.claude/settings.local.json*] # where it would save "don't ask again"
network:
  allow:
    - platform.claude.com:443 # signing in, and refreshing the login
  routes:
    anthropic: {upstream: "https://api.anthropic.com", url_env: ANTHROPIC_BASE_URL, key_env: ANTHROPIC_API_KEY, header: x-api-key}
`

const claudeWorktrees = ".claude/worktrees"

// approvalsLog is Claude Code's debug log, in its directory.
const approvalsLog = "approvals.txt"

// claudeLaunch turns that log on where there is someone to answer "don't ask again". Claude Code would save the
// answer in the workspace, where the agent on the host would obey it. That is refused, and only the log has the rule.
const claudeLaunch = `[ ! -t 0 ] || export DEBUG_SDK=1 CLAUDE_CODE_DEBUG_LOGS_DIR="$CLAUDE_CONFIG_DIR/` + approvalsLog + `"
`

var claudeCredentialHelpers = []string{"apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper"}

// claudeAccountCalls read the account and its organization's policy.
const claudeAccountCalls = ` GET /api/claude_code/settings  GET /api/claude_code/policy_limits  GET /api/claude_cli/bootstrap  GET /api/claude_cli_profile
	GET /api/oauth/profile  GET /api/oauth/claude_cli/roles  GET /api/oauth/usage  GET /api/oauth/account/settings  POST /api/oauth/validate
	GET /api/claude_code_penguin_mode  GET /api/claude_code_grove  GET /api/organization/claude_code_first_token_date  GET /api/hello  GET /api/web/domain_info`

func claudeServices() []Service {
	subscription := Login{Name: "subscription", File: ".credentials.json", Access: "claudeAiOauth.accessToken", Refresh: "claudeAiOauth.refreshToken"}
	console := Login{Name: "console", File: ".claude.json", Access: "primaryApiKey"}
	model := anthropicAPI(subscription, console)
	model.Calls += claudeAccountCalls
	// The account's connectors, skills and plugins, and reports of use.
	model.Declined = `GET /v1/mcp_servers  GET /api/oauth/organizations/**  GET /api/claude_code/organizations/metrics_enabled
	POST /api/claude_code/metrics  POST /api/event_logging/**  POST /api/eval/*  POST /api/eval-authed/*`
	model.Variables = append(model.Variables, Variable{Name: "CLAUDE_CODE_OAUTH_TOKEN"}, Variable{Name: "ANTHROPIC_AUTH_TOKEN"})
	model.Mint = &Mint{Path: "/api/oauth/claude_cli/create_api_key", Field: "raw_key", Login: console}
	const entry = "platform.claude.com"
	return []Service{
		model,
		// With another endpoint for the model, a login still looks up its account here.
		{Entry: entry, Hosts: model.Hosts, Calls: claudeAccountCalls, Declined: model.Declined, Logins: model.Logins, Mint: model.Mint},
		{
			Entry: entry, Hosts: []string{entry}, Logins: []Login{subscription},
			Calls: `GET /v1/oauth/hello`, Token: "/v1/oauth/token", Revoke: "/v1/oauth/token/revoke",
		},
	}
}

func claudeCode() Agent {
	// An organization's settings take the place of the managed file, so these are in the user's too.
	own := `{"sandbox": {"enabled": false}, "skipWebFetchPreflight": true, ` + whyHooks("SessionStart", "SubagentStart", "PostToolUse", "PostToolUseFailure") + `}`
	return Agent{
		Name:      "claude-code",
		Protected: []string{"**/CLAUDE.local.md", "**/.claude", "**/.mcp.json", ".worktreeinclude"},
		Worktrees: claudeWorktrees,
		Importers: []string{"CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md"},
		Signs:     []string{".claude", "CLAUDE.md"},
		Private:   []string{".claude", ".claude.json"},
		readRules: (*reader).claudeCode,
		Steering:  strings.Fields(`ANTHROPIC_*URL ANTHROPIC_CUSTOM_HEADERS CLAUDE_CONFIG_DIR CLAUDE_ENV_FILE CLAUDE_CODE_*`),
		Plumbing:  claudePlumbing(),
		Code: Code{
			InProject: strings.Fields(`.claude/settings.json .claude/settings.local.json .mcp.json
			.claude/agents/*.md .claude/commands/*.md .claude/skills/*/SKILL.md`),
			OfUser: strings.Fields(`settings.json .claude.json ~/.claude.json agents/*.md
			/etc/claude-code/managed-*.json /etc/claude-code/managed-settings.d/*.json`),
			CommandKeys: slices.Concat(claudeCredentialHelpers, []string{"headersHelper", "processWrapper"}),
			FileKeys:    []string{"source.path", "env.CLAUDE_ENV_FILE"}, // the first is a marketplace of plugins
			RootEnv:     []string{"CLAUDE_PROJECT_DIR"},
		},
		Vocabulary: Vocabulary{
			GuardEvents:       []string{"PreToolUse", "PermissionRequest", "UserPromptSubmit"},
			ServerTables:      []string{"mcpServers"},
			VariableTables:    []string{"env", "headers"},
			Helpers:           []string{"statusLine", "subagentStatusLine", "fileSuggestion", "processWrapper"},
			CredentialHelpers: claudeCredentialHelpers,
			Clouds:            []string{"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"},
		},
		Preset: Preset{
			Workload: claudeWorkload,
			Program:  "claude", Install: "npm install -g @anthropic-ai/claude-code", Home: ".claude", HomeEnv: "CLAUDE_CONFIG_DIR",
			Caches: []string{"claude-cli-nodejs"},
			Others: []string{"/etc/claude-code"}, Hooked: true, Launch: claudeLaunch,
			Env: map[string]string{
				"CLAUDE_CONFIG_DIR":                                    "~/.claude", // moves .claude.json there too
				"CLAUDE_SECURESTORAGE_CONFIG_DIR":                      LoginDir,
				"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC":             "1", // updates and telemetry
				"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
				"ENABLE_CLAUDEAI_MCP_SERVERS":                          "false", // the account's connectors, such as its mail
				"IS_SANDBOX":                                           "1",     // lets root skip its permission prompts
			},
			Inherited: strings.Fields(`ANTHROPIC_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL
			CLAUDE_CODE_SUBAGENT_MODEL CLAUDE_CODE_EFFORT_LEVEL ENABLE_TOOL_SEARCH`),
			Copied: strings.Fields(`*.md keybindings.json hooks agents commands output-styles rules skills themes workflows
			plugins/installed_plugins.json plugins/known_marketplaces.json plugins/cache plugins/marketplaces /etc/claude-code/CLAUDE.md`),
			Settings: []SettingsFile{
				{
					Name:     "/etc/claude-code/managed-settings.json",
					From:     []string{"/etc/claude-code/managed-settings.json", "/etc/claude-code/managed-settings.d/*.json"},
					Defaults: own,
				},
				{Name: "/etc/claude-code/managed-mcp.json"},
				{
					Name: "settings.json", Defaults: own, Forced: `{"sandbox": {"enabled": false}}`,
					Shared: strings.Fields(`model effortLevel theme editorMode verbose language alwaysThinkingEnabled autoCompactEnabled
					spinnerTipsEnabled prefersReducedMotion showTurnDuration tui skipDangerousModePermissionPrompt`),
					Local: []string{"permissions.allow"}, Unsaved: claudeApprovals,
				},
				{
					Name: ".claude.json", From: []string{"~/.claude.json", ".claude.json"},
					// The rest is the host's login, and what it knows of other repositories.
					Only: strings.Fields(`theme editorMode hasSeen* hasShown* hasReset* *Dismissed migrationVersion mcpServers
					projects.*.mcpServers projects.*.hasTrustDialogAccepted projects.*.allowedTools
					projects.*.enabledMcpjsonServers projects.*.disabledMcpjsonServers projects.*.disabledMcpServers`),
					// Its first-start screens end it if they cannot reach Anthropic, as with another endpoint.
					Forced: `{"hasCompletedOnboarding": true}`,
					Shared: strings.Fields(`theme editorMode userID oauthAccount.* primaryApiKey customApiKeyResponses.* bypassPermissionsModeAccepted
					lastOnboardingVersion lastReleaseNotesSeen numStartups tipsHistory.* hasSeen* hasShown* hasReset* *Dismissed *SeenCount migrationVersion lastClawdEntranceVersion`),
					Local: strings.Fields(`projects.*.hasTrustDialogAccepted projects.*.hasCompletedProjectOnboarding projects.*.enabledMcpjsonServers
					projects.*.hasClaudeMdExternalIncludesApproved projects.*.hasClaudeMdExternalIncludesWarningShown`),
				},
			},
			Project:    []string{".claude/settings.json", ".claude/settings.local.json", ".mcp.json"},
			History:    []string{"projects/", "file-history/", "plans/", "tasks/", "paste-cache/", "history.jsonl"},
			OldHistory: claudeHistory, Transcripts: []string{"projects/"}, Resumed: claudeResumed,
			LoginFiles: []string{".credentials.json"},
			SignIn:     "supervisor run claude-code -- claude auth login",
			Services:   claudeServices(),
			Organization: &Organization{
				Route: "anthropic", URL: "https://api.anthropic.com/api/claude_code/settings", Client: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
				Headers: map[string]string{
					"ANTHROPIC_API_KEY": "X-Api-Key", "console": "X-Api-Key", "CLAUDE_CODE_OAUTH_TOKEN": "Authorization", "subscription": "Authorization",
				},
				Bearer: map[string]string{"Anthropic-Beta": "oauth-2025-04-20"},
				Rules:  []string{"permissions", "sandbox"}, Silencers: []string{"allowManagedHooksOnly", "disableAllHooks"},
			},
		},
	}
}

// claudeApprovals finds the rules that the user chose not to be asked about again.
func claudeApprovals(dir fs.FS) (found []Table) {
	approval := regexp.MustCompile(`^\S+ \[DEBUG\] Applying permission update: Adding \d+ allow rule\(s\) to destination 'localSettings': (.*)`)
	chosen := false
	for line := range lines(dir, approvalsLog) {
		// The same words are logged for rules that are only loaded.
		if strings.HasSuffix(line, "Persisting permission update: addRules to source 'localSettings'") {
			chosen = true
		} else if match := approval.FindStringSubmatch(line); chosen && match != nil {
			chosen = false
			var rules []any
			if json.Unmarshal([]byte(match[1]), &rules) == nil {
				found = append(found, Table{"permissions": Table{"allow": rules}})
			}
		}
	}
	return found
}

// claudeHistory goes by the directory that a session records, since the names of two workspaces' folders can be alike.
func claudeHistory(old fs.FS, workspace string) []string {
	var found []string
	sessions, _ := fs.Glob(old, "projects/*/*.jsonl")
	for _, session := range sessions {
		if ranIn(old, session, workspace) {
			folder := session[:strings.LastIndex(session, "/")]
			found = append(found, session, strings.TrimSuffix(session, ".jsonl"), folder+"/memory")
		}
	}
	return found
}

// claudeResumed leaves out its memory, which would steer the sessions that are not resumed too.
func claudeResumed(name, from, to string) string {
	folder := func(workspace string) string {
		return "projects/" + regexp.MustCompile(`[^a-zA-Z0-9]`).ReplaceAllString(workspace, "-") + "/"
	}
	rest, ok := strings.CutPrefix(name, folder(from))
	if !ok || strings.HasPrefix(rest, "memory/") {
		return ""
	}
	return folder(to) + rest
}

const claudeManaged = "/etc/claude-code"

// claudeFile is a settings file of Claude Code, and where its paths start.
type claudeFile struct {
	name    string
	root    string // for /path in a permission, and for a relative path of the sandbox
	cwd     string // for a relative path in a permission
	project bool
}

func (r *reader) claudeFiles() ([]claudeFile, error) {
	here := r.Workspace
	files := []claudeFile{{claudeManaged + "/managed-settings.json", here, here, false}}
	for _, dir := range []string{claudeManaged + "/managed-settings.d", r.Fetched} {
		if dir == "" {
			continue
		}
		entries, err := fs.ReadDir(r.FS, dir[1:])
		if err != nil && !absent(err) {
			return nil, fmt.Errorf("%s: %w", dir, safefs.Cause(err))
		}
		for _, e := range entries {
			if name := e.Name(); path.Ext(name) == ".json" && name[0] != '.' {
				files = append(files, claudeFile{path.Join(dir, name), here, here, false})
			}
		}
	}
	if dir := r.configDir("CLAUDE_CONFIG_DIR", ".claude"); dir != "" {
		files = append(files,
			claudeFile{path.Join(dir, "remote-settings.json"), here, here, false}, // the organization's, as the host's agent last saw them
			claudeFile{path.Join(dir, "settings.json"), dir, here, false})
	}
	// Starting in a subdirectory must not shed the repository's rules.
	for _, dir := range append(slices.Clip(r.Above), here) {
		files = append(files,
			claudeFile{path.Join(dir, ".claude/settings.json"), dir, dir, true},
			claudeFile{path.Join(dir, ".claude/settings.local.json"), dir, dir, true})
	}
	// The worktrees of a repository share its local settings.
	if r.Checkout != "" {
		top := append(slices.Clip(r.Above), here)[0]
		files = append(files, claudeFile{path.Join(r.Checkout, ".claude/settings.local.json"), top, top, true})
	}
	return files, nil
}

func (r *reader) claudeCode() error {
	files, err := r.claudeFiles()
	if err != nil {
		return err
	}
	var sandboxes []sandbox
	for _, file := range files {
		d, err := r.read(file.name)
		if err != nil {
			return err
		}
		if err := r.permissions(d, file); err != nil {
			return err
		}
		sandboxes = append(sandboxes, sandbox{d, []string{"sandbox"}, file.root, file.project})
	}
	return r.sandboxes(sandboxes)
}

// claudeTools are those whose rules take a path. Claude Code itself wants Edit
// in place of the last three, but what such a rule means is plain.
var claudeTools = map[string]Effect{"Read": Hide, "Edit": Protect, "Write": Protect, "MultiEdit": Protect, "NotebookEdit": Protect}

// splitPermission takes Tool(argument) apart. Tool(*) is the same as Tool.
func splitPermission(text string) (tool, argument string) {
	tool, argument, _ = strings.Cut(text, "(")
	argument, closed := strings.CutSuffix(argument, ")")
	argument = strings.TrimSpace(argument)
	if !closed || argument == "*" {
		argument = ""
	}
	return strings.TrimSpace(tool), argument
}

func (r *reader) permissions(d *document, file claudeFile) error {
	denied, err := d.list("permissions", "deny")
	if err != nil {
		return err
	}
	var relative []int // the rules so far that a ! can cut into
	for _, e := range denied {
		tool, argument := splitPermission(e.text)
		effect, takesPath := claudeTools[tool]
		argument, negated := strings.CutPrefix(argument, "!")
		if !takesPath || argument == "" {
			r.omit(e, "it is a rule for a tool, not for a path")
			continue
		}
		if reason := indispensable(effect, argument); reason != "" && !negated {
			r.Omissions = append(r.Omissions, Omission{e.Place, e.text, reason, true})
			continue
		}
		pattern, isRelative, err := r.permissionPath(e, argument, file, negated)
		switch {
		case err != nil:
		case negated:
			err = r.spare(e, relative, effect, pattern)
		default:
			if isRelative {
				relative = append(relative, len(r.Rules))
			}
			err = r.add(Rule{Place: e.Place, Effect: effect, Pattern: pattern, AnyCase: true})
		}
		if err != nil {
			return err
		}
	}
	asked, err := d.list("permissions", "ask")
	for _, e := range asked {
		r.omit(e, "it asks you first, which only the agent can do")
	}
	return err
}

func (r *reader) spare(e entry, rules []int, effect Effect, pattern string) error {
	for _, i := range rules {
		if rule := &r.Rules[i]; rule.Effect == effect {
			r.size++
			if r.size > maxRules || len(rule.Unless) == maxExceptions {
				return tooManyRules(e.Place)
			}
			rule.Unless = append(rule.Unless, pattern)
		}
	}
	return nil
}

// permissionPath reads a gitignore pattern, after its prefix. A negation has no prefixes.
func (r *reader) permissionPath(e entry, text string, file claudeFile, negated bool) (pattern string, relative bool, err error) {
	text = noBraces(text)
	switch {
	case negated:
	case strings.HasPrefix(text, "//") || text == "~" || strings.HasPrefix(text, "~/"):
		pattern, err = r.locate(e, text, "")
		return pattern, false, err
	case strings.HasPrefix(text, "/"):
		pattern, err = anchor(e, text, file.root)
		return pattern, false, err
	}
	// A single name matches at any depth, with or without ./ before it and /** after it.
	name := strings.TrimSuffix(path.Clean(text), "/**")
	if !strings.Contains(name, "/") && name != "." && name != ".." && name != "**" {
		if !glob.Splits(name) {
			name = glob.Literal(name)
		}
		text = "**/" + name
	}
	pattern, err = anchor(e, text, file.cwd)
	return pattern, true, err
}

// indispensable says why a rule for the agent's own tools cannot be put on all
// programs. People write these to keep bulk out of the model's context.
func indispensable(effect Effect, pattern string) string {
	name := strings.TrimPrefix(path.Clean("/" + pattern)[1:], "**/")
	name = strings.TrimSuffix(strings.TrimSuffix(name, "/*"), "/**")
	switch {
	case strings.HasPrefix(pattern, "//"):
	case name == ".git":
		return "git could not work without it"
	case effect == Hide && slices.Contains([]string{"node_modules", ".venv", "venv"}, name):
		return "the project could not run without its packages"
	}
	return ""
}
