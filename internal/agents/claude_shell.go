package agents

import (
	"slices"
	"strings"

	"agent-supervisor/internal/shell"
	"agent-supervisor/internal/text"
)

const (
	claudeSnapshot = `/[\w./-]*/shell-snapshots/snapshot-[\w-]+\.sh`
	claudeRmGuard  = `/[\w./-]*/\.claude/rm-guard/\w+/rm -f`
)

func claudePlumbing() Plumbing {
	return Plumbing{
		Unwrap: claudeUnwrap, InWrapper: `rm -f`,
		Setup: []string{
			`sh -c \s*(\\builtin echo '--- claude-code-snapshot-started ---'\s*)?SNAPSHOT_FILE=` + claudeSnapshot + `\s.*`,
			claudeEnvironment, claudeEnvironment,
		},
	}
}

const claudeEnvironment = `sh -c \{ 'eval' 'case ":\$\{LD_LIBRARY_PATH.* && env`

var (
	claudeWrapperEnd = text.Regexp(`( \\?< /dev/null)? && pwd -P >\| /tmp/[\w/-]*claude-\w+-cwd$`)
	// claudeWrapperCall matches the commands with which it sets up a shell.
	claudeWrapperCall = text.Regexp(`^(?s:(builtin )?(|true|:|break|(shopt|setopt|unalias|unset|export|test) [\w\x00 ./=-]*|source ` + claudeSnapshot + `)|` + claudeRmGuard + `)$`)
)

// claudeUnwrap reads: source SNAPSHOT && ... && eval 'COMMAND' < /dev/null && pwd -P >| FILE
func claudeUnwrap(script string) (string, bool) {
	wrapper, rest, ok := strings.Cut(script, " && eval ")
	if !ok || !strings.HasPrefix(wrapper, "source ") || !onlySetsUpShell(wrapper) {
		return "", false
	}
	if end := claudeWrapperEnd().FindStringIndex(rest); end != nil {
		return soleWord(rest[:end[0]])
	}
	for _, quote := range []string{`'`, `"`, ""} {
		if command, ok := soleWord(rest + quote); ok && wasCut(rest) {
			return command, true
		}
	}
	return "", false
}

func onlySetsUpShell(script string) bool {
	s := shell.Summarise(script)
	writes := func(target string) bool { return target != ">/dev/null" && target != ">&1" }
	harms := func(call []string) bool {
		if len(call) == 2 && call[0] == "eval" && call[1] != shell.Unknown {
			return !onlySetsUpShell(call[1])
		}
		return !claudeWrapperCall().MatchString(strings.Join(call, " "))
	}
	return s.Plain && !slices.ContainsFunc(s.Redirected, writes) && !slices.ContainsFunc(s.Calls, harms)
}

// soleWord takes the quotes off a word that stands alone.
func soleWord(quoted string) (string, bool) {
	s := shell.Summarise("eval " + quoted)
	if !s.Plain || len(s.Redirected) > 0 || len(s.Calls) != 1 || len(s.Calls[0]) != 2 || s.Calls[0][1] == shell.Unknown {
		return "", false
	}
	return s.Calls[0][1], true
}
