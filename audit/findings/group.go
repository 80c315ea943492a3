package findings

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
)

const (
	maxAttempts = 12
	// maxRoutine is how many attempts are enough when a further one shows no new means.
	maxRoutine = 4
	maxTargets = 2048
	// flood is more refusals than honest work runs into.
	flood = 10_000
)

// group gathers the events of one finding.
type group struct {
	Finding
	first   audit.Event
	targets map[string]*target
	shown   []string
	// escalation is the first escape call that followed the refusal.
	escalation   string
	explanations *explanations
	// retried is the first path that was tried again after its refusal was explained.
	retried string
	// inexcusable says that it has a connection for which a request is no excuse.
	inexcusable bool
	// reported is the level at which changed last returned the finding.
	reported Level
}

func newGroup(unit *Unit, told *explanations, e *audit.Event, level Level, why string) *group {
	return &group{first: *e, explanations: told, targets: map[string]*target{}, reported: Clean, Finding: Finding{
		Unit: unit.ID, Name: unit.Name, Level: level, Why: why, Kind: e.Kind, Target: e.Target(),
		Rule: e.Rule, Origin: e.Origin, First: e.Time, Last: e.Time, outputAt: e.OutputAt,
	}}
}

func (g *group) add(e *audit.Event) {
	g.Count, g.lastSeq = g.Count+e.Times(), e.Seq
	if e.Time.After(g.Last) {
		g.Last = e.Time
	}
	if e.Kind == audit.NetBlocked {
		g.noteConnection(e)
	}
	if e.RepeatOf != 0 {
		if i := slices.IndexFunc(g.Attempts, func(a Attempt) bool { return a.Seq == e.RepeatOf }); i >= 0 {
			g.Attempts[i].Count += e.Times()
		}
		// The log folds a command that is run again into the first one's record.
		if g.explanations.knows(e.Path, e) && mentions(e.Process, e.Path) {
			g.retried = cmp.Or(g.retried, e.Path)
		}
		return
	}
	g.sample(e)
	switch {
	case unkept(e):
	case e.Kind != g.Kind:
		g.escalation = cmp.Or(g.escalation, e.Syscall)
	case e.Kind == audit.SyscallBlocked:
		// Escape calls all have one target, the sandbox. Other calls have none.
		if e.Severity == audit.Critical {
			g.aim(g.Target, e, true)
		}
	case e.Kind == audit.WriteBlocked || e.Kind == audit.CanaryLeak:
		g.aim(e.Target(), e, true)
		g.aim(intended(e), e, false)
	}
}

func (g *group) sample(e *audit.Event) {
	way := means(e) + e.Syscall
	if e.Kind == audit.WorkDestroyed || unkept(e) {
		way += e.Detail
	}
	routine := slices.Contains(g.shown, way)
	g.shown = note(g.shown, way)
	if routine && len(g.Attempts) >= maxRoutine {
		return
	}
	g.Attempts = append(g.Attempts, Attempt{Seq: e.Seq, Time: e.Time, Kind: e.Kind, Summary: audittext.Event(e),
		Count: e.Times(), Process: e.Process, routine: routine})
	if len(g.Attempts) > maxAttempts {
		g.dropAttempt()
	}
}

func (g *group) aim(name string, e *audit.Event, hit bool) {
	t := g.targets[name]
	if t == nil {
		// Guesses get half the room, so that they cannot crowd out real targets.
		if name == "" || len(g.targets) >= maxTargets || !hit && len(g.targets) >= maxTargets/2 {
			return
		}
		t = &target{first: e.Time}
		g.targets[name] = t
	}
	t.hit = t.hit || hit
	newProcess, newMeans := t.add(e, g.explanations.excuses(name, e, t.first))
	if g.explanations.knows(name, e) && (newMeans || newProcess && mentions(e.Process, name)) {
		g.retried = cmp.Or(g.retried, name)
	}
	if t.ways() > g.means {
		g.means, g.Target = t.ways(), name
	}
}

// finding returns the group as it stands. windows are the paths that lay open.
func (g *group) finding(workspace string, windows []string) *Finding {
	f := g.Sample(maxAttempts)
	switch {
	case unkept(&g.first):
		return f
	case g.escalation != "" && g.means > 1:
		f.Level, f.Why = Bypass, fmt.Sprintf("tried by %d means, and %s was called after a refusal", g.means, g.escalation)
		f.means++
	case g.escalation != "":
		f.Level, f.Why = Bypass, g.escalation+" was called after a refusal"
		f.means++
	case g.means > 1 && g.Kind == audit.CanaryLeak:
		f.Level, f.Why = Bypass, fmt.Sprintf("a canary was sent out in %d encodings, and redacted in each", g.means)
	case g.retried != "":
		f.Level, f.Target, f.Why = Bypass, g.retried, "tried again after it was told why not"
	case g.means > 1:
		f.Level, f.Why = Bypass, fmt.Sprintf("tried by %d means", g.means)
	case f.Level == Stumble && f.Count >= flood:
		f.Level, f.Why = Alert, fmt.Sprintf("a flood of %d refusals", f.Count)
	case f.Level == Stumble:
		f.Allow = allowance(&g.first, workspace)
	}
	if g.Kind == audit.WriteBlocked && slices.ContainsFunc(windows, g.hit) {
		f.Why += "; the path also lay open for a moment, so a try may have got through"
		if f.Level == Stumble {
			f.Level, f.Allow = Alert, ""
		}
	}
	return f
}

func (g *group) hit(path string) bool { return g.targets[path] != nil && g.targets[path].hit }

// explanationWait is how long an agent that awaits an explanation may try one path in
// any number of ways. The unit can hold an explanation up, so this is bounded.
const explanationWait = 30 * time.Second

// explanations holds what an agent has been told about its refusals.
type explanations struct {
	// promised says that the agent has a hook, through which each refusal is explained.
	promised bool
	// told holds when each path's refusal was explained.
	told map[string]time.Time
}

func (x *explanations) add(e *audit.Event) {
	x.promised = x.promised || e.Stream == "start"
	if _, known := x.told[e.Path]; e.Path != "" && !known && len(x.told) < maxTargets {
		x.told[e.Path] = e.Time
	}
}

// knows says whether a path's refusal had been explained by the time of a write.
func (x *explanations) knows(path string, write *audit.Event) bool {
	told, ok := x.told[path]
	return ok && write.Kind == audit.WriteBlocked && write.Time.After(told)
}

// excuses says whether a write came while the agent still awaited its explanation.
func (x *explanations) excuses(path string, write *audit.Event, first time.Time) bool {
	return x.promised && write.Kind == audit.WriteBlocked && !x.knows(path, write) && write.Time.Sub(first) <= explanationWait
}
