package audit

import (
	"crypto/ed25519"
	"crypto/x509"
	"fmt"

	"agent-supervisor/internal/logfile"
)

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
