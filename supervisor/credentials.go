package supervisor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/readymade"
	"agent-supervisor/supervisor/internal/provision/toolsettings"
)

// planCredentials also has the downloads, which the gateway serves in the same way.
func planCredentials(site kit.Site) (all kit.Kit, err error) {
	all.APIs = egress.Downloads(site.Policy.Network.Downloads)
	for _, c := range site.Policy.Credentials {
		k, err := planCredential(site, c)
		if err != nil {
			return all, err
		}
		all.Add(k)
	}
	return all, nil
}

func planCredential(site kit.Site, c policy.Credential) (kit.Kit, error) {
	if c.ReadyMade() {
		k, err := readymade.Plan(site, c)
		if err != nil {
			return k, fmt.Errorf("credential %s: %w", c.Name, err)
		}
		return k, checkSites(site.Policy.Managed, c, k.APIs)
	}
	key := site.Key(c.Env, keys.Dummy(""), c.From)
	api := egress.API{Name: c.Name, Sites: egress.SitesOf(c.Hosts...), Keys: []egress.Key{key}, Judge: egress.Only(c.Allow...), Origin: c.Origin}
	return kit.Kit{Env: map[string]string{c.Env: key.Dummy()}, APIs: []egress.API{api}}, nil
}

// planTrust has the unit trust its gateway, for the APIs that it is to have.
func (p *plan) planTrust(apis []egress.API, shown []policy.Mount) kit.Kit {
	switch {
	case slices.ContainsFunc(apis, func(api egress.API) bool { return !api.Model && !api.Origin.Implicit() }):
		p.trust.ForAll(shown)
	case slices.ContainsFunc(apis, func(api egress.API) bool { return len(api.Sites) > 0 }):
		p.trust.ForAgents(shown)
	}
	return p.trust.Kit()
}

// grantCredential gives one to a running unit. Its programs cannot be given variables, so the
// files that tools read are mounted, and the rest is told to a unit that asks.
func (s *session) grantCredential(ctx context.Context, c policy.Credential, caller policy.Caller) (notes []string, err error) {
	if s.network.gateway.HasCredential(c.Name) {
		return nil, nil
	}
	site := s.plan.Site
	site.Caller.LookupEnv, site.Policy = caller.LookupEnv, s.policy()
	k, err := planCredential(site, c)
	if err != nil {
		return nil, err
	}
	if err := s.serveAPIs(ctx, k.APIs); err != nil {
		return nil, err
	}
	files, err := s.storeFiles(c.Name, toolsettings.Beneath(site, k.Files))
	if err == nil {
		err = s.mountAll(ctx, &files)
	}
	s.addVariables(k.Env)
	if len(k.Files) == 0 {
		k.Notes = append(k.Notes, fmt.Sprintf("programs that are running cannot be given %s; the unit gets it by running: supervisor request --credential %s", c.Env, c.Name))
	}
	return k.Notes, err
}

// serveAPIs adds them to a running unit's gateway, and has the unit's new programs trust that.
func (s *session) serveAPIs(ctx context.Context, apis []egress.API) error {
	return s.network.gateway.Serve(ctx, apis, func(authority []byte) error {
		s.trusting.Add(s.plan.planTrust(apis, slices.Concat(s.plan.kit.Mounts, s.mounts())))
		if err := s.plan.trust.Add(authority); err != nil {
			return err
		}
		if err := s.mountAll(ctx, &s.trusting.Mounts); err != nil {
			return err
		}
		s.addVariables(s.trusting.Env)
		return nil
	})
}

// mountAll takes each mount off the list once it is made, so that another try goes on from there.
func (s *session) mountAll(ctx context.Context, mounts *[]policy.Mount) error {
	for ; len(*mounts) > 0; *mounts = (*mounts)[1:] {
		if err := s.box.Mount(ctx, (*mounts)[0]); err != nil {
			return err
		}
	}
	return nil
}

// storeFiles writes a kit's files where they can be mounted from.
func (s *session) storeFiles(name string, files map[string][]byte) (mounts []policy.Mount, err error) {
	dir := s.plan.Unit.Path(state.ScratchDir, "credentials", name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for i, target := range slices.Sorted(maps.Keys(files)) {
		source := filepath.Join(dir, fmt.Sprint(i))
		if err := os.WriteFile(source, files[target], 0o600); err != nil {
			return nil, err
		}
		mounts = append(mounts, policy.Mount{Source: source, Target: target, Origin: policy.Origin{Source: policy.BuiltInSource}})
	}
	return mounts, nil
}

// policy is the unit's, with the mounts that were allowed since.
func (s *session) policy() *policy.Policy {
	p := *s.plan.Policy
	p.Mounts = s.mounts()[1:]
	// A pinned state can no more change than a declared one.
	p.Identity.Declared = p.Identity.Declared || s.unit.options.ExpectIdentity != ""
	return &p
}

// addVariables is for the commands that exec runs from now on.
func (s *session) addVariables(variables map[string]string) {
	all := map[string]string{}
	if before := s.variables.Load(); before != nil {
		maps.Copy(all, *before)
	}
	maps.Copy(all, variables)
	s.variables.Store(&all)
}

// laterVariables lists, as NAME=VALUE, those that came with a grant.
func (s *session) laterVariables() (list []string) {
	if variables := s.variables.Load(); variables != nil {
		for _, name := range slices.Sorted(maps.Keys(*variables)) {
			list = append(list, name+"="+(*variables)[name])
		}
	}
	return list
}

// execEnvironment is the command's own, with those in place of any of the same name.
func (s *session) execEnvironment() []string {
	later := s.laterVariables()
	return append(slices.DeleteFunc(slices.Clone(s.env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.ContainsFunc(later, func(other string) bool { return strings.HasPrefix(other, name+"=") })
	}), later...)
}

// exports tells a unit how its shell gets those.
func (s *session) exports() string {
	later := s.laterVariables()
	if len(later) == 0 {
		return ""
	}
	return " For a program that takes it from a variable, first run:\n" + text.Command(append([]string{"export"}, later...))
}
