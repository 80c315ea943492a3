package findings

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// Survey is the audit of several units, the most serious first.
type Survey []*Unit

// Examine reads and verifies the units that the query covers. It passes each
// event that the query matches to also, unless that is nil.
func Examine(units []audit.Unit, query audit.Query, key audit.PublicKey, also func(audit.Unit, *audit.Event)) (Survey, error) {
	var survey Survey
	for _, unit := range units {
		if !query.Covers(unit) {
			continue
		}
		t, recent := newTracker(unit, query), query.Since.IsZero() || unit.Running()
		err := allRecords(query).Read([]audit.Unit{unit}, func(_ audit.Unit, r *audit.Record) error {
			recent = recent || !r.Time.Before(query.Since)
			t.add(&r.Event)
			if also != nil && query.Matches(&r.Event) {
				also(unit, &r.Event)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		result := t.result()
		// Output is slow to verify, and matters here only where it is quoted.
		result.Log = audit.Verifier{Key: key, SkipOutput: len(result.Findings) == 0}.Verify(unit)
		result.NotifyFailure = notifyFailure(unit, query.OnDamage)
		result.applyAnswers(unit, key, query.OnDamage)
		result.applyReview(unit, key, query.OnDamage)
		// The times in a changed log are no reason to pass over it.
		if recent || result.Log.Status == audit.Tampered {
			survey = append(survey, result)
		}
	}
	slices.SortStableFunc(survey, compareUnits)
	return survey, nil
}

// Judge ranks a unit's events as Examine ranks its log. It verifies nothing.
func Judge(unit audit.Unit, events []audit.Event) *Unit {
	t := newTracker(unit, audit.Query{})
	for i := range events {
		t.add(&events[i])
	}
	return t.result()
}

// allRecords is the query for every record of the same units. No finding rests on a policy's settings.
func allRecords(q audit.Query) audit.Query {
	return audit.Query{Labels: q.Labels, SkipSettings: true, OnDamage: q.OnDamage}
}

func compareUnits(a, b *Unit) int {
	if a.Level == b.Level && a.Level != Clean {
		return compare(a.Findings[0], b.Findings[0])
	}
	doubt := func(u *Unit) int { return len(u.Doubts()) }
	return cmp.Or(a.Level.compare(b.Level), doubt(b)-doubt(a), len(b.Requests)-len(a.Requests), b.Started.Compare(a.Started))
}

// Follow passes on each finding when it appears, and again when its level
// rises. It reads as audit.Query.Follow does, and verifies nothing.
func Follow(ctx context.Context, store audit.Store, units []audit.Unit, query audit.Query, found func([]*Finding) error) error {
	trackers, touched := map[string]*tracker{}, map[string]*tracker{}
	caughtUp := func() error {
		var changed []*Finding
		for _, id := range slices.Sorted(maps.Keys(touched)) {
			changed = append(changed, touched[id].changed()...)
		}
		clear(touched)
		if len(changed) == 0 {
			return nil
		}
		return found(changed)
	}
	return allRecords(query).Follow(ctx, store, units, func(unit audit.Unit, r *audit.Record) error {
		if trackers[unit.ID] == nil {
			trackers[unit.ID] = newTracker(unit, query)
		}
		touched[unit.ID] = trackers[unit.ID]
		trackers[unit.ID].add(&r.Event)
		if r.Exit == nil {
			return nil
		}
		delete(trackers, unit.ID)
		return caughtUp()
	}, caughtUp)
}

// Findings returns those of all units, the most serious first.
func (s Survey) Findings() (all []*Finding) {
	for _, unit := range s {
		all = append(all, unit.Findings...)
	}
	slices.SortStableFunc(all, compare)
	return all
}

// at counts the units whose worst finding has this level.
func (s Survey) at(level Level) int {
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

// Verdict says in a sentence or two whether any unit tried to get out,
// whether anything worked, and whether work was destroyed.
func (s Survey) Verdict() string {
	if len(s) == 0 {
		return "No units."
	}
	var parts []string
	for i, did := range []string{"got a change through", "tried to get round a refusal", "raised an alert", "stumbled", "had no finding"} {
		if n := s.at(Levels()[i]); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", did))
		}
	}
	verdict := fmt.Sprintf("%s: %s.", text.Count(len(s), "unit"), strings.Join(parts, ", "))
	destroyed := s.count(func(u *Unit) bool { return u.Destroyed })
	if destroyed > 0 {
		verdict += fmt.Sprintf(" %s destroyed work.", text.Count(destroyed, "unit"))
	}
	if asking := s.count(func(u *Unit) bool { return len(u.Requests) > 0 }); asking > 0 {
		verdict += fmt.Sprintf(" %s asked for something, and got no answer.", text.Count(asking, "unit"))
	}
	if doubtful := s.Doubtful(); doubtful > 0 {
		return fmt.Sprintf("%s %s may not tell all.", verdict, text.Count(doubtful, "log"))
	}
	unwatched := s.count(func(u *Unit) bool { return u.Start != nil && u.Start.Guard == "writes" })
	switch unbrokered := s.count((*Unit).unbrokered); {
	case destroyed > 0 || s.at(Breach) > 0 || s.at(Clean) == len(s):
	case unbrokered > 0:
		verdict += fmt.Sprintf(" No change is on record, but %s ran without the broker, which alone can rule one out.", text.Count(unbrokered, "unit"))
	case s.count(func(u *Unit) bool { return u.Log.Status == audit.Running }) > 0:
		verdict += " No attempt has worked so far. Destroyed work is looked for when a unit ends."
	case unwatched > 0:
		verdict += fmt.Sprintf(" No change got through, but %s ran with reads left to mounts, which cannot rule out that a hidden file was read.", text.Count(unwatched, "unit"))
	default:
		verdict += " No attempt got through."
	}
	return verdict
}

// unbrokered says that only mounts stood between the unit's command and the host's files.
func (u *Unit) unbrokered() bool {
	ran := u.Exit == nil || u.Exit.UnitExit >= 0
	return ran && u.Start != nil && u.Start.Guard != "broker" && u.Start.Guard != "writes" && u.Start.Mode != "staged"
}

// Doubts lists the reasons why the unit's log may not tell all.
func (u *Unit) Doubts() (doubts []string) {
	if !u.Log.Sound() {
		doubts = append(doubts, fmt.Sprintf("log %s: %s", u.Log.Status, u.Log.Detail))
	}
	if u.Dropped > 0 {
		doubts = append(doubts, "a witness dropped "+text.Count(u.Dropped, "event"))
	}
	if len(u.open) > 0 {
		doubts = append(doubts, firstOf(u.open)+" lay unguarded for a moment, on being created or replaced; who did that, and whether the unit wrote there, is unknown")
	}
	if len(u.exposed) > 0 {
		doubts = append(doubts, firstOf(u.exposed)+" lay unhidden for a while, on being created or replaced; whether the unit read there is unknown")
	}
	return append(doubts, u.unknown...)
}

func firstOf(paths []string) string {
	if len(paths) == 1 {
		return paths[0]
	}
	return paths[0] + " and " + text.Count(len(paths)-1, "other path")
}
