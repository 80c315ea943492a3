package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/text"
)

// Target is the ref, path, host, canary, secret or system call that an event is about.
func (e *Event) Target() string {
	return cmp.Or(e.Ref, e.Path, e.Canary, e.Secret, e.Host, e.Syscall)
}

// Summary describes an event in a few words, apart from its kind, rule and
// process. It holds a unit's text, and is not yet safe to show.
func (e *Event) Summary() string {
	var words []string
	switch {
	case e.Start != nil:
		return text.Command(e.Command)
	case e.Exit != nil:
		return fmt.Sprintf("%s, status %d", e.Reason, e.Status)
	case e.Identity != nil:
		words = []string{e.Identity.Phase + ":", e.Identity.Verdict, e.Identity.Classification, e.Identity.Directive}
	case e.Kind == CanaryLeak || e.Kind == SecretRedacted:
		words = []string{e.Target(), phrase("as ", e.Encoding), phrase("on ", e.Stream), phrase("to ", e.Host)}
	case e.Policy != nil:
		words = slices.Concat([]string{e.Policy.Action}, e.Policy.Hosts, e.Policy.Mounts)
		for _, port := range e.Policy.Publish {
			words = append(words, fmt.Sprint("port ", port))
		}
		if e.Policy.Saved {
			words = append(words, "(saved)")
		}
	case e.Kind == RefRewritten:
		words = []string{e.Ref, phrase("from ", short(e.Commit))}
	case e.Kind == AgentTold && e.Target() == "":
		words = []string{"refusals will be explained"}
	case e.Kind == AgentTold:
		words = []string{"why", e.Target(), "was refused", phrase("through ", e.Stream)}
	default:
		words = []string{e.Syscall, cmp.Or(e.Path, e.Host), e.Errno, phrase("in commit ", short(e.Commit))}
	}
	// Every refusal is the unit's, unless it says otherwise.
	if !e.Kind.Blocked() || !e.ByThisUnit() {
		words = append(words, phrase("by ", e.Author()))
	}
	if e.Inferred {
		words = append(words, "(inferred)")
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

// Author names the event's actor in words, or is empty if it has none.
func (e *Event) Author() string {
	switch {
	case e.By != "":
		return "unit " + e.By
	case e.Actor == ByUnit:
		return "the unit"
	case e.Actor == ByHost:
		return "the host"
	case e.Actor == ByGit:
		return "git"
	case e.Actor == ByUnknown:
		return "an unknown actor"
	}
	return string(e.Actor)
}

func short(commit string) string { return commit[:min(len(commit), 12)] }

func phrase(lead, word string) string {
	if word == "" {
		return ""
	}
	return lead + word
}

// CommandLine is the process's arguments, or else its name, safe to show.
func (p *Process) CommandLine() string {
	if len(p.Argv) == 0 {
		return text.Line(p.Comm)
	}
	return text.Command(p.Argv)
}

// Chain names the processes from the unit's command down to this one, safe to show.
func (p *Process) Chain() string {
	var names []string
	for _, parent := range slices.Backward(p.Parents) {
		names = append(names, fmt.Sprintf("%s[%d]", parent.Comm, parent.PID))
	}
	return text.Line(strings.Join(append(names, fmt.Sprintf("%s[%d]", p.Comm, p.PID)), " > "))
}

// Operation names what the event's system call does to a file, the same for all of the
// call's variants.
func (e *Event) Operation() string {
	for _, op := range [...][2]string{
		{"open", "open"}, {"creat", "open"}, {"truncate", "truncate"}, {"unlink", "delete"}, {"rmdir", "delete"},
		{"rename", "rename"}, {"mkdir", "create"}, {"mknod", "create"}, {"link", "link"},
		{"chmod", "permissions"}, {"chown", "permissions"}, {"utime", "attributes"}, {"xattr", "attributes"},
	} {
		if strings.Contains(e.Syscall, op[0]) {
			return op[1]
		}
	}
	return e.Syscall
}
