package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// service is an API that the gateway serves.
type service struct {
	API
	authority  *authority
	values     *values
	transports transports
}

// values are the latest of an API's keys.
type values struct {
	mu     sync.Mutex
	byKey  map[Key]string
	hiding *redact.Set
}

// A shorter key is a placeholder such as "lm-studio", and may be a word of a reply.
const minSecretKey = 16

func (g *Gateway) newService(api API, a *authority) *service {
	s := &service{api, a, &values{byKey: map[Key]string{}}, g.transports}
	if len(api.Authorities) > 0 {
		s.transports = g.outside.newTransports(slices.Concat(g.options.Authorities, api.Authorities))
	}
	return s
}

// value fetches a key, and has it redacted before anything can show it.
func (g *Gateway) value(ctx context.Context, s *service, key Key) (string, error) {
	value, err := key.Value(ctx)
	if err != nil || value == "" {
		return "", err
	}
	s.values.mu.Lock()
	defer s.values.mu.Unlock()
	if s.values.byKey[key] == value {
		return value, nil
	}
	if err := g.options.Learn(key.Name(), value); err != nil {
		return "", err
	}
	s.values.byKey[key], s.values.hiding = value, nil
	return value, nil
}

// find returns the key's dummy if text holds that, or else its value, which the user may have passed in.
func (s *service) find(key Key, text string) string {
	if dummy := key.Find(text); dummy != "" {
		return dummy
	}
	s.values.mu.Lock()
	defer s.values.mu.Unlock()
	if value := s.values.byKey[key]; len(value) >= minSecretKey && strings.Contains(text, value) {
		return value
	}
	return ""
}

// ownKeys returns a set of just the API's keys.
func (s *service) ownKeys() (set *redact.Set, err error) {
	s.values.mu.Lock()
	defer s.values.mu.Unlock()
	if s.values.hiding == nil {
		var secrets []redact.Secret
		for key, value := range s.values.byKey {
			if len(value) >= minSecretKey {
				secrets = append(secrets, redact.Secret{Name: key.Name(), Value: value})
			}
		}
		s.values.hiding, err = redact.New(secrets...)
	}
	return s.values.hiding, err
}

// services is replaced, never changed.
type services []*service

func (g *Gateway) services() services {
	if all := g.served.Load(); all != nil {
		return *all
	}
	return nil
}

// at returns those with a site at t, on any port if t has none.
func (all services) at(t target) (found services) {
	for _, s := range all {
		if _, ok := s.site(t); ok {
			found = append(found, s)
		}
	}
	return found
}

// serves says whether the gateway reads the requests of a new connection to t.
func (g *Gateway) serves(t target) bool {
	return slices.ContainsFunc(g.services().at(t), func(s *service) bool { return !s.isDownload() || !g.permits.list().has(t) })
}

// hosts lists their sites as an allow list would.
func (all services) hosts() (list allowList) {
	for _, s := range all {
		for _, site := range s.Sites {
			list = append(list, policy.Host{Name: site.Name, Port: site.Port, Origin: s.Origin})
		}
	}
	return list
}

// without takes the sites off that the hosts name.
func (all services) without(hosts []policy.Host) (rest services) {
	for _, s := range all {
		smaller := *s
		smaller.Sites = slices.DeleteFunc(slices.Clone(s.Sites), func(site Site) bool {
			return slices.ContainsFunc(hosts, func(gone policy.Host) bool { return takesOff(gone, policy.Host{Name: site.Name, Port: site.Port}) })
		})
		if len(smaller.Sites) > 0 {
			rest = append(rest, &smaller)
		}
	}
	return rest
}

// HasCredential says whether the gateway serves a credential of this name.
func (g *Gateway) HasCredential(name string) bool {
	return slices.ContainsFunc(g.services(), func(s *service) bool { return s.rule() == audit.RuleCredential+name })
}

// Serve adds APIs, before the start or after it: all of them, or none. It fetches their keys. Before
// any request can reach them, trust is given the certificate that the unit must trust for that, as PEM.
// It must not be called during another call, nor during Revoke.
func (g *Gateway) Serve(ctx context.Context, apis []API, trust func(authority []byte) error) error {
	for _, api := range apis {
		for _, r := range g.routes {
			if len(api.Sites) == 0 && api.Name == r.Name {
				r.service.Keys = append(r.service.Keys, api.Keys...)
			}
		}
	}
	apis = slices.DeleteFunc(slices.Clone(apis), func(api API) bool { return len(api.Sites) == 0 || g.hasDownload(api) })
	if len(apis) == 0 {
		return nil
	}
	if g.inside != nil && g.sharesHost() && len(g.services()) == 0 {
		return errors.New("the unit shares the host's network, and its programs use no proxy; start it again with the credential")
	}
	added, err := g.newServices(ctx, apis)
	if err != nil {
		return err
	}
	if err := trust(added[0].authority.pem()); err != nil {
		return err
	}
	all := slices.Concat(g.services(), added)
	if g.inside == nil || g.sharesHost() {
		g.served.Store(&all)
		return nil
	}
	return g.change(func() error { return g.widen(ctx, g.permits.list(), all) })
}

func (g *Gateway) newServices(ctx context.Context, apis []API) (added services, err error) {
	if g.badProxy != nil {
		return nil, g.badProxy
	}
	var sites []Site
	for _, api := range apis {
		sites = append(sites, api.Sites...)
	}
	if i := slices.IndexFunc(sites, func(s Site) bool { return mayBeTheUnit(s.Name) }); i >= 0 && g.network.Mode == policy.HostNetwork {
		return nil, errors.New("on the host's network, programs reach " + sites[i].Name + " directly, so no key can be added; use network mode proxy")
	}
	a, err := newAuthority(sites)
	if err != nil {
		return nil, fmt.Errorf("make the unit's certificate authority: %w", err)
	}
	for _, api := range apis {
		s := g.newService(api, a)
		for _, key := range s.Keys {
			if _, err := g.value(ctx, s, key); err != nil {
				return nil, fmt.Errorf("%s: %w", s.rule(), withWhatItSaid(err))
			}
		}
		added = append(added, s)
	}
	return added, nil
}
