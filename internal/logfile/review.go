package logfile

import (
	"crypto/ed25519"
	"encoding/json"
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
