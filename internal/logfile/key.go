package logfile

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// keyFile lies in the state directory, which no unit can reach.
const keyFile = "audit.key"

// PublicHalf returns the key that verifies what key signs.
func PublicHalf(key ed25519.PrivateKey) ed25519.PublicKey {
	return ed25519.PublicKey(key[ed25519.SeedSize:])
}

// Fingerprint names a key.
func Fingerprint(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:8])
}

// SigningKey returns the key of a state directory, which it creates if need be.
func SigningKey(dir state.Dir) (ed25519.PrivateKey, error) {
	path := dir.Path(keyFile)
	der, err := ReadPEM(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createKey(path); err != nil {
			return nil, fmt.Errorf("cannot create the audit key: %w", err)
		}
		der, err = ReadPEM(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the audit key: %w", err)
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(der)
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("the audit key %s is damaged; restore it, or move it away to start a new one", path)
	}
	return key, nil
}

// createKey replaces no key, so that racing runs all get the first one.
func createKey(path string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := safefs.WriteNew(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// ReadPEM returns a file's first block, or nothing if it has none.
func ReadPEM(path string) ([]byte, error) {
	content, err := readSmall(path)
	if block, _ := pem.Decode(content); block != nil {
		return block.Bytes, err
	}
	return nil, err
}
