package ledger

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/crypto/ssh"
)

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
