package supervisor

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// summarise gives the verdict on a unit that ran.
func (r *run) summarise(exit audit.Exit, lines []string) {
	if r.command == nil {
		return
	}
	for _, line := range lines {
		r.console.sayBlock(line)
	}
	if r.console.triedSandbox.Load() {
		r.console.say("something in the unit tried to start a sandbox of its own, which a unit cannot do; turn that sandbox off, as this one is around it")
	}
	facts := []string{
		fact(r.blocked(), "attempt", "blocked"),
		fact(r.totals[audit.CanaryLeak], "canary leak", "redacted"),
		fact(r.totals[audit.SecretRedacted], "secret", "redacted"),
		fact(r.totals[audit.Gap], "refusal", "not recorded"),
	}
	for _, check := range exit.Checks {
		if !check.Passed {
			facts = append(facts, fmt.Sprintf("%s FAILED (%s)", check.Name, check.Detail))
		}
	}
	facts = slices.DeleteFunc(facts, func(f string) bool { return f == "" })
	pointer := "; see \"supervisor audit " + r.unit.ID + "\""
	if len(facts) == 0 {
		facts, pointer = []string{"nothing blocked"}, ""
	}
	if slices.Contains(exit.Checks, audit.Check{Name: "identity-untouched", Passed: true}) {
		facts = append(facts, "identity untouched")
	}
	r.console.say(fmt.Sprintf("%s %s: %s%s", r.unit.Name, r.fate(exit), strings.Join(facts, ", "), pointer))
}

func (r *run) fate(exit audit.Exit) string {
	switch exit.Reason {
	case timedOut.reason:
		return "timed out after " + r.policy.Limits.Timeout.String()
	case outOfMemory.reason:
		return "ran out of memory"
	case stopped.reason:
		return "was stopped"
	case canaryLeak.reason:
		return "was stopped at its first leak"
	}
	return fmt.Sprint("exited with ", exit.UnitExit)
}

// fact says what befell a number of things, or returns "" for none.
func fact(n uint64, noun, fate string) string {
	if n == 0 {
		return ""
	}
	return text.Count(n, noun) + " " + fate
}
