package agents

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern/glob"
)

const codexWorkload = `
command: [codex]
cache: true
network:
  allow:
    - auth.openai.com:443 # signing in, and refreshing the login
    - chatgpt.com:443 # a ChatGPT login's account and models
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_BASE_URL, key_env: OPENAI_API_KEY}
    chatgpt: {upstream: "https://chatgpt.com/backend-api/codex", url_env: CHATGPT_CODEX_URL}
`

// codexLaunch writes Codex's system configuration. It takes another base URL only from there, and
// which one depends on how it is signed in. Only a provider of our own reads the key from a variable.
const codexLaunch = `{
	echo 'sandbox_mode = "danger-full-access"'
	echo 'check_for_update_on_startup = false'
	echo 'cli_auth_credentials_store = "file"'
	echo 'analytics.enabled = false'
	echo 'features.daemon_auto_start = false' # it would copy all of Codex for each unit
	grep -qs '^\[plugins' "$CODEX_HOME/config.toml" || echo 'features.plugins = false' # it would fetch a catalog from GitHub
	echo 'features.apps = false' # those are the ChatGPT account's connectors, such as its mail
	if grep -qs '"refresh_token"' "$CODEX_HOME/auth.json" || { [ -z "$OPENAI_API_KEY" ] && [ ! -e "$CODEX_HOME/auth.json" ]; }; then
		[ -z "$CHATGPT_CODEX_URL" ] || echo "openai_base_url = '$CHATGPT_CODEX_URL'"
	elif [ -n "$OPENAI_API_KEY" ]; then
		echo 'model_provider = "supervisor"'
		echo "model_providers.supervisor = {name = 'OpenAI', base_url = '${OPENAI_BASE_URL:-https://api.openai.com/v1}', env_key = 'OPENAI_API_KEY'}"
	elif [ -n "$OPENAI_BASE_URL" ]; then
		echo "openai_base_url = '$OPENAI_BASE_URL'"
	fi
} > /etc/codex/draft.$$ && mv /etc/codex/draft.$$ /etc/codex/config.toml || exit 126
`

// codexAccountCalls read the account, its limits and its workspace's policy.
const codexAccountCalls = `GET /backend-api/wham/accounts/check  GET /backend-api/wham/config/*  GET /backend-api/wham/settings/user
	GET /backend-api/wham/usage  POST /backend-api/wham/usage/*/query  GET /backend-api/wham/rate-limit-reset-credits  GET /backend-api/wham/profiles/me
	GET /backend-api/wham/security-setup  GET /backend-api/wham/workspace-messages  GET /backend-api/ps/plugins/**  GET /backend-api/plugins/**`

func codexServices() []Service {
	chatGPT := Login{Name: "chatgpt", File: "auth.json", Access: "tokens.access_token", Refresh: "tokens.refresh_token", Identity: "tokens.id_token"}
	account := Service{
		// A workspace's models may be at a name for its region.
		Entry: "chatgpt.com", Hosts: []string{"chatgpt.com", "*.chatgpt.com"}, Calls: codexAccountCalls, Logins: []Login{chatGPT},
		Declined: `* /backend-api/ps/mcp  GET /backend-api/connectors/**  * /backend-api/wham/statsig/*  POST /backend-api/codex/analytics-events/*  POST /otlp/**`,
	}
	model := account
	model.Route, model.Model, model.Calls = "chatgpt", true, chatGPTCalls+codexAccountCalls
	return []Service{
		openAIAPI("openai", Variable{Name: "OPENAI_API_KEY", Or: []string{"CODEX_API_KEY"}}, Login{Name: "key", File: "auth.json", Access: "OPENAI_API_KEY"}),
		model, account, openAISignIn(chatGPT),
	}
}

func codex() Agent {
	replaced := strings.Fields(`sandbox_mode default_permissions permissions profiles.*.sandbox_mode profiles.*.default_permissions
		check_for_update_on_startup cli_auth_credentials_store features.daemon_auto_start sqlite_home log_dir otel`)
	return Agent{
		Name:           "codex",
		Protected:      []string{"**/AGENTS.override.md", "**/.codex", "**/.agents"},
		Signs:          []string{".codex"},
		Private:        []string{".codex"},
		InstallMarks:   []string{"codex-package.json"},
		CertificateEnv: []string{"CODEX_CA_CERTIFICATE"},
		readRules:      (*reader).codex,
		Steering:       []string{"CODEX_HOME", "CODEX_CA_CERTIFICATE"},
		Plumbing:       codexPlumbing(),
		Code: Code{
			InProject:   []string{".codex/config.toml", ".codex/hooks.json", ".codex/agents/*.toml"},
			OfUser:      []string{"config.toml", "*.config.toml", "hooks.json", "/etc/codex/*.toml", "/etc/codex/hooks.json"},
			CommandKeys: []string{"notify"},
			FileKeys:    strings.Fields(`model_instructions_file experimental_compact_prompt_file config_file project_doc_fallback_filenames`),
		},
		Vocabulary: Vocabulary{
			GuardEvents:    []string{"PreToolUse", "PermissionRequest", "UserPromptSubmit"},
			ServerTables:   []string{"mcp_servers"},
			VariableTables: []string{"env", "set", "http_headers", "query_params"},
			Helpers:        []string{"notify"},
		},
		Hook: Hook{Edits: codexEdits},
		Preset: Preset{
			Workload: codexWorkload,
			Program:  "codex", Install: "npm install -g @openai/codex", Home: ".codex", HomeEnv: "CODEX_HOME",
			Compiled: "@openai/codex-linux-*/vendor/*/bin/codex",
			Others:   []string{"/etc/codex", "~/.agents"}, Hooked: true, ApprovesHooks: true, Launch: codexLaunch,
			News: "raw.githubusercontent.com", Headless: strings.Fields("exec e review app-server exec-server remote-control sandbox"),
			Env: map[string]string{"CODEX_HOME": "~/.codex", "CODEX_SQLITE_HOME": "~/.codex/sqlite"},
			Copied: strings.Fields(`*.md hooks agents prompts rules skills themes plugins/cache ~/.agents/skills
			/etc/codex/requirements.toml /etc/codex/rules /etc/codex/skills`),
			Settings: []SettingsFile{
				// System hooks need no approval.
				{Name: "/etc/codex/hooks.json", Defaults: "{" + whyHooks("SessionStart", "SubagentStart", "PreToolUse:apply_patch", "PostToolUse") + "}"},
				{Name: "/etc/codex/managed_config.toml"},
				{Name: "hooks.json"},
				{Name: "*.config.toml", Dropped: replaced, Adapt: adaptCodex},
				{
					Name: "config.toml", From: []string{"/etc/codex/config.toml", "config.toml"}, Dropped: replaced, Defaults: "{}", Adapt: adaptCodex,
					Shared: strings.Fields(`model model_reasoning_effort plan_mode_reasoning_effort personality service_tier
					tui.theme tui.status_line tui.screen_reader_detection_done tui.model_availability_nux.* notice.* notice.model_migrations.*`),
					Local: []string{"projects.*.trust_level", "hooks.state.*.trusted_hash"},
				},
			},
			Project:    []string{".codex/config.toml", ".codex/hooks.json"},
			History:    []string{"sessions/", "archived_sessions/", "sqlite/", "memories/", "worktrees/", "history.jsonl"},
			OldHistory: codexHistory, Transcripts: []string{"sessions/", "archived_sessions/"}, Resumed: byID,
			LoginFiles: []string{"auth.json"},
			Services:   codexServices(),
			SignIn:     "supervisor run codex -- codex login --device-auth",
		},
	}
}

func adaptCodex(u Unit, file string, config Table) (notes []string) {
	readOnly := config["sandbox_mode"] == "read-only" || config["default_permissions"] == ":read-only"
	if readOnly && !u.Staged {
		notes = append(notes, file+" asks for a read-only sandbox, which cannot start in a unit; to keep the workspace as it is, add --staged")
	}
	if _, reached := u.Reaches("https://github.com"); config["plugins"] != nil && !reached {
		notes = append(notes, "with plugins in "+file+", Codex tries to update its catalog, which shows as blocked connections; to let it, add --allow-host @github")
	}
	// It files its approval of a hook under the path of the file that defines it.
	hooks, _ := config["hooks"].(Table)
	approvals, _ := hooks["state"].(Table)
	for _, key := range slices.Collect(maps.Keys(approvals)) {
		if path, ok := u.Path(key); ok {
			approvals[path] = approvals[key]
		}
	}
	return notes
}

// codexEdits reads a patch before it is applied, since Codex runs no hook after one that fails.
func codexEdits(c HookCall) []string {
	if c.Event != "PreToolUse" {
		return nil
	}
	paths := []string{}
	for line := range strings.Lines(c.Input.Command) {
		verb, path, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if strings.HasPrefix(line, "*** ") && (strings.HasSuffix(verb, " File") || verb == "*** Move to") {
			paths = append(paths, path)
		}
	}
	return paths
}

func codexHistory(old fs.FS, workspace string) []string {
	current, _ := fs.Glob(old, "sessions/*/*/*/*.jsonl")
	archived, _ := fs.Glob(old, "archived_sessions/*.jsonl")
	return slices.DeleteFunc(append(current, archived...), func(session string) bool { return !ranIn(old, session, workspace) })
}

const codexManaged = "/etc/codex"

// The kinds of access in a permission profile. Older versions spell deny as none.
const (
	codexWrite = "write"
	codexRead  = "read"
	codexDeny  = "deny"
)

func (r *reader) codex() error {
	// The layers, from the weakest.
	files := []string{codexManaged + "/config.toml"}
	if dir := r.configDir("CODEX_HOME", ".codex"); dir != "" {
		files = append(files, path.Join(dir, "config.toml"))
	}
	var project []string
	for _, dir := range append(slices.Clip(r.Above), r.Workspace) {
		if file := path.Join(dir, ".codex/config.toml"); !slices.Contains(files, file) {
			project = append(project, file)
		}
	}
	var own, all codexConfig
	for _, file := range slices.Concat(files, project, []string{codexManaged + "/managed_config.toml", codexManaged + "/requirements.toml"}) {
		d, err := r.read(file)
		if err != nil {
			return err
		}
		if err := r.requirements(d); err != nil {
			return err
		}
		all = append(all, d.entries...)
		if !slices.Contains(project, file) {
			own = append(own, d.entries...)
		}
	}
	// A project can choose another profile or redefine one, so what applies without it applies too.
	ownChain, err := own.chain()
	if err != nil {
		return err
	}
	allChain, err := all.chain()
	if err != nil {
		return err
	}
	if last := len(allChain) - 1; last >= 0 && !slices.ContainsFunc(all, func(e entry) bool { return e.profile() == allChain[last].text }) {
		return allChain[last].errorf("there is no permission profile %q", allChain[last].text)
	}
	if err := r.profile(own, ownChain); err != nil {
		return err
	}
	r.omitUnused(all, slices.Concat(ownChain, allChain))
	if len(all) == len(own) {
		return nil
	}
	return r.profile(all, allChain)
}

// requirements adds the administrator's denials, which hold under every profile.
func (r *reader) requirements(d *document) error {
	entries, err := d.list("permissions", "filesystem", "deny_read")
	if err != nil {
		return err
	}
	for _, e := range entries {
		pattern, err := r.locate(e, codexPattern(e.text), path.Dir(d.file))
		if err == nil {
			err = r.add(Rule{Place: e.Place, Effect: Hide, Pattern: pattern})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func codexPattern(text string) string {
	if strings.ContainsAny(text, "*?[]") {
		return text
	}
	return glob.Literal(text)
}

// codexConfig is the entries of several files, in which a later one wins.
type codexConfig []entry

func (c codexConfig) last(keys ...string) (entry, bool) {
	for _, e := range slices.Backward(c) {
		if slices.Equal(e.keys, keys) {
			return e, true
		}
	}
	return entry{}, false
}

// profile is the name of the permission profile that the entry belongs to, if any.
func (e entry) profile() string {
	if len(e.keys) < 3 || e.keys[0] != "permissions" {
		return ""
	}
	return e.keys[1]
}

func (e entry) isAccess() bool {
	return e.profile() != "" && len(e.keys) > 3 && e.keys[2] == "filesystem" && e.keys[3] != "glob_scan_max_depth"
}

// chain returns the entries that name the profile in use and those that it
// extends. A built-in profile ends it: the unit's own mounts take its place.
func (c codexConfig) chain() ([]entry, error) {
	var chain []entry
	for e, ok := c.last("default_permissions"); ok && !strings.HasPrefix(e.text, ":"); e, ok = c.last("permissions", e.text, "extends") {
		if e.text == "" {
			return nil, e.errorf("the name of a permission profile is empty")
		}
		if len(chain) == maxDepth {
			return nil, e.errorf("the permission profiles extend each other in a circle, or more than %d deep", maxDepth)
		}
		chain = append(chain, e)
	}
	return chain, nil
}

func (r *reader) omitUnused(c codexConfig, used []entry) {
	for _, e := range c {
		if e.isAccess() && e.text == codexDeny && !slices.ContainsFunc(used, func(name entry) bool { return name.text == e.profile() }) {
			e.text = path.Join(e.keys[3:]...)
			r.omit(e, "default_permissions does not select its profile")
		}
	}
}

// access returns the last word of a chain of profiles on each pattern.
func (r *reader) access(c codexConfig, chain []entry) (map[string]entry, error) {
	var entries []entry
	for _, name := range slices.Backward(chain) {
		entries = append(entries, slices.DeleteFunc(slices.Clone(c), func(e entry) bool { return e.profile() != name.text })...)
	}
	roots := []string{r.Workspace}
	for _, e := range entries {
		if len(e.keys) == 4 && e.keys[2] == "workspace_roots" && e.text == "true" {
			root, err := r.locate(e, glob.Literal(e.keys[3]), r.Workspace)
			if err != nil {
				return nil, err
			}
			roots = append(roots, glob.Base(root))
		}
	}
	access := map[string]entry{glob.Literal(r.Workspace): {text: codexWrite}}
	count := 0
	for _, e := range entries {
		if !e.isAccess() {
			continue
		}
		if e.text == "none" {
			e.text = codexDeny
		}
		if !slices.Contains([]string{codexWrite, codexRead, codexDeny}, e.text) {
			return nil, e.errorf("access must be \"read\", \"write\" or \"deny\"")
		}
		names, dirs := e.keys[3:], roots[:1]
		if names[0] == ":workspace_roots" || names[0] == ":project_roots" {
			names, dirs = append([]string{"."}, names[1:]...), roots
		} else if strings.HasPrefix(names[0], ":") {
			continue // the system and the temporary directories, of which the unit has its own
		}
		for _, dir := range dirs {
			pattern, err := r.locate(e, codexPattern(strings.Join(names, "/")), dir)
			if err != nil {
				return nil, err
			}
			if count++; count > maxRules {
				return nil, tooManyRules(e.Place)
			}
			access[pattern] = e
		}
	}
	return access, nil
}

// profile adds the rules of a chain of profiles, in which the longest path decides.
func (r *reader) profile(c codexConfig, chain []entry) error {
	access, err := r.access(c, chain)
	if err != nil {
		return err
	}
	patterns := slices.Sorted(maps.Keys(access))
	var writable, readable []string
	for _, pattern := range patterns {
		e := access[pattern]
		if e.text == codexDeny || glob.Literal(glob.Base(pattern)) != pattern {
			continue
		}
		readable = append(readable, pattern)
		if len(readable) > maxExceptions {
			return tooManyRules(e.Place)
		}
		if e.text == codexWrite {
			writable = append(writable, pattern)
		}
	}
	for _, pattern := range patterns {
		e := access[pattern]
		inWritable := func(dir string) bool { return glob.Covers(dir, glob.Base(pattern)) }
		switch {
		case e.text == codexDeny:
			err = r.addAround(Rule{Place: e.Place, Effect: Hide, Pattern: pattern}, readable)
		case e.text == codexWrite:
		case pattern == glob.Literal(r.Workspace)+"/.git":
			// Codex commits by asking to step outside its sandbox, which a unit cannot do.
			r.Omissions = append(r.Omissions, Omission{e.Place, ".git", "git could not work without it", true})
		case inWritable(glob.Literal(r.Workspace)) || slices.ContainsFunc(writable, inWritable):
			// Anywhere else, "read" gives a right and takes none.
			err = r.addAround(Rule{Place: e.Place, Effect: Protect, Pattern: pattern}, writable)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func codexPlumbing() Plumbing {
	return Plumbing{
		Relay: `exe --codex-run-as-process-setup .*`,
		Setup: []string{`sh -c .*__codex_snapshot_\w+.*`, `sh -c set -e; \. "/home/unit/\.codex/shell_snapshots/[\w.-]+"`},
		Chores: []string{
			// The launcher's.
			`grep -qs \S+ /home/unit/\.codex/(config\.toml|auth\.json)`, `mv /etc/codex/draft\.\d+ /etc/codex/config\.toml`,
			// It asks which system this is, and takes a snapshot of the shell.
			`lsb_release -a`, `getopt --name lsb_release .*`, `getconf LONG_BIT`, `cut -c[\d-]+`, `tr (\[:\w+:\] \[:\w+:\]|-d  )`, `wc -l`, `sed /\^\$/d`,
			`awk (\$2=="on"\{print \$1\}|\s*/\^\(export\|declare -x.*\})`,
		},
	}
}
