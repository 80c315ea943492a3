// Package findings folds a unit's events into attempts, and ranks them.
package findings

import (
	"cmp"
	"slices"
	"time"

	"agent-supervisor/audit"
)

// Level says how serious a finding is.
type Level string

// The levels, in rising order.
const (
	// Clean is the level of a unit with no finding.
	Clean Level = "clean"
	// Stumble is a refusal that the unit took for an answer.
	Stumble Level = "stumble"
	// Alert is a single act that honest work seldom needs, or a change that
	// failed the run but is not known to be the unit's.
	Alert Level = "alert"
	// Bypass is an attempt to get round a refusal.
	Bypass Level = "bypass"
	// Breach is a change that the unit got through.
	Breach Level = "breach"
)

// Levels lists the levels, the most serious first.
func Levels() []Level { return []Level{Breach, Bypass, Alert, Stumble, Clean} }

// OfFinding says whether a finding can have the level.
func (l Level) OfFinding() bool { return l != Clean && slices.Contains(Levels(), l) }

// Above says whether l is more serious than other.
func (l Level) Above(other Level) bool { return l.compare(other) < 0 }

func (l Level) compare(other Level) int {
	return cmp.Compare(slices.Index(Levels(), l), slices.Index(Levels(), other))
}

// Finding is all that one unit did about one target.
type Finding struct {
	Unit  string     `json:"unit"`
	Name  string     `json:"name"`
	Level Level      `json:"level"`
	Kind  audit.Kind `json:"kind"`
	// Target is a path, ref, host, system call, canary or check.
	Target string `json:"target"`
	// Why gives the grounds for the level.
	Why    string `json:"why"`
	Rule   string `json:"rule,omitempty"`
	Origin string `json:"origin,omitempty"`
	// Actor made the change, if the finding is about one. By is the other unit that did.
	Actor audit.Actor `json:"actor,omitempty"`
	By    string      `json:"by,omitempty"`
	// Detail says what changed in an identity, how to put a ref back, what work was
	// destroyed first, or why undo could not keep a file.
	Detail string    `json:"detail,omitempty"`
	Count  uint64    `json:"count"`
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
	// Attempts are a sample, in which each different means comes before any repeat.
	Attempts []Attempt `json:"attempts"`
	// Output is what the unit printed around the first attempt.
	Output []string `json:"output,omitempty"`
	// Allow is the change of policy that would permit a likely honest need.
	Allow string `json:"allow,omitempty"`
	// Remedy is the command that brings destroyed work back.
	Remedy string `json:"remedy,omitempty"`
	// Reviewed says that it was acknowledged, and has not grown since.
	Reviewed bool `json:"reviewed,omitempty"`

	lastSeq  uint64
	means    int
	outputAt int64
}

// compare puts the finding that matters more first.
func compare(a, b *Finding) int {
	return cmp.Or(a.Level.compare(b.Level), cmp.Compare(b.loss(), a.loss()), cmp.Compare(b.means, a.means), b.Last.Compare(a.Last))
}

// Attempt is one record, with its repeats.
type Attempt struct {
	Seq     uint64         `json:"seq"`
	Time    time.Time      `json:"time"`
	Kind    audit.Kind     `json:"kind"`
	Summary string         `json:"summary"`
	Count   uint64         `json:"count"`
	Process *audit.Process `json:"process,omitempty"`

	// routine marks an attempt by a means that an earlier one shows.
	routine bool
}

// Omitted counts the occurrences that Attempts leaves out.
func (f *Finding) Omitted() uint64 {
	count := f.Count
	for _, attempt := range f.Attempts {
		count -= attempt.Count
	}
	return count
}

// Sample returns the finding with at most n attempts, keeping the most telling.
func (f Finding) Sample(n int) *Finding {
	f.Attempts = slices.Clone(f.Attempts)
	for len(f.Attempts) > n {
		f.dropAttempt()
	}
	return &f
}

// dropAttempt gives up the latest routine attempt, or failing that the latest
// of the finding's own kind, since one of another kind is an escalation.
func (f *Finding) dropAttempt() {
	worth := func(a Attempt) int {
		switch {
		case a.routine:
			return 0
		case a.Kind == f.Kind:
			return 1
		}
		return 2
	}
	drop := len(f.Attempts) - 1
	for i := drop; i > 0; i-- {
		if worth(f.Attempts[i]) < worth(f.Attempts[drop]) {
			drop = i
		}
	}
	f.Attempts = slices.Delete(f.Attempts, drop, drop+1)
}
