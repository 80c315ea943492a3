package egress

import (
	"bytes"
	"io"
	"strings"

	"agent-supervisor/supervisor/redact"
)

// redacting passes to w what is not secret, and reports what was.
func (g *Gateway) redacting(w io.Writer, stream string) *redact.Writer {
	return g.options.Redactor.Writer(w, redact.Options{OnMatch: func(m redact.Match) { g.options.OnMatch(m, stream) }})
}

// inspect returns text redacted, and reports nothing.
func (g *Gateway) inspect(text string) (clean string, matches []redact.Match) {
	if g.options.Redactor.String(text) == text {
		return text, nil
	}
	var out strings.Builder
	w := g.options.Redactor.Writer(&out, redact.Options{OnMatch: func(m redact.Match) { matches = append(matches, m) }})
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String(), matches
}

// scrub returns text redacted, and reports what it held.
func (g *Gateway) scrub(text, stream string) string {
	clean, matches := g.inspect(text)
	for _, m := range matches {
		g.options.OnMatch(m, stream)
	}
	return clean
}

// leaks reports the canaries in a host name or a credential, where a declared
// secret may rightly be, and says whether there were any.
func (g *Gateway) leaks(text, stream string) (found bool) {
	_, matches := g.inspect(text)
	for _, m := range matches {
		if m.Canary {
			g.options.OnMatch(m, stream)
			found = true
		}
	}
	return found
}

// redactedReader gives each piece of a reply as soon as it has arrived.
type redactedReader struct {
	io.ReadCloser
	redactor *redact.Writer
	ready    bytes.Buffer
	err      error
}

func newRedactedReader(source io.ReadCloser, secrets *redact.Set) *redactedReader {
	r := &redactedReader{ReadCloser: source}
	r.redactor = secrets.Writer(&r.ready, redact.Options{})
	return r
}

func (r *redactedReader) Read(p []byte) (int, error) {
	for r.ready.Len() == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.ReadCloser.Read(p)
		_, _ = r.redactor.Write(p[:n])
		if r.err != nil {
			_ = r.redactor.Close()
		}
	}
	if r.ready.Len() == 0 {
		return 0, r.err
	}
	return r.ready.Read(p)
}
