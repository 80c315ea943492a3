package stage

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// Summary tells the operator what a stage holds.
type Summary struct {
	Unit string
	// The counts are of files, links and directories.
	Added, Modified, Deleted int
	// Refs lists the refs that the unit moved, and Arrivals their names once applied.
	Refs, Arrivals []string
	// Unstaged lists the other writable mounts.
	Unstaged []string
	// Committed holds the path.committed and path.left events, which fail the run.
	Committed []audit.Event
	// Commits lists those that the unit wrote, and Changes sums up its files. Only Seal fills them in.
	Commits []audit.Activity
	Changes *audit.Changes
	// Blocked holds a write.blocked event for each protected path that is left out.
	Blocked []audit.Event

	omitted []omission
}

func (s *Stage) summarize(m *manifest) Summary {
	sum := Summary{Unit: s.unit.ID, omitted: m.Omitted, Committed: m.Committed}
	for _, c := range m.Changes {
		switch {
		case c.Old.Kind == changes.Absent:
			sum.Added++
		case c.New.Kind == changes.Absent:
			sum.Deleted++
		case !c.KeepsDir():
			sum.Modified++
		}
	}
	for _, h := range m.Histories {
		repo := s.record.Repos[h.Repo]
		sum.Commits = append(sum.Commits, h.made...)
		for _, tip := range h.Tips {
			sum.Refs = append(sum.Refs, repo.Label(string(tip.Ref)))
			sum.Arrivals = append(sum.Arrivals, repo.Label(tip.Arrival(s.unit.ID)))
		}
	}
	for _, mount := range s.record.Unstaged {
		sum.Unstaged = append(sum.Unstaged, string(mount))
	}
	sum.Blocked = s.blocked(m.Omitted)
	return sum
}

func (s *Stage) blocked(omitted []omission) (events []audit.Event) {
	patterns := slices.Concat(s.record.Protect, s.record.Hide)
	cursor, _ := pattern.Compile(patterns) // the run has used them already
	for _, omission := range omitted {
		if omission.Reason != isProtected {
			continue
		}
		rule := "way to a protected path"
		if i, ok := cursor.Covers(string(omission.Path)); ok {
			rule = patterns[i]
		}
		events = append(events, audit.Event{
			Kind: audit.WriteBlocked, Source: audit.FromWatch, Path: safefs.Join(s.workspace(), string(omission.Path)), Rule: rule,
			Detail: "written in the stage, and never applied",
		})
	}
	return events
}

// Empty says that apply has nothing to do.
func (s Summary) Empty() bool { return s.Added+s.Modified+s.Deleted+len(s.Refs) == 0 }

// Counts describes the changes in a few words.
func (s Summary) Counts() string {
	return fmt.Sprintf("%d added, %d modified, %d deleted", s.Added, s.Modified, s.Deleted)
}

// Lines is what to say at the end of a run. It is safe for a terminal.
func (s Summary) Lines() []string {
	lines := []string{"staged: no changes"}
	if !s.Empty() {
		lines = []string{"staged: " + s.Counts()}
	}
	if len(s.Refs) > 0 {
		lines = append(lines, "staged commits: "+text.Line(strings.Join(changes.Abridge(s.Refs), ", ")))
	}
	lines = append(lines, s.caveats()...)
	if !s.Empty() {
		lines = append(lines, fmt.Sprintf("next: supervisor diff %s, then apply or discard", s.Unit))
	}
	return lines
}

// Notes says what a list of files does not. Arrive is the verb for the refs. It is safe for a terminal.
func (s Summary) Notes(arrive string) (lines []string) {
	for i, ref := range s.Refs {
		lines = append(lines, fmt.Sprintf("%s %s as %s", text.Line(ref), arrive, text.Line(s.Arrivals[i])))
	}
	for _, event := range s.Committed {
		lines = append(lines, fmt.Sprintf("%s: %s", event.Kind, text.Line(event.Path+": "+event.Detail)))
	}
	return append(lines, s.caveats()...)
}

// caveats names what is left out, and what was not staged. It is safe for a terminal.
func (s Summary) caveats() []string {
	var lines []string
	for _, omission := range s.omitted {
		lines = append(lines, fmt.Sprintf("left out: %.300s (%s)", text.Line(string(omission.Path)), omission.Reason))
	}
	lines = changes.Abridge(lines)
	if len(s.Unstaged) > 0 {
		lines = append(lines, "not staged, so written directly: "+text.Line(strings.Join(s.Unstaged, ", ")))
	}
	return lines
}
