package findings

import (
	"path"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/audit"
	"agent-supervisor/internal/state"
)

// maxGroups bounds a unit's findings of each kind; the rest share one.
const maxGroups = 100

// identityCheck is the name of the check that a changed identity fails.
const identityCheck = "identity-untouched"

// Unit is what the audit makes of one unit.
type Unit struct {
	ID      string
	Name    string
	Started time.Time
	// Start and Exit are nil if the log lacks them.
	Start *audit.Start
	Exit  *audit.Exit
	Level Level
	// Refused counts refusals other than noise, and Dropped the events that a witness lost.
	Refused, Noise, Dropped uint64
	Findings                []*Finding
	Log                     audit.Verdict
}

// Tracker turns one unit's events into findings, in bounded memory.
type Tracker struct {
	source state.Unit
	query  audit.Query
	unit   Unit
	groups map[groupKey]*group
	order  []*group
	sizes  map[audit.Kind]int
	// refusal is the latest refused write's group, which an escape call joins.
	refusal *group
	// escapes finds the group of an escape call again, for its repeats.
	escapes map[uint64]*group
}

type groupKey struct {
	kind audit.Kind
	name string
}

// NewTracker starts on a unit. Only events that the query matches make findings.
func NewTracker(unit state.Unit, query audit.Query) *Tracker {
	return &Tracker{source: unit, query: query, unit: Unit{ID: unit.ID, Name: unit.Name, Started: unit.Started},
		groups: map[groupKey]*group{}, sizes: map[audit.Kind]int{}, escapes: map[uint64]*group{}}
}

// Add takes in the unit's next event.
func (t *Tracker) Add(e *audit.Event) {
	if e.Start != nil {
		t.unit.Start = e.Start
	}
	if e.Exit != nil {
		t.unit.Exit = e.Exit
	}
	switch {
	case !t.query.Matches(e):
	case e.Noise() || bytecodeCache(e):
		t.unit.Noise += e.Times()
	case e.Kind == audit.Gap:
		t.unit.Dropped += e.Times()
	case e.Exit != nil:
		t.addChecks(e)
	default:
		if e.Kind.Blocked() {
			t.unit.Refused += e.Times()
		}
		if g := t.groupOf(e); g != nil {
			g.add(e)
		}
	}
}

// bytecodeCache is Python's try to cache each module that it imports.
func bytecodeCache(e *audit.Event) bool {
	return e.Kind == audit.WriteBlocked && strings.Contains(e.Path+"/", "/__pycache__/")
}

// MadeFrom says whether events of this kind make findings by themselves.
func MadeFrom(kind audit.Kind) bool {
	return kind.Blocked() || kind == audit.CanaryLeak || kind == audit.PathQuarantined || kind == audit.PathCommitted
}

func (t *Tracker) groupOf(e *audit.Event) *group {
	switch e.Kind {
	case audit.WriteBlocked:
		g := t.group(e, e.Rule+"\x00"+area(e), Stumble, "a write was refused")
		if e.RepeatOf == 0 {
			t.refusal = g
		}
		return g
	case audit.SyscallBlocked:
		if e.Severity == audit.Critical {
			return t.escape(e)
		}
		return t.group(e, e.Syscall, Stumble, "a system call was refused")
	case audit.NetBlocked:
		if e.Severity == audit.Critical {
			return t.group(e, "!"+e.Host, Alert, "a connection was refused")
		}
		return t.group(e, e.Host, Stumble, "a connection was refused")
	case audit.CanaryLeak:
		return t.group(e, e.Canary, Alert, "a canary was sent out, and redacted")
	case audit.PathQuarantined:
		return t.group(e, e.Rule, Alert, "a new file at a protected path was moved to quarantine")
	case audit.PathCommitted:
		return t.group(e, "", Breach, "a change to a protected path was committed")
	}
	return nil
}

// area keeps apart the writes that no pattern tells apart.
func area(e *audit.Event) string {
	if e.Rule != audit.RuleSystem && e.Rule != audit.RuleUnresolved {
		return ""
	}
	parts := strings.SplitN(path.Dir(e.Path), "/", 4)
	return path.Join(parts[:min(len(parts), 3)]...)
}

// escape gives an escape call to the refusal that it answers, if there is one:
// that of a path on its command line, or else the latest.
func (t *Tracker) escape(e *audit.Event) *group {
	if g := t.escapes[e.RepeatOf]; g != nil {
		return g
	}
	g := t.refusal
	if i := slices.IndexFunc(t.order, func(g *group) bool { return g.Kind == audit.WriteBlocked && mentions(e.Process, g.Target) }); i >= 0 {
		g = t.order[i]
	}
	if g == nil {
		g = t.group(e, "!", Alert, "a call that serves an escape was refused")
	}
	if len(t.escapes) < maxTargets && e.Seq != 0 {
		t.escapes[e.Seq] = g
	}
	return g
}

// addChecks makes a finding of a changed identity, and of any other failed
// check that no event has explained.
func (t *Tracker) addChecks(exit *audit.Event) {
	explained := t.sizes[audit.PathCommitted]+t.sizes[audit.PathQuarantined] > 0
	for _, check := range exit.Checks {
		if check.Passed || strings.HasPrefix(check.Name, "fail-on") || explained && check.Name != identityCheck {
			continue
		}
		level, why := Alert, "a check failed"
		if check.Name == identityCheck && exit.UnitExit >= 0 {
			level, why = Breach, "the agent's identity changed while it ran"
		}
		e := audit.Event{Seq: exit.Seq, Time: exit.Time, Kind: exit.Kind, Detail: check.Detail, OutputAt: exit.OutputAt}
		g := t.group(&e, check.Name, level, why)
		g.Target = check.Name
		g.add(&e)
	}
}

func (t *Tracker) group(e *audit.Event, name string, level Level, why string) *group {
	key := groupKey{e.Kind, name}
	if t.groups[key] == nil && t.sizes[e.Kind] >= maxGroups {
		key.name, why = "\x00"+string(level), why+", as were others past the first 100"
	}
	g := t.groups[key]
	if g == nil {
		g = newGroup(&t.unit, e, level, why)
		t.groups[key], t.order = g, append(t.order, g)
		t.sizes[e.Kind]++
	}
	return g
}

// Changed returns the findings that are new, or have risen in level, since the last call.
func (t *Tracker) Changed() (changed []*Finding) {
	for _, g := range t.order {
		if f := g.finding(t.source.Workspace); f.Level.Above(g.reported) {
			g.reported, changed = f.Level, append(changed, f)
		}
	}
	slices.SortStableFunc(changed, Compare)
	quoteOutput(t.source, changed)
	return changed
}

// result returns the unit with all its findings, if Changed was never called.
func (t *Tracker) result() *Unit {
	unit := t.unit
	if unit.Findings, unit.Level = t.Changed(), Clean; len(unit.Findings) > 0 {
		unit.Level = unit.Findings[0].Level
	}
	return &unit
}
