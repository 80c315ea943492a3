package preset

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	tokensVersion = 1
	// grantPatience bounds an exchange of tokens, and the wait for another unit's.
	grantPatience = 30 * time.Second
)

// tokens is the stored form of a login.
type tokens struct {
	V int `json:"v"`
	// Dummy is in every dummy of the login. It outlasts a sign-in, so that units which are running go on.
	Dummy string `json:"dummy"`
	// SignIn tells one sign-in from the next.
	SignIn  string `json:"sign_in"`
	Access  string `json:"access,omitempty"`
	Refresh string `json:"refresh,omitempty"`
}

// begin starts a new sign-in.
func (t *tokens) begin(access, refresh string) {
	if t.Dummy == "" {
		t.Dummy = keys.Dummy("")
	}
	t.SignIn, t.Access, t.Refresh = rand.Text(), access, refresh
}

// login is an egress.Key whose tokens all units of a preset share. Each use reads the
// file, since another unit may have refreshed them.
type login struct {
	agents.Login
	dir string
	// isNew says that this unit has signed in, and mayMint that it has made no API key since.
	isNew, mayMint atomic.Bool
	// given is the sign-in that the unit's file had at the start.
	given string
}

func (l *login) path() string { return filepath.Join(l.dir, l.Login.Name+".json") }

func (l *login) read() (t tokens, err error) {
	content, err := readFile(l.path())
	if absent(err) {
		return tokens{V: tokensVersion}, nil
	} else if err != nil {
		return t, err
	}
	if json.Unmarshal(content, &t) != nil {
		return tokens{}, fmt.Errorf("%s is damaged", l.path())
	}
	return t, state.CheckVersion(l.path(), t.V, tokensVersion)
}

// update lets one unit at a time change the tokens, because a refresh token works only once.
func (l *login) update(ctx context.Context, change func(*tokens) error) error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, grantPatience, fmt.Errorf("another unit has been renewing the login for %v", grantPatience))
	defer cancel()
	lock, err := safefs.WaitLock(ctx, l.dir, safefs.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Close()
	before, err := l.read()
	if err != nil {
		return err
	}
	after := before
	if err := change(&after); err != nil || after == before {
		return err
	}
	content, err := json.Marshal(after)
	if err != nil {
		return err
	}
	return safefs.WriteFile(l.path(), append(content, '\n'), 0o600)
}

func (l *login) Name() string { return l.Login.Name + "-login" }

func (l *login) Find(text string) string {
	if !isDummy(text) {
		return ""
	}
	stored, _ := l.read() // Then the request is refused.
	return stored.find(text)
}

func (l *login) Value(context.Context) (string, error) {
	stored, err := l.read()
	return stored.Access, err
}

// Rejected leaves it to the agent to refresh its login.
func (l *login) Rejected(string) {}
