package secrets

import (
	"fmt"
	"slices"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/redact"
)

// The redactor takes about 2 KiB of memory for each byte of a secret. Keys have
// room of their own, so that a directory full of them crowds out no password.
const (
	maxShort = 512
	room     = 64 << 10
)

// found holds the credentials that nobody declared.
type found struct {
	list []redact.Secret
	// seen also has the values that are not to be redacted.
	seen                map[string]bool
	shortUsed, longUsed int
	// compiled is how many of the list are in the set.
	compiled int
	full     bool
}

// take notes a file's credentials, unless they are known. What the unit wrote itself is no
// secret from it: a marker in its place would only confuse an agent about its own work.
func (b *Bundle) take(f *file, credentials []credential.Found) {
	own := f.role == named && b.unitWrote(f)
	for _, c := range credentials {
		if b.found.seen[c.Value] {
			continue
		}
		b.found.seen[c.Value] = true
		used := &b.found.shortUsed
		if len(c.Value) > maxShort {
			used = &b.found.longUsed
		}
		switch {
		case own:
		case *used+len(c.Value) <= room:
			*used += len(c.Value)
			b.found.list = append(b.found.list, redact.Secret{Name: c.Name, Value: c.Value})
		default:
			b.noteFull(f.path)
		}
	}
}

func (b *Bundle) noteFull(where string) {
	if !b.found.full {
		b.found.full = true
		b.warn(fmt.Sprintf("there are too many credentials to redact them all, starting with %s; hide those that the unit does not need, or name them as secrets", text.Line(where)))
	}
}

// compile makes a new set, if there is news. It fails only for the declared secrets.
func (b *Bundle) compile() error {
	if b.Set.Load() != nil && b.found.compiled == len(b.found.list) {
		return nil
	}
	for {
		set, err := redact.New(slices.Concat(b.declared, b.found.list)...)
		if err == nil {
			b.Set.Store(set)
			b.some.Store(len(b.declared)+len(b.found.list) > 0)
			b.found.compiled = len(b.found.list)
			return nil
		}
		if len(b.found.list) == b.found.compiled {
			return err
		}
		kept := (b.found.compiled + len(b.found.list)) / 2
		b.noteFull(b.found.list[kept].Name)
		b.found.list = b.found.list[:kept]
	}
}
