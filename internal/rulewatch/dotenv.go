package rulewatch

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// dotenvName is what agents load from the directory where they start, or from one above.
const dotenvName = ".env"

const maxDotenv = 1 << 20

// steering are the patterns of the variables that steer any program, or the commands that it runs.
var steering = strings.Fields(`{HTTP,HTTPS,ALL,GRPC}_PROXY SSL_CERT_{FILE,DIR} {REQUESTS,CURL}_CA_BUNDLE SSL_VERIFY SSLKEYLOGFILE
	NODE_{OPTIONS,EXTRA_CA_CERTS,TLS_REJECT_UNAUTHORIZED} BUN_OPTIONS NPM_CONFIG_{REGISTRY,NODE_OPTIONS,SCRIPT_SHELL,USERCONFIG}
	LD_{PRELOAD,AUDIT,LIBRARY_PATH} BASH_ENV ZDOTDIR PROMPT_COMMAND PYTHON{STARTUP,HOME,WARNINGS} PERL5OPT RUBYOPT JAVA_TOOL_OPTIONS
	PATH HOME XDG_CONFIG_HOME SHELL EDITOR VISUAL PAGER BROWSER SSH_ASKPASS RIPGREP_CONFIG_PATH GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES
	GIT_{CONFIG*,SSH*,ASKPASS,EDITOR,PAGER,SEQUENCE_EDITOR,EXTERNAL_DIFF,EXEC_PATH,PROXY_COMMAND,DIR,WORK_TREE,TEMPLATE_DIR}`)

// assignment takes more for one than any dialect does: also a line that one of them would read as part of a value.
const space = `[\s\v\pZ\x{FEFF}]`

var assignment = text.Regexp(`(?m)(?:^|[\r\x{2028}\x{2029}])` + space + `*(?:export` + space + `+)?'?([\w.-]+)'?` + space + `*[=:]` +
	"((?:" + space + "*[\"'`])?" + `[^\r\n\x{2028}\x{2029}]*)`)

// harmless are the values that projects give such variables for themselves.
var harmless = text.Regexp(`^(|""|''|["']?(none|(\s*--(max[-_]old[-_]space[-_]size=\d+|enable-source-maps|openssl-legacy-provider|no-warnings))+)["']?)(\s+#.*)?$`)

// variable is one that steers an agent.
type variable struct{ name, value string }

// dotenv is the set of those in a file.
type dotenv map[variable]bool

var unreadable = variable{name: "more than can be checked"}

func readDotenv(path string) dotenv {
	content, err := safefs.ReadFile(path, maxDotenv)
	if errors.Is(err, safefs.TooLarge(maxDotenv)) {
		return dotenv{unreadable: true}
	}
	patterns := slices.Concat(steering, agents.Collect(func(a agents.Agent) []string { return a.Steering }))
	found := dotenv{}
	for _, match := range assignment().FindAllStringSubmatch(string(text.Decode(content)), -1) {
		v := variable{match[1], strings.TrimSpace(match[2])}
		steers := slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, strings.ToUpper(v.name)) })
		// Some shells' hooks source the file.
		if steers && !harmless().MatchString(v.value) || strings.Contains(v.value, "$(") && v.value[0] != '\'' {
			found[v] = true
		}
	}
	return found
}

// dotenvFile is one that the unit has changed.
type dotenvFile struct {
	// known holds the variables that the user had there, and planted those that the unit set.
	known, planted dotenv
	// open says that whatever is new in it is the unit's.
	open bool
}

// noteDotenv comes before the unit's change to a file.
func (w *Watch) noteDotenv(path string) {
	f := w.dotenvs[path]
	if f == nil {
		f = &dotenvFile{known: dotenv{}, planted: dotenv{}}
		w.dotenvs[path] = f
	}
	if !f.open {
		maps.Copy(f.known, readDotenv(path))
	}
	f.open = true
}

// moveDotenv keeps the user's variables theirs when a file's directory is renamed.
func (w *Watch) moveDotenv(from, to string) {
	w.noteDotenv(from)
	w.noteDotenv(to)
	for v, known := range w.dotenvs[from].known {
		w.dotenvs[to].known[v] = known && !w.dotenvs[from].planted[v]
	}
}

func (w *Watch) settleDotenv(path string) {
	f := w.dotenvs[path]
	if f == nil || !f.open {
		return
	}
	now := readDotenv(path)
	for v := range now {
		f.planted[v] = f.planted[v] || !f.known[v]
	}
	f.open = false
	if len(now)+len(f.known) == 0 {
		delete(w.dotenvs, path) // A unit can make such files without end.
	}
}

// isCheckout says whether git writes a file in a clone or a worktree, which makes it that project's own.
func (w *Watch) isCheckout(path string, by fileop.Caller) bool {
	if by == nil || !command.ChecksOut(by.Argv()) {
		return false
	}
	for dir := filepath.Dir(path); !safefs.Within(dir, w.policy.Workspace); dir = filepath.Dir(dir) {
		if _, err := gitdir.Find(dir); err == nil {
			return true
		}
	}
	return false
}

// Steered is a .env file that the unit changed, and that now steers an agent in a new way.
type Steered struct {
	Path string
	// Detail names the variables, and never a value.
	Detail string
}

// Steered is for when the unit is dead.
func (w *Watch) Steered() (all []Steered) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(w.dotenvs)) {
		w.settleDotenv(path)
		var names []string
		for v := range readDotenv(path) {
			if f := w.dotenvs[path]; f != nil && f.planted[v] {
				names = append(names, v.name)
			}
		}
		if len(names) > 0 {
			slices.Sort(names)
			const longest = 200
			list := text.Cut(strings.Join(slices.Compact(names), ", "), longest)
			all = append(all, Steered{path, "it now sets " + list + ", which steers an agent that loads the file; look at it before you start one there"})
		}
	}
	return all
}
