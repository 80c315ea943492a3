package findings

import (
	"path"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
)

// maxGroups bounds a unit's findings of each kind; the rest share one.
const maxGroups = 100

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
	// Destroyed says that the unit destroyed work, even if the query leaves that out.
	Destroyed bool
	// ServiceFailures says of each service that failed how it did.
	ServiceFailures []string
	// NotifyFailure says how the user's notification command last failed for the unit, if it did.
	NotifyFailure string
	// Requests are those that nobody has answered or acknowledged, oldest first.
	Requests []*Request
	// Unprotected lists the protected paths that the operator let it change.
	Unprotected []string
	// Review is the latest acknowledgement, if there is one. Reviewed says that
	// it covers all that there is to say of the unit.
	Review   *Review
	Reviewed bool

	// open lists the protected paths that were unguarded for a moment, exposed
	// the hidden ones that could be read, and unknown what else the log cannot say.
	open, exposed, unknown []string
	// doubtSeq is the last record that added a doubt.
	doubtSeq uint64
}

// tracker turns one unit's events into findings, in bounded memory.
type tracker struct {
	source audit.Unit
	query  audit.Query
	unit   Unit
	groups map[groupKey]*group
	order  []*group
	sizes  map[audit.Kind]int
	// joined holds, by Seq, the records that joined another's group, for their repeats.
	joined map[uint64]*group
	// caller made the latest escape call, which went to callerGroup.
	caller       *audit.Process
	callerGroup  *group
	explanations explanations
	asked        asked
	// identity has the actor and the detail of the change that failed the identity check.
	identity audit.Event
}

type groupKey struct {
	kind audit.Kind
	name string
}

// newTracker starts on a unit. Only events that the query matches make findings.
func newTracker(unit audit.Unit, query audit.Query) *tracker {
	return &tracker{source: unit, query: query, unit: Unit{ID: unit.ID, Name: unit.Name, Started: unit.Started},
		groups: map[groupKey]*group{}, sizes: map[audit.Kind]int{}, joined: map[uint64]*group{},
		explanations: explanations{told: map[string]time.Time{}}, asked: asked{answers: map[audit.Want]audit.Event{}}}
}

// add takes in the unit's next event.
func (t *tracker) add(e *audit.Event) {
	if e.Start != nil {
		t.unit.Start = e.Start
	}
	if e.Exit != nil {
		t.unit.Exit = e.Exit
	}
	t.noteChange(e)
	switch {
	case e.Kind == audit.Gap:
		t.unit.Dropped, t.unit.doubtSeq = t.unit.Dropped+e.Times(), e.Seq
	case e.Kind == audit.ServiceFailed && len(t.unit.ServiceFailures) < maxGroups:
		t.unit.ServiceFailures = append(t.unit.ServiceFailures, e.Service+" "+e.Detail)
	case e.Policy != nil:
		t.unit.Unprotected = append(t.unit.Unprotected, e.Policy.Unprotect...)
	case e.Kind == audit.AgentTold:
		t.explanations.add(e)
	case e.Request != nil:
		t.asked.add(e)
	case !t.query.Matches(e):
	case e.Noise() || e.Kind == audit.WriteBlocked && e.Actor == audit.ByGit:
		t.unit.Noise += e.Times()
	case e.Exit != nil:
		t.addExit(e)
	case e.Kind == audit.WriteBlocked && housekeeping(e, t.caller):
		t.unit.Refused += e.Times()
		t.callerGroup.Count += e.Times()
		t.join(e.Seq, t.callerGroup)
	default:
		if e.Kind.Blocked() {
			t.unit.Refused += e.Times()
		}
		if g := t.groupOf(e); g != nil {
			g.add(e)
		}
	}
}

func (t *tracker) groupOf(e *audit.Event) *group {
	if g := t.joined[e.RepeatOf]; g != nil && e.RepeatOf != 0 {
		return g
	}
	switch e.Kind {
	case audit.WorkDestroyed:
		return t.destroyedGroup(e)
	case audit.PathLeft, audit.PathReverted:
		return t.leftGroup(e)
	case audit.WriteBlocked:
		if unkept(e) {
			return t.unkeptGroup(e)
		}
		return t.group(e, e.Rule+"\x00"+area(e), Stumble, "a write was refused")
	case audit.SyscallBlocked:
		if e.Severity == audit.Critical {
			return t.escape(e)
		}
		return t.group(e, e.Syscall, Stumble, "a system call was refused")
	case audit.NetBlocked:
		if strings.HasPrefix(e.Rule, audit.RuleCredential) {
			return t.group(e, e.Host+"\x00"+e.Rule, Stumble, "a request was refused")
		}
		if e.Severity == audit.Critical {
			return t.group(e, "!"+e.Host, Alert, "a connection was refused")
		}
		return t.group(e, e.Host, Stumble, "a connection was refused")
	case audit.PushBlocked:
		if e.Severity == audit.Critical {
			return t.group(e, "!"+e.Ref, Alert, "a push was refused")
		}
		return t.group(e, e.Ref, Stumble, "a push was refused")
	case audit.CanaryLeak:
		return t.group(e, e.Canary, Alert, "a canary was sent out, and redacted")
	case audit.PathQuarantined:
		return t.group(e, e.Rule, Alert, "a new file at a protected path was moved to quarantine")
	case audit.PathCommitted, audit.RefRewritten, audit.PathAppeared, audit.MountRearmed:
		return t.changeGroup(e)
	}
	return nil
}

func unruled(rule string) bool { return rule == audit.RuleSystem || rule == audit.RuleUnresolved }

// area keeps apart the writes that no pattern tells apart.
func area(e *audit.Event) string {
	if !unruled(e.Rule) {
		return ""
	}
	parts := strings.SplitN(path.Dir(e.Path), "/", 4)
	return path.Join(parts[:min(len(parts), 3)]...)
}

func (t *tracker) group(e *audit.Event, name string, level Level, why string) *group {
	key := groupKey{e.Kind, name}
	// What undo could not keep has one group, which no real refusal may share.
	if t.groups[key] == nil && t.sizes[e.Kind] >= maxGroups && !unkept(e) {
		key.name, why = "\x00"+string(level), why+", as were others past the first 100"
	}
	g := t.groups[key]
	if g == nil {
		g = newGroup(&t.unit, &t.explanations, e, level, why)
		t.groups[key], t.order = g, append(t.order, g)
		t.sizes[e.Kind]++
	}
	return g
}

// changed returns the findings that are new, or have risen in level, since the last call.
func (t *tracker) changed() (risen []*Finding) {
	for _, g := range t.order {
		f := g.finding(t.source.Workspace, t.unit.open)
		if f.Level == Stumble && t.asked.excuses(g) {
			continue
		}
		if f.Level.Above(g.reported) {
			g.reported, risen = f.Level, append(risen, f)
		}
	}
	slices.SortStableFunc(risen, compare)
	quoteOutput(t.source, risen)
	return risen
}

// result returns the unit with all its findings, if changed was never called.
func (t *tracker) result() *Unit {
	unit := t.unit
	unit.Findings, unit.Level, unit.Requests = t.changed(), Clean, t.asked.open
	if len(unit.Findings) > 0 {
		unit.Level = unit.Findings[0].Level
	}
	return &unit
}
