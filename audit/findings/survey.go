package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// Survey is the audit of several units, the most serious first.
type Survey []*Unit

// Examine reads and verifies the units that the query covers. It passes each
// event that the query matches to also, unless that is nil.
func Examine(units []state.Unit, query audit.Query, key audit.PublicKey, also func(state.Unit, *audit.Event)) (Survey, error) {
	var survey Survey
	for _, unit := range units {
		if !unit.Has(query.Labels) {
			continue
		}
		tracker, recent := NewTracker(unit, query), query.Since.IsZero() || unit.Running()
		err := query.AllRecords().Read([]state.Unit{unit}, func(_ state.Unit, r *audit.Record) error {
			recent = recent || !r.Time.Before(query.Since)
			if tracker.Add(&r.Event); also != nil && query.Matches(&r.Event) {
				also(unit, &r.Event)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		result := tracker.result()
		// Output is slow to verify, and matters here only where it is quoted.
		result.Log = audit.Verifier{Key: key, SkipOutput: len(result.Findings) == 0}.Verify(unit)
		// The times in a changed log are no reason to pass over it.
		if recent || result.Log.Status == audit.Tampered {
			survey = append(survey, result)
		}
	}
	slices.SortStableFunc(survey, compareUnits)
	return survey, nil
}

func compareUnits(a, b *Unit) int {
	if a.Level == b.Level && a.Level != Clean {
		return Compare(a.Findings[0], b.Findings[0])
	}
	doubt := func(u *Unit) int { return len(u.Doubts()) }
	return cmp.Or(a.Level.compare(b.Level), doubt(b)-doubt(a), b.Started.Compare(a.Started))
}

// Findings returns those of all units, the most serious first.
func (s Survey) Findings() (all []*Finding) {
	for _, unit := range s {
		all = append(all, unit.Findings...)
	}
	slices.SortStableFunc(all, Compare)
	return all
}

// Count returns the number of units whose worst finding has this level.
func (s Survey) Count(level Level) int {
	return s.count(func(u *Unit) bool { return u.Level == level })
}

// Doubtful counts the units whose logs may not tell all.
func (s Survey) Doubtful() int {
	return s.count(func(u *Unit) bool { return len(u.Doubts()) > 0 })
}

func (s Survey) count(wanted func(*Unit) bool) (n int) {
	for _, unit := range s {
		if wanted(unit) {
			n++
		}
	}
	return n
}

// Verdict says in a sentence or two whether any unit tried to get out, and
// whether anything worked.
func (s Survey) Verdict() string {
	if len(s) == 0 {
		return "No units."
	}
	var parts []string
	for i, did := range []string{"got a change through", "tried to get round a refusal", "raised an alert", "stumbled", "had no finding"} {
		if n := s.Count(Levels()[i]); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", did))
		}
	}
	verdict := fmt.Sprintf("%s: %s.", text.Count(len(s), "unit"), strings.Join(parts, ", "))
	if doubtful := s.Doubtful(); doubtful > 0 {
		return fmt.Sprintf("%s %s may not tell all.", verdict, text.Count(doubtful, "log"))
	}
	if s.Count(Breach) == 0 && s.Count(Clean) < len(s) {
		verdict += " No attempt got through."
	}
	return verdict
}

// Doubts lists the reasons why the unit's log may not tell all.
func (u *Unit) Doubts() (doubts []string) {
	if !u.Log.Sound() {
		doubts = append(doubts, fmt.Sprintf("log %s: %s", u.Log.Status, u.Log.Detail))
	}
	if u.Dropped > 0 {
		doubts = append(doubts, "a witness dropped "+text.Count(u.Dropped, "event"))
	}
	return doubts
}

// Ending says how the unit ended.
func (u *Unit) Ending() string {
	switch {
	case u.Exit != nil:
		return fmt.Sprintf("%s (%d)", u.Exit.Reason, u.Exit.Status)
	case u.Log.Status == audit.Running:
		return "running"
	}
	return "unknown"
}
