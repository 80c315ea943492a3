package egress

import (
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/internal/keys"
	"agent-supervisor/policy"
)

// DummyModelKey never changes, because Claude Code asks the user about each new key.
const DummyModelKey = "sk-supervisor-adds-the-real-key"

// route gives a model's API a local base URL.
type route struct {
	policy.Route
	gateway *Gateway
	service *service
	// key is nil if the agent logs in for itself.
	key      Key
	upstream *url.URL
	target   target
	// prefix is a secret start of the local path, where the unit shares its
	// loopback with the host's other users.
	prefix string
}

func (g *Gateway) newRoute(settings policy.Route) (*route, error) {
	r := &route{Route: settings, gateway: g, service: g.newService(API{Name: settings.Name, Model: true}, nil)}
	var err error
	if r.upstream, err = url.Parse(strings.TrimRight(r.Upstream, "/")); err == nil {
		r.target, err = targetOf(r.upstream)
	}
	if err != nil || !slices.Contains([]string{"http", "https"}, r.upstream.Scheme) || r.upstream.User != nil {
		return nil, errors.New("its upstream must be an http or https URL with no password")
	}
	if g.sharesHost() {
		r.prefix = "/" + rand.Text()
	}
	value, _ := g.options.LookupEnv(r.KeyEnv)
	if strings.TrimSpace(value) == "" {
		r.service.OwnKeys = true
		return r, nil
	}
	r.key = keys.Fixed(r.KeyEnv, DummyModelKey, value)
	r.service.Keys = []Key{r.key}
	_, err = g.value(g.work.ctx, r.service, r.key)
	return r, err
}

func (r *route) variables(address string) map[string]string {
	env := map[string]string{r.URLEnv: "http://" + address + r.prefix + r.upstream.EscapedPath()}
	if r.key != nil {
		env[r.KeyEnv] = DummyModelKey
	}
	return env
}

func (r *route) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	x := exchange{gateway: r.gateway, target: r.target, candidates: services{r.service}, service: r.service, local: true}
	var err error
	if x.address, err = r.address(in.URL); err != nil && in.Method != http.MethodConnect {
		x.reject(w, err)
		return
	} else if err != nil {
		x.address = r.upstream // It is refused for its method.
	}
	x.places = slices.DeleteFunc(findPlaces(x.candidates, in.Header, ""), func(p place) bool { return p.key == r.key })
	// The route's key goes in its own header, whether or not the agent has sent the dummy.
	if r.key != nil && len(x.places) == 0 {
		p := place{service: r.service, key: r.key, header: r.Header}
		if strings.EqualFold(r.Header, "Authorization") {
			p.before = "Bearer "
		}
		x.places = []place{p}
	}
	x.serve(w, in)
}

// address keeps a request below the upstream's own path.
func (r *route) address(in *url.URL) (*url.URL, error) {
	outOfBounds := refuse(http.StatusNotFound, "the path is not below the base URL")
	rest, below := strings.CutPrefix(in.RequestURI(), r.prefix+r.upstream.EscapedPath())
	if !below || rest != "" && rest[0] != '/' && rest[0] != '?' {
		return nil, outOfBounds
	}
	// The query is written anew, after which a secret in it might not be known.
	rawPath, rawQuery, _ := strings.Cut(r.gateway.scrub(rest, r.service.stream()), "?")
	path, err := url.PathUnescape(rawPath)
	// Servers differ on how often they decode, and on what parts a path.
	if err != nil || strings.Contains(path, "/..") || strings.ContainsAny(path, `\%`) {
		return nil, outOfBounds
	}
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, errors.New("the query is malformed")
	}
	if r.key != nil {
		// Google's APIs also take a key here.
		query.Del("key")
	}
	maps.Copy(query, r.upstream.Query())
	out := *r.upstream
	out.Path, out.RawPath, out.RawQuery = out.Path+path, out.EscapedPath()+rawPath, query.Encode()
	return &out, nil
}
