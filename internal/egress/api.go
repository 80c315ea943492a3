package egress

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
)

// API is a service whose requests the gateway reads. It ends TLS for the API's sites, judges and
// redacts each request, puts the real key in place of a dummy, and redacts the reply.
type API struct {
	Name string
	// Model marks a model's API. Its rule in the log is "model route NAME", where any other's is "credential NAME".
	Model bool
	// Without Sites, which is only before the start, the API lends its keys to the route of its name.
	Sites []Site
	Keys  []Key
	// Judge returns why a request may not pass, in words for the unit. If it is nil, all may.
	Judge func(*Request) error
	// OwnKeys lets a request carry a credential that is no dummy, as that of an agent which keeps its own login.
	OwnKeys bool
	// Around, if set, wraps each exchange with the server. It gets the request as it will be
	// sent, with the real key, and the reply decoded, but not yet redacted.
	Around func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error)
	// Authorities, as PEM, vouch for this API's servers beside the usual ones.
	Authorities []byte
	// Origin says who asked for the API.
	Origin policy.Origin
	// download is the path of one that Downloads made.
	download string
}

// Refusal is an error of Around that is recorded and answered as a judge's would be.
type Refusal struct{ Reason error }

func (r Refusal) Error() string { return r.Reason.Error() }

func (r Refusal) Unwrap() error { return r.Reason }

// ErrExpected is wrapped by a judge to mark a refusal that needs no attention, such as that of telemetry.
var ErrExpected = errors.New("the agent works without it")

// Site is where an API is found.
type Site struct {
	// Name is written as in the allow list, and may be a wildcard.
	Name string
	Port uint16
	// Plain says that the site speaks HTTP without TLS.
	Plain bool
}

// SitesOf returns the HTTPS sites of some hosts.
func SitesOf(hosts ...policy.Host) []Site {
	var sites []Site
	for _, host := range hosts {
		if host.Port == 0 {
			host.Port = 443
		}
		sites = append(sites, Site{Name: host.Name, Port: host.Port})
	}
	return sites
}

// Key is a credential that stays outside the unit. It must be comparable, and safe for concurrent use.
type Key interface {
	// Name stands for the value where that is redacted.
	Name() string
	// Find returns the key's dummy if text holds it, and otherwise "".
	Find(text string) string
	// Value returns the real value, or "" if there is none yet. It is first called before the unit
	// starts, and then for each request that has the dummy. The unit may read the error.
	Value(context.Context) (string, error)
	// Rejected says that a server has answered a value with status 401. If Value then
	// returns another, the request is sent once more.
	Rejected(value string)
}

func (a *API) rule() string {
	switch {
	case a.Model:
		return audit.RuleModel + a.Name
	case a.isDownload():
		return ruleDownload
	}
	return audit.RuleCredential + a.Name
}

func (a *API) stream() string {
	if a.Model {
		return "model:" + a.Name
	}
	return "api:" + a.Name
}

// site returns the one that t belongs to, on any port if t has none.
func (a *API) site(t target) (Site, bool) {
	i := slices.IndexFunc(a.Sites, func(s Site) bool { return (t.port == 0 || t.port == s.Port) && covers(s.Name, t.name) })
	if i < 0 {
		return Site{}, false
	}
	return a.Sites[i], true
}
