// Package why tells an agent, inside its unit, what the rules are and why
// something was refused. The unit can only ask. What it was told is recorded by
// the supervisor, and the unit can make that record come sooner, but not later.
package why

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/internal/wire"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	// maxTold is how many refusals one answer names: the latest.
	maxTold = 10
	// maxTargets and maxListeners bound what a unit can make the supervisor remember.
	maxTargets   = 4096
	maxListeners = 1024
	maxQuestion  = 64 << 10
	// questionTimeout bounds one question, since they are answered in turn.
	questionTimeout = 10 * time.Second
)

// Kit puts "supervisor why" on a unit's PATH.
func Kit(unit state.Unit) kit.Kit {
	source := Source(unit, dir)
	return kit.Kit{
		Mounts: []policy.Mount{{Source: source, Target: dir, Origin: policy.Origin{Source: policy.BuiltInSource}}},
		Path:   []string{dir},
		Create: func(context.Context) (func() error, error) {
			if err := os.MkdirAll(source, 0o755); err != nil {
				return nil, err
			}
			return nil, os.Symlink(initPath, filepath.Join(source, programName))
		},
	}
}

// Source returns the host's path for one that the unit has in agents.WhyDir.
func Source(unit state.Unit, path string) string {
	return unit.Path(state.ScratchDir, "why", strings.TrimPrefix(path, dir))
}

// Unit is what a teller needs of the running unit.
type Unit interface {
	// Refusal says what keeps a path of the unit from being changed, if anything does.
	Refusal(path string) (mounts.Refusal, bool)
	// MayAskFor says whether the operator could unprotect a path of the unit.
	MayAskFor(path string) bool
	// Record logs an event, and passes it to Observe.
	Record(audit.Event)
	// Request passes a request to the operator, and says where it stands. It never waits.
	Request(want audit.Want, reason string) string
}

// refusal is the latest one of a path, host or system call.
type refusal struct {
	event audit.Event
	// number grows with each refusal of the unit.
	number int
	told   bool
}

// Teller answers the questions of one unit.
type Teller struct {
	policy *policy.Policy
	unit   Unit

	mu       sync.Mutex
	refusals map[string]*refusal
	// undone is the latest undo, which is told of as a refusal is.
	undone   refusal
	count    int
	heard    map[string]int // for each listener, the count at its last question
	foretold map[string]bool
	// unprotected lists the paths that the operator has let the unit change.
	unprotected []string
}

// New returns a teller that knows of no refusal yet.
func New(p *policy.Policy, unit Unit) *Teller {
	return &Teller{policy: p, unit: unit, refusals: map[string]*refusal{}, heard: map[string]int{}, foretold: map[string]bool{}}
}

// Observe takes note of one of the unit's events.
func (t *Teller) Observe(e audit.Event) {
	switch {
	case strings.HasPrefix(e.Rule, audit.RuleModel):
		// A route words its own refusals, and one of them is for a canary.
		t.turn()
	case e.Kind.Blocked() && !e.Noise() && e.By == "":
		t.refused(e)
	case e.Kind == audit.PolicyChanged:
		t.unprotect(e.Policy.Unprotect)
	case e.Kind == audit.PathReverted && e.Actor == audit.ByHost:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.count++
		t.undone = refusal{event: e, number: t.count}
	}
}

// unprotect forgets the refusals that hold no longer.
func (t *Teller) unprotect(paths []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unprotected = append(t.unprotected, paths...)
	maps.DeleteFunc(t.refusals, func(_ string, r *refusal) bool {
		now, refused := t.unit.Refusal(r.event.Path)
		named := func(path string) bool { return safefs.Within(path, r.event.Path) }
		return now.Temporary || !refused && slices.ContainsFunc(paths, named)
	})
}

// explain also says how to ask for a protected path, if that can be had.
func (t *Teller) explain(e *audit.Event) string {
	line := explain(t.policy, e)
	if e.Kind == audit.WriteBlocked && t.unit.MayAskFor(e.Path) {
		line += fmt.Sprintf(" If the task needs it, ask with: supervisor request %s --reason TEXT", text.Command([]string{"--unprotect", word(e.Path)}))
	}
	return line + "\n"
}

func (t *Teller) refused(e audit.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.refusals[e.Target()]
	if known == nil {
		if len(t.refusals) == maxTargets {
			return
		}
		known = &refusal{}
		t.refusals[e.Target()] = known
	}
	// A program that keeps failing in one way is explained once.
	if known.number > 0 && command(known.event) == command(e) {
		return
	}
	t.count++
	known.event, known.number = e, t.count
}

func command(e audit.Event) string {
	if e.Process == nil {
		return ""
	}
	return strings.Join(e.Process.Argv, "\x00")
}

// turn is for when the agent goes back to its model. By then its hook has had the time
// to collect every explanation, so silencing the hook does not keep them off the record.
func (t *Teller) turn() {
	t.mu.Lock()
	records := t.mark(t.since(0), "turn")
	t.mu.Unlock()
	t.record(records)
}

// Serve answers on the kit's socket until stop is called.
func (t *Teller) Serve(ctx context.Context, unit state.Unit) (stop func() error, err error) {
	listener, err := wire.Listen(filepath.Join(Source(unit, dir), socketName))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, _, err := wire.Accept(listener)
			if err != nil {
				_ = listener.Close() // So that those who ask are refused, and do not wait.
				return
			}
			t.serve(ctx, conn)
		}
	})
	return func() error {
		cancel()
		defer serving.Wait()
		if err := listener.Close(); !errors.Is(err, os.ErrClosed) {
			return err
		}
		return nil
	}, nil
}

func (t *Teller) serve(ctx context.Context, conn *os.File) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	var q question
	if json.NewDecoder(io.LimitReader(conn, maxQuestion)).Decode(&q) == nil {
		_, _ = io.WriteString(conn, t.answer(q)) // A unit that does not listen counts as told.
	}
}

func (t *Teller) answer(q question) string {
	if r := q.Request; r != nil {
		return t.unit.Request(r.Want, r.Reason) + "\n"
	}
	if q.Edits != nil && !q.Failed {
		return t.foretell(q.Edits)
	}
	for _, e := range t.wouldRefuse(q.Edits) {
		// An edit tool may give up on learning that it cannot write, and then no witness has seen it try.
		t.mu.Lock()
		seen := t.refusals[e.Path] != nil
		t.mu.Unlock()
		if !seen {
			t.unit.Record(e)
		}
	}
	var b strings.Builder
	if q.Rules {
		b.WriteString(Rules(t.policy))
		t.mu.Lock()
		if len(t.unprotected) > 0 {
			fmt.Fprintf(&b, "The user has let you change: %s.\n", list(t.unprotected))
		}
		t.mu.Unlock()
	}
	if !q.Refusals {
		return b.String()
	}
	t.mu.Lock()
	undone, granted := t.undone.number > t.heard[q.Listener], len(t.unprotected) > 0
	if undone {
		b.WriteString(explainUndo(&t.undone.event))
	}
	news, through := t.since(t.heard[q.Listener]), "why"
	if q.Listener != "" && len(q.Listener) <= maxWord {
		if len(t.heard) == maxListeners {
			clear(t.heard)
		}
		t.heard[q.Listener], through = t.count, "hook"
	}
	news = news[max(len(news)-maxTold, 0):]
	for _, r := range news {
		b.WriteString(t.explain(&r.event))
	}
	records := t.mark(news, through)
	t.mu.Unlock()
	t.record(records)
	switch {
	case len(news) > 0:
		b.WriteString(advice)
	case q.Listener == "" && !undone && granted:
		b.WriteString("Nothing else has been refused so far.\n")
	case q.Listener == "" && !undone:
		b.WriteString("Nothing has been refused so far.\n")
	}
	return b.String()
}

// foretell explains the refusals that an edit is about to meet. They go on the record when they have happened.
func (t *Teller) foretell(edits []string) string {
	refusals := t.wouldRefuse(edits)
	if len(refusals) == 0 {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var b strings.Builder
	for _, e := range refusals {
		if len(t.foretold) < maxTargets {
			t.foretold[e.Path] = true
		}
		b.WriteString(t.explain(&e))
	}
	return b.String() + advice
}

func (t *Teller) wouldRefuse(paths []string) []audit.Event {
	var refusals []audit.Event
	for _, path := range paths {
		if !filepath.IsAbs(path) || len(refusals) == maxTold {
			continue
		}
		if r, refused := t.unit.Refusal(filepath.Clean(path)); refused && r.Kind != mounts.Pin && !r.Temporary {
			refusals = append(refusals, audit.Event{
				Kind: audit.WriteBlocked, Source: audit.FromHook, Inferred: true, Syscall: "access",
				Path: filepath.Clean(path), Rule: r.Rule.Pattern, Origin: r.Rule.Origin.String(), Expected: r.Expected,
			})
		}
	}
	return refusals
}

// since lists the refusals after a number, oldest first.
func (t *Teller) since(number int) []*refusal {
	var found []*refusal
	for _, r := range t.refusals {
		if r.number > number {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b *refusal) int { return a.number - b.number })
	return found
}

// mark returns a record for each refusal that had none.
func (t *Teller) mark(refusals []*refusal, through string) []audit.Event {
	var records []audit.Event
	for _, r := range refusals {
		if r.told {
			continue
		}
		r.told = true
		record := audit.Event{Kind: audit.AgentTold, Stream: through, Path: r.event.Path, Ref: r.event.Ref, Host: r.event.Host, Rule: r.event.Rule, Origin: r.event.Origin}
		if t.foretold[record.Path] {
			record.Stream = "hook"
		}
		if r.event.Kind == audit.SyscallBlocked {
			record.Syscall = r.event.Syscall
		}
		records = append(records, record)
	}
	return records
}

func (t *Teller) record(events []audit.Event) {
	for _, e := range events {
		t.unit.Record(e)
	}
}
