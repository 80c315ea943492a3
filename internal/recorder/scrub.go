package recorder

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/text"
)

// scrubber copies events for the log. It redacts before it truncates, since
// half a secret would no longer match.
type scrubber struct {
	redact func(string) string
	// lean leaves out what is only context, once a flood has made the log large.
	lean bool
}

const (
	maxPath    = 4096
	maxText    = 2048
	maxWrapper = 2048
	maxWord    = 256
	maxParents = 12
	maxCommand = 16 << 10
	// These two keep unit.exit within the length of a line that can be read, even if every byte is escaped.
	maxFiles    = 50
	maxFileName = 1024
	// maxComm is where the kernel cuts a program's name.
	maxComm = 15
)

func (s scrubber) event(e audit.Event) audit.Event {
	pathLimit, textLimit := maxPath, maxText
	if s.lean {
		pathLimit, textLimit = maxWord, maxWord
	}
	e.Path, e.PathB64 = s.text(e.Path, pathLimit), ""
	if !utf8.ValidString(e.Path) {
		e.PathB64 = base64.StdEncoding.EncodeToString([]byte(e.Path))
	}
	for _, field := range []*string{&e.Rule, &e.Origin, &e.Planted, &e.Detail, &e.Host, &e.Ref, &e.Commit, &e.By, &e.Remote} {
		*field = s.text(*field, textLimit)
	}
	if e.Process != nil {
		e.Process = new(s.chain(*e.Process, textLimit))
	}
	if e.Start != nil {
		e.Start = new(s.start(*e.Start))
	}
	if e.Exit != nil {
		e.Exit = new(s.exit(*e.Exit))
	}
	if e.Request != nil {
		e.Request = new(s.request(*e.Request, textLimit))
	}
	if e.Identity != nil {
		e.Identity = new(*e.Identity)
	}
	if p := e.Policy; p != nil {
		e.Policy = &audit.PolicyChange{Action: p.Action, Hosts: s.list(p.Hosts), Mounts: s.list(p.Mounts),
			Publish: slices.Clone(p.Publish), Ports: maps.Clone(p.Ports), Remote: p.Remote, Branches: s.list(p.Branches), Sign: p.Sign,
			Credentials: s.list(p.Credentials), Unprotect: s.list(p.Unprotect), Saved: p.Saved}
	}
	return e
}

func (s scrubber) request(r audit.Request, limit int) audit.Request {
	for _, field := range []*string{&r.Host, &r.Mount, &r.Unprotect, &r.Credential, &r.Reason} {
		*field = s.text(*field, limit)
	}
	return r
}

func (s scrubber) activity(a audit.Activity) audit.Activity {
	for _, field := range []*string{&a.Path, &a.From, &a.Ref, &a.Commit, &a.Detail, &a.Host} {
		*field = s.text(*field, maxText)
	}
	a.Command = text.Cut(s.command(a.Command), maxText)
	a.Argv = s.argv(a.Argv, maxText+wrapping(a.Argv))
	return a
}

func (s scrubber) chain(p audit.Process, limit int) audit.Process {
	if s.lean {
		return s.process(p, limit)
	}
	clean := s.process(p, limit+wrapping(p.Argv))
	for _, parent := range p.Parents[:min(len(p.Parents), maxParents)] {
		clean.Parents = append(clean.Parents, s.process(parent, limit/4))
	}
	return clean
}

// wrapping is the room that an agent's wrapper needs, beside that of the command at its end.
func wrapping(argv []string) int {
	if _, wrapped := agents.Unwrap(argv); wrapped {
		return maxWrapper
	}
	return 0
}

func (s scrubber) process(p audit.Process, limit int) audit.Process {
	// A name that the kernel has cut can be the start of a secret.
	if len(p.Comm) == maxComm && slices.ContainsFunc(p.Argv, func(arg string) bool {
		return strings.Contains(arg, p.Comm) && !strings.Contains(s.redact(arg), p.Comm)
	}) {
		p.Comm = text.CutMark
	}
	return audit.Process{PID: p.PID, Comm: s.text(p.Comm, maxWord), Argv: s.argv(p.Argv, limit)}
}

func (s scrubber) argv(words []string, limit int) []string {
	return cutList(redactWords(words, s.command), limit)
}

func (s scrubber) list(names []string) []string {
	return cutList(redactWords(names, s.redact), maxCommand)
}

// redactWords also finds a secret that a shell split into words.
func redactWords(words []string, redact func(string) string) []string {
	clean := make([]string, len(words))
	for i, word := range words {
		clean[i] = redact(word)
	}
	line := strings.Join(clean, " ")
	if whole := redact(line); whole != line {
		clean = strings.Split(whole, " ")
	}
	return clean
}

func (s scrubber) start(start audit.Start) audit.Start {
	start.Command = s.argv(start.Command, maxCommand)
	start.Workspace = s.text(start.Workspace, maxPath)
	labels := make(map[string]string, len(start.Labels))
	for name, value := range start.Labels {
		labels[s.text(name, maxWord)] = text.Cut(s.command(value), maxText)
	}
	start.Labels = labels
	if start.User != nil {
		start.User = &audit.User{Name: s.text(start.User.Name, maxText), UID: start.User.UID, Via: s.text(start.User.Via, maxWord)}
	}
	if start.Policy != nil {
		start.Policy = s.policy(start.Policy)
	}
	return start
}

func (s scrubber) exit(exit audit.Exit) audit.Exit {
	exit.Refs = s.list(exit.Refs)
	exit.Checks = append([]audit.Check{}, exit.Checks...)
	for i, check := range exit.Checks {
		exit.Checks[i].Detail = s.text(check.Detail, maxText)
	}
	if exit.Changes != nil {
		exit.Changes = new(s.changes(*exit.Changes))
	}
	return exit
}

func (s scrubber) changes(c audit.Changes) audit.Changes {
	c.Unknown = s.text(c.Unknown, maxFileName)
	c.Branch = s.text(c.Branch, maxWord)
	c.Files = slices.Clone(c.Files[:min(len(c.Files), maxFiles)])
	for i, file := range c.Files {
		c.Files[i].Path = s.text(file.Path, maxFileName)
		c.Files[i].Runs = s.text(file.Runs, maxWord)
	}
	return c
}

func (s scrubber) text(words string, limit int) string {
	if words == "" {
		return ""
	}
	return text.Cut(s.redact(words), limit)
}

func cutList(words []string, limit int) []string {
	for i, word := range words {
		if len(word) >= limit {
			return append(words[:i:i], text.Cut(word+" ", max(limit, 0)))
		}
		limit -= len(word) + len(`"",`)
	}
	return words
}
