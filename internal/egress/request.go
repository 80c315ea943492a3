package egress

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"agent-supervisor/policy"
)

// Request is a unit's request as it would be sent: decoded and redacted. A judge must not change it.
type Request struct {
	Method string
	// URL has the scheme, and the host with its port unless that is the usual one.
	URL    *url.URL
	Header http.Header
	Body   string
	// Keyed says that it holds a dummy, and so would be sent with the user's rights.
	Keyed bool
}

// Is says whether the request is one of the calls, however a server reads its path. GET covers HEAD.
func (r *Request) Is(calls ...policy.Call) bool {
	return !slices.ContainsFunc(readings, func(read reading) bool {
		names := read(r.URL.EscapedPath())
		return slices.ContainsFunc(names, misleads) || !slices.ContainsFunc(calls, func(call policy.Call) bool {
			method := call.Method == "*" || call.Method == r.Method || call.Method == "GET" && r.Method == "HEAD"
			return method && matchNames(read(call.Path), names)
		})
	})
}

// Only returns a judge that passes these calls, and no others.
func Only(calls ...policy.Call) func(*Request) error {
	return func(r *Request) error {
		if r.Is(calls...) {
			return nil
		}
		return fmt.Errorf("%s %.200s is not among the requests that it allows", r.Method, r.URL.EscapedPath())
	}
}

// reading splits a path into names as some kind of server does.
type reading func(escaped string) []string

// readings are the ways in which servers, and the proxies before them, differ.
var readings = []reading{
	// An escaped slash is part of a name.
	func(escaped string) []string {
		names := strings.Split(escaped, "/")
		for i, name := range names {
			names[i] = unescape(name)
		}
		return names
	},
	// The whole is decoded first.
	func(escaped string) []string { return strings.Split(unescape(escaped), "/") },
	// A servlet drops each name's parameters.
	func(escaped string) []string { return withoutParameters(strings.Split(unescape(escaped), "/")) },
	// A chain of proxies decodes it again and again, and may parse it anew.
	func(escaped string) []string {
		for range maxDecodings {
			escaped = norm.NFKC.String(unescape(escaped))
		}
		if end := strings.IndexAny(escaped, "?#"); end >= 0 {
			escaped = escaped[:end]
		}
		names := withoutParameters(strings.FieldsFunc(escaped, func(r rune) bool { return r == '/' || r == '\\' }))
		return slices.Insert(names, 0, "")
	},
}

const maxDecodings = 4

// unescape leaves a stray percent sign as it is, as lenient servers do.
func unescape(escaped string) string {
	parts := strings.Split(escaped, "%")
	for i := 1; i < len(parts); i++ {
		parts[i] = "%" + parts[i]
		if b, err := url.PathUnescape(parts[i][:min(3, len(parts[i]))]); err == nil {
			parts[i] = b + parts[i][3:]
		}
	}
	return strings.Join(parts, "")
}

func withoutParameters(names []string) []string {
	for i, name := range names {
		names[i], _, _ = strings.Cut(name, ";")
	}
	return names
}

// misleads says whether a server might leave the path that a name seems to be on.
func misleads(name string) bool {
	trimmed := strings.TrimSpace(name)
	return trimmed == "." || trimmed == ".." || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl)
}

// matchNames is the usual greedy match, in which ** stands for any number of names.
func matchNames(patterns, names []string) bool {
	p, n := 0, 0
	star, resume := -1, 0
	for n < len(names) {
		switch {
		case p < len(patterns) && patterns[p] == "**":
			star, resume = p, n
			p++
		case p < len(patterns) && matchName(patterns[p], names[n]):
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(patterns[p:], func(pattern string) bool { return pattern != "**" })
}

var (
	// Only * is special in a pattern. A slash can be part of a name, and no name has a NUL.
	literalPattern = strings.NewReplacer(`\`, `\\`, "[", `\[`, "?", `\?`, "/", "\x00")
	literalName    = strings.NewReplacer("/", "\x00")
)

func matchName(pattern, name string) bool {
	matched, _ := path.Match(literalPattern.Replace(pattern), literalName.Replace(name))
	return matched && (name != "" || pattern == "")
}
