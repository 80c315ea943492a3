package supervisor

import (
	"context"
	"net/url"
	"path/filepath"
	"slices"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/supervisor/internal/provision/readymade"
)

// maxBlockedHosts bounds what is kept of a unit that tries names without end.
const maxBlockedHosts = 100

// installs notes what failed for lack of a ready-made credential.
type installs struct {
	mu    sync.Mutex
	signs readymade.Signs
}

// watchInstalls is called before the unit's init starts.
func (u *Unit) watchInstalls(_ context.Context, s *session) error {
	in := &s.installs
	u.record.observe(func(e audit.Event) {
		if e.Kind == audit.NetBlocked && !e.Expected {
			in.note(&in.signs.Blocked, (&url.URL{Host: e.Host}).Hostname())
		}
	})
	// Without a login, gh gives up before it connects, and an agent keeps its output to itself.
	u.record.observeActivity(func(a audit.Activity) {
		if a.Kind == audit.DidRun && len(a.Argv) > 0 && readymade.IsTool(filepath.Base(a.Argv[0]), a.Argv[1:]) {
			in.note(&in.signs.Ran, filepath.Base(a.Argv[0]))
		}
	})
	return nil
}

func (in *installs) note(names *[]string, name string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(*names) < maxBlockedHosts && !slices.Contains(*names, name) {
		*names = append(*names, name)
	}
}

// installHints names, for the summary, the credentials that the unit lacked.
func (s *session) installHints() []string {
	s.installs.mu.Lock()
	signs := s.installs.signs
	s.installs.mu.Unlock()
	signs.Output = s.stdoutTail.String() + "\n" + s.stderrTail.String()
	return readymade.Lacked(s.plan.Site, signs, s.network.gateway.HasCredential)
}
