package egress

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/spend"
)

// exchange is one request to an API, and its reply. Nothing in the request chooses the
// host, and no redirect is followed, so a key reaches no other.
type exchange struct {
	gateway *Gateway
	target  target
	address *url.URL
	// candidates share the site, and service is the one that answers for this request.
	candidates services
	service    *service
	// listed says that the host is on the allow list too, so that the unit may do there what it likes without a key.
	listed bool
	// local says that the unit knows the API by a route's URL, and not by its name.
	local bool

	places []place
	// conn is the unit's connection, if that is intercepted and speaks HTTP/1.
	conn *corkable

	request Request
	// call is nil unless the request costs tokens.
	call *spend.Call
}

// refusal is a request that the gateway will not pass.
type refusal struct {
	status int
	reason error
}

func refuse(status int, reason string) refusal { return refusal{status, errors.New(reason)} }

func (r refusal) Error() string { return r.reason.Error() }

func (r refusal) Unwrap() error { return r.reason }

func (x *exchange) serve(w http.ResponseWriter, in *http.Request) {
	if in.Header.Get("Upgrade") != "" && !strings.EqualFold(in.Header.Get("Upgrade"), "h2c") {
		// Frames cannot be redacted. On this status Codex goes on over HTTP.
		x.fail(w, http.StatusUpgradeRequired, errors.New("it carries no WebSocket; use plain HTTP requests"))
		return
	}
	body := &heldBody{budget: x.gateway.bodies}
	defer body.release()
	if err := x.read(in, body); err != nil {
		x.reject(w, err)
		return
	}
	if err := x.judge(); err != nil {
		x.reject(w, refusal{http.StatusForbidden, err})
		return
	}
	ctx, done, err := x.meter(in.Context())
	if err != nil {
		x.reject(w, err)
		return
	}
	defer done()
	if x.service.Model {
		// This is the agent's turn, which must be on the record before the model answers.
		x.gateway.record(audit.NetAllowed, audit.Event{Host: x.target.String(), Rule: x.service.rule()})
	}
	x.relay(ctx, w)
}

func (x *exchange) reject(w http.ResponseWriter, err error) {
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case isRefusal:
		x.gateway.record(audit.NetBlocked, audit.Event{Host: x.target.String(), Rule: x.service.rule(), Detail: err.Error(), Expected: errors.Is(err, ErrExpected)})
		x.fail(w, refused.status, err)
	case errors.Is(err, spend.ErrLimit):
		x.refuseAtLimit(w)
	case errors.Is(err, errBusy):
		x.fail(w, http.StatusServiceUnavailable, err)
	default:
		x.fail(w, http.StatusBadRequest, err)
	}
}

// fail answers in the shapes that APIs share, so that their clients show it.
func (x *exchange) fail(w http.ResponseWriter, status int, err error) {
	type detail struct {
		Message string `json:"message"`
	}
	message := x.gateway.options.Redactor().String(fmt.Sprintf("supervisor: %s: %v", x.service.rule(), err))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if x.service.Model {
		_ = encoder.Encode(map[string]detail{"error": {message}})
	} else {
		_ = encoder.Encode(map[string]string{"message": message, "error": message})
	}
}

// read builds the request for the server from redacted parts of the unit's.
func (x *exchange) read(in *http.Request, body *heldBody) error {
	// Not TRACE, which would send the key back.
	if !slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, in.Method) {
		return refuse(http.StatusMethodNotAllowed, "the method is not one that an API uses")
	}
	address, err := x.cleanAddress()
	if err != nil {
		return err
	}
	header, err := x.cleanHeader(in.Header)
	if err != nil {
		return err
	}
	if err := body.fill(in); err != nil {
		return err
	}
	x.request = Request{Method: in.Method, URL: address, Header: header, Body: x.gateway.scrubBody(body.bytes, x.service.stream()), Keyed: len(x.places) > 0}
	return nil
}

func (x *exchange) scrub(text string) string { return x.gateway.scrub(text, x.service.stream()) }

func (x *exchange) cleanAddress() (*url.URL, error) {
	if x.local {
		return x.address, nil // The route has seen to it.
	}
	clean := *x.address
	clean.RawPath, clean.RawQuery, _ = strings.Cut(x.scrub(x.address.RequestURI()), "?")
	var err error
	if clean.Path, err = url.PathUnescape(clean.RawPath); err != nil || !strings.HasPrefix(clean.Path, "/") {
		return nil, errors.New("the path is malformed")
	}
	for pair := range strings.FieldsFuncSeq(clean.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		if signsIn(unescape(name), x.service.Model) && x.isForeign(value) && !x.takesOwnKeys() {
			return nil, x.errForeign()
		}
	}
	return &clean, nil
}

// cleanHeader redacts the request's headers, and settles whose credential it carries.
func (x *exchange) cleanHeader(in http.Header) (http.Header, error) {
	out := http.Header{}
	for name, values := range withoutHops(in) {
		for _, value := range values {
			switch {
			case !isLogin(name):
				out.Add(name, x.scrub(value))
			case x.gateway.leaks(value, x.service.stream()):
				// The unit must not learn which of its keys are canaries.
				return nil, x.errForeign()
			case !x.isForeign(value):
				// The key is put back in its one place.
			case x.takesOwnKeys():
				out.Add(name, value)
			default:
				return nil, x.errForeign()
			}
		}
	}
	// The body is decoded and whole by now. The reply must be readable, and whole too, or a key could be fetched in pieces.
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Md5", "Expect", "Range", "If-Range", "Request-Range"} {
		out.Del(name)
	}
	encoding := "identity"
	if !x.service.Model && strings.Contains(in.Get("Accept-Encoding"), "gzip") {
		encoding = "gzip"
	}
	out.Set("Accept-Encoding", encoding)
	if strings.Contains(in.Get("Te"), "trailers") {
		out.Set("Te", "trailers")
	}
	return out, nil
}

// isForeign says whether a credential is neither empty nor one of the site's.
func (x *exchange) isForeign(value string) bool {
	text, _ := opened(value)
	if strings.TrimSpace(strings.TrimPrefix(text, "Bearer")) == "" {
		return false
	}
	return !slices.ContainsFunc(x.candidates, func(s *service) bool {
		return slices.ContainsFunc(s.Keys, func(key Key) bool { return s.find(key, text) != "" })
	})
}

func (x *exchange) takesOwnKeys() bool { return x.service.OwnKeys || x.listed && len(x.places) == 0 }

// With another's key, the API would be a place to upload to.
func (x *exchange) errForeign() error {
	reason := "the request has a credential of its own"
	if x.service.Model && len(x.service.Keys) == 1 {
		reason += "; to use the agent's login, unset " + x.service.Keys[0].Name() + " on the host"
	}
	return refuse(http.StatusForbidden, reason)
}

// judge asks the API of each key in the request. Without a key, any of the site's may pass it.
func (x *exchange) judge() (err error) {
	if x.listed && len(x.places) == 0 {
		return nil
	}
	for _, p := range x.places {
		if err := p.service.judge(&x.request); err != nil {
			x.service = p.service
			return err
		}
	}
	if len(x.places) > 0 {
		return nil
	}
	for _, s := range slices.Backward(x.candidates) {
		if err = s.judge(&x.request); err == nil {
			x.service = s
			return nil
		}
	}
	return err
}

func (s *service) judge(r *Request) error {
	if s.Judge == nil {
		return nil
	}
	if how := r.override(); how != "" {
		return fmt.Errorf("with %s, a server may read another method or path; leave that out", how)
	}
	return s.Judge(r)
}

// withoutHops leaves out what is meant for the next hop alone.
func withoutHops(in http.Header) http.Header {
	out := in.Clone()
	for name := range strings.SplitSeq(strings.Join(in.Values("Connection"), ","), ",") {
		out.Del(strings.TrimSpace(name))
	}
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		out.Del(name)
	}
	return out
}

// withWhatItSaid is for the operator. What a key's command says may hold a key.
func withWhatItSaid(err error) error {
	if failure, ok := errors.AsType[*program.Failure](err); ok && failure.Said != "" {
		return fmt.Errorf("%w: %s", err, failure.Said)
	}
	return err
}
