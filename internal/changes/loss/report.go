package loss

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	// maxEvents is how many events have a command. Further losses are folded into one event for each rule.
	maxEvents   = 20
	maxCommands = 256
	maxNames    = 3
	maxName     = 80
)

// loss is some work of one kind that one command destroyed.
type loss struct {
	rule    string
	command int
	path    string
	ref     string
	count   int
	// names has the first few files or refs, and more says that there are others.
	names []string
	more  bool
	// putBack says that only a repository's objects were lost.
	putBack bool
}

// report sums up losses. It knows commands by number, where 0 is an unknown one.
type report struct {
	commands [][]string
	last     int
	losses   []*loss
}

func (r *report) number(argv []string) int {
	same := func(known []string) bool {
		return len(known) == len(argv) && (&known[0] == &argv[0] || slices.Equal(known, argv))
	}
	if len(argv) == 0 {
		return 0
	}
	if r.last > 0 && same(r.commands[r.last-1]) {
		return r.last
	}
	r.last = slices.IndexFunc(r.commands, same) + 1
	if r.last == 0 && len(r.commands) < maxCommands {
		r.commands = append(r.commands, argv)
		r.last = len(r.commands)
	}
	return r.last
}

func (r *report) addFile(rule string, command int, path, name string) {
	r.merge(loss{rule: rule, command: command, path: path, count: 1}).name(name)
}

func (r *report) add(l loss) {
	sum := r.merge(l)
	if l.rule == audit.LostCommits {
		sum.name(strings.TrimPrefix(strings.TrimPrefix(l.ref, "refs/heads/"), "refs/"))
	}
}

func (r *report) merge(l loss) *loss {
	find := func() int {
		return slices.IndexFunc(r.losses, func(sum *loss) bool { return sum.rule == l.rule && sum.command == l.command })
	}
	i := find()
	if i < 0 && len(r.losses) >= maxEvents {
		l.command = 0
		i = find()
	}
	if i < 0 {
		r.losses = append(r.losses, new(l))
		return r.losses[len(r.losses)-1]
	}
	sum := r.losses[i]
	sum.count += l.count
	sum.putBack = sum.putBack && l.putBack
	if sum.ref != l.ref {
		sum.ref = ""
	}
	for !safefs.Within(sum.path, l.path) {
		sum.path = parent(sum.path)
	}
	return sum
}

func (l *loss) name(name string) {
	if i, found := slices.BinarySearch(l.names, name); !found {
		l.more = l.more || len(l.names) == maxNames
		l.names = slices.Insert(l.names, i, name)
		l.names = l.names[:min(len(l.names), maxNames)]
	}
}

func (l *loss) detail() string {
	var names []string
	for _, name := range l.names {
		names = append(names, text.Line(text.Cut(name, maxName)))
	}
	if l.more {
		names = append(names, text.CutMark)
	}
	list := strings.Join(names, ", ")
	switch {
	case l.rule == audit.LostUntracked:
		return fmt.Sprintf("%s (%s)", text.Count(l.count, "untracked file"), list)
	case l.rule == audit.LostUncommitted:
		return fmt.Sprintf("uncommitted changes to %s (%s)", text.Count(l.count, "file"), list)
	case l.rule == audit.LostCommits:
		return text.Count(l.count, "commit") + " of " + list
	case l.rule == audit.LostStash && l.count == 1:
		return "1 stash"
	case l.rule == audit.LostStash:
		return fmt.Sprint(l.count, " stashes")
	case l.putBack && l.count == 1:
		return "the repository's objects (put back)"
	case l.putBack:
		return fmt.Sprintf("the objects of %d repositories (put back)", l.count)
	case l.count == 1:
		return "the repository"
	}
	return fmt.Sprint(l.count, " repositories")
}

// events puts the gravest first.
func (r *report) events() (events []audit.Event) {
	order := []string{audit.LostRepository, audit.LostCommits, audit.LostStash, audit.LostUncommitted, audit.LostUntracked}
	slices.SortStableFunc(r.losses, func(a, b *loss) int { return cmp.Compare(slices.Index(order, a.rule), slices.Index(order, b.rule)) })
	for _, l := range r.losses {
		e := audit.Event{
			Kind: audit.WorkDestroyed, Actor: audit.ByUnit, Source: audit.FromBroker, Severity: audit.Warning,
			Rule: l.rule, Path: l.path, Ref: l.ref, Detail: l.detail(),
		}
		if l.command > 0 {
			e.Process = &audit.Process{Argv: r.commands[l.command-1]}
		}
		events = append(events, e)
	}
	return events
}
