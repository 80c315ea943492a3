package state

import (
	"bytes"
	"crypto/sha256"
	"os"

	"agent-supervisor/internal/safefs"
)

// Cached returns what compute made for this key before, or else calls it.
// There is one entry for each name, and a damaged one is a miss.
func (d Dir) Cached(name string, key []byte, compute func() ([]byte, error)) ([]byte, error) {
	seal := func(value []byte) []byte {
		keySum := sha256.Sum256(key)
		sum := sha256.Sum256(append(keySum[:], value...))
		return append(sum[:], value...)
	}
	path := d.Path("cache", name)
	if entry, _ := os.ReadFile(path); len(entry) > sha256.Size && bytes.Equal(entry, seal(entry[sha256.Size:])) {
		return entry[sha256.Size:], nil
	}
	value, err := compute()
	if err == nil && os.MkdirAll(d.Path("cache"), 0o700) == nil {
		_ = safefs.WriteCache(path, seal(value), 0o600) // The next run computes it again.
	}
	return value, err
}
