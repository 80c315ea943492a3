// Package audit reads and verifies the signed logs of what units did.
//
// A Store lists its units, a Query reads their events, and a Verifier says
// whether a log is whole and unchanged. Only the supervisor writes a log.
package audit

import (
	"crypto/ed25519"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"time"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// unitFile makes a unit's directory show in listings.
const unitFile = "unit.json"

// Store is the path of a state directory, where the supervisor keeps its units.
type Store string

// DefaultStore returns the store that the supervisor command would use.
func DefaultStore() (Store, error) {
	dir, err := state.Open()
	return Store(dir), err
}

// Units lists the units, oldest first. If some cannot be read, it returns the
// others along with the error.
func (s Store) Units() ([]Unit, error) {
	listed, err := state.Dir(s).Units()
	units := make([]Unit, len(listed))
	for i, u := range listed {
		units[i] = unitOf(u)
	}
	return units, err
}

// Find returns the unit with this ID or name. After reruns a name means the latest unit, and Units lists
// the others. A name is an error if that unit ran at the same time as another that has it.
func (s Store) Find(idOrName string) (Unit, error) {
	u, err := state.Dir(s).Find(idOrName)
	return unitOf(u), err
}

// Key returns the key that verifies the store's logs, which it creates if need be.
func (s Store) Key() (PublicKey, error) {
	key, err := logfile.SigningKey(state.Dir(s))
	if err != nil {
		return nil, err
	}
	return PublicKey(logfile.PublicHalf(key)), nil
}

func (s Store) unitsDir() string { return state.Dir(s).Path("units") }

// Unit is one run. For a copy of a unit's directory, Dir alone is enough.
// None of this is signed; the unit.start event is.
type Unit struct {
	ID        string
	Name      string
	Labels    map[string]string
	Workspace string
	Started   time.Time
	// Dir holds the unit's log and output.
	Dir string
}

func unitOf(u state.Unit) Unit {
	return Unit{ID: u.ID, Name: u.Name, Labels: u.Labels, Workspace: u.Workspace, Started: u.Started, Dir: u.Dir}
}

// Running says whether the unit's supervisor is alive.
func (u Unit) Running() bool { return state.Unit{Dir: u.Dir}.Running() }

func (u Unit) path(name string) string { return filepath.Join(u.Dir, name) }

// PublicKey verifies the logs of one state directory.
type PublicKey ed25519.PublicKey

// Fingerprint names the key.
func (k PublicKey) Fingerprint() string { return logfile.Fingerprint(ed25519.PublicKey(k)) }

func (k PublicKey) signed(record []byte) bool {
	return logfile.Signed(ed25519.PublicKey(k), logfile.ForRecord, record)
}

// ReadPublicKey reads a file made by "supervisor audit key".
func ReadPublicKey(path string) (PublicKey, error) {
	der, err := logfile.ReadPEM(path)
	if err != nil {
		return nil, err
	}
	parsed, _ := x509.ParsePKIXPublicKey(der)
	key, ok := parsed.(ed25519.PublicKey)
	if !ok {
		return nil, fmt.Errorf("%s is not an Ed25519 public key; save the output of \"supervisor audit key\" from the machine that ran the unit", path)
	}
	return PublicKey(key), nil
}
