// Package redact replaces secrets in a stream with [REDACTED:name], even when
// they are encoded, wrapped, coloured, cut or split across writes. All other bytes
// pass unchanged.
//
// It knows base64, base32, hex and hex dumps, percent and JSON escapes, UTF-16
// and reversal. It cannot see through compression, encryption or a transform
// made up for the purpose.
package redact

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	// minLength is the fewest visible bytes that can be told from ordinary text.
	minLength = 6
	maxSecret = 64 << 10
	// A canary costs more than a secret, since each fragment is a pattern.
	maxCanary = 4 << 10
	// maxPatternBytes keeps the automaton within a few hundred megabytes.
	maxPatternBytes = 16 << 20
)

// Secret is a value to keep out of a stream.
type Secret struct {
	// Name stands in the replacement, and in each Match.
	Name string
	// Value is at most 64 KiB long, or 4 KiB for a canary.
	Value string
	// Canary marks a random value, of which any 16 bytes in a row are a match.
	Canary bool
}

// Match is one appearance of a secret.
type Match struct {
	Name string
	// Encoding is plain, base64, base32, hex, percent, json, reversed or utf-16.
	Encoding string
	Canary   bool
}

// Set is a compiled list of secrets. It is immutable, and safe for concurrent use.
type Set struct {
	entries  []entry
	warnings []string
	machine  *automaton // nil if there is nothing to redact
	filter   filter
	reach    int64 // the most bytes that one replacement reaches back
	shortest int   // as shortestASCII says
	streams  sync.Pool
}

// entry is what a Set remembers of a secret.
type entry struct {
	name, marker string
	canary       bool
	// wait is 0, unless a longer secret begins with this one and should name the
	// replacement if it follows. Of two that wait, the longer has the lower number.
	wait int32
}

// New compiles secrets. One that is too short to redact gets a warning; one
// that is too long is an error. Neither quotes a value.
func New(secrets ...Secret) (*Set, error) {
	s := &Set{}
	var forms patterns
	secrets = ranked(secrets)
	values := make([]string, len(secrets))
	for i, secret := range secrets {
		values[i] = secret.Value
	}
	slices.Sort(values)
	values = slices.Compact(values)
	for _, secret := range secrets {
		if err := checkSize(secret); err != nil {
			return nil, err
		}
		if visible([]byte(secret.Value)) < minLength {
			s.warnings = append(s.warnings, fmt.Sprintf(
				"secret %q is too short to redact: use a value of at least %d characters", secret.Name, minLength))
			continue
		}
		forms.addSecret(int32(len(s.entries)), secret)
		if forms.size > maxPatternBytes {
			return nil, fmt.Errorf("the secrets are too large together, at %q: give fewer or shorter ones", secret.Name)
		}
		e := entry{name: secret.Name, marker: marker(secret.Name), canary: secret.Canary}
		if !secret.Canary && beginsAnother(values, secret.Value) {
			e.wait = int32(len(s.entries) + 1)
		}
		s.entries = append(s.entries, e)
	}
	if len(s.entries) > 0 {
		s.machine, s.filter = newAutomaton(&forms, s.entries), newFilter(forms.list)
		s.shortest = shortestASCII(forms.list)
		s.reach = baseReach + reachPerSymbol*int64(forms.longest)
	}
	return s, nil
}

func beginsAnother(sorted []string, value string) bool {
	i, _ := slices.BinarySearch(sorted, value)
	return i+1 < len(sorted) && strings.HasPrefix(sorted[i+1], value)
}

// ranked puts canaries first, then long values. A pattern that two share is the first one's.
func ranked(secrets []Secret) []Secret {
	weight := func(s Secret) int {
		if s.Canary {
			return len(s.Value) + maxSecret
		}
		return len(s.Value)
	}
	return slices.SortedStableFunc(slices.Values(secrets), func(a, b Secret) int { return cmp.Compare(weight(b), weight(a)) })
}

func checkSize(secret Secret) error {
	kind, limit := "secret", maxSecret
	if secret.Canary {
		kind, limit = "canary", maxCanary
	}
	if len(secret.Value) > limit {
		return fmt.Errorf("%s %q is longer than %d KiB: give only the credential itself", kind, secret.Name, limit>>10)
	}
	return nil
}

// marker is the replacement text, which is harmless in a JSON string and on a terminal.
func marker(name string) string {
	return "[REDACTED:" + strings.Map(func(r rune) rune {
		if r == '"' || r == '\\' || !unicode.IsPrint(r) {
			return '_'
		}
		return r
	}, name) + "]"
}

// Warnings names the secrets that are too short to be redacted.
func (s *Set) Warnings() []string { return slices.Clone(s.warnings) }

// String redacts a whole text. It allocates only if the text holds a secret.
func (s *Set) String(text string) string {
	if s.machine == nil || len(text) < minLength {
		return text
	}
	st, ok := s.streams.Get().(*stream)
	if !ok {
		st = newStream(s, nil)
	}
	for rest := text; rest != ""; {
		n := min(len(rest), blockSize)
		st.window = append(st.window, rest[:n]...)
		st.advance()
		rest = rest[n:]
	}
	st.finish()
	if string(st.out) != text {
		text = string(st.out)
	}
	if cap(st.out) <= flushSize {
		st.reset()
		s.streams.Put(st)
	}
	return text
}
