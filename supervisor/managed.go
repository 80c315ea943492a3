package supervisor

import (
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/supervised"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
)

// applyManaged is for a policy that came with the options, which may have been made or changed in any way.
// A setup's is cut from one that has passed.
func applyManaged(o Options, c policy.Caller) (*policy.Policy, error) {
	if o.isSetup {
		return o.Policy, nil
	}
	m, err := policy.ReadManaged()
	if m == nil {
		return o.Policy, err
	}
	return m.Apply(o.Policy, c)
}

// checkManaged refuses what stands in for the policy's values: an image of the caller's, and the guard that the host falls back on.
func (p *plan) checkManaged(o Options) error {
	m := p.Policy.Managed
	ofMachine := p.Policy != o.Policy
	for _, term := range m.Terms() {
		if term.Key == "image" && o.Image != nil && ofMachine {
			return fmt.Errorf("Options.Image is refused, since the managed policy says which images may run (%s); name a stored one in the policy", term.Origin)
		}
	}
	if p.brokered() || p.Policy.Guard == policy.MountsGuard || !p.reachesHost() {
		return nil
	}
	return m.Permits("guard", string(p.guard), policy.Origin{Source: "this kernel, which cannot have a broker"})
}

// supervisedLauncher is one that sandbox.Create accepts under a managed policy.
type supervisedLauncher struct {
	sandbox.Launcher
	supervised.Mark
}

// checkSites is for a ready-made credential, which takes its hosts from the user's settings.
func checkSites(m *policy.Managed, c policy.Credential, apis []egress.API) error {
	for _, api := range apis {
		for _, site := range api.Sites {
			if err := m.Permits("credentials.hosts", policy.Host{Name: site.Name, Port: site.Port}.String(), c.Origin); err != nil {
				return err
			}
		}
	}
	return nil
}

// forbiddenHost returns why nobody can allow a host, if so. One with no port may be meant on any.
func forbiddenHost(m *policy.Managed, host string) error {
	err := m.Permits("network.allow", host, policy.Origin{})
	if err != nil && m.Permits("network.allow", host+":*", policy.Origin{}) == nil {
		return nil
	}
	return err
}

// forbidden returns why nobody can grant a request, if so. It leaves out mounts, since the answer would tell where the host's links lead.
func forbidden(m *policy.Managed, want audit.Want) error {
	switch {
	case want.Host != "":
		return forbiddenHost(m, want.Host)
	case want.Remote != "":
		return m.Permits("git.remote", want.Remote, policy.Origin{})
	case want.Credential != "":
		return m.Permits("credentials", want.Credential, policy.Origin{})
	case want.Sign:
		return m.Permits("git.sign", "true", policy.Origin{})
	}
	return nil
}
