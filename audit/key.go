package audit

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/state"
)

// keyFile lies in the state directory, which no unit can reach.
const keyFile = "audit.key"

// PublicKey verifies the logs of one state directory.
type PublicKey ed25519.PublicKey

// Fingerprint names the key.
func (k PublicKey) Fingerprint() string {
	sum := sha256.Sum256(k)
	return hex.EncodeToString(sum[:8])
}

// PEM is the key as ReadPublicKey and OpenSSL read it.
func (k PublicKey) PEM() ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(ed25519.PublicKey(k))
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), err
}

// OwnKey returns the public half of a state directory's key, which it creates if need be.
func OwnKey(dir state.Dir) (PublicKey, error) {
	key, err := signingKey(dir)
	if err != nil {
		return nil, err
	}
	return publicHalf(key), nil
}

// ReadPublicKey reads a file made by "supervisor audit key".
func ReadPublicKey(path string) (PublicKey, error) {
	der, err := readPEM(path)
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

func publicHalf(key ed25519.PrivateKey) PublicKey { return PublicKey(key[ed25519.SeedSize:]) }

func signingKey(dir state.Dir) (ed25519.PrivateKey, error) {
	path := dir.Path(keyFile)
	der, err := readPEM(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createKey(path); err != nil {
			return nil, fmt.Errorf("cannot create the audit key: %w", err)
		}
		der, err = readPEM(path)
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

// createKey links the key into place, so that racing runs all get the first one.
func createKey(path string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), keyFile+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(pem.Encode(draft, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// readPEM returns a file's first block, or nothing if it has none.
func readPEM(path string) ([]byte, error) {
	content, err := readSmall(path)
	if block, _ := pem.Decode(content); block != nil {
		return block.Bytes, err
	}
	return nil, err
}
