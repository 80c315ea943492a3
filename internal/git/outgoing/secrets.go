package outgoing

import (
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
	text string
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
			f.list, f.texts[string(text)] = append(f.list, sighting{m, string(text), at}), true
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

// judgeSecrets treats canaries as it does secrets, in every step, so that the unit learns nothing from the result.
func (k *check) judgeSecrets() error {
	f := &k.secrets
	if len(f.list) > 0 {
		var paths []string
		for _, s := range f.list {
			paths = append(paths, s.at.path)
		}
		err := k.searchPublic(paths, func(_, content string) bool {
			f.list = slices.DeleteFunc(f.list, func(s sighting) bool { return strings.Contains(content, s.text) })
			return len(f.list) > 0
		})
		if err != nil {
			return err
		}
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
