// Package requests keeps what a unit has asked its operator for, until the operator answers.
package requests

import (
	"net"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
)

// WantOf is what a request is for.
func WantOf(r control.Request) audit.Want {
	return audit.Want{Host: r.Host, Mount: r.Mount, Unprotect: r.Unprotect, Remote: r.Remote, Credential: r.Credential, Sign: r.Sign}
}

// For is a request for the want, as the operator is shown it.
func For(w audit.Want) control.Request {
	return control.Request{Host: w.Host, Mount: w.Mount, Unprotect: w.Unprotect, Remote: w.Remote, Credential: w.Credential, Sign: w.Sign}
}

// About says whether a want is for the host of a net.blocked event, which
// has no port if that was 80 or 443, or if only the name was looked up.
func About(w audit.Want, blocked string) bool {
	name, _, err := net.SplitHostPort(w.Host)
	if err != nil {
		name = strings.Trim(w.Host, "[]")
	}
	return blocked != "" && (blocked == w.Host || blocked == name)
}

// Command is the one that gives a running unit what it has asked for. It is safe to show.
func Command(unit string, w audit.Want) string {
	return "supervisor allow " + unit + " " + For(w).Wants()
}

// Next is Command for a unit that has ended, and so for its next run.
func Next(unit string, w audit.Want) string {
	// A workload file can seldom name one path.
	if w.Unprotect != "" {
		return Command("UNIT", w) + "  # once it runs"
	}
	return Command(unit, w) + " --save"
}
