package report

import (
	"fmt"
	"slices"
	"time"

	"agent-supervisor/audit"
)

// rowsOfASort bounds the rows that share kind, severity, rule and actor, so that a
// flood of one sort leaves room for the others.
const (
	rowsOfASort = 50
	maxSorts    = 200
)

type sort struct {
	kind     audit.Kind
	severity audit.Severity
	rule     string
	actor    audit.Actor
}

// timeline is one unit's events in time.
type timeline struct {
	Rows    []*audit.Event
	Omitted int
	Epochs  []epoch
	// From and To span all events.
	From, To time.Time

	sorts map[sort]int
}

// epoch is a stretch in which one identity spoke.
type epoch struct {
	Agent  string
	Number int
	From   time.Time
	// Digest is the state that its first check found.
	Digest string
}

func newTimeline() *timeline { return &timeline{sorts: map[sort]int{}} }

func (t *timeline) add(e *audit.Event) {
	if t.From.IsZero() || e.Time.Before(t.From) {
		t.From = e.Time
	}
	if e.Time.After(t.To) {
		t.To = e.Time
	}
	t.noteEpoch(e)
	s := sort{e.Kind, e.Severity, e.Rule, e.Actor}
	if t.sorts[s] == 0 && len(t.sorts) >= maxSorts {
		s.rule = ""
	}
	t.sorts[s]++
	if t.sorts[s] > rowsOfASort {
		t.Omitted++
		return
	}
	t.Rows = append(t.Rows, new(*e))
}

func (t *timeline) noteEpoch(e *audit.Event) {
	if e.Agent == "" {
		return
	}
	if n := len(t.Epochs); n == 0 || t.Epochs[n-1].Agent != e.Agent || t.Epochs[n-1].Number != e.Epoch {
		t.Epochs = append(t.Epochs, epoch{Agent: e.Agent, Number: e.Epoch, From: e.Time})
	}
	if last := &t.Epochs[len(t.Epochs)-1]; e.Identity != nil && last.Digest == "" {
		last.Digest = e.Identity.After
	}
}

// At is a moment's place along the timeline, as an SVG length.
func (t *timeline) At(moment time.Time) string {
	return fmt.Sprintf("%.2f%%", 1+98*float64(moment.Sub(t.From))/float64(max(t.To.Sub(t.From), 1)))
}

// Span is how long the timeline is.
func (t *timeline) Span() time.Duration { return t.To.Sub(t.From).Round(time.Millisecond) }

// rowsOfADeed bounds the rows of each kind, so that a build leaves room for the commits.
const rowsOfADeed = 200

// deeds is one unit's activity.
type deeds struct {
	Rows []*audit.Activity
	// Omitted counts the rows that found no room, and the agent's own plumbing.
	Omitted int
	// Counts has the number of each kind, in the order of the first of each.
	Counts []count
}

type count struct {
	Kind  audit.Deed
	Times uint64
	rows  int
}

func deedsOf(unit audit.Unit, query audit.Query) (d deeds) {
	all, err := unit.Activity()
	if err != nil && query.OnDamage != nil {
		query.OnDamage(err)
	}
	for _, a := range all {
		if a.Time.Before(query.Since) {
			continue
		}
		if a.Plumbing {
			d.Omitted++
			continue
		}
		i := slices.IndexFunc(d.Counts, func(c count) bool { return c.Kind == a.Kind })
		if i < 0 {
			i, d.Counts = len(d.Counts), append(d.Counts, count{Kind: a.Kind})
		}
		d.Counts[i].Times += max(a.Count, 1)
		d.Counts[i].rows++
		if d.Counts[i].rows > rowsOfADeed {
			d.Omitted++
		} else {
			d.Rows = append(d.Rows, &a)
		}
	}
	return d
}
