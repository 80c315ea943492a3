package egress

import (
	"encoding/json"
	"io"
	"iter"
	"strings"

	"agent-supervisor/supervisor/redact"
)

// inspect returns text redacted, and reports nothing.
func (g *Gateway) inspect(text string) (clean string, matches []redact.Match) {
	secrets := g.options.Redactor()
	if secrets.String(text) == text {
		return text, nil
	}
	var out strings.Builder
	w := secrets.Writer(&out, redact.Options{OnMatch: func(m redact.Match) { matches = append(matches, m) }})
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String(), matches
}

// scrub returns text redacted, and reports what it held.
func (g *Gateway) scrub(text, stream string) string {
	clean, matches := g.inspect(text)
	for _, m := range matches {
		g.options.Observer.Leaked(m, stream)
	}
	return clean
}

// maxNesting is how deep JSON is looked for inside JSON strings, where agents
// put what their tools printed.
const maxNesting = 3

// scrubBody redacts the strings of a JSON body as the model will read them,
// since escapes hide the lines of a hex dump, say, and then the body as a whole.
func (g *Gateway) scrubBody(body []byte, stream string) string {
	depth := 0
	if json.Valid(body) {
		depth = maxNesting
	}
	return g.scrubNested(string(body), stream, depth)
}

func (g *Gateway) scrubNested(text, stream string, depth int) string {
	if depth == 0 {
		return g.scrub(text, stream)
	}
	var out strings.Builder
	copied := 0
	for start, end := range escapedStrings(text) {
		var value string
		if json.Unmarshal([]byte(text[start:end]), &value) != nil {
			continue
		}
		if clean := g.scrubNested(value, stream, depth-1); clean != value {
			quoted, _ := json.Marshal(clean)
			out.WriteString(text[copied:start])
			out.Write(quoted)
			copied = end
		}
	}
	return g.scrub(out.String()+text[copied:], stream)
}

// escapedStrings yields the bounds of each quoted string that has an escape.
func escapedStrings(text string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		start, escaped := -1, false
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\n':
				// No JSON string spans lines, so a stray quote misleads only its own.
				start = -1
			case c == '\\' && start >= 0:
				escaped = true
				i++
			case c == '"' && start < 0:
				start, escaped = i, false
			case c == '"':
				if escaped && !yield(start, i+1) {
					return
				}
				start = -1
			}
		}
	}
}

// leaks reports the canaries in a host name or a credential, where a declared
// secret may rightly be, and says whether there were any.
func (g *Gateway) leaks(text, stream string) (found bool) {
	_, matches := g.inspect(text)
	for _, m := range matches {
		if m.Canary {
			g.options.Observer.Leaked(m, stream)
			found = true
		}
	}
	return found
}
