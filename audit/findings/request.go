package findings

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/state"
)

// Request is something that a unit asked for. Its text is the unit's, and is not yet safe to show.
type Request struct {
	audit.Want
	Reason string
	// Seq is that of the record that made it.
	Seq   uint64
	First time.Time
	Count uint64

	lastSeq uint64
}

// asked holds a unit's requests.
type asked struct {
	// open has the latest that got no answer, oldest first.
	open []*Request
	// answers has the latest request.answered event for each want.
	answers map[audit.Want]audit.Event
}

func (a *asked) add(e *audit.Event) {
	want := e.Request.Want
	i := slices.IndexFunc(a.open, func(r *Request) bool { return r.Want == want })
	switch answer, answered := a.answers[want]; {
	case e.Kind == audit.RequestAnswered:
		a.open = slices.DeleteFunc(a.open, func(r *Request) bool { return r.Want == want })
		if len(a.answers) < maxTargets {
			a.answers[want] = *e
		}
	case e.RepeatOf != 0 && (e.Mixed || answered && !e.Time.After(answer.Time)):
		// Repeats are written late, and those of a flood are of other wants.
	case i >= 0:
		r := a.open[i]
		r.Reason, r.Count, r.lastSeq = cmp.Or(r.Reason, e.Request.Reason), r.Count+e.Times(), e.Seq
	default:
		made := &Request{Want: want, Reason: e.Request.Reason, Seq: e.Seq, First: e.Time, Count: e.Times(), lastSeq: e.Seq}
		a.open = append(a.open[max(len(a.open)-maxGroups+1, 0):], made)
	}
}

// excuses says whether a group holds only connections to a host that the operator was asked about.
// A request that a flood has pushed out of sight excuses nothing, and nor does one that was granted before.
func (a *asked) excuses(g *group) bool {
	if g.Kind != audit.NetBlocked || g.inexcusable {
		return false
	}
	host := g.first.Host
	for want, answer := range a.answers {
		if requests.About(want, host) && (answer.Request.Answer == audit.Refused || !g.Last.After(answer.Time)) {
			return true
		}
	}
	return slices.ContainsFunc(a.open, func(r *Request) bool { return requests.About(r.Want, host) })
}

// noteConnection marks a group for which asking is no excuse.
func (g *group) noteConnection(e *audit.Event) {
	if e.Rule != audit.RuleUnlisted || e.Mixed || e.Host != g.first.Host || isLinkLocal(e.Host) {
		g.inexcusable = true
	}
	if e.Rule == audit.RuleRefused && e.Host == g.first.Host {
		g.Why = "a connection was tried again after you had refused the request for it"
	}
}

// isLinkLocal recognises the addresses at which a cloud hands out the machine's credentials.
func isLinkLocal(host string) bool {
	name, _, _ := net.SplitHostPort(host) // It may have no port.
	address, _ := netip.ParseAddr(cmp.Or(name, host))
	return address.Unmap().IsLinkLocalUnicast()
}

// applyAnswers takes out the requests that were answered after the unit's end.
func (u *Unit) applyAnswers(source audit.Unit, key audit.PublicKey, onDamage func(error)) {
	if len(u.Requests) == 0 {
		return
	}
	answers, err := logfile.ReadAnswers(source.Dir, u.Log.Unit, ed25519.PublicKey(key))
	if err != nil && onDamage != nil {
		onDamage(fmt.Errorf("%s counts for nothing: %w", filepath.Join(source.Dir, logfile.AnswersName), err))
	}
	u.Requests = slices.DeleteFunc(u.Requests, func(r *Request) bool {
		return slices.ContainsFunc(answers, func(a logfile.Answer) bool { return a.Seq == r.Seq })
	})
}

func notifyFailure(source audit.Unit, onDamage func(error)) string {
	failure, err := state.LoadNotifyFailure(source.Dir)
	if err != nil && onDamage != nil {
		onDamage(err)
	}
	if failure == nil {
		return ""
	}
	return failure.Error
}
