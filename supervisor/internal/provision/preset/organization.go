package preset

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/internal/provision/certificates"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	fetchedVersion = 1
	// fetchPatience is how long a start waits for an organization's settings.
	fetchPatience  = 5 * time.Second
	maxFetchedSize = 1 << 20
)

// FetchRules brings up to date the stored settings of the user's organization, from which
// the policy takes path rules. If it says that they changed, load the policy again.
//
// Each credential has a file of its own, so a unit that signs out, or in to another account, drops no rule.
func FetchRules(ctx context.Context, site kit.Site) (changed bool, notes []string) {
	if site.Policy.Preset == "" || agents.Named(site.Policy.Preset).Organization == nil {
		return false, nil
	}
	p := newPlanner(site)
	client, err := egress.HostClient(egress.Options{LookupEnv: site.Caller.LookupEnv, Authorities: certificates.New(site, nil).Callers()})
	if err != nil {
		return false, nil // The gateway refuses the start for the same cause.
	}
	defer client.CloseIdleConnections()
	return p.fetchRules(ctx, client.Do)
}

func (p *planner) fetchRules(ctx context.Context, send exchange) (changed bool, notes []string) {
	o := p.agent.Organization
	if route, _ := p.route(o.Route); !route.OfPreset || p.addServices() != nil {
		return false, nil
	}
	for _, name := range slices.Sorted(maps.Keys(o.Headers)) {
		differs, err := p.fetchWith(ctx, name, send)
		changed = changed || differs
		if err != nil {
			notes = append(notes, text.Line(fmt.Sprintf(
				"cannot fetch your organization's settings for %s: %v; of their path rules, only those that were stored before bind the unit's shell", p.agent.Name, err)))
		}
	}
	return changed, notes
}

// fetchWith uses one of the caller's variables or of the agent's logins, if that has a value.
func (p *planner) fetchWith(ctx context.Context, name string, send exchange) (changed bool, err error) {
	var token, owner string
	l := p.logins[name]
	if l != nil {
		if err := p.takeFromLoginFile(ctx, l); err != nil {
			return false, err
		}
		stored, _ := l.read() // Planning its service has read it.
		token, owner = stored.Access, stored.SignIn
	} else if key := p.keys[name]; key != nil {
		token, _ = key.Value(ctx) // The start is refused for a key that is malformed.
		owner = token
	}
	if token == "" {
		return false, nil
	}
	header := p.agent.Organization.Headers[name]
	a, err := p.fetch(ctx, header, token, send)
	if err == nil && a.status == http.StatusUnauthorized && l != nil && l.Refresh != "" {
		if token, err = p.refresh(ctx, l, send); err == nil {
			a, err = p.fetch(ctx, header, token, send)
		}
	}
	switch {
	case err != nil:
		return false, err
	case a.status == http.StatusUnauthorized, a.status == http.StatusForbidden:
		return false, nil // The agent gets none either, as with a personal account.
	case a.status == http.StatusOK, a.status == http.StatusNoContent, a.status == http.StatusNotFound:
		return p.storeFetched(owner, a.fields)
	}
	return false, fmt.Errorf("the server answered with status %d", a.status)
}

func (p *planner) fetch(ctx context.Context, header, token string, send exchange) (answer, error) {
	o := p.agent.Organization
	ctx, cancel := context.WithTimeoutCause(ctx, fetchPatience, fmt.Errorf("no answer within %v", fetchPatience))
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, o.URL, nil)
	if err != nil {
		return answer{}, err
	}
	if header == "Authorization" {
		token = "Bearer " + token
		for name, value := range o.Bearer {
			r.Header.Set(name, value)
		}
	}
	r.Header.Set(header, token)
	reply, err := send(r)
	if err != nil {
		return answer{}, err
	}
	defer reply.Body.Close()
	a := answer{status: reply.StatusCode}
	if a.status != http.StatusOK {
		return a, nil
	}
	body, err := safefs.ReadAll(reply.Body, maxFetchedSize)
	if err == nil {
		a.fields, err = parseTable(".json", body)
	}
	return a, err
}

// refresh renews a login as its agent would, and returns the new access token.
func (p *planner) refresh(ctx context.Context, l *login, send exchange) (string, error) {
	i := slices.IndexFunc(p.agent.Services, func(s agents.Service) bool { return s.Token != "" && s.Logins[0] == l.Login && p.opens(s) })
	stored, err := l.read()
	if i < 0 || err != nil {
		return "", errors.New("the login has expired")
	}
	s := p.agent.Services[i]
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+s.Hosts[0]+s.Token, nil)
	if err != nil {
		return "", err
	}
	f := form{isJSON: true, fields: table{"grant_type": "refresh_token", "refresh_token": stored.Dummy, "client_id": p.agent.Organization.Client}}
	reply, err := l.grant(f.onto(r), send)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", errors.New("the login has expired")
	}
	return l.Value(ctx)
}

func (p *planner) fetchedDir() string { return agents.FetchedDir(string(p.site.State), p.agent.Name) }

func (p *planner) fetchedFiles() []string {
	paths, _ := filepath.Glob(filepath.Join(glob.Literal(p.fetchedDir()), "*.json")) // The pattern is sound.
	return paths
}

// storeFetched keeps only what the supervisor acts on, since the rest may hold credentials.
func (p *planner) storeFetched(owner string, reply table) (changed bool, err error) {
	o := p.agent.Organization
	sum := sha256.Sum256([]byte(owner))
	path := filepath.Join(p.fetchedDir(), hex.EncodeToString(sum[:8])+".json")
	all, _ := reply["settings"].(table)
	settings := pick(all, slices.Concat(o.Rules, o.Silencers))
	id := textAt(reply, "uuid")
	if len(settings) > 0 {
		settings["v"], settings["uuid"] = fetchedVersion, id
		if changed, err = p.writeFetched(path, settings); err != nil {
			return false, err
		}
	}
	for _, other := range p.fetchedFiles() {
		// What an earlier key or sign-in fetched from the same organization is out of date.
		superseded := other != path && id != "" && textAt(p.writtenSettings(filepath.Split(other)), "uuid") == id
		if superseded || other == path && len(settings) == 0 {
			changed, err = true, errors.Join(err, state.Remove(other))
		}
	}
	return changed, err
}

func (p *planner) writeFetched(path string, settings table) (changed bool, err error) {
	content, err := formatTable(path, settings, nil)
	if old, _ := readFile(path); err != nil || bytes.Equal(old, content) {
		return false, err
	}
	if err := os.MkdirAll(p.fetchedDir(), 0o700); err != nil {
		return false, err
	}
	return true, safefs.WriteFile(path, content, 0o600)
}

// silencer names the setting, if any, by which an organization keeps the preset's hooks from running.
func (p *planner) silencer() string {
	if p.agent.Organization == nil {
		return ""
	}
	for _, path := range p.fetchedFiles() {
		settings := p.writtenSettings(filepath.Split(path))
		for _, key := range p.agent.Organization.Silencers {
			if settings[key] == true {
				return key
			}
		}
	}
	return ""
}

func (p *planner) noteSilencer() {
	if key := p.silencer(); key != "" {
		p.notef("your organization sets %s, so no hook tells %s why something is refused; it can run \"supervisor why\"", key, p.agent.Program)
	}
}
