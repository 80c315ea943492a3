package outgoing

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"agent-supervisor/supervisor/redact"
)

// maxSightings and maxSightingBytes bound what is looked for on the remote. Any more counts as new.
const maxSightings, maxSightingBytes = 1000, 4 << 20

// sighting is the first appearance of a secret in one form. Names do not tell secrets apart, so it goes by the text.
type sighting struct {
	redact.Match
	text []byte
	at   *place
}

// secretsFound gathers the secrets in what would leave.
type secretsFound struct {
	set *redact.Set
	// list is in the order of finding.
	list  []sighting
	texts map[string]bool
	bytes int
	// excess is the first that found no room, and canary the first canary among those.
	excess *sighting
	canary string
}

func (f *secretsFound) in(content io.Reader, at *place) error {
	return f.set.Find(content, func(m redact.Match, text []byte) {
		switch {
		case f.texts[string(text)]:
		case len(f.list) < maxSightings && f.bytes+len(text) <= maxSightingBytes:
			if f.texts == nil {
				f.texts = map[string]bool{}
			}
			f.list, f.texts[string(text)] = append(f.list, sighting{m, slices.Clone(text), at}), true
			f.bytes += len(text)
		case f.excess == nil:
			f.excess = &sighting{Match: m, at: at}
		case m.Canary && f.canary == "":
			f.canary = m.Name
		}
	})
}

func (f *secretsFound) inName(name string, at *place) {
	_ = f.in(strings.NewReader(name), at) // It is in memory.
}

// excuse drops the sightings whose text is in some content, which it reads through window.
func (f *secretsFound) excuse(content io.Reader, window []byte) error {
	// A text may lie across two reads.
	overlap := len(window) / 2
	for kept := 0; ; kept = copy(window, window[overlap:]) {
		n, err := io.ReadFull(content, window[kept:])
		f.list = slices.DeleteFunc(f.list, func(s sighting) bool { return bytes.Contains(window[:kept+n], s.text) })
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// judgeSecrets treats canaries as it does secrets, in every step, so that the unit learns nothing from the result.
func (k *check) judgeSecrets() error {
	f := &k.secrets
	if len(f.list) > 0 {
		var paths []string
		longest := 32 << 10
		for _, s := range f.list {
			paths, longest = append(paths, s.at.path), max(longest, len(s.text))
		}
		window := make([]byte, 2*longest)
		k.searchPublic(paths, func(_ string, content io.Reader) (more bool, err error) {
			err = f.excuse(content, window)
			return len(f.list) > 0, err
		})
	}
	if f.excess != nil {
		f.list = append(f.list, *f.excess)
	}
	if len(f.list) == 0 {
		return nil
	}
	first := f.list[0]
	// The name of a file may hold a secret that was first seen elsewhere.
	if first.at.path != f.set.String(first.at.path) {
		first.at.what = "a file"
	}
	refusal := k.refusal(SecretRule, "a secret", first.at)
	refusal.Canary = f.canary
	if i := slices.IndexFunc(f.list, func(s sighting) bool { return s.Canary }); i >= 0 {
		refusal.Canary = f.list[i].Name
	}
	if refusal.Canary == "" {
		refusal.Secret = first.Name
	}
	return refusal
}
