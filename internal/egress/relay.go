package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/supervisor/redact"
)

// replyPatience is how long a server may take to begin its reply. A model may take any time.
const replyPatience = 5 * time.Minute

// keyFailure is a key that could not be fetched.
type keyFailure struct{ error }

func (f keyFailure) Unwrap() error { return f.error }

// relay sends the request with its keys, and streams the reply back without them.
func (x *exchange) relay(ctx context.Context, w http.ResponseWriter) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	waiting := time.AfterFunc(replyPatience, func() { cancel(fmt.Errorf("it gave no reply within %v", replyPatience)) })
	if x.service.Model {
		waiting.Stop()
	}
	done, err := x.announce()
	if err != nil {
		x.fail(w, http.StatusBadGateway, err)
		return
	}
	defer done()
	reply, err := x.fetch(ctx)
	waiting.Stop()
	if _, refused := errors.AsType[Refusal](err); refused {
		x.reject(w, refusal{http.StatusForbidden, err})
		return
	}
	x.note(reply)
	if _, noKey := errors.AsType[keyFailure](err); noKey {
		x.gateway.options.Warn(fmt.Sprintf("%s: %v", x.service.rule(), withWhatItSaid(err)))
		x.fail(w, http.StatusBadGateway, err)
		return
	} else if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		x.fail(w, http.StatusBadGateway, fmt.Errorf("cannot reach %s: %w", x.target, err))
		return
	}
	defer reply.Body.Close()
	if err := x.checkRedirect(reply); err != nil {
		x.fail(w, http.StatusForbidden, err)
		return
	}
	secrets := x.gateway.options.Redactor()
	if x.service.Model || x.service.isDownload() {
		// It was sent no secret, and what it sends must arrive as it is.
		if secrets, err = x.service.ownKeys(); err != nil {
			x.fail(w, http.StatusBadGateway, err)
			return
		}
	}
	x.answer(ctx, w, reply, secrets)
}

// announce is for a request that may change something at a git host.
func (x *exchange) announce() (done func(), err error) {
	if before := x.gateway.options.BeforeConnect; before != nil && !x.service.Model && x.request.Method != "GET" && x.request.Method != "HEAD" {
		return before(x.target.name)
	}
	return func() {}, nil
}

// note adds the request to the log and the activity. One to a model is only counted, and has been.
func (x *exchange) note(reply *http.Response) {
	if x.service.Model {
		return
	}
	x.gateway.record(audit.NetAllowed, audit.Event{Host: x.target.String(), Rule: x.service.rule()})
	if x.service.isDownload() {
		return // Its URL may be signed, and is then as good as a key.
	}
	deed := audit.Activity{Kind: audit.DidRequest, Host: x.target.String(), Method: x.request.Method, Path: x.request.URL.RequestURI(), Credential: x.service.Name}
	if reply != nil {
		deed.Status = reply.StatusCode
	}
	x.gateway.options.Observer.Did(deed)
}

// fetch tries once more if a key turns out to have expired.
func (x *exchange) fetch(ctx context.Context) (*http.Response, error) {
	values, err := x.values(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := x.send(ctx, values)
	if err != nil || reply.StatusCode != http.StatusUnauthorized {
		return reply, err
	}
	for i, p := range x.places {
		p.key.Rejected(values[i])
	}
	fresh, err := x.values(ctx)
	if err == nil && slices.Equal(fresh, values) {
		return reply, nil
	}
	_ = reply.Body.Close()
	if err != nil {
		return nil, err
	}
	return x.send(ctx, fresh)
}

func (x *exchange) values(ctx context.Context) (values []string, err error) {
	for _, p := range x.places {
		value, err := x.gateway.value(ctx, p.service, p.key)
		if err != nil {
			return nil, keyFailure{err}
		}
		values = append(values, value)
	}
	return values, nil
}

func (x *exchange) send(ctx context.Context, values []string) (*http.Response, error) {
	out, err := http.NewRequestWithContext(ctx, x.request.Method, x.request.URL.String(), strings.NewReader(x.request.Body))
	if err != nil {
		return nil, err
	}
	out.Header = x.request.Header.Clone()
	if _, set := out.Header["User-Agent"]; !set {
		out.Header.Set("User-Agent", "") // Or Go would add its own.
	}
	secrets := x.gateway.options.Redactor()
	for i, p := range x.places {
		p.before, p.after = secrets.String(p.before), secrets.String(p.after)
		p.fill(out, values[i])
	}
	if x.service.Around == nil {
		return x.counted(out)
	}
	if x.gateway.wrapped.TryAcquire(1) {
		defer x.gateway.wrapped.Release(1)
	}
	return x.service.Around(out, x.counted)
}

// roundTrip returns a reply that is decoded. The server's certificate shows that the
// key goes to the right one, so its address may be a private one.
func (x *exchange) roundTrip(out *http.Request) (*http.Response, error) {
	t, err := targetOf(out.URL)
	if err != nil {
		return nil, err
	}
	way, err := x.gateway.outside.find(out.Context(), out.URL.Scheme, t)
	if err != nil {
		return nil, err
	}
	reply, err := x.transport().RoundTrip(way.onto(out))
	if err != nil || !hasBody(out.Method, reply) {
		return reply, err
	}
	decoded, err := decode(reply.Body, strings.ToLower(strings.Join(reply.Header.Values("Content-Encoding"), ",")))
	if err != nil {
		_ = reply.Body.Close()
		return nil, fmt.Errorf("its reply cannot be read: %w", err)
	}
	reply.Header.Del("Content-Encoding")
	reply.Body = decodedBody{decoded, reply.Body}
	return reply, nil
}

// transport is for HTTP/1, which is faster here, if that is how the request came to an API that is no model's.
func (x *exchange) transport() *http.Transport {
	if x.conn != nil && !x.service.Model {
		return x.service.transports.http1()
	}
	return x.service.transports.either()
}

func hasBody(method string, reply *http.Response) bool {
	return method != http.MethodHead && reply.ContentLength != 0 && reply.StatusCode != http.StatusNotModified && reply.StatusCode != http.StatusNoContent
}

type decodedBody struct {
	io.ReadCloser
	source io.Closer
}

func (b decodedBody) Close() error { return errors.Join(b.ReadCloser.Close(), b.source.Close()) }

// checkRedirect says why a client would get nowhere. To any other, it is the client that follows, with a dummy at most.
func (x *exchange) checkRedirect(reply *http.Response) error {
	g := x.gateway
	to, err := x.request.URL.Parse(reply.Header.Get("Location"))
	if reply.StatusCode/100 != 3 || err != nil || x.local || g.options.Asker != nil || g.sharesHost() {
		return nil //nolint:nilerr // A client cannot follow that either.
	}
	t, err := targetOf(to)
	if err != nil || g.serves(t) || g.permits.list().has(t) || mayBeTheUnit(t.name) && !mayBeTheUnit(x.target.name) {
		return nil //nolint:nilerr // Likewise.
	}
	return fmt.Errorf("%s redirects to another host, which gets no key: %w", x.target, g.denyUnlisted(t))
}

// answer copies a reply to the unit, each piece as soon as it has arrived.
func (x *exchange) answer(ctx context.Context, w http.ResponseWriter, reply *http.Response, secrets *redact.Set) {
	header := withoutHops(reply.Header)
	// These would lead a client round the gateway, or promise what it does not pass on.
	header.Del("Alt-Svc")
	header.Del("Accept-Ranges")
	if len(x.places) > 0 && !x.service.Model {
		// A session is as good as the key that opened it.
		header.Del("Set-Cookie")
	}
	if hasBody(x.request.Method, reply) {
		header.Del("Content-Length")
	}
	copyRedacted(w.Header(), "", header, secrets)
	if _, set := header["Content-Type"]; !set {
		w.Header()["Content-Type"] = nil // Or Go would guess one.
	}
	w.WriteHeader(reply.StatusCode)
	out := &replyWriter{reply: w, conn: x.conn}
	clean := secrets.Writer(out, redact.Options{Download: !x.service.Model, OnMatch: func(m redact.Match) {
		// A canary that comes back has not left by this way.
		m.Canary = false
		x.gateway.options.Observer.Leaked(m, x.service.stream())
	}})
	err := http.NewResponseController(w).Flush()
	if err == nil {
		_, err = io.Copy(clean, reply.Body)
	}
	if err == nil {
		// A server that hears us hang up may still end its reply in due form.
		err = ctx.Err()
	}
	if err == nil {
		err = clean.Close()
	}
	if errors.Join(err, out.Close()) != nil {
		// Half a reply must not look whole.
		panic(http.ErrAbortHandler)
	}
	copyRedacted(w.Header(), http.TrailerPrefix, reply.Trailer, secrets)
}

func copyRedacted(to http.Header, prefix string, from http.Header, secrets *redact.Set) {
	for name, values := range from {
		for _, value := range values {
			to[prefix+name] = append(to[prefix+name], secrets.String(value))
		}
	}
}
