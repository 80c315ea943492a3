// Package secrets turns a policy's secrets and canaries into what a unit is
// given, finds the credentials that lie about on the host, and keeps the set that takes them all out of its output.
package secrets

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// maxFile is the redactor's limit on one secret.
const maxFile = 64 << 10

// Bundle is the secrets and canaries of one unit. It must never be stored. It is safe for concurrent use.
type Bundle struct {
	Env   map[string]string // secrets and canaries for the unit's environment
	Files []File            // canaries to plant
	Set   Set

	workspace string
	user      gitdir.User
	warn      func(string)
	declared  []redact.Secret
	planted   map[string]string // by a canary's name
	some      atomic.Bool

	// mu guards the rest.
	mu    sync.Mutex
	found found
	// known has the path of each file that was considered.
	known    map[string]bool
	textRead int64
	watched  watched
	versions []Version
}

// Empty says that there is nothing to redact, so far.
func (b *Bundle) Empty() bool { return !b.some.Load() }

// Set holds the secrets that are known by now.
type Set struct{ atomic.Pointer[redact.Set] }

// String redacts a whole text.
func (s *Set) String(text string) string { return s.Load().String(text) }

// File is a canary file, at the path where the unit sees it.
type File struct {
	Path    string
	Content []byte
}

// Gather reads the policy's secrets and makes fresh canaries. It also redacts, without giving them to the
// unit, the keys of model routes and the credentials in places and mounts. Warn may be called at any time.
func Gather(p *policy.Policy, places Places, warn func(string)) (*Bundle, error) {
	b := newBundle(p, places, warn)
	lookupEnv := places.User.LookupEnv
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
			b.declared = append(b.declared, redact.Secret{Name: route.KeyEnv, Value: key})
		}
	}
	for _, secret := range b.declared {
		b.found.seen[secret.Value] = true
	}
	b.take(&file{path: "those that were sent", role: other}, places.Sent)
	if err := b.search(places.files(p.Mounts)); err != nil {
		return nil, err
	}
	if err := b.compile(); err != nil {
		return nil, err
	}
	for _, warning := range b.Set.Load().Warnings() {
		warn(warning)
	}
	return b, nil
}

// Learn has a value redacted from now on that the unit is never given, such as a key that was just refreshed.
func (b *Bundle) Learn(name, value string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.ContainsFunc(b.declared, func(s redact.Secret) bool { return s.Value == value }) {
		return nil
	}
	before := b.declared
	b.declared = append(withoutOldest(before, name), redact.Secret{Name: name, Value: value})
	b.found.seen[value] = true
	set, err := redact.New(slices.Concat(b.declared, b.found.list[:b.found.compiled])...)
	if err != nil {
		b.declared = before
		return err
	}
	b.Set.Store(set)
	b.some.Store(true)
	return nil
}

// maxRenewals bounds the values of one key that are redacted. Older ones have long expired.
const maxRenewals = 8

func withoutOldest(all []redact.Secret, name string) []redact.Secret {
	var versions []int
	for i, secret := range all {
		if secret.Name == name {
			versions = append(versions, i)
		}
	}
	all = slices.Clone(all)
	if len(versions) < maxRenewals {
		return all
	}
	// The first may be a declared secret of the same name.
	return slices.Delete(all, versions[1], versions[1]+1)
}

// Find is Gather for the credentials in places and mounts alone.
func Find(p *policy.Policy, places Places, warn func(string)) (*Bundle, error) {
	b := newBundle(p, places, warn)
	return b, b.search(places.files(p.Mounts))
}

// Found lists the credentials that nobody declared.
func (b *Bundle) Found() []redact.Secret {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.found.list)
}

// Names lists the names of those that Find finds.
func Names(p *policy.Policy, places Places) (names []string, err error) {
	b, err := Find(p, places, func(string) {})
	for _, secret := range b.Found() {
		names = append(names, secret.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func newBundle(p *policy.Policy, places Places, warn func(string)) *Bundle {
	return &Bundle{
		Env: map[string]string{}, workspace: p.Workspace, user: places.User, warn: warn, planted: map[string]string{},
		found: found{seen: map[string]bool{}}, known: map[string]bool{},
		watched: watched{dirs: map[string]stamp{p.Workspace: {}}, nextWalk: time.Now().Add(walkShare * places.WalkTime), writes: map[string]time.Time{}},
	}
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
	b.declared = append(b.declared, secret)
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
