package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/preset"
	"agent-supervisor/supervisor/internal/provision/toolsettings"
	"agent-supervisor/supervisor/redact"
)

const profileVersion = 1

// Profile is what a run takes from its user's machine, for a unit on another: the settings
// of the preset's agent and of their tools, and the credentials that it would find and redact.
type Profile struct {
	// Data is for Options.Profile there. It is nil if there is nothing to take, and has the Secrets, so keep it off disks.
	Data    []byte
	Secrets []redact.Secret
	// Contents names its parts for the user, and Guarded says that a guard hook is among them.
	Contents []string
	Guarded  bool
	// Needed are the workspace's files that steer or guard the agent, by their names there. Git may ignore them.
	Needed []string
	// Notes say what is left out.
	Notes []string
}

// TakeProfile reads what a run with these guards would. It refuses a guard hook
// that cannot run on the other machine, where the workspace has the given path.
func TakeProfile(ctx context.Context, p *policy.Policy, c policy.Caller, guards *mounts.Plan, workspace string) (Profile, error) {
	site := kit.Site{Policy: p, Caller: c, State: state.Dir(c.StateDir)}
	move := site.MoveTo(workspace)
	agent, err := preset.Export(site, move)
	if err != nil {
		return Profile{}, err
	}
	profile := Profile{Guarded: agent.Guarded, Needed: agent.Needed, Notes: agent.Notes}
	tools, notice := toolsettings.Export(site, move)
	if notice != "" {
		profile.Notes = append(profile.Notes, notice)
	}
	for _, hooks := range settings.Plan(p, c, c.StateDir).Mounts {
		profile.Notes = append(profile.Notes, text.Line("the unit does not get your git hooks in "+site.Short(hooks.Source)))
	}
	profile.Secrets, err = findSecrets(ctx, site, guards, func(warning string) { profile.Notes = append(profile.Notes, "warning: "+warning) })
	if err != nil {
		return Profile{}, err
	}
	data := kit.Profile{V: profileVersion, Agent: agent.Profile, Tools: tools}
	for _, secret := range profile.Secrets {
		data.Secrets = append(data.Secrets, kit.Secret{Name: secret.Name, Value: []byte(secret.Value)})
	}
	if agent.Own {
		profile.Contents = append(profile.Contents, "your settings for "+p.Preset)
	}
	for _, path := range slices.Sorted(maps.Keys(tools.Files)) {
		profile.Contents = append(profile.Contents, "~"+strings.TrimPrefix(path, policy.UnitHome))
	}
	profile.Contents = append(profile.Contents, slices.Sorted(maps.Keys(tools.Env))...)
	if len(data.Secrets) > 0 {
		profile.Contents = append(profile.Contents, text.Count(len(data.Secrets), "value")+" to redact")
	}
	if len(profile.Contents) > 0 {
		profile.Data, err = json.Marshal(data)
	}
	return profile, err
}

func findSecrets(ctx context.Context, site kit.Site, guards *mounts.Plan, warn func(string)) (_ []redact.Secret, err error) {
	places := secrets.Places{Hidden: guards.Hidden(), Named: guards.Credentials(), Repos: guards.Repos()}
	places.User = gitdir.User{Home: site.Caller.Home, LookupEnv: site.Caller.LookupEnv}
	found, err := secrets.Find(site.Policy, places, warn)
	if err != nil {
		return nil, err
	}
	if len(site.Policy.Hide) == 0 {
		return found.Found(), nil
	}
	scratch, err := os.MkdirTemp(site.Caller.StateDir, "history")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, state.Remove(scratch)) }()
	// The other machine gives the notice, if it is sent that history.
	found.SearchHistory(ctx, history.NewSite(site.Policy, site.Caller, state.Unit{Dir: scratch}), hidingOf(site.Policy, guards))
	return found.Found(), nil
}

// parseProfile refuses what it does not know, since that may be a restriction. Its errors quote nothing.
func parseProfile(data []byte) (profile kit.Profile, err error) {
	if data == nil {
		return profile, nil
	}
	if json.Unmarshal(data, &profile) != nil {
		return profile, errors.New("the profile that was sent is damaged")
	}
	if profile.V != profileVersion {
		return profile, fmt.Errorf("the profile that was sent has version %d; upgrade the supervisor that runs the unit", profile.V)
	}
	return profile, nil
}
