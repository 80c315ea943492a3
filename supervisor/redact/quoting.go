package redact

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

// A value is often quoted twice, as in JSON inside JSON. The number of results
// grows quickly, so a longer value is quoted only once, and a very long one never.
const (
	maxQuotedTwice = 256
	maxQuotedOnce  = 4 << 10
)

// quoting is one way to write a value so that another program can read it back.
type quoting struct {
	encoding encoding
	// spelling holds what each byte becomes, if it changes.
	spelling [256]string
	// seam is left out where two spellings meet.
	seam string
}

// quotings leave letters and digits alone, so most tokens gain no pattern from them.
var quotings = sync.OnceValue(func() []*quoting {
	const jsonPairs = "\" \\\" \\ \\\\"
	json := func(more string) *quoting {
		q := pairs(asJSON, jsonPairs+more)
		q.spelling['\n'], q.spelling['\r'], q.spelling['\t'] = `\n`, `\r`, `\t`
		return q
	}
	html := func(more string) *quoting { return pairs(asPlain, "& &amp; < &lt; > &gt;"+more) }
	return []*quoting{
		pairs(asPlain, `' '\''`),                             // set -x
		pairs(asPlain, `' '"'"'`),                            // Python's shlex
		{spelling: [256]string{'\'': `'"'"'`}, seam: `"''"`}, // dash's export -p
		pairs(asPlain, `' ''`),                               // YAML, SQL
		pairs(asPlain, `" ""`),                               // CSV
		backslashed("\"\\$`"),                                // bash's export -p
		backslashed(" !\"$&'()*,;<>?[\\]^`{|}"),              // bash's printf %q
		backslashed(" \"#$&'()*;<>?[\\]^`{|}~"),              // zsh's
		backslashed(`'\`),                                    // Python's repr
		json(""),
		json(` & \u0026 < \u003c > \u003e`), // Go
		json(` / \/`),                       // PHP
		html(""),
		html(` " &quot;`),
		html(` " &#34; ' &#39;`),   // Go, Jinja
		html(` " &quot; ' &#39;`),  // Ruby, lodash
		html(` " &quot; ' &#x27;`), // Python, React
		html(` " &quot; ' &#039;`), // PHP
		html(` " &quot; ' &apos;`), // XML
		percent("", "%20"),
		percent("", "+"),
		percent("/", "%20"),     // Python's quote
		percent("!'()*", "%20"), // encodeURIComponent
	}
})

// pairs reads a list of bytes, each followed by its spelling.
func pairs(e encoding, list string) *quoting {
	q := &quoting{encoding: e}
	for pair := range slices.Chunk(strings.Fields(list), 2) {
		q.spelling[pair[0][0]] = pair[1]
	}
	return q
}

func backslashed(special string) *quoting {
	q := &quoting{}
	for _, c := range special {
		q.spelling[c] = `\` + string(c)
	}
	return q
}

func percent(kept, space string) *quoting {
	const upper = "0123456789ABCDEF"
	q := &quoting{encoding: asPercent}
	for c := range 256 {
		if !unreserved(byte(c)) && strings.IndexByte(kept+"~", byte(c)) < 0 {
			q.spelling[c] = string([]byte{'%', upper[c>>4], upper[c&15]})
		}
	}
	q.spelling[' '] = space
	return q
}

// unreserved reports whether no quoting changes a byte.
func unreserved(c byte) bool { return letter(c) || c-'0' < 10 || c == '-' || c == '_' || c == '.' }

func (q *quoting) apply(value []byte) []byte {
	quoted := make([]byte, 0, len(value)+len(value)/4)
	for _, c := range value {
		if q.spelling[c] == "" {
			quoted = append(quoted, c)
		} else {
			quoted = append(quoted, q.spelling[c]...)
		}
	}
	if q.seam != "" {
		return bytes.ReplaceAll(quoted, []byte(q.seam), nil)
	}
	return quoted
}

// addQuoted adds a value under each quoting, under two of them, and in base64
// after one. The stream undoes one more layer of percent or JSON escapes.
func (p *patterns) addQuoted(value []byte, twice bool) {
	if len(value) > maxQuotedOnce || visible(value) < minLength || !slices.ContainsFunc(value, func(c byte) bool { return !unreserved(c) }) {
		return
	}
	seen := map[string]bool{string(value): true}
	quote := func(value []byte) (fresh [][]byte) {
		for _, q := range quotings() {
			if quoted := q.apply(value); !seen[string(quoted)] {
				seen[string(quoted)], fresh = true, append(fresh, quoted)
				// Quotes at the ends may run together with those around the value.
				p.add(q.encoding, bytes.Trim(quoted, `"'\`))
			}
		}
		return fresh
	}
	for _, once := range quote(value) {
		if twice && len(value) <= maxQuotedTwice {
			quote(once)
			p.addBase64Cores(once)
		}
	}
}
