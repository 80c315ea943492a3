package logfile

import (
	"crypto/ed25519"
	"encoding/json"
	"path/filepath"
	"time"

	"agent-supervisor/internal/safefs"
)

// Review says that someone has looked at a unit's log, as far as one record.
type Review struct {
	V      int       `json:"v"`
	Unit   string    `json:"unit"`
	Seq    uint64    `json:"seq"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Crashed says that the log was known to have been left open.
	Crashed bool `json:"crashed,omitempty"`
}

// Write signs the review, and puts it in place of any earlier one.
func (r Review) Write(path string, key ed25519.PrivateKey) error {
	object, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return safefs.WriteFile(path, append(Sign(key, ForReview, object), '\n'), 0o600)
}

// ReadReview returns the review at path, if key signed it.
func ReadReview(path string, key ed25519.PublicKey) (*Review, error) {
	return readSigned[Review](path, key, ForReview)
}

// EndorsementName is in the directory of a unit that ran on another machine.
const EndorsementName = "audit.endorsed"

const forEndorsement Purpose = "supervisor audit endorsement\n"

// endorsement names the key with which a unit's log was signed elsewhere.
type endorsement struct {
	V    int               `json:"v"`
	Unit string            `json:"unit"`
	Key  ed25519.PublicKey `json:"key"`
}

// Endorse has our key vouch for theirs, for the one unit whose log is in dir.
func Endorse(dir, unit string, theirs ed25519.PublicKey, ours ed25519.PrivateKey) error {
	object, err := json.Marshal(endorsement{Version, unit, theirs})
	if err != nil {
		return err
	}
	return safefs.WriteFile(filepath.Join(dir, EndorsementName), Sign(ours, forEndorsement, object), 0o600)
}

// KeyFor returns the key that verifies the log in dir: the one that ours has
// endorsed for this unit, or else ours. The unit is empty for a copy.
func KeyFor(dir, unit string, ours ed25519.PublicKey) ed25519.PublicKey {
	e, err := readSigned[endorsement](filepath.Join(dir, EndorsementName), ours, forEndorsement)
	// Most units have none.
	if err != nil || len(e.Key) != ed25519.PublicKeySize || unit != "" && unit != e.Unit {
		return ours
	}
	return e.Key
}
