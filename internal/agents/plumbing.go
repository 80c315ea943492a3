package agents

import (
	"regexp"
	"strings"

	"agent-supervisor/internal/shell"
	"agent-supervisor/internal/text"
)

// Plumbing says what an agent runs that its model did not ask for.
//
// A pattern matches all of a program's base name and its arguments, with spaces between. A
// shell is always "sh -c", and git lacks the options before its subcommand.
type Plumbing struct {
	// Unwrap, if set, finds the model's command in a script that the agent wraps around it.
	// Anyone can write such a script, so it must refuse one whose wrapper could do harm.
	Unwrap func(script string) (command string, ok bool)
	// InWrapper is the pattern of what that wrapper runs.
	InWrapper string
	// Relay is the pattern of a program that only goes on to run the model's command.
	Relay string
	// Chores are patterns of what it runs by itself, beyond what most agents do.
	Chores []string
	// Setup are patterns of scripts that it runs once. Only their start is known.
	Setup []string
}

// commonChores are our hooks, and questions that change nothing.
var commonChores = []string{
	`sh -c ` + regexp.QuoteMeta(whyProgram) + ` why --hook \w+`, `supervisor why( --hook \w+)?`,
	`git (rev-parse|rev-list|ls-files|status|log|diff|diff-files|for-each-ref|show-ref|merge-base|check-ignore|cat-file)( .*)?`,
	`git (--version|remote( -v| get-url \S+)?|worktree list( --\S+)*|branch --show-current|symbolic-ref( --short| --quiet)* [^-\s]\S*)`,
	`git config( --\S+| -z)* (--list|--get(-all|-regexp)? \S+)`, `git config( --global| --local| --bool| --null| -z)* [\w.]+\.\w+`,
	`env( -0)?`, `pgrep -P \d+`, `kill -s \w+ \d+`, `rg( --no-config)? --version`, `uname -\w+`,
}

// ChoresOf returns the patterns of all that an agent runs by itself, any number of times.
func ChoresOf(a Agent) []string {
	return append(commonChores[:len(commonChores):len(commonChores)], a.Chores...)
}

// systemShell keeps a program of the unit's own from passing for a shell by its name.
var systemShell = text.Regexp(`^(/bin/|/usr/(local/)?bin/|/nix/store/[^/]+/bin/|/run/current-system/sw/bin/)?\w+$`)

// Unwrap returns the command that a model gave, if argv is some agent's wrapper around it.
func Unwrap(argv []string) (command string, ok bool) {
	script, ok := shell.Script(argv)
	if !ok || !systemShell().MatchString(argv[0]) {
		return "", false
	}
	for _, a := range All() {
		if a.Unwrap == nil {
			continue
		}
		if command, ok := a.Unwrap(script); ok {
			return command, true
		}
	}
	return "", false
}

// wasCut says that a script is only the start of one.
func wasCut(script string) bool { return strings.HasSuffix(script, text.CutMark) }
