package preset

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/safefs"
)

// maxGrant bounds a request to a token endpoint, and its reply.
const maxGrant = 256 << 10

// posts says whether a request is to this very path. No other spelling may reach an endpoint that hands out tokens.
func posts(method string, address *url.URL, path string) bool {
	return path != "" && method == http.MethodPost && address.RequestURI() == path
}

// form is the body of a request to an OAuth endpoint. It is always written anew, so the server reads what was judged.
type form struct {
	fields table
	isJSON bool
}

func parseForm(header http.Header, body []byte) (form, error) {
	f := form{fields: table{}, isJSON: strings.HasPrefix(header.Get("Content-Type"), "application/json")}
	if len(body) > maxGrant {
		return f, fmt.Errorf("the request is larger than %d KiB", maxGrant>>10)
	}
	var err error
	if f.isJSON {
		f.fields, err = parseTable(".json", body)
	} else {
		var values url.Values
		values, err = url.ParseQuery(string(body))
		for name := range values {
			f.fields[name] = values.Get(name)
		}
	}
	if err != nil {
		return f, errors.New("the request is no OAuth form")
	}
	// Some servers take a field's name in any case.
	maps.DeleteFunc(f.fields, func(name string, _ any) bool { return strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_") != "" })
	return f, nil
}

func readForm(r *http.Request) (form, error) {
	body, err := safefs.ReadAll(cmp.Or[io.Reader](r.Body, http.NoBody), maxGrant)
	if err != nil {
		return form{}, err
	}
	return parseForm(r.Header, body)
}

// onto returns a request that has the form for its body.
func (f form) onto(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	body, _ := json.Marshal(f.fields) // It was read from text.
	r.Header.Set("Content-Type", "application/json")
	if !f.isJSON {
		values := url.Values{}
		for name := range f.fields {
			values.Set(name, textAt(f.fields, name))
		}
		body = []byte(values.Encode())
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	r.Body, r.GetBody, r.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
	return r
}

func textAt(t table, key string) string {
	text, _ := get(t, strings.Split(key, ".")...).(string)
	return text
}

// judgeGrant lets a unit sign in, refresh its login and sign out, and trade it for nothing else.
func judgeGrant(r *egress.Request, s agents.Service) error {
	f, err := parseForm(r.Header, []byte(r.Body))
	if err != nil || r.URL.Path == s.Revoke {
		return err
	}
	if f.fields["expires_in"] != nil {
		return errors.New("a long-lived token cannot be made in a unit; make it on the host")
	}
	switch grant := textAt(f.fields, "grant_type"); grant {
	case "authorization_code", "urn:ietf:params:oauth:grant-type:device_code":
		return nil
	case "refresh_token":
		if !isDummy(textAt(f.fields, "refresh_token")) {
			return errors.New("the refresh token is not that of the preset's login")
		}
		return nil
	case "urn:ietf:params:oauth:grant-type:token-exchange":
		// Codex tries for one as it signs in with a browser.
		return fmt.Errorf("a login is not traded for an API key; %w", egress.ErrExpected)
	default:
		return fmt.Errorf("the grant %.60q is neither a sign-in nor a refresh", grant)
	}
}

// answer is a reply that has been read.
type answer struct {
	status int
	fields table
}

// ask finishes the exchange even if the unit gives up or ends, because the server may have spent the old token.
func ask(r *http.Request, send exchange) (answer, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), grantPatience)
	defer cancel()
	r = r.Clone(ctx)
	r.Header.Set("Accept", "application/json")
	reply, err := send(r)
	if err != nil {
		return answer{}, err
	}
	defer reply.Body.Close()
	body, err := safefs.ReadAll(reply.Body, maxGrant)
	if err != nil {
		return answer{}, err
	}
	fields, err := parseTable(".json", body)
	if err != nil && reply.StatusCode < http.StatusMultipleChoices {
		return answer{}, errors.New("the reply is not JSON, so its tokens cannot be kept from the unit")
	}
	return answer{reply.StatusCode, fields}, nil
}

// reply is what the unit gets. A server may quote a token that it rejects.
func (a answer) reply(secret tokens) *http.Response {
	body := []byte("{}")
	if a.fields != nil {
		body, _ = json.Marshal(a.fields) // It was read from JSON.
	}
	for _, token := range []string{secret.Access, secret.Refresh} {
		if token != "" {
			body = bytes.ReplaceAll(body, []byte(token), []byte("[REDACTED]"))
		}
	}
	return &http.Response{
		StatusCode: a.status, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}

// hideTokens puts a dummy in place of each token of a grant, at any depth.
func (t tokens) hideTokens(fields table) {
	for name, value := range fields {
		switch value := value.(type) {
		case table:
			t.hideTokens(value)
		case string:
			if value != "" && (strings.HasSuffix(name, "_token") || strings.HasSuffix(name, "_key") || strings.HasSuffix(name, "_secret")) {
				fields[name] = t.dummyFor(value)
			}
		}
	}
}

// grant signs in or refreshes. The tokens are on the disk before the unit hears of them.
func (l *login) grant(r *http.Request, send exchange) (*http.Response, error) {
	f, err := readForm(r)
	if err != nil {
		return nil, err
	}
	var a answer
	var sent tokens
	err = l.update(r.Context(), func(t *tokens) (err error) {
		sent = *t
		refreshes := f.fields["grant_type"] == "refresh_token"
		if refreshes {
			if t.Refresh == "" || t.find(textAt(f.fields, "refresh_token")) == "" {
				a = answer{http.StatusBadRequest, table{"error": "invalid_grant", "error_description": "supervisor: this login has ended; sign in again"}}
				return nil
			}
			f.fields["refresh_token"] = t.Refresh
		}
		if a, err = ask(f.onto(r), send); err != nil {
			return err
		}
		switch access, refresh := textAt(a.fields, "access_token"), textAt(a.fields, "refresh_token"); {
		case refreshes:
			t.Access, t.Refresh = cmp.Or(access, t.Access), cmp.Or(refresh, t.Refresh)
		case access != "":
			t.begin(access, refresh)
			l.isNew.Store(true)
			l.mayMint.Store(true)
		}
		t.hideTokens(a.fields)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return a.reply(sent), nil
}

// revoke signs out. An agent also revokes the login that a new one has replaced, which must not end the new one.
func (l *login) revoke(r *http.Request, send exchange) (*http.Response, error) {
	f, err := readForm(r)
	if err != nil {
		return nil, err
	}
	a := answer{status: http.StatusOK}
	var sent tokens
	err = l.update(r.Context(), func(t *tokens) (err error) {
		if t.Access == "" || !t.isCurrent(textAt(f.fields, "token")) {
			return nil
		}
		sent, f.fields["token"] = *t, cmp.Or(t.Refresh, t.Access)
		t.Access, t.Refresh = "", ""
		a, err = ask(f.onto(r), send)
		return err
	})
	if err != nil {
		return nil, err
	}
	return a.reply(sent), nil
}

// mint keeps the API key in which a sign-in ends.
func (l *login) mint(r *http.Request, send exchange, field string) (*http.Response, error) {
	var a answer
	var made tokens
	err := l.update(r.Context(), func(t *tokens) (err error) {
		a, err = ask(r, send)
		if key := textAt(a.fields, field); key != "" {
			t.begin(key, "")
			made, a.fields = *t, table{field: t.dummyFor(key)}
		} else if err == nil && a.status < http.StatusMultipleChoices {
			err = errors.New("the reply has no key where one is expected")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return a.reply(made), nil
}
