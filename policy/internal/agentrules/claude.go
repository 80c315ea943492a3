package agentrules

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern/glob"
)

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
	const dropIns = claudeManaged + "/managed-settings.d"
	entries, err := fs.ReadDir(r.FS, dropIns[1:])
	if err != nil && !absent(err) {
		return nil, fmt.Errorf("%s: %w", dropIns, withoutPath(err))
	}
	for _, e := range entries {
		if name := e.Name(); path.Ext(name) == ".json" && name[0] != '.' {
			files = append(files, claudeFile{path.Join(dropIns, name), here, here, false})
		}
	}
	if dir := r.configDir("CLAUDE_CONFIG_DIR", ".claude"); dir != "" {
		files = append(files, claudeFile{path.Join(dir, "settings.json"), dir, here, false})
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
	if argument = strings.TrimSpace(argument); !closed || argument == "*" {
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
			if r.size++; r.size > maxRules || len(rule.Unless) == maxExceptions {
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
