package policy

import (
	"maps"
	"slices"

	"agent-supervisor/internal/agents"
)

// ForSetup returns the policy of the unit that runs p's setup command. That runs the scripts of other
// people's packages, so it keeps the rules and the means to download, and loses what is only the agent's.
func (p *Policy) ForSetup() *Policy {
	s := *p
	s.Command, s.Setup, s.Preset = p.Setup, nil, ""
	s.Branches, s.Sign = nil, false
	if s.Remote == RemotePush {
		s.Remote = RemoteFetch
	}
	s.Network.Publish, s.Network.UnitPorts, s.Network.Routes = nil, nil, nil
	s.Network.Allow = slices.DeleteFunc(slices.Clone(p.Network.Allow), func(host Host) bool { return host.Origin.isPreset() })
	id := &s.Identity
	id.Agent, id.Parties, id.Ephemeral = "", nil, true

	modelKeys := p.modelKeys()
	isKey := func(variable string) bool { return variable != "" && slices.Contains(modelKeys, variable) }
	withoutKeys := func(env map[string]string) map[string]string {
		env = maps.Clone(env)
		maps.DeleteFunc(env, func(name, _ string) bool { return isKey(name) })
		return env
	}
	s.Env, s.Services = withoutKeys(p.Env), slices.Clone(p.Services)
	for i, service := range s.Services {
		s.Services[i].Env = withoutKeys(service.Env)
	}
	s.Secrets = nil
	for _, secret := range p.Secrets {
		if isKey(secret.Env) {
			secret.Env = "" // A file is still redacted.
		}
		if secret != (Secret{}) {
			s.Secrets = append(s.Secrets, secret)
		}
	}
	s.Credentials = slices.DeleteFunc(slices.Clone(p.Credentials), func(c Credential) bool {
		opensPullRequests := c.ReadyMade() && c.Name != "npm" && c.Name != "pypi"
		return opensPullRequests || isKey(c.Env) || isKey(c.From.Env)
	})
	return &s
}

// modelKeys lists the variables that hold a key to a model: those of the routes, and of every agent that we know.
func (p *Policy) modelKeys() []string {
	names := agents.Named(p.Preset).KeyVariables()
	for _, route := range p.Network.Routes {
		names = append(names, route.KeyEnv)
	}
	for _, agent := range agents.All() {
		for _, service := range agent.Services {
			for _, variable := range service.Variables {
				names = append(names, variable.Name)
			}
		}
	}
	return names
}
