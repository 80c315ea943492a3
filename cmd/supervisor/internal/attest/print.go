package attest

import (
	"fmt"
	"io"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// Title names the unit. It is safe to show.
func (a Account) Title() string { return text.Line(fmt.Sprintf("%s (%s)", a.Name, a.Unit)) }

func (i Identity) words() string {
	return fmt.Sprintf("%s, epoch %d, state %s", i.Agent, i.Epoch, i.StateDigest)
}

// Print writes the lines that follow a title.
func (a Account) Print(out io.Writer) {
	if a.User != nil {
		printLines(out, "user", audittext.User(a.User))
	}
	printLines(out, "started", a.Started.Local().Format(time.DateTime+" MST"))
	printLines(out, "agent", a.words())
	printLines(out, "policy", a.Policy.lines()...)
	printLines(out, "verdict", append([]string{a.verdict()}, a.Doubts...)...)
	if a.Exit != nil {
		printLines(out, "checks", a.Exit.outcomes()...)
	}
}

// PrintCommits lists the first few commits.
func (w *Work) PrintCommits(out io.Writer) {
	const shown = 50
	var lines []string
	for _, commit := range w.Commits[:min(len(w.Commits), shown)] {
		if commit.Identity == w.Identity {
			lines = append(lines, commit.ID)
		} else {
			lines = append(lines, commit.ID+" as "+commit.words())
		}
	}
	if more := len(w.Commits) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which --json lists", more))
	}
	printLines(out, "commits", lines...)
}

func printLines(out io.Writer, label string, lines ...string) {
	for _, line := range lines {
		fmt.Fprintf(out, "  %-8s  %s\n", label, text.Line(line))
		label = ""
	}
}

func (p Policy) lines() []string {
	lines := []string{fmt.Sprintf("%s; mode %s, guard %s", p.Digest, p.Mode, p.Guard)}
	for _, file := range p.Files {
		lines = append(lines, fmt.Sprintf("%s: %s", file.Role, audittext.PolicyFile(file)))
	}
	lines = append(lines, p.Summary...)
	for _, change := range p.Changes {
		lines = append(lines, "while it ran: "+change)
	}
	return lines
}

func (a Account) verdict() string {
	switch {
	case a.Exit != nil:
		return fmt.Sprintf("%s (%d); %s; log %s", a.Exit.Reason, a.Exit.Status, a.Level, a.Log.Status)
	case a.Log.Status == audit.Running:
		return fmt.Sprintf("none yet, since the unit still runs; %s so far; log intact so far", a.Level)
	}
	return fmt.Sprintf("none, since the unit was never checked; %s until it crashed", a.Level)
}

// outcomes has the failed checks first.
func (e *Exit) outcomes() (lines []string) {
	var failed, passed []string
	for _, check := range e.Checks {
		if check.Passed {
			passed = append(passed, check.Name)
		} else {
			failed = append(failed, check.Name)
		}
	}
	if len(failed) > 0 {
		lines = append(lines, "FAILED: "+strings.Join(failed, ", "))
	}
	if len(passed) > 0 {
		lines = append(lines, "passed: "+strings.Join(passed, ", "))
	}
	return lines
}
