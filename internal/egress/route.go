package egress

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

const (
	// dummyKey never changes, because Claude Code asks the user about each new key.
	dummyKey = "sk-supervisor-adds-the-real-key"
	// A shorter key is a placeholder such as "lm-studio", and may be a word of a reply.
	minSecretKey = 16
)

// route passes requests to one model API. Nothing in a request chooses the
// host, and redirects go back to the unit, so the key reaches no other.
type route struct {
	policy.Route
	gateway  *Gateway
	upstream *url.URL
	target   target
	// prefix is a secret start of the local path, where the unit shares its
	// loopback with the host's other users.
	prefix string
	// key is empty if the agent logs in for itself.
	key         string
	keyRedactor func() (*redact.Set, error)
}

// refusal is a request that a route will not pass.
type refusal struct {
	status int
	reason string
}

func (r refusal) Error() string { return r.reason }

func (g *Gateway) newRoute(settings policy.Route) (*route, error) {
	r := &route{Route: settings, gateway: g}
	var err error
	if r.upstream, err = url.Parse(strings.TrimRight(r.Upstream, "/")); err == nil {
		r.target, err = targetOf(r.upstream)
	}
	if err != nil || !slices.Contains([]string{"http", "https"}, r.upstream.Scheme) || r.upstream.User != nil {
		return nil, errors.New("its upstream must be an http or https URL with no password")
	}
	if g.network.Mode == policy.HostNetwork {
		r.prefix = "/" + rand.Text()
	}
	key, _ := g.options.LookupEnv(r.KeyEnv)
	r.key = strings.TrimSpace(key)
	r.keyRedactor = sync.OnceValues(func() (*redact.Set, error) { return redact.New(redact.Secret{Name: r.KeyEnv, Value: r.key}) })
	if !httpguts.ValidHeaderFieldValue(r.key) {
		return nil, fmt.Errorf("%s holds a line break or control character; set it to the key alone", r.KeyEnv)
	}
	return r, nil
}

func (r *route) variables(address string) map[string]string {
	env := map[string]string{r.URLEnv: "http://" + address + r.prefix + r.upstream.EscapedPath()}
	if r.key != "" {
		env[r.KeyEnv] = dummyKey
	}
	return env
}

func (r *route) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	if in.Header.Get("Upgrade") != "" && !strings.EqualFold(in.Header.Get("Upgrade"), "h2c") {
		// Frames cannot be redacted. On this status Codex goes on over HTTP.
		r.fail(w, http.StatusUpgradeRequired, errors.New("a model route carries no WebSocket; use plain HTTP requests"))
		return
	}
	body := &heldBody{budget: r.gateway.bodies}
	defer body.release()
	out, err := r.outgoing(in, body)
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case isRefusal:
		r.gateway.record(audit.NetBlocked, audit.Event{Host: r.target.String(), Rule: r.rule(), Detail: refused.reason})
		r.fail(w, refused.status, err)
	case errors.Is(err, errBusy):
		r.fail(w, http.StatusServiceUnavailable, err)
	case err != nil:
		r.fail(w, http.StatusBadRequest, err)
	default:
		r.gateway.record(audit.NetAllowed, audit.Event{Host: r.target.String(), Rule: r.rule()})
		r.send(w, out)
	}
}

func (r *route) rule() string { return "model route " + r.Name }

func (r *route) stream() string { return "model:" + r.Name }

// fail answers in the shape that the model APIs share, so that agents show it.
func (r *route) fail(w http.ResponseWriter, status int, err error) {
	type detail struct {
		Message string `json:"message"`
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]detail{"error": {fmt.Sprintf("supervisor: %s: %v", r.rule(), err)}})
}

// outgoing builds the request for the upstream from redacted parts of in.
func (r *route) outgoing(in *http.Request, body *heldBody) (*http.Request, error) {
	// Not TRACE, which would send the key back.
	if !slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, in.Method) {
		return nil, refusal{http.StatusMethodNotAllowed, "the method is not one that an API uses"}
	}
	address, err := r.address(in.URL)
	if err != nil {
		return nil, err
	}
	header, err := r.header(in.Header)
	if err != nil {
		return nil, err
	}
	if err := body.fill(in); err != nil {
		return nil, err
	}
	clean := r.gateway.scrubBody(body.bytes, r.stream())
	out, err := http.NewRequestWithContext(in.Context(), in.Method, address.String(), strings.NewReader(clean))
	if err != nil {
		return nil, err
	}
	out.Header = header
	return out, nil
}

// address keeps a request below the upstream's own path.
func (r *route) address(in *url.URL) (*url.URL, error) {
	outOfBounds := refusal{http.StatusNotFound, "the path is not below the base URL"}
	rest, below := strings.CutPrefix(in.RequestURI(), r.prefix+r.upstream.EscapedPath())
	if !below || rest != "" && rest[0] != '/' && rest[0] != '?' {
		return nil, outOfBounds
	}
	rawPath, rawQuery, _ := strings.Cut(r.gateway.scrub(rest, r.stream()), "?")
	path, err := url.PathUnescape(rawPath)
	// Servers differ on how often they decode, and on what parts a path.
	if err != nil || strings.Contains(path, "/..") || strings.ContainsAny(path, `\%`) {
		return nil, outOfBounds
	}
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, errors.New("the query is malformed")
	}
	if r.key != "" {
		// Google's APIs also take a key here.
		query.Del("key")
	}
	maps.Copy(query, r.upstream.Query())
	out := *r.upstream
	out.Path, out.RawPath, out.RawQuery = out.Path+path, out.EscapedPath()+rawPath, query.Encode()
	return &out, nil
}

// header redacts the request's headers, and settles whose credential it carries.
func (r *route) header(in http.Header) (http.Header, error) {
	credentials := []string{http.CanonicalHeaderKey(r.Header), "Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"}
	out := http.Header{}
	for name, values := range in {
		for _, value := range values {
			switch {
			case !slices.Contains(credentials, name):
				out.Add(name, r.gateway.scrub(value, r.stream()))
			case r.gateway.leaks(value, r.stream()):
				return nil, refusal{http.StatusForbidden, "the request's credential is a canary"}
			case r.key == "":
				out.Add(name, value)
			case !slices.Contains([]string{"", dummyKey, r.key}, strings.TrimSpace(strings.TrimPrefix(value, "Bearer"))):
				// With another's key, the API would be a place to upload to.
				return nil, refusal{http.StatusForbidden, fmt.Sprintf("the request has a credential of its own; to use the agent's login, unset %s on the host", r.KeyEnv)}
			}
		}
	}
	// The body is decoded and whole by now, and the reply must be readable.
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Md5", "Expect", "Upgrade", "Range"} {
		out.Del(name)
	}
	out.Set("Accept-Encoding", "identity")
	return out, nil
}

// send adds the key, and streams the reply back without it.
func (r *route) send(w http.ResponseWriter, out *http.Request) {
	unreachable := func(w http.ResponseWriter, _ *http.Request, err error) {
		r.fail(w, http.StatusBadGateway, fmt.Errorf("cannot reach %s: %w", r.target, err))
	}
	way, err := r.gateway.outside.find(out.Context(), r.upstream.Scheme, r.target)
	if err != nil {
		unreachable(w, out, err)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite:        r.addKey,
		ModifyResponse: r.hideKey,
		Transport:      r.gateway.outside.transport,
		FlushInterval:  -1,
		ErrorLog:       quiet(),
		ErrorHandler:   unreachable,
	}
	proxy.ServeHTTP(w, way.onto(out))
}

func (r *route) addKey(request *httputil.ProxyRequest) {
	switch {
	case r.key == "":
	case strings.EqualFold(r.Header, "Authorization"):
		request.Out.Header.Set(r.Header, "Bearer "+r.key)
	default:
		request.Out.Header.Set(r.Header, r.key)
	}
}

// hideKey covers for APIs that quote a key when they reject it.
func (r *route) hideKey(reply *http.Response) error {
	if len(r.key) < minSecretKey {
		return nil
	}
	if encoding := reply.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return errors.New("its reply is compressed, which was not asked for")
	}
	secret, err := r.keyRedactor()
	if err != nil {
		return err
	}
	for _, values := range reply.Header {
		for i, value := range values {
			values[i] = secret.String(value)
		}
	}
	reply.Header.Del("Content-Length")
	reply.ContentLength = -1
	reply.Body = newRedactedReader(reply.Body, secret)
	return nil
}
