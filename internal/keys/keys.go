// Package keys holds, on the host, the values that a unit's dummies stand for, and keeps them fresh.
package keys

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

const (
	// maxValue is more than servers take in a header.
	maxValue = 16 << 10
	// pause keeps a unit from having a command run at will, by provoking refusals.
	pause = 5 * time.Second
	// margin is how long before its stated end a value is replaced.
	margin = 30 * time.Second
)

// Host is where values come from.
type Host = program.Host

// Key is a value of the host's, and the dummy that a unit has in its place. It is safe for concurrent use.
type Key struct {
	name, dummy string
	from        policy.Source
	host        Host

	// turn guards the rest, which is a command's last answer. Unlike a mutex, it can be given up on.
	turn    chan struct{}
	value   string
	failure error
	expires time.Time
	// notBefore is the earliest time at which a refusal or a failure has the command run again.
	notBefore time.Time
}

// Dummy makes a word that only one unit knows. The prefix is for clients that check a key's shape.
func Dummy(prefix string) string { return prefix + credential.DummyMark + rand.Text() }

// New returns a key. It reads nothing yet.
func New(name, dummy string, from policy.Source, host Host) *Key {
	return &Key{name: name, dummy: dummy, from: from, host: host, turn: make(chan struct{}, 1)}
}

// Fixed returns a key whose value is known.
func Fixed(name, dummy, value string) *Key {
	return New(name, dummy, policy.Source{Env: name}, Host{LookupEnv: func(string) (string, bool) { return value, true }})
}

// Name stands for the value where that is redacted.
func (k *Key) Name() string { return k.name }

// Dummy is what the unit holds.
func (k *Key) Dummy() string { return k.dummy }

// Find returns the dummy, if text holds it.
func (k *Key) Find(text string) string {
	if strings.Contains(text, k.dummy) {
		return k.dummy
	}
	return ""
}

// Value returns the real value as it is now. An error never quotes one.
func (k *Key) Value(ctx context.Context) (string, error) {
	switch from := k.from; {
	case len(from.Command) > 0:
		return k.answer(ctx)
	case from.File != "":
		content, err := safefs.ReadFile(from.File, maxValue)
		if err != nil {
			return "", fmt.Errorf("cannot read its file: %w", err)
		}
		return clean(from.File, string(text.Decode(content)))
	default:
		value, set := k.host.LookupEnv(from.Env)
		if !set {
			return "", fmt.Errorf("%s is not set; export it first (sudo drops it without --preserve-env=%[1]s)", from.Env)
		}
		return clean(from.Env, value)
	}
}

func clean(source, value string) (string, error) {
	value = strings.TrimSpace(value)
	switch {
	case value == "":
		return "", errors.New(source + " is empty")
	case len(value) > maxValue:
		return "", fmt.Errorf("%s is longer than %d KiB; it must be the key alone", source, maxValue>>10)
	case !httpguts.ValidHeaderFieldValue(value):
		return "", errors.New(source + " holds a line break or control character; it must be the key alone")
	}
	return value, nil
}

// answer runs the command, unless its last answer still holds.
func (k *Key) answer(ctx context.Context) (string, error) {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if time.Now().Before(k.expires) {
		return k.value, k.failure
	}
	value, err := run(ctx, k.host, k.from.Command)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	k.value, k.failure, k.expires = value, err, expiry(value, k.from.Lifetime)
	if err != nil {
		k.expires = time.Now().Add(pause)
	}
	return value, err
}

// Rejected says that a server has refused a value, which may then have expired.
func (k *Key) Rejected(value string) {
	k.turn <- struct{}{}
	defer func() { <-k.turn }()
	if now := time.Now(); value == k.value && now.After(k.notBefore) {
		k.expires, k.notBefore = now, now.Add(pause)
	}
}
