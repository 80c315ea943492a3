package notify

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/text"
)

const (
	version = 1
	// maxField bounds each piece of a unit's words, and maxText the sentence.
	maxField = 300
	maxText  = 500
)

// Event says what a notification is about.
type Event string

// The events.
const (
	OfRequest Event = "request"
	OfFinding Event = "finding"
	OfLimit   Event = "limit"
	OfEnd     Event = "end"
)

// Unit is the one that a notification is about. ID is empty if it was refused before it had one.
type Unit struct {
	ID        string `json:"unit"`
	Name      string `json:"name"`
	Workspace string `json:"workspace"`
}

// Notification is what the command reads. What goes into one must be redacted already.
type Notification struct {
	V     int       `json:"v"`
	Event Event     `json:"event"`
	Time  time.Time `json:"time"`
	Unit
	// Text has the name that a webhook of Slack looks for.
	Text    string         `json:"text"`
	Request *audit.Request `json:"request,omitempty"`
	Finding *finding       `json:"finding,omitempty"`
	End     *End           `json:"end,omitempty"`
	// More counts those of the same event that were left out, as they came too fast.
	More int `json:"more,omitempty"`
}

type finding struct {
	Level  findings.Level `json:"level"`
	Kind   audit.Kind     `json:"kind"`
	Target string         `json:"target"`
	Why    string         `json:"why"`
}

// End is how a run ended.
type End struct {
	Reason string `json:"reason"`
	Status int    `json:"status"`
	// Level is that of its worst finding, and Requests counts the unanswered ones.
	Level    findings.Level `json:"level"`
	Requests int            `json:"requests"`
	// Error says why the supervisor refused or failed.
	Error string `json:"error,omitempty"`
}

func (u Unit) notification(event Event, words string) Notification {
	u.Workspace = text.Line(u.Workspace)
	return Notification{V: version, Event: event, Time: time.Now().UTC(), Unit: u, Text: inert("supervisor: " + u.Name + " " + words)}
}

// Asks is for a new request.
func (u Unit) Asks(want audit.Want, reason string) Notification {
	for _, value := range []*string{&want.Host, &want.Mount, &want.Unprotect, &want.Credential, &reason} {
		*value = field(*value)
	}
	words := "asks for " + cmp.Or(want.Host, want.Mount, requests.For(want).Wants())
	if reason != "" {
		words += ", and says: " + reason
	}
	n := u.notification(OfRequest, words)
	n.Request = &audit.Request{Want: want, Reason: reason}
	return n
}

// Found is for a finding that is new, or has risen.
func (u Unit) Found(f *findings.Finding) Notification {
	found := finding{f.Level, f.Kind, field(f.Target), field(f.Why)}
	n := u.notification(OfFinding, fmt.Sprintf("has a finding of level %s: %s: %s", found.Level, found.Why, found.Target))
	n.Finding = &found
	return n
}

// Limited is for the first request that is refused at the limit on tokens.
func (u Unit) Limited() Notification {
	return u.notification(OfLimit, "has reached its limit on tokens")
}

// Ended is for the end of a run.
func (u Unit) Ended(end End) Notification {
	end.Error = field(end.Error)
	words := []string{fmt.Sprintf("has ended with status %d", end.Status)}
	if end.Reason != "exited" {
		words[0] += ": " + end.Reason
	}
	if end.Level.OfFinding() {
		words = append(words, "a finding of level "+string(end.Level))
	}
	if end.Requests > 0 {
		words = append(words, text.Count(end.Requests, "request")+" unanswered")
	}
	if end.Error != "" {
		words = append(words, end.Error)
	}
	n := u.notification(OfEnd, strings.Join(words, ", "))
	n.End = &end
	return n
}

func field(words string) string {
	return text.Cut(text.Line(strings.Join(strings.Fields(words), " ")), maxField)
}

// inert leaves nothing that a shell, markup or a JSON string would act on, for a command that is careless with its argument.
func inert(words string) string {
	plain := strings.Map(func(r rune) rune {
		switch {
		case r == '\'', r == '"':
			return '’'
		case unicode.IsLetter(r), unicode.IsNumber(r), unicode.IsMark(r), strings.ContainsRune(".,:/_-+="+text.CutMark, r):
			return r
		}
		return ' '
	}, words)
	return text.Cut(strings.Join(strings.Fields(plain), " "), maxText)
}
