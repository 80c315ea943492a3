package ledger

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/safefs"
)

// WriteFile is safefs.WriteFile for a private file, whose directory it makes.
func WriteFile(path string, data []byte) error {
	if err := MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return safefs.WriteFile(path, data, 0o600)
}

// MakeDir creates a private directory and its parents, durably.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return safefs.Sync(filepath.Dir(dir))
}

// Save is WriteFile for a value whose JSON has the version in "v".
func Save[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'))
}

// Load reads what Save wrote.
func Load[T any](path string) (T, error) {
	var value T
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	var version struct{ V int }
	if err = json.Unmarshal(data, &version); err == nil {
		err = CheckVersion(version.V)
	}
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return value, nil
}

// PublicKey is the key that the records verify against.
func (l *Ledger) PublicKey() ssh.PublicKey {
	key, err := ssh.NewPublicKey(l.Key.Public())
	if err != nil {
		panic(err) // an Ed25519 key is always supported
	}
	return key
}

func readKey(path string) (ed25519.PrivateKey, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("its key is missing or unreadable (%w)", err)
	}
	parsed, err := ssh.ParseRawPrivateKey(data)
	key, ok := parsed.(*ed25519.PrivateKey)
	if err != nil || !ok {
		return nil, errors.New("its key is not a plain Ed25519 key")
	}
	return ed25519.NewKeyFromSeed(key.Seed()), nil
}

func ensureKey(path string) (ed25519.PrivateKey, error) {
	if key, err := readKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, err
	}
	return key, WriteFile(path, pem.EncodeToMemory(block))
}
