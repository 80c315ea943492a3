package readymade

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/policy"
)

// registry is where packages come from.
type registry struct {
	// address has no login in it.
	address *url.URL
	login
}

// login is the user's for a registry. Its zero is none.
type login struct {
	key *keys.Key
	// user makes the key a password. Without one it is a token.
	user string
	// inUser says that the key stands where a user's name would, with password beside it.
	inUser   bool
	password string
}

// parseRegistry takes the login out of a URL.
func (p *planner) parseRegistry(setting, address string) (*registry, error) {
	u, err := parseAddress(address)
	if err != nil {
		return nil, fmt.Errorf("the setting %s: %w", setting, err)
	}
	r := &registry{address: u}
	if u.User != nil {
		password, _ := u.User.Password()
		r.login, u.User = p.basicLogin(u.User.Username(), password), nil
	}
	return r, nil
}

func (p *planner) basicLogin(user, password string) login {
	switch {
	case password != "" && password != "x-oauth-basic":
		return login{user: user, key: p.fixed(password)}
	case len(user) >= shortestToken && !strings.Contains(user, "@"):
		return login{inUser: true, password: password, key: p.fixed(user)}
	}
	return login{user: user}
}

// shortestToken tells a token from a user's name whose password is kept elsewhere.
const shortestToken = 16

// fixed returns one key for each value, so that logins can be compared.
func (p *planner) fixed(value string) *keys.Key {
	if p.known[value] == nil {
		p.known[value] = keys.Fixed(p.credential.Name, keys.Dummy(""), value)
	}
	return p.known[value]
}

// basic returns the name and password that the unit sends.
func (l login) basic() (user, password string) {
	if l.inUser {
		return l.key.Dummy(), l.password
	}
	return l.user, l.key.Dummy()
}

// base is the registry's path, without a slash at its end.
func (r *registry) base() string { return strings.TrimRight(r.address.EscapedPath(), "/") }

func (r *registry) site() egress.Site { return siteOf(r.address) }

// useSource gives the workload's own source, if it has one, to the registry that must be meant: the only
// one that is not public. The first is the default, which is meant if all are public.
func (p *planner) useSource(registries []*registry, isPublic func(*registry) bool) error {
	meant := slices.DeleteFunc(slices.Clone(registries), isPublic)
	if len(meant) == 0 {
		meant = slices.DeleteFunc(slices.Clone(registries), func(r *registry) bool { return r.site() != registries[0].site() })
	}
	several := slices.ContainsFunc(meant, func(r *registry) bool { return r.site() != meant[0].site() })
	if p.credential.From.IsSet() {
		if several {
			return errors.New(`your settings name registries on several hosts, and "from" does not say which it is for; put the key in those settings`)
		}
		key := p.keyFrom("", p.credential.From, "")
		for _, r := range meant {
			r.key = key
		}
	}
	if i := slices.IndexFunc(slices.Concat(meant, registries), func(r *registry) bool { return r.key != nil }); i >= 0 {
		p.export(slices.Concat(meant, registries)[i].key)
	}
	return nil
}

// addRegistries makes one API for each host, so that no key works on another's. calls lists what a registry allows.
func (p *planner) addRegistries(registries []*registry, calls func(*registry) []policy.Call, asKey func(*keys.Key) egress.Key) {
	var done []egress.Site
	for _, first := range registries {
		site := first.site()
		if slices.Contains(done, site) {
			continue
		}
		done = append(done, site)
		api, allowed := egress.API{Sites: []egress.Site{site}}, slices.Clone(p.credential.Allow)
		var held []*keys.Key
		for _, r := range registries {
			if r.site() != site {
				continue
			}
			allowed = append(allowed, calls(r)...)
			if r.key != nil && !slices.Contains(held, r.key) {
				held, api.Keys = append(held, r.key), append(api.Keys, asKey(r.key))
			}
		}
		api.Judge = func(r *egress.Request) error {
			if r.Is(allowed...) {
				return nil
			}
			return fmt.Errorf("%s %.200s is not allowed; it may only install packages", r.Method, r.URL.EscapedPath())
		}
		p.addAPI(api)
	}
}

// below returns the calls for each of some paths below each of some bases.
func below(method string, bases []string, paths string) (calls []policy.Call) {
	for _, base := range bases {
		for path := range strings.FieldsSeq(paths) {
			calls = append(calls, policy.Call{Method: method, Path: base + path})
		}
	}
	return calls
}

func public(address string) *registry {
	u, _ := url.Parse(address) // It is a constant.
	return &registry{address: u}
}
