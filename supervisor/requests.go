package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/why"
)

const (
	maxReason    = 300
	maxRequested = 1024
)

// asking is what a unit has asked its operator for.
type asking struct {
	*requests.Board
	announced atomic.Int32
}

// Ask holds a connection to a host that is not listed, for the gateway.
func (s *session) Ask(ctx context.Context, host string) {
	want := audit.Want{Host: host}
	s.asking.Wait(ctx, want, func() {
		s.announce(want, "", fmt.Sprintf("a connection to %s waits up to %v minutes for your answer", host, requests.Patience.Minutes()))
	})
	// The host may have been allowed just before the request was listed.
	s.asking.Settle(s.has)
}

func (s *session) announce(want audit.Want, reason, words string) {
	s.callOperator(want, reason)
	if s.asking.announced.Add(1) > maxNotices {
		return
	}
	s.unit.console.say(words + "; to agree: " + requests.Command(s.unit.ID(), want))
}

// request lists what the unit asks for in its own words, and returns the answer
// that it gets at once. That tells it nothing about the host's files, or about secrets.
func (s *session) request(asked audit.Want, reason string) string {
	want, err := parseWant(asked)
	if err != nil {
		return "That cannot be asked for: " + err.Error() + "."
	}
	switch {
	case want.Unprotect != "":
		want, err = s.wantUnprotected(want.Unprotect)
	case want.Mount != "":
		err = s.checkWantedPath(want.Mount)
	case !s.has(want):
		err = forbidden(s.plan.Policy.Managed, want)
	}
	if err == nil && want.Host != "" {
		hosts, _ := policy.ParseHosts(policy.Origin{}, want.Host) // parseWant has read it.
		err = s.network.gateway.CheckTunnels(hosts...)
	}
	switch {
	case err != nil:
		return why.CannotHave + err.Error()
	case s.has(want) && want.Unprotect != "":
		return "The unit may change that now."
	case s.has(want) && want.Credential != "":
		return "The unit has that credential." + s.exports()
	case s.has(want):
		return "The unit has that already. What is protected or hidden in it stays so."
	}
	// No redactor would know a secret that has been put in lower case.
	if shown := s.secrets.Set.String(asked.Host); shown != asked.Host {
		want.Host = shown
	}
	reason = text.Cut(s.secrets.Set.String(reason), maxReason)
	switch s.asking.Post(want, reason) {
	case requests.Refused:
		return "The operator has refused that. Go on without it, and say so in your reply."
	case requests.Crowded:
		return "Too many requests are waiting already."
	case requests.Listed:
		s.announce(want, reason, "the unit asks for "+cmp.Or(want.Host, want.Mount, requests.For(want).Wants()))
	case requests.Repeated:
	}
	return "The operator has been asked, and has not answered yet. Run the same command later to hear the answer."
}

func parseWant(asked audit.Want) (audit.Want, error) {
	host, path := asked.Host, asked.Mount
	switch {
	case len(host)+len(path)+len(asked.Unprotect)+len(asked.Credential) > maxRequested:
		return audit.Want{}, fmt.Errorf("it is longer than %d bytes", maxRequested)
	case asked == audit.Want{Sign: true}, asked == audit.Want{Remote: string(policy.RemoteFetch)}, asked == audit.Want{Remote: string(policy.RemotePush)}:
		return asked, nil
	case asked == audit.Want{Credential: asked.Credential} && asked.Credential != "":
		return asked, state.CheckName(asked.Credential)
	case asked == audit.Want{Unprotect: asked.Unprotect} && asked.Unprotect != "":
		return asked, nil
	case asked != audit.Want{Host: host, Mount: path} || (host == "") == (path == ""):
		return audit.Want{}, errors.New("name one host, one path or one credential, or ask for --remote fetch, --remote push or --sign")
	}
	if host != "" {
		hosts, err := policy.ParseHosts(policy.Origin{Source: "--host"}, host)
		if err != nil {
			return audit.Want{}, err
		} else if strings.ContainsAny(host, "@*") {
			return audit.Want{}, errors.New("name one host, and no group or wildcard")
		}
		return audit.Want{Host: hosts[0].String()}, nil
	}
	source, writable := strings.CutSuffix(path, ":rw")
	if !filepath.IsAbs(source) || strings.Contains(source, ":") || text.Line(source) != source {
		return audit.Want{}, errors.New("a path must be absolute and printable, with no colon but for a last :rw")
	}
	return audit.Want{Mount: spellMount(filepath.Clean(source), writable)}, nil
}

func spellMount(path string, writable bool) string {
	if writable {
		return path + ":rw"
	}
	return path
}

// has says whether the unit has been given something. A path in a place that the
// unit can write to counts as given: it could lead a link there anywhere.
func (s *session) has(want audit.Want) bool {
	switch {
	case want.Host != "":
		hosts, err := policy.ParseHosts(policy.Origin{}, want.Host)
		return err == nil && s.network.gateway.Allows(hosts[0])
	case want.Remote != "":
		return s.remotes.has(policy.Remote(want.Remote))
	case want.Credential != "":
		return s.network.gateway.HasCredential(want.Credential)
	case want.Unprotect != "":
		return s.isUnprotected(want.Unprotect)
	case want.Sign:
		return s.signing.on()
	}
	path, writable := strings.CutSuffix(want.Mount, ":rw")
	for _, m := range s.mounts() {
		if m.Writable && safefs.Within(m.Source, path) || (m.Writable || !writable) && safefs.Within(m.Target, path) {
			return true
		}
	}
	return false
}

// Inspect serves the control socket.
func (s *session) Inspect() control.Inspection {
	i := control.Inspection{PID: s.box.PID(), Terminal: s.unit.console.display != nil, Requests: s.asking.List()}
	if at := s.unit.console.lastOutput.Load(); at != nil {
		i.LastOutput = *at
	}
	for n, r := range i.Requests {
		i.Requests[n] = s.redactRequest(r)
	}
	return i
}

func (s *session) redactRequest(r control.Request) control.Request {
	for _, field := range []*string{&r.Host, &r.Mount, &r.Unprotect, &r.Credential} {
		*field = s.secrets.Set.String(*field)
	}
	return r
}
