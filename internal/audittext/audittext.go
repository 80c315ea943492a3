// Package audittext puts the records of an audit log into a few words.
package audittext

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/text"
)

// Event leaves out the kind, rule and process. It holds a unit's text, and is not yet safe to show.
func Event(e *audit.Event) string {
	var words []string
	switch {
	case e.Start != nil:
		return text.Command(e.Command)
	case e.Kind == audit.PolicyContinued:
		return "more of the policy"
	case e.Exit != nil:
		return fmt.Sprintf("%s, status %d", e.Reason, e.Status)
	case e.Kind == audit.ServiceReady || e.Kind == audit.ServiceEnded || e.Kind == audit.ServiceFailed:
		return e.Service + phrase(" ", e.Detail)
	case e.Identity != nil:
		words = []string{e.Identity.Phase + ":", e.Identity.Verdict, e.Identity.Classification, e.Identity.Directive}
	case e.Kind == audit.CanaryLeak || e.Kind == audit.SecretRedacted:
		words = []string{e.Target(), phrase("as ", e.Encoding), phrase("on ", e.Stream), phrase("to ", e.Host)}
	case e.Request != nil:
		words = []string{string(e.Request.Answer), requests.For(e.Request.Want).Wants(), phrase("because: ", e.Request.Reason)}
	case e.Policy != nil:
		words = policyChange(e.Policy)
	case len(e.Commits) == 1:
		return short(e.Commits[0])
	case len(e.Commits) > 1:
		return short(e.Commits[0]) + " and " + text.Count(len(e.Commits)-1, "more commit")
	case e.Kind == audit.GitPushed || e.Kind == audit.PushBlocked:
		words = []string{e.Ref, phrase("at ", short(e.Commit)), phrase("to ", e.Remote)}
	case e.Kind == audit.RefRewritten:
		words = []string{e.Ref, phrase("from ", short(e.Commit))}
	case e.Kind == audit.WorkDestroyed:
		return cmp.Or(e.Detail, e.Rule) + phrase(", at ", e.Target())
	case e.Kind == audit.PathReverted:
		words = []string{e.Path, "was put back"}
		if e.Actor == "" {
			words = append(words, "by the supervisor")
		}
	case e.Kind == audit.AgentTold && e.Target() == "":
		words = []string{"refusals will be explained"}
	case e.Kind == audit.AgentTold:
		words = []string{"why", e.Target(), "was refused", phrase("through ", e.Stream)}
	default:
		words = []string{e.Syscall, cmp.Or(e.Path, e.Host), e.Errno, phrase("in commit ", short(e.Commit))}
	}
	// Every refusal is the unit's, unless it says otherwise.
	if !e.Kind.Blocked() || !e.ByThisUnit() {
		words = append(words, phrase("by ", Actor(e.Actor, e.By)))
	}
	words = append(words, phrase("in the service ", e.Service))
	if e.Inferred {
		words = append(words, "(inferred)")
	}
	if e.Exposed && e.Path != "" {
		words = append(words, "(the unit may have read it)")
	}
	if e.Mixed {
		words = append(words, "and the like")
	}
	summary := strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
	if summary == "" {
		return e.Detail
	}
	return summary + phrase(": ", e.Detail)
}

// ActivityWidth is how much of a deed a listing shows, which keeps a linker's arguments from filling the screen.
const ActivityWidth = 200

// Activity leaves out the kind and count. It holds a unit's text, and is not yet safe to show.
func Activity(a *audit.Activity) string {
	switch {
	case a.Kind == audit.DidRequest && !a.Mixed && a.Status != 0:
		return fmt.Sprintf("%s %s%s: %d", a.Method, a.Host, a.Path, a.Status)
	case a.Kind == audit.DidRequest && !a.Mixed:
		return fmt.Sprintf("%s %s%s: no reply", a.Method, a.Host, a.Path)
	case a.Kind == audit.DidRequest:
		return "others" + phrase(" with ", a.Method) + phrase(" to ", a.Host)
	case a.Mixed && a.Path != "":
		return "files in " + a.Path
	case a.Mixed && len(a.Argv) > 0:
		return text.Command(a.Argv) + " with other arguments"
	case a.Mixed:
		return "others" + phrase(" on ", a.Ref)
	case a.Kind == audit.DidRun && a.Command != "":
		return a.Command
	case a.Kind == audit.DidRun:
		return Command(a.Argv)
	case a.Kind == audit.DidRename:
		return a.From + " to " + a.Path
	case a.Kind == audit.DidPush:
		return short(a.Commit) + " to " + a.Ref + " at " + a.Remote
	case a.Kind == audit.DidCommit:
		return short(a.Commit) + phrase(" on ", a.Ref) + phrase(": ", a.Detail)
	}
	return cmp.Or(a.Path, a.Host, a.Detail)
}

// Actor names who made a change, and is empty if nobody did. otherUnit is an event's By.
func Actor(actor audit.Actor, otherUnit string) string {
	switch {
	case otherUnit != "":
		return "unit " + otherUnit
	case actor == audit.ByUnit:
		return "the unit"
	case actor == audit.ByHost:
		return "the host"
	case actor == audit.ByGit:
		return "git"
	case actor == audit.ByUnknown:
		return "an unknown actor"
	}
	return string(actor)
}

func short(commit string) string { return commit[:min(len(commit), 12)] }

func phrase(lead, word string) string {
	if word == "" {
		return ""
	}
	return lead + word
}

// CommandLine is the process's arguments, or else its name, safe to show.
func CommandLine(p *audit.Process) string {
	if len(p.Argv) == 0 {
		return text.Line(p.Comm)
	}
	return Command(p.Argv)
}

// Command is a command line without an agent's wrapper around it, safe to show.
func Command(argv []string) string {
	if command, ok := agents.Unwrap(argv); ok {
		return text.Line(command)
	}
	return text.Command(argv)
}

// Process names the processes from the unit's command down to this one, and then gives
// its command line, safe to show. Of some, only the command line is known.
func Process(p *audit.Process) string {
	if p.PID == 0 && len(p.Parents) == 0 {
		return CommandLine(p)
	}
	var names []string
	for _, parent := range slices.Backward(p.Parents) {
		names = append(names, fmt.Sprintf("%s[%d]", parent.Comm, parent.PID))
	}
	return text.Line(strings.Join(append(names, fmt.Sprintf("%s[%d]", p.Comm, p.PID)), " > ")) + ": " + CommandLine(p)
}
