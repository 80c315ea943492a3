package rules

import (
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/shell"
	"agent-supervisor/policy"
)

// Program is the rule for a script that a setting has git run.
var Program = policy.Rule{Pattern: "script that git config runs", Origin: builtIn}

// commandLines are the settings that git hands to a shell. Git LFS and delta have some of their own.
var commandLines = names{
	"browser":     "cmd",
	"core":        "editor pager sshcommand fsmonitor alternaterefscommand",
	"credential":  "helper",
	"delta":       "pager",
	"diff":        "command textconv external",
	"difftool":    "cmd",
	"filter":      "clean smudge process",
	"gc":          "recentobjectshook",
	"gpg":         "defaultkeycommand",
	"guitool":     "cmd",
	"hook":        "command",
	"imap":        "tunnel",
	"instaweb":    "httpd",
	"interactive": "difffilter",
	"lfs":         "clean smudge",
	"man":         "cmd",
	"merge":       "driver",
	"mergetool":   "cmd",
	"pager":       "*",
	"remote":      "uploadpack receivepack",
	"sendemail":   "cccmd tocmd headercmd sendmailcmd",
	"sequence":    "editor",
	"tar":         "command",
	"trailer":     "cmd command",
	"uploadpack":  "packobjectshook",
}

// programs are the settings whose whole value is the path of one.
var programs = names{
	"browser":   "path",
	"core":      "askpass",
	"difftool":  "path",
	"gpg":       "program",
	"lfs":       "path",
	"man":       "path",
	"mergetool": "path",
	"sendemail": "smtpserver",
}

// scripts lists the files that a setting has git run.
func scripts(scope shell.Scope, s gitdir.Setting) []string {
	section, _, _ := s.Parts()
	switch {
	case section == "alias" || s.Name() == "submodule.update":
		// An alias for "git rebase -x ./check" or "bisect run" runs the project's code, as it does when typed.
		if strings.HasPrefix(s.Value, "!") {
			return scope.Scripts(s.Value)
		}
	case s.Key == "core.gitproxy":
		program, _, _ := strings.Cut(s.Value, " for ")
		return scope.ScriptsOf([]string{program})
	case isAddress(s) && strings.HasPrefix(s.Value, "ext::"):
		return scope.Scripts(strings.TrimPrefix(s.Value, "ext::"))
	case commandLines.has(s):
		return scope.Scripts(s.Value)
	case programs.has(s):
		return scope.ScriptsOf([]string{s.Value})
	}
	return nil
}
