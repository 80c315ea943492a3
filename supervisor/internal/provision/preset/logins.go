package preset

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// saved is where a login file lasts.
func (p *planner) saved(name string) string { return p.kept("login", filepath.Base(name)) }

// addLogins gives the unit the agent's login files.
func (p *planner) addLogins() {
	signedIn := p.hasKey() || len(p.keys) > 0 || slices.ContainsFunc(p.agent.KeyVariables(), p.isGiven)
	for _, l := range p.logins {
		signedIn = signedIn || !slices.Contains(p.agent.LoginFiles, l.File) && p.signedIn(l)
	}
	if p.agent.LoginFiles != nil {
		// Units that run side by side must see each other's sign-ins, so the files are linked to and not copied.
		p.mount(p.kept("login"), agents.LoginDir, true)
	}
	for _, name := range p.agent.LoginFiles {
		_, unit := p.place(name)
		if exists(p.saved(name)) || !exists(p.kept("login")) && exists(filepath.Join(p.old(), name)) {
			p.files[unit], signedIn = file{link: filepath.Join(agents.LoginDir, filepath.Base(name))}, true
		}
	}
	if p.agent.SignIn != "" && !signedIn && !slices.Contains(p.site.Policy.Command, "login") {
		p.notef("%s has no login of its own here yet, and does not use the host's; sign in once with: %s", p.site.Policy.Preset, p.agent.SignIn)
	}
}

// signedIn says whether a login has tokens, in the store or still in its file.
func (p *planner) signedIn(l *login) bool {
	stored, _ := l.read() // Planning its service reports that.
	return stored.Access != "" || l.holdsTokens(p.savedLogin(l))
}

// savedLogin reads the file that has a login, which any unit may have written. It is nil if nothing can be made of it.
func (p *planner) savedLogin(l *login) table {
	if !slices.Contains(p.agent.LoginFiles, l.File) {
		return nil
	}
	return p.writtenSettings(filepath.Split(p.saved(l.File)))
}

// holdsTokens says whether an agent's file has a real access token where a dummy belongs. Any other
// text stays there: a unit may have written it, and as a key it would be redacted from all later units.
func (l *login) holdsTokens(file table) bool {
	const shortest, longest = 16, 16 << 10
	access := textAt(file, l.Access)
	isWord := !strings.ContainsFunc(access, func(c rune) bool { return c <= ' ' || c > '~' })
	return len(access) >= shortest && len(access) <= longest && isWord && !isDummy(access)
}

// take stores the tokens of an agent's file, and then puts dummies in their place.
func (l *login) take(ctx context.Context, file table) error {
	return l.update(ctx, func(t *tokens) error {
		t.begin(textAt(file, l.Access), textAt(file, l.Refresh))
		for _, key := range []string{l.Access, l.Refresh, l.Identity} {
			if token := textAt(file, key); token != "" {
				set(file, strings.Split(key, "."), t.dummyFor(token))
			}
		}
		return nil
	})
}

// takeTokens moves to the store the real tokens that units would be given: those that an
// earlier version kept in the agent's files, and keys that were typed into the agent.
func (p *planner) takeTokens(ctx context.Context) error {
	for _, l := range p.logins {
		if err := p.takeFromLoginFile(ctx, l); err != nil {
			return err
		}
		if err := p.takeFromChoice(ctx, l); err != nil {
			return err
		}
		if stored, _ := l.read(); stored.isCurrent(textAt(p.savedLogin(l), l.Access)) {
			l.given = stored.SignIn
		}
	}
	return nil
}

func (p *planner) takeFromLoginFile(ctx context.Context, l *login) error {
	if !l.holdsTokens(p.savedLogin(l)) {
		return nil
	}
	// A unit that was slower must not store tokens that the quicker has since refreshed.
	lock, err := safefs.WaitLock(ctx, p.kept(), safefs.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Close()
	file := p.savedLogin(l)
	if !l.holdsTokens(file) {
		return nil
	}
	if err := l.take(ctx, file); err != nil {
		return err
	}
	content, err := formatTable(l.File, file, nil)
	if err != nil {
		return err
	}
	return replace(p.saved(l.File), content)
}

// takeFromChoice is for a key that the agent saves among its settings.
func (p *planner) takeFromChoice(ctx context.Context, l *login) error {
	settings := p.given[l.File]
	if !l.holdsTokens(settings) {
		return nil
	}
	key := textAt(settings, l.Access)
	if err := l.take(ctx, settings); err != nil {
		return err
	}
	dummy := textAt(settings, l.Access)
	_, unit := p.place(l.File)
	p.files[unit] = file{content: bytes.ReplaceAll(p.files[unit].content, []byte(key), []byte(dummy)), mode: 0o600}
	return p.saveChoices([]choice{{File: l.File, Key: strings.Split(l.Access, "."), Value: dummy}}, nil, nil)
}

// saveNewLogins does not wait for the end of a unit that has signed in, since the supervisor may be killed first.
func (p *planner) saveNewLogins() {
	for _, l := range p.logins {
		if !l.isNew.Load() || !slices.Contains(p.agent.LoginFiles, l.File) {
			continue
		}
		// The agent may be writing it just now. The next request tries again, and the unit's end reports a failure.
		if content, ok := p.ownLoginFile(l.File); ok && json.Valid(content) {
			_ = replace(p.saved(l.File), content)
		}
	}
}

// ownLoginFile reads a file that the agent has made, or has put in place of the link.
func (p *planner) ownLoginFile(name string) ([]byte, bool) {
	_, unit := p.place(name)
	content, err := readWritten(p.scratch("/"), unit[1:]) // The link leads out of that directory, and is not followed.
	return content, err == nil
}

// keepLogins follows an agent that made a login, replaced the link to one, or signed out.
func (p *planner) keepLogins() error {
	for _, name := range p.agent.LoginFiles {
		_, unit := p.place(name)
		_, err := os.Lstat(p.scratch(unit))
		if content, ok := p.ownLoginFile(name); ok {
			err = replace(p.saved(name), content)
		} else if absent(err) && p.files[unit].link != "" {
			err = state.Remove(p.saved(name))
		} else {
			continue
		}
		if err != nil {
			return err
		}
	}
	for _, l := range p.logins {
		if err := p.takeFromLoginFile(context.Background(), l); err != nil {
			return err
		}
		if err := p.forgetIfGone(l); err != nil {
			return err
		}
	}
	return nil
}

// forgetIfGone deletes the tokens of a login that the agent has removed from its file. A file
// that cannot be read may be one that another unit is writing.
func (p *planner) forgetIfGone(l *login) error {
	file := p.savedLogin(l)
	content, _ := readWritten(filepath.Split(p.saved(l.File)))
	gone := !exists(p.saved(l.File)) || json.Valid(content) && textAt(file, l.Access) == ""
	if l.given == "" || !gone {
		return nil
	}
	return l.update(context.Background(), func(t *tokens) error {
		if t.SignIn == l.given {
			t.Access, t.Refresh = "", ""
		}
		return nil
	})
}
