// Package receipt takes down an agent's identity-defining state, and compares
// two such states.
package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/identity/statement"
)

// The facets. Declaration is not made of files: it is the identity block itself.
const (
	Values       = "values"
	Goals        = "goals"
	Commitments  = "commitments"
	Policies     = "policies"
	Capabilities = "capabilities"
	Architecture = "architecture"
	Declaration  = "declaration"
)

// Facets lists the facets that are made of files.
var Facets = []string{Values, Goals, Commitments, Policies, Capabilities, Architecture}

// The modes are git's, so that a digest does not depend on a checkout's umask.
const (
	Regular    = "100644"
	Executable = "100755"
	Link       = "120000"
	Special    = "special"
)

// MaxText is the size up to which a file is read as statements. A larger or
// binary file is one statement: its digest.
const MaxText = 1 << 20

// State is what a receipt holds. Its JSON is what the state digest is taken
// of, so a new field must be omitted when empty.
type State struct {
	Settings Settings           `json:"settings"`
	Facets   map[string][]Entry `json:"facets,omitempty"`
}

// Settings is the identity block, with the workload's command and image.
type Settings struct {
	Agent     string              `json:"agent"`
	Patterns  map[string][]string `json:"patterns,omitempty"`
	Memory    []string            `json:"memory,omitempty"`
	Command   []string            `json:"command,omitempty"`
	Image     string              `json:"image,omitempty"`
	Halt      bool                `json:"halt,omitempty"`
	Ephemeral bool                `json:"ephemeral,omitempty"`
	Parties   []Party             `json:"parties,omitempty"`
}

// Party is someone who relies on the agent.
type Party struct {
	Name string `json:"name"`
	Key  string `json:"key"`
	// Notify is a digest, since receipts are exported and an address may hold a token.
	Notify string `json:"notify,omitempty"`
}

// Entry is one file of a facet.
type Entry struct {
	Path   string `json:"path"`
	Mode   string `json:"mode"`
	Target string `json:"target,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
}

// Snapshot is a state with the contents that a comparison needs.
type Snapshot struct {
	State
	// Contents holds the files of up to MaxText, by digest.
	Contents map[string][]byte
}

// Sum is the hex SHA-256 of data.
func Sum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// SumJSON is the Sum of plain data's JSON.
func SumJSON[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // only a type with channels, functions or cycles fails
	}
	return Sum(data)
}

// Digest is the state digest.
func (s State) Digest() string { return SumJSON(s) }

// PartyNames lists the parties in their order, which is by name.
func (s Settings) PartyNames() []string {
	names := make([]string, len(s.Parties))
	for i, party := range s.Parties {
		names[i] = party.Name
	}
	return names
}

// Unwatched says that nobody relies on the agent.
func (s Settings) Unwatched() bool { return len(s.Parties) == 0 && !s.Halt }

// Find returns the entry of a path, from any facet.
func (s State) Find(path string) (Entry, bool) {
	for _, entries := range s.Facets {
		if i, ok := search(entries, spell(path)); ok {
			return entries[i], true
		}
	}
	return Entry{}, false
}

// Clone returns a snapshot that Put can change without changing s.
func (s Snapshot) Clone() Snapshot {
	clone := Snapshot{State{s.Settings, map[string][]Entry{}}, map[string][]byte{}}
	maps.Copy(clone.Contents, s.Contents)
	for facet, entries := range s.Facets {
		clone.Facets[facet] = slices.Clone(entries)
	}
	return clone
}

// Put adds a file to a facet, or replaces it.
func (s Snapshot) Put(facet, path, mode string, content []byte) {
	entry := Entry{Path: spell(path), Mode: mode, SHA256: Sum(content)}
	if len(content) <= MaxText {
		s.Contents[entry.SHA256] = content
	}
	if i, ok := search(s.Facets[facet], entry.Path); ok {
		s.Facets[facet][i] = entry
	} else {
		s.Facets[facet] = slices.Insert(s.Facets[facet], i, entry)
	}
}

func (s Snapshot) text(e Entry) (string, bool) {
	content, ok := s.Contents[e.SHA256]
	if !ok {
		return "", false
	}
	return statement.Text(content)
}

func search(entries []Entry, path string) (int, bool) {
	return slices.BinarySearchFunc(entries, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
}

// spell quotes a name that JSON would garble, keeping different names apart.
func spell(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}
