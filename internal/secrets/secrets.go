// Package secrets turns a policy's secrets and canaries into what a unit is
// given, and into the set that keeps them out of its output.
package secrets

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// maxFile is the redactor's limit on one secret.
const maxFile = 64 << 10

// Bundle is the secrets and canaries of one unit. It must never be stored.
type Bundle struct {
	Env      map[string]string // secrets and canaries for the unit's environment
	Files    []File            // canaries to plant
	Set      *redact.Set
	Warnings []string

	some    bool
	secrets []redact.Secret
	planted map[string]string // by a canary's name
}

// Empty says that there is nothing to redact.
func (b *Bundle) Empty() bool { return !b.some }

// File is a canary file, at the path where the unit sees it.
type File struct {
	Path    string
	Content []byte
}

// Gather reads the policy's secrets and makes fresh canaries. It also redacts,
// without giving them to the unit, the keys of model routes and the credentials
// in the .env files among hidden, which are absolute host paths.
func Gather(p *policy.Policy, hidden []string, lookupEnv func(string) (string, bool)) (*Bundle, error) {
	b := &Bundle{Env: map[string]string{}, planted: map[string]string{}}
	for _, secret := range p.Secrets {
		if err := b.addSecret(secret, lookupEnv); err != nil {
			return nil, err
		}
	}
	for _, canary := range p.Canaries {
		if err := b.addCanary(canary); err != nil {
			return nil, err
		}
	}
	for _, route := range p.Network.Routes {
		if key, _ := lookupEnv(route.KeyEnv); key != "" {
			b.secrets = append(b.secrets, redact.Secret{Name: route.KeyEnv, Value: key})
		}
	}
	found, err := hiddenCredentials(hidden)
	if err != nil {
		return nil, err
	}
	if b.Set, err = redact.New(append(b.secrets, found...)...); err != nil {
		return nil, err
	}
	b.some = len(b.secrets)+len(found) > 0
	b.Warnings, b.secrets = b.Set.Warnings(), nil
	return b, nil
}

func (b *Bundle) addSecret(source policy.Secret, lookupEnv func(string) (string, bool)) error {
	secret, err := Read(source, lookupEnv)
	if err != nil {
		return err
	}
	if source.Env != "" {
		if strings.Contains(secret.Value, "\x00") {
			return fmt.Errorf("secret %s has a zero byte, which no variable can hold: mount the file instead", source.Env)
		}
		b.Env[source.Env] = secret.Value
	}
	b.secrets = append(b.secrets, secret)
	return nil
}

// Read fetches one secret. As in a shell's $(cat FILE), a file's last line break is no part of it.
func Read(source policy.Secret, lookupEnv func(string) (string, bool)) (redact.Secret, error) {
	if source.File == "" {
		value, ok := lookupEnv(source.Env)
		if !ok {
			return redact.Secret{}, unsetError(source.Env)
		}
		return redact.Secret{Name: source.Env, Value: value}, nil
	}
	content, err := readText(source.File, maxFile)
	if err != nil {
		return redact.Secret{}, fmt.Errorf("cannot read a secret: %w", err)
	}
	name := cmp.Or(source.Env, filepath.Base(source.File))
	return redact.Secret{Name: name, Value: strings.TrimRight(content, "\r\n")}, nil
}

// unsetError does not quote a name that is likely a value, given as --secret $TOKEN.
func unsetError(name string) error {
	if !credential.IsVariableName(name) {
		return errors.New("a secret names a variable that is not set: give the variable's name, not its value, and export it")
	}
	return fmt.Errorf("secret %s is not set: export it first (sudo drops it without --preserve-env=%[1]s)", name)
}

// readText reads a file or a pipe of at most limit bytes.
func readText(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := safefs.ReadAll(text.WithoutBOM(file), limit)
	if errors.Is(err, safefs.TooLarge(limit)) {
		err = fmt.Errorf("%s is larger than %d KiB: keep only the credentials in it", path, limit>>10)
	}
	return string(content), err
}

// Event is the record of a match in one of the unit's streams.
func (b *Bundle) Event(m redact.Match, stream string) audit.Event {
	event := audit.Event{Source: audit.FromStream, Stream: stream, Encoding: m.Encoding}
	if m.Canary {
		event.Kind, event.Canary, event.Planted = audit.CanaryLeak, m.Name, b.planted[m.Name]
	} else {
		event.Kind, event.Secret = audit.SecretRedacted, m.Name
	}
	return event
}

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
