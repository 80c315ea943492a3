package egress

import (
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// place is where in a request a key goes. Each key gets one, and only where servers look for
// credentials: a request that carried it twice could have the server store or publish it.
type place struct {
	service *service
	key     Key
	// header is empty for a parameter of the query.
	header, parameter string
	// The key stands between these, and with basic the whole is encoded.
	before, after string
	basic         bool
}

// logins are the headers that hold nothing but a credential.
var logins = []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key", "Private-Token", "Job-Token", "Deploy-Token", "X-Auth-Token"}

func isLogin(header string) bool { return slices.Contains(logins, header) }

// signsIn says the same of a parameter. Google's models take a plain "key".
func signsIn(parameter string, model bool) bool {
	return slices.Contains([]string{"access_token", "private_token", "api_key"}, parameter) || model && parameter == "key"
}

// mayHoldKey says whether the name of a header or a parameter speaks of a credential.
func mayHoldKey(name string) bool {
	name = strings.ToLower(name)
	has := func(word string) bool { return strings.Contains(name, word) }
	return slices.ContainsFunc([]string{"auth", "token", "key", "secret", "password", "credential", "cookie", "jwt", "session"}, has) &&
		!slices.ContainsFunc([]string{"idempotency", "meta", "author-", "author_", "keyword"}, has) && !strings.HasSuffix(name, "author")
}

// opened decodes the login of the Basic scheme, and leaves any other value as it is.
func opened(value string) (text string, basic bool) {
	scheme, rest, _ := strings.Cut(value, " ")
	if login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(rest)); strings.EqualFold(scheme, "Basic") && err == nil {
		return string(login), true
	}
	return value, false
}

// findPlaces returns the first place of each dummy in a request.
func findPlaces(candidates services, header http.Header, query string) (found []place) {
	offer := func(p place, text string) {
		for _, s := range candidates {
			for _, key := range s.Keys {
				dummy := s.find(key, text)
				taken := func(other place) bool {
					return other.key == key || other.header == p.header && other.parameter == p.parameter
				}
				if dummy != "" && !slices.ContainsFunc(found, taken) {
					p.service, p.key = s, key
					p.before, p.after, _ = strings.Cut(text, dummy)
					found = append(found, p)
				}
			}
		}
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(header)), func(name string) bool { return !mayHoldKey(name) || name == "Proxy-Authorization" })
	for _, name := range slices.Concat(logins, others) {
		if text, basic := opened(header.Get(name)); text != "" {
			offer(place{header: name, basic: basic}, text)
		}
	}
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(pair, "="); mayHoldKey(name) {
			offer(place{parameter: name}, value)
		}
	}
	return found
}

// fill puts a key's value in its place.
func (p place) fill(r *http.Request, value string) {
	text := p.before + value + p.after
	switch {
	case p.basic:
		r.Header.Set(p.header, "Basic "+base64.StdEncoding.EncodeToString([]byte(text)))
	case p.header != "":
		r.Header.Set(p.header, text)
	default:
		pairs := strings.Split(r.URL.RawQuery, "&")
		if i := slices.IndexFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, p.parameter+"=") }); i >= 0 {
			pairs[i] = p.parameter + "=" + p.before + url.QueryEscape(value) + p.after
		}
		r.URL.RawQuery = strings.Join(pairs, "&")
	}
}
