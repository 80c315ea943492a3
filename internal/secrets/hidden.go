package secrets

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/credential"
	"agent-supervisor/supervisor/redact"
)

const maxDotenv = 1 << 20

// HiddenNames lists the variables whose values Gather would redact, of the .env files among hidden.
func HiddenNames(hidden []string) ([]string, error) {
	found, err := hiddenCredentials(hidden)
	var names []string
	for _, secret := range found {
		names = append(names, secret.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func hiddenCredentials(hidden []string) ([]redact.Secret, error) {
	var found []redact.Secret
	for _, path := range hidden {
		if !isDotenv(filepath.Base(path)) || credential.IsTemplate(path) {
			continue
		}
		text, err := readText(path, maxDotenv)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue // a unit has the caller's rights, so it could not have read it either
		}
		if err != nil {
			return nil, fmt.Errorf("cannot look for credentials in a hidden file: %w", err)
		}
		for _, a := range parseDotenv(text) {
			if value := credential.Of(a.key, a.value); value != "" {
				found = append(found, redact.Secret{Name: a.key, Value: value})
			}
		}
	}
	return found, nil
}
