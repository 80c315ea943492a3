// Package trust remembers which workload files the user has read and accepted,
// each by its path and its exact content.
package trust

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const version = 1

// Store is a directory with one record for each path and content, so that
// going back to a branch that was trusted asks nothing.
type Store struct{ dir string }

// In returns the store of a state directory.
func In(stateDir string) Store { return Store{filepath.Join(stateDir, "trust")} }

type record struct {
	V      int    `json:"v"`
	Path   string `json:"path"` // for people; the directory's name is what counts
	SHA256 string `json:"sha256"`
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (s Store) recordsOf(path string) string { return filepath.Join(s.dir, digest([]byte(path))) }

// Has says whether this content is trusted at this path.
func (s Store) Has(path string, content []byte) (bool, error) {
	name := filepath.Join(s.recordsOf(path), digest(content)+".json")
	data, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return false, fmt.Errorf("%s is damaged: %w; run \"supervisor trust\" again", name, err)
	}
	if err := state.CheckVersion(name, r.V, version); err != nil {
		return false, err
	}
	return r.SHA256 == digest(content), nil
}

// Add trusts this content at this path.
func (s Store) Add(path string, content []byte) error {
	data, err := json.Marshal(record{V: version, Path: path, SHA256: digest(content)})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.recordsOf(path), 0o700); err != nil {
		return err
	}
	return safefs.WriteFile(filepath.Join(s.recordsOf(path), digest(content)+".json"), append(data, '\n'), 0o600)
}

// Revoke forgets every content that was trusted at this path.
func (s Store) Revoke(path string) error { return os.RemoveAll(s.recordsOf(path)) }
