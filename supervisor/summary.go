package supervisor

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// summarise gives the verdict on a unit that ran.
func (u *Unit) summarise(exit audit.Exit, totals map[audit.Kind]uint64, lines []string) {
	for _, line := range lines {
		u.console.sayBlock(line)
	}
	if u.console.triedSandbox.Load() {
		u.console.say("something in the unit tried to start a sandbox of its own, which a unit cannot do; turn that sandbox off, as this one is around it")
	}
	facts := []string{
		fact(blocked(totals), "attempt", "blocked"),
		fact(totals[audit.CanaryLeak], "canary leak", "redacted"),
		fact(totals[audit.SecretRedacted], "secret", "redacted"),
		fact(totals[audit.PathLeft], "path", "left to look at"),
		fact(totals[audit.Gap], "refusal", "not recorded"),
		fact(totals[audit.ServiceFailed], "service", "failed"),
	}
	for _, check := range exit.Checks {
		if !check.Passed {
			facts = append(facts, fmt.Sprintf("%s FAILED (%s)", check.Name, check.Detail))
		}
	}
	facts = slices.DeleteFunc(facts, func(f string) bool { return f == "" })
	destroyed, pointer := totals[audit.WorkDestroyed] > 0, ""
	if len(facts) > 0 || destroyed {
		pointer = "; see \"supervisor audit " + u.site.Unit.ID + "\""
	}
	if len(facts) == 0 {
		facts = []string{"nothing blocked"}
	}
	if destroyed {
		facts = append(facts, "work DESTROYED")
	}
	if u.verdict.hasIdentity && slices.Contains(exit.Checks, audit.Check{Name: "identity-untouched", Passed: true}) {
		facts = append(facts, "identity untouched")
	}
	if c := exit.Changes; c != nil && c.Total() > 0 && !u.site.Unit.Staged {
		changed := fact(c.Total(), "file", "changed")
		if c.Approximate {
			changed = "about " + changed
		}
		facts = append(facts, changed)
	}
	if exit.Usage != nil {
		facts = append(facts, audittext.Usage(exit.Usage))
	}
	facts = append(facts, u.verdict.remarks...)
	u.console.say(fmt.Sprintf("%s %s: %s%s", u.site.Unit.Name, u.fate(exit), strings.Join(facts, ", "), pointer))
}

func (u *Unit) fate(exit audit.Exit) string {
	switch exit.Reason {
	case timedOut.reason:
		return "timed out after " + u.site.Policy.Limits.Timeout.String()
	case tokenLimit.reason:
		return "reached its limit on tokens"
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

func blocked(totals map[audit.Kind]uint64) uint64 {
	return totals[audit.WriteBlocked] + totals[audit.SyscallBlocked] + totals[audit.NetBlocked] + totals[audit.PushBlocked]
}
