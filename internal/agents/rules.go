package agents

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/held"
	"agent-supervisor/internal/pattern/glob"
)

// Host is where an agent would run. Its paths are absolute and clean.
type Host struct {
	FS fs.FS // from the root directory
	// Held has the files that are read as they were, and not from FS.
	Held      *held.View
	Workspace string
	// Above lists the directories above the workspace, from the root of its repository.
	Above []string
	// Checkout is the main work tree, if the workspace is in a linked one.
	Checkout  string
	Home      string // empty if there is none
	LookupEnv func(name string) (string, bool)
	// Fetched is the directory of the settings that the supervisor has fetched from the user's organizations, if there is one.
	Fetched string
}

// FetchedDir is where, in the state directory, the settings of an agent's organizations are kept.
func FetchedDir(stateDir, agent string) string {
	return path.Join(stateDir, "agent-state", agent, "organizations")
}

// Place is a line of a settings file.
type Place struct {
	File string
	Line int
}

func (p Place) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", p.File, p.Line, fmt.Errorf(format, args...))
}

// Effect is what a rule does to its paths.
type Effect string

// The effects.
const (
	Protect Effect = "protect"
	Hide    Effect = "hide"
)

// Rule is a denial. Its patterns are absolute, and valid name by name.
type Rule struct {
	Place
	Effect  Effect
	Pattern string
	Unless  []string // what these match is no match of Pattern
	AnyCase bool
}

// Omission is an entry of the settings that became no Rule.
type Omission struct {
	Place
	Text   string
	Reason string
	// Surprising says that the entry reads like a denial of a path.
	Surprising bool
}

// RuleSet is what one agent's files say.
type RuleSet struct {
	Rules     []Rule
	Omissions []Omission
	Files     []string // all that were looked for
	Found     bool     // whether any of them exists
}

// Every name in the workspace is matched against all rules and exceptions.
const (
	maxRules      = 4096 // exceptions count too
	maxExceptions = 256
)

type reader struct {
	Host
	RuleSet
	size int
}

// ReadRules returns the path rules in the agent's own settings, each with the meaning that the
// agent gives it. It must be among WithRules. Settings that exist and cannot be understood are an error.
//
// A project's settings may have come with a clone. They add rules, and never
// take one of the user's or the administrator's away.
func (a Agent) ReadRules(h Host) (RuleSet, error) {
	r := reader{Host: h}
	err := a.readRules(&r)
	return r.RuleSet, err
}

func (r *reader) add(rule Rule) error {
	r.size += 1 + len(rule.Unless)
	if r.size > maxRules || len(rule.Unless) > maxExceptions {
		return tooManyRules(rule.Place)
	}
	r.Rules = append(r.Rules, rule)
	return nil
}

func tooManyRules(at Place) error {
	return at.errorf("more than the limit of %d path rules, or of %d exceptions to them", maxRules, maxExceptions)
}

func (r *reader) omit(e entry, reason string) {
	r.Omissions = append(r.Omissions, Omission{Place: e.Place, Text: e.text, Reason: reason})
}

// addAround adds a rule for all of a directory but the paths that are open
// again below it. Each directory on the way to those gets a rule for its other
// entries, since a guard on a directory covers all that it holds.
func (r *reader) addAround(rule Rule, open []string) error {
	dir := strings.TrimSuffix(rule.Pattern, "/") + "/"
	var inside, children []string
	for _, pattern := range open {
		if rest, ok := strings.CutPrefix(pattern, dir); ok && rest != "" && !strings.Contains(rest, "**") {
			name, _, _ := strings.Cut(rest, "/")
			inside, children = append(inside, pattern), append(children, dir+name)
		}
	}
	if len(inside) == 0 {
		return r.add(rule)
	}
	slices.Sort(children)
	children = slices.Compact(children)
	if err := r.add(Rule{Place: rule.Place, Effect: rule.Effect, Pattern: dir + "*", Unless: children}); err != nil {
		return err
	}
	for _, child := range children {
		if slices.Contains(inside, child) {
			continue
		}
		if err := r.addAround(Rule{Place: rule.Place, Effect: rule.Effect, Pattern: child}, inside); err != nil {
			return err
		}
	}
	return nil
}

// configDir is the directory of the user's own settings, or empty if there is none.
func (h Host) configDir(variable, inHome string) string {
	switch dir, set := h.LookupEnv(variable); {
	case set && path.IsAbs(dir):
		return path.Clean(dir)
	case set && dir != "":
		return path.Join(h.Workspace, dir)
	case h.Home == "":
		return ""
	}
	return path.Join(h.Home, inHome)
}

// locate reads a pattern as a shell reads a path: from the root, from ~, or else from dir.
func (r *reader) locate(e entry, pattern, dir string) (string, error) {
	if pattern == "~" || strings.HasPrefix(pattern, "~/") {
		if r.Home == "" {
			return "", e.errorf("%q starts from a home directory, and you have none; set HOME", pattern)
		}
		pattern, dir = pattern[1:], r.Home
	} else if path.IsAbs(pattern) {
		dir = "/"
	}
	return anchor(e, pattern, dir)
}

// anchor makes a pattern absolute. One that is malformed stands for that exact path.
func anchor(e entry, pattern, dir string) (string, error) {
	if strings.ContainsRune(pattern, 0) {
		return "", e.errorf("a path holds a NUL")
	}
	if err := glob.CheckSize(pattern); err != nil {
		return "", e.errorf("%w", err)
	}
	whole := path.Join(glob.Literal(dir), pattern)
	if !glob.Splits(whole) {
		whole = glob.Literal(path.Join(dir, pattern))
	}
	// A rule for all that a directory holds is a rule for the directory.
	return cmp.Or(strings.TrimSuffix(whole, "/**"), "/"), nil
}

// noBraces is for the agents to which braces are ordinary characters.
func noBraces(pattern string) string { return glob.Escape(pattern, "{}") }
