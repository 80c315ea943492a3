package policy

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// join adds to p all that is required. It writes to none of p's lists, only to copies.
// It returns what each file has given, which that file need not also permit.
func (m *Managed) join(p *Policy, c Caller) (given []*Policy, err error) {
	if err := m.holdValues(p); err != nil {
		return nil, err
	}
	if err := m.shareCeilings(p); err != nil {
		return nil, err
	}
	for _, l := range m.layers {
		if tokens := l.require.Limits.Tokens; tokens.isSet() && p.Network.Mode == HostNetwork {
			return nil, contrary(p.originOf("network.mode", ""), "network.mode host", tokens.at, "that tokens are counted")
		}
		if !slices.ContainsFunc(l.terms, func(t Term) bool { return t.Verb == "require" }) {
			given = append(given, &Policy{})
			continue
		}
		q, err := l.resolve(p.Workspace, c)
		if err != nil {
			return nil, err
		}
		j := joiner{layer: l, p: p, given: q}
		for _, step := range []func() error{j.joinMounts, j.joinLists, j.joinEnv, j.joinNetwork, j.joinCredentials, j.joinIdentity} {
			if err := step(); err != nil {
				return nil, err
			}
		}
		given = append(given, q)
	}
	p.Network.Ask = p.Network.Ask && p.Network.Mode == ProxyNetwork
	p.joinOrigins(m)
	b := builder{Policy: p, caller: c, home: c.resolvedHome()}
	if err := b.joinRules(m); err != nil {
		return nil, err
	}
	p.Warnings = unique(slices.Clone(p.Warnings))
	return given, nil
}

func (p *Policy) joinOrigins(m *Managed) {
	origins := p.Origins
	p.Origins = map[string][]Origin{}
	for key, places := range origins {
		p.Origins[key] = slices.Clone(places)
	}
	for _, l := range m.layers {
		p.noteOrigins(reflect.ValueOf(&l.require).Elem(), "")
	}
}

// resolve fits what a file requires to the caller's machine, but for its patterns and routes.
func (l *layer) resolve(workspace string, c Caller) (*Policy, error) {
	c.Dir = workspace
	b := builder{Policy: new(*l.single), spec: l.require, caller: c, home: c.resolvedHome()}
	b.Workspace, b.File, b.Policy.spec = workspace, l.Path, &l.require
	b.spec.Network.Routes = nil
	var err error
	if b.Expect, err = b.rules(l.require.Expect); err != nil {
		return nil, err
	}
	for _, step := range []func() error{b.setIdentity, b.setMounts, b.setDevices, b.setSecrets, b.setCanaries, b.setEnv, b.setNetwork, b.setCredentials} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return b.Policy, nil
}

// joiner adds to p what one file gives.
type joiner struct {
	*layer
	p, given *Policy
}

// union returns a new list, unless it has nothing to add.
func union[T comparable](list, more []T) []T {
	if len(more) == 0 {
		return list
	}
	return unique(slices.Concat(list, more))
}

func (j joiner) joinMounts() error {
	for _, m := range j.given.Mounts {
		i := slices.IndexFunc(j.p.Mounts, func(own Mount) bool { return own.Target == m.Target })
		if i < 0 {
			j.p.Mounts = append(slices.Clip(j.p.Mounts), m)
		} else if own := j.p.Mounts[i]; mountKey(own) != mountKey(m) {
			return contrary(own.Origin, "the mount at "+m.Target, m.Origin, "another there")
		}
	}
	return nil
}

func (j joiner) joinLists() error {
	p, q := j.p, j.given
	for _, call := range j.require.Seccomp.Deny {
		if slices.Contains(p.Seccomp.Allow, call.value) {
			return contrary(p.originOf("seccomp.allow", call.value), "seccomp.allow "+call.value, call.at, "that it is denied")
		}
	}
	p.Seccomp = Seccomp{Allow: union(p.Seccomp.Allow, q.Seccomp.Allow), Deny: union(p.Seccomp.Deny, q.Seccomp.Deny)}
	p.Protect, p.Hide, p.Expect = union(p.Protect, q.Protect), union(p.Hide, q.Hide), union(p.Expect, q.Expect)
	p.Devices, p.Secrets, p.Canaries = union(p.Devices, q.Devices), union(p.Secrets, q.Secrets), union(p.Canaries, q.Canaries)
	p.Warnings = union(p.Warnings, q.Warnings)
	if len(p.Branches) == 0 && p.Remote == RemotePush {
		for _, branch := range values(j.require.Git.Branches) {
			p.Branches = append(p.Branches, string(branch))
		}
	}
	return nil
}

func (j joiner) joinEnv() error {
	p := j.p
	isSecret := func(name string) bool {
		return slices.ContainsFunc(p.Secrets, func(s Secret) bool { return s.Env == name }) ||
			slices.ContainsFunc(p.Credentials, func(c Credential) bool { return c.Env == name })
	}
	for _, name := range slices.Sorted(maps.Keys(j.given.Env)) {
		value, set := p.Env[name]
		if from := p.originOfVariable(name); isSecret(name) || set && value != j.given.Env[name] && !from.isPreset() {
			return contrary(from, "the variable "+name, j.require.Env[envName(name)].at, "a value of its own")
		}
		if p.Env == nil {
			p.Env = map[string]string{}
		}
		p.Env[name] = j.given.Env[name]
	}
	for _, canary := range j.given.Canaries {
		if _, set := p.Env[canary.Env]; canary.Env != "" && (set || isSecret(canary.Env)) {
			return contrary(p.originOfVariable(canary.Env), "the variable "+canary.Env, j.termAt("canaries"), "a canary of that name")
		}
	}
	return nil
}

func (p *Policy) originOfVariable(name string) Origin {
	if p.spec != nil && p.spec.Env[envName(name)].isSet() {
		return p.spec.Env[envName(name)].at
	}
	return p.originOf("secrets.env", name)
}

// isClosed says that no network was asked for in so many words, which is stricter than any required host.
func (p *Policy) isClosed() bool {
	closes := func(s *workloadSpec) bool { return s != nil && s.Network.Mode.value == NoNetwork }
	return p.Network.Mode == NoNetwork && closes(p.spec) || slices.ContainsFunc(p.Managed.all(), func(l *layer) bool { return closes(&l.require) })
}

func (j joiner) joinNetwork() error {
	n, given := &j.p.Network, j.given.Network
	if j.p.isClosed() {
		if len(n.Routes) > 0 && j.require.Network.Mode.value == NoNetwork {
			j.p.Warnings = union(j.p.Warnings, []string{fmt.Sprintf("the unit reaches no model, since the managed policy requires the network's mode none (%s)", j.require.Network.Mode.at)})
		}
		n.Allow, n.Downloads, n.Routes, n.Ask = nil, nil, nil, false
		return nil
	}
	if n.Mode != HostNetwork {
		n.Allow, n.Downloads = union(n.Allow, given.Allow), union(n.Downloads, given.Downloads)
	}
	for _, name := range slices.Sorted(maps.Keys(j.require.Network.Routes)) {
		if err := j.joinRoute(name, j.require.Network.Routes[name]); err != nil {
			return err
		}
	}
	if cmp.Or(n.Mode, NoNetwork) == NoNetwork && (len(n.Routes) > 0 || given.Mode == ProxyNetwork) {
		n.Mode = ProxyNetwork
	}
	return nil
}

// joinRoute changes a preset's route, as a workload would. One that is whole is given to every unit.
func (j joiner) joinRoute(name shortName, s routeSpec) error {
	routes := slices.Clone(j.p.Network.Routes)
	i := slices.IndexFunc(routes, func(r Route) bool { return r.Name == string(name) })
	if i < 0 && !s.isWhole() {
		return nil
	} else if i < 0 {
		i, routes = len(routes), append(routes, Route{Name: string(name), Header: "Authorization", OfPreset: true})
	}
	was := routes[i]
	routes[i] = Route{
		Name: was.Name, Upstream: cmp.Or(string(s.Upstream.value), was.Upstream), URLEnv: cmp.Or(string(s.URLEnv.value), was.URLEnv),
		KeyEnv: cmp.Or(string(s.KeyEnv.value), was.KeyEnv), Header: cmp.Or(string(s.Header.value), was.Header),
	}
	if !was.OfPreset && routes[i] != was {
		return contrary(j.p.originOf("network.routes", was.Upstream), "the route "+was.Name, j.termAt("network.routes"), "another of that name")
	}
	j.p.Network.Routes, j.given.Network.Routes = routes, append(j.given.Network.Routes, routes[i])
	return nil
}

func (j joiner) joinCredentials() error {
	if j.p.isClosed() {
		return nil
	}
	for _, c := range j.given.Credentials {
		i := slices.IndexFunc(j.p.Credentials, func(own Credential) bool { return own.Name == c.Name })
		if i < 0 {
			j.p.Credentials = append(slices.Clip(j.p.Credentials), c)
			slices.SortFunc(j.p.Credentials, func(a, b Credential) int { return cmp.Compare(a.Name, b.Name) })
		} else if own := j.p.Credentials[i]; credentialKey(own) != credentialKey(c) {
			return contrary(own.Origin, "the credential "+c.Name, j.termAt("credentials"), "another of that name")
		}
	}
	return nil
}

func (j joiner) joinIdentity() error {
	id, given := &j.p.Identity, j.given.Identity
	if !given.Declared {
		return nil
	}
	id.Declared = true
	id.Values, id.Goals, id.Commitments = union(id.Values, given.Values), union(id.Goals, given.Goals), union(id.Commitments, given.Commitments)
	id.Policies, id.Capabilities = union(id.Policies, given.Policies), union(id.Capabilities, given.Capabilities)
	id.Architecture, id.Memory = union(id.Architecture, given.Architecture), union(id.Memory, given.Memory)
	for _, party := range given.Parties {
		i := slices.IndexFunc(id.Parties, func(own Party) bool { return own.Name == party.Name })
		if i < 0 {
			id.Parties = append(slices.Clip(id.Parties), party)
			slices.SortFunc(id.Parties, func(a, b Party) int { return cmp.Compare(a.Name, b.Name) })
		} else if !reflect.DeepEqual(id.Parties[i], party) {
			return contrary(j.p.originOf("identity.parties.name", party.Name), "the party "+party.Name, j.termAt("identity.parties"), "another of that name")
		}
	}
	return nil
}
