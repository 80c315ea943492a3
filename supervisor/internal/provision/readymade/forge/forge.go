// Package forge confines a token of GitHub or GitLab to some repositories, in which it may
// read, and open and comment on pull requests. What is not listed here is refused.
//
// A request is judged by its text first. Where it names something by a number that says nothing
// of the repository, the server is asked what that is, just before the request is sent.
package forge

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// maxBody is room for the longest description that a forge takes, and for a reply about one thing.
const maxBody = 2 << 20

// Send is an exchange with the server.
type Send = func(*http.Request) (*http.Response, error)

// listed says whether a word is among those of a list.
func listed(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// is says whether a request has a method, and one of a list of paths below a prefix. "." is the
// prefix itself. Both forges take a repository's name in any case.
func is(r *egress.Request, method, prefix, paths string) bool {
	var calls []policy.Call
	for path := range strings.FieldsSeq(paths) {
		calls = append(calls, policy.Call{Method: method, Path: strings.ToLower(strings.TrimSuffix(prefix+"/"+path, "/."))})
	}
	lower, err := url.Parse(strings.ToLower(r.URL.EscapedPath()))
	return err == nil && lower.Host == "" && (&egress.Request{Method: r.Method, URL: lower}).Is(calls...)
}

// names splits the part of a request's path that follows a prefix.
func names(r *egress.Request, prefix string) []string {
	return strings.Split(strings.TrimPrefix(r.URL.EscapedPath(), prefix+"/"), "/")
}

// hasParameter looks for a part of a name, since Rack reads "[name]" and "name[]" as "name".
func hasParameter(query url.Values, part string) bool {
	for name := range query {
		if strings.Contains(strings.ToLower(name), part) {
			return true
		}
	}
	return false
}

func isNumber(name string) bool {
	return name != "" && len(name) < 19 && strings.Trim(name, "0123456789") == ""
}

func notListed(r *egress.Request, repos []string) error {
	return fmt.Errorf("%s %.200s is not allowed; it may only read %s, and open and comment on its pull requests",
		r.Method, r.URL.EscapedPath(), strings.Join(repos, " and "))
}

// asJudged returns a request as its judge saw it, and leaves it fit to be sent.
func asJudged(request *http.Request) (*egress.Request, error) {
	r := &egress.Request{Method: request.Method, URL: request.URL, Header: request.Header}
	if request.Body == nil || request.Body == http.NoBody {
		return r, nil
	}
	body, err := io.ReadAll(request.Body) // The gateway holds all of it already.
	r.Body, request.Body = string(body), io.NopCloser(bytes.NewReader(body))
	return r, err
}

// unjudged sends a request that the judge refuses, if it has no key. It got here because its host is on the allow list.
func unjudged(request *http.Request, send Send, reason error) (*http.Response, error) {
	if request.Header.Get("Authorization") != "" {
		return nil, egress.Refusal{Reason: reason}
	}
	return send(request)
}

// ask puts a question of our own to the server, with the credential of the unit's request.
// It returns the reply only if that is a failure, which then answers the unit's request too.
func ask[T any](like *http.Request, send Send, path string, body []byte, answer *T) (*http.Response, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	question, err := http.NewRequestWithContext(like.Context(), method, like.URL.Scheme+"://"+like.URL.Host+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	question.Host = like.Host
	question.Header = http.Header{"Authorization": like.Header["Authorization"], "Content-Type": {"application/json"}, "User-Agent": {"supervisor"}}
	reply, err := send(question)
	if err != nil || reply.StatusCode >= http.StatusBadRequest {
		return reply, err
	}
	defer reply.Body.Close()
	content, err := safefs.ReadAll(reply.Body, maxBody)
	if err == nil {
		err = json.Unmarshal(content, answer)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell which repository the request is for, from a reply with status %d: %w", reply.StatusCode, err)
	}
	return nil, nil
}
