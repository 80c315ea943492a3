package preset

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/policy"
)

// exchange is a request and its reply.
type exchange = func(*http.Request) (*http.Response, error)

// addServices plans the APIs by which the agent reaches its vendor, and gives the unit the dummies for them.
func (p *planner) addServices() error {
	var taken []string
	for _, s := range p.agent.Services {
		route, routed := p.route(s.Route)
		// A route that the workload has changed is served by its local URL, which takes only the keys from here.
		local := routed && !route.OfPreset
		served := (routed || s.Route == "") && p.opens(s) && !slices.Contains(taken, s.Hosts[0])
		if !local && !served {
			continue
		}
		api := egress.API{Name: cmp.Or(s.Route, p.agent.Name), Model: s.Model, Origin: p.origin()}
		if err := p.addKeys(&api, s, route); err != nil {
			return err
		}
		if !local {
			taken = append(taken, s.Hosts...)
			for _, host := range s.Hosts {
				api.Sites = append(api.Sites, egress.Site{Name: host, Port: 443})
			}
			api.Judge, api.Around = p.judge(s), p.around(s)
		}
		p.APIs = append(p.APIs, api)
	}
	return nil
}

func (p *planner) route(name string) (policy.Route, bool) {
	for _, route := range p.site.Policy.Network.Routes {
		if route.Name == name {
			return route, true
		}
	}
	return policy.Route{}, false
}

// opens says whether the workload leaves a service open at its own hosts.
func (p *planner) opens(s agents.Service) bool {
	network := p.site.Policy.Network
	listed := slices.ContainsFunc(network.Allow, func(h policy.Host) bool { return h.Name == s.Entry })
	return (s.Entry == "" || listed || network.Mode == policy.HostNetwork) && (s.Argument == "" || slices.Contains(p.site.Policy.Command, s.Argument))
}

// addKeys gives an API the caller's keys and the agent's logins.
func (p *planner) addKeys(api *egress.API, s agents.Service, route policy.Route) error {
	has := false
	for _, v := range s.Variables {
		api.OwnKeys = api.OwnKeys || slices.ContainsFunc(v.Sources(), p.isGiven)
		if key := p.key(v, route); key != nil {
			api.Keys, has = append(api.Keys, key), true
		}
	}
	for _, named := range s.Logins {
		l := p.logins[named.Name]
		stored, err := l.read()
		if err != nil {
			return fmt.Errorf("%w; to sign in afresh, remove it", err)
		}
		api.Keys, has = append(api.Keys, l), has || p.signedIn(l)
		if l.Env != "" && stored.Access != "" && p.keys[l.Env] == nil {
			p.Env[l.Env] = stored.dummyFor(stored.Access)
		}
	}
	// With no key of the user's, one that is typed into the agent is the only way to the model.
	api.OwnKeys = api.OwnKeys || !has && s.Route != "" && s.Variables != nil
	return nil
}

// key returns the caller's key for a variable, or nil if there is none that belongs to this route.
func (p *planner) key(v agents.Variable, route policy.Route) *keys.Key {
	if key := p.keys[v.Name]; key != nil {
		return key
	}
	i := slices.IndexFunc(v.Sources(), func(name string) bool { return strings.TrimSpace(p.site.Getenv(name)) != "" })
	if i < 0 || p.isGiven(v.Name) {
		return nil
	}
	source := v.Sources()[i]
	if source == route.KeyEnv && !route.OfPreset {
		return nil // The route's local URL has a dummy of its own.
	}
	if other := p.otherServer(v, route); other != "" && source != route.KeyEnv {
		p.notef("your %s does not reach the unit, since your %s shows that it is for another server", source, other)
		return nil
	}
	// Claude Code asks the user about a key whose end it has not seen.
	dummy := keys.Dummy(kindOf(p.site.Getenv(source))) + "-" + egress.DummyModelKey
	p.keys[v.Name], p.Env[v.Name] = p.site.Key(source, dummy, policy.Source{Env: source}), dummy
	return p.keys[v.Name]
}

// otherServer names the caller's variable, if any, that sends a key elsewhere than the unit would.
func (p *planner) otherServer(v agents.Variable, route policy.Route) string {
	if endpoint := p.site.Getenv(route.URLEnv); endpoint != "" && !leadsTo(route, endpoint) {
		return route.URLEnv
	}
	for _, name := range v.HostEnv {
		switch p.site.Getenv(name) {
		case "":
		case v.Host:
			return ""
		default:
			return name
		}
	}
	return ""
}

func (p *planner) judge(s agents.Service) func(*egress.Request) error {
	allowed, declined := egress.Only(calls(s.Calls)...), calls(s.Declined)
	return func(r *egress.Request) error {
		switch {
		case posts(r.Method, r.URL, s.Token), posts(r.Method, r.URL, s.Revoke):
			return judgeGrant(r, s)
		case s.Mint != nil && posts(r.Method, r.URL, s.Mint.Path):
			if !p.logins[s.Logins[0].Name].mayMint.Swap(false) {
				return fmt.Errorf("an API key is made only as a part of signing in: %s", p.agent.SignIn)
			}
			return nil
		case r.Is(declined...):
			return fmt.Errorf("%s %.200s is left out; %w", r.Method, r.URL.EscapedPath(), egress.ErrExpected)
		}
		return allowed(r)
	}
}

// calls reads a constant list of them.
func calls(list string) (all []policy.Call) {
	for words := range slices.Chunk(strings.Fields(list), 2) {
		all = append(all, policy.Call{Method: words[0], Path: words[1]})
	}
	return all
}

// around keeps from the unit the tokens that a service hands out.
func (p *planner) around(s agents.Service) func(*http.Request, exchange) (*http.Response, error) {
	if s.Logins == nil {
		return nil
	}
	first := p.logins[s.Logins[0].Name]
	return func(r *http.Request, send exchange) (*http.Response, error) {
		switch {
		case posts(r.Method, r.URL, s.Token):
			return first.grant(r, send)
		case posts(r.Method, r.URL, s.Revoke):
			return first.revoke(r, send)
		case s.Mint != nil && posts(r.Method, r.URL, s.Mint.Path):
			return p.logins[s.Mint.Login.Name].mint(r, send, s.Mint.Field)
		}
		p.saveNewLogins()
		return send(r)
	}
}
