package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/requests"
	"agent-supervisor/policy"
)

// Update serves the control socket, and so only the operator.
func (s *session) Update(ctx context.Context, c control.Update) ([]string, error) {
	if !s.executing.TryRLock() {
		return nil, errEnded
	}
	defer s.executing.RUnlock()
	s.changing.Lock()
	defer s.changing.Unlock()
	switch c.Action {
	case control.Allow:
		return s.allow(ctx, c)
	case control.Revoke:
		return nil, s.revoke(c)
	case control.Refuse:
		return nil, s.refuse(c)
	}
	return nil, fmt.Errorf("the unit's supervisor does not know how to %s", c.Action)
}

// allow checks all that it can before it changes anything.
func (s *session) allow(ctx context.Context, c control.Update) ([]string, error) {
	caller := s.unit.site.Caller
	caller.Dir, caller.LookupEnv = c.Dir, lookUpFirstIn(c.Env, caller.LookupEnv)
	allowance, err := s.policy().Allow(requests.Change(c), caller)
	if err == nil {
		err = s.checkNewMounts(allowance)
	}
	if err == nil {
		err = s.network.gateway.CheckTunnels(allowance.Hosts...)
	}
	if err == nil && c.Save {
		err = allowance.CheckSave(caller)
	}
	if err != nil {
		return nil, err
	}
	made := audit.PolicyChange{Action: string(control.Allow)}
	lacked, notes := s.newIn(allowance, c.Save)
	notes, err = s.grantUnprotected(ctx, lacked, &made, notes)
	if err == nil {
		notes, err = s.grant(ctx, lacked, &made, notes)
	}
	if err == nil {
		notes, err = s.grantKeys(ctx, lacked, caller, &made, notes)
	}
	if err == nil && c.Save {
		var saved policy.Saved
		if saved, err = allowance.Save(caller); err == nil {
			made.Saved, notes = true, append(notes, saved.String())
		}
	}
	if reflect.DeepEqual(made, audit.PolicyChange{Action: made.Action}) {
		return notes, err
	}
	event := s.recordChange(made)
	s.asking.Settle(s.has)
	if err != nil {
		return notes, fmt.Errorf("%w; this much was done, and not saved: %s", err, audittext.Event(&event))
	}
	return notes, nil
}

// grant adds each step to made. Mounts come first: they are the likeliest to be refused.
func (s *session) grant(ctx context.Context, a *policy.Allowance, made *audit.PolicyChange, notes []string) ([]string, error) {
	for _, warning := range a.Warnings {
		notes = append(notes, "warning: "+warning)
	}
	for _, m := range a.Mounts {
		// A path in the home is shown twice. Its place in the unit's own home cannot be guarded after the start.
		elsewhere := func(other policy.Mount) bool { return other.Source == m.Source && s.box.Confines(other.Target) }
		if m.Writable && !s.box.Confines(m.Target) && slices.ContainsFunc(a.Mounts, elsewhere) {
			notes = append(notes, fmt.Sprintf("%s is not shown at %s as well, which takes a new run", m.Source, m.Target))
			continue
		}
		s.secrets.Mount(m.Source)
		if err := s.box.Mount(ctx, m); err != nil {
			return notes, err
		}
		s.added.Store(new(append(slices.Clone(s.mounts()), m)))
		made.Mounts = append(made.Mounts, spellMount(m.Source+":"+m.Target, m.Writable))
	}
	for _, port := range a.Publish {
		if err := s.network.gateway.Publish(port, a.Ports[port]); err != nil {
			return notes, err
		}
		addPort(made, port, a.Ports[port])
	}
	if len(a.Hosts) == 0 {
		return notes, nil
	}
	told := s.network.notes()
	if err := s.network.gateway.Allow(ctx, a.Hosts...); err != nil {
		return notes, err
	}
	made.Hosts = spellHosts(a.Hosts)
	notes = append(notes, slices.DeleteFunc(s.network.notes(), func(note string) bool { return slices.Contains(told, note) })...)
	if err := s.serveAPIs(ctx, egress.Downloads(a.Downloads)); err != nil {
		return notes, err
	}
	made.Hosts = append(made.Hosts, spellDownloads(a.Downloads)...)
	return notes, nil
}

func addPort(made *audit.PolicyChange, port, inUnit uint16) {
	made.Publish = append(made.Publish, port)
	if inUnit == port {
		return
	}
	if made.Ports == nil {
		made.Ports = map[uint16]uint16{}
	}
	made.Ports[port] = inUnit
}

// grantKeys goes on with what the host does for the unit with the user's keys.
func (s *session) grantKeys(ctx context.Context, a *policy.Allowance, caller policy.Caller, made *audit.PolicyChange, notes []string) ([]string, error) {
	if a.Remote != policy.RemoteNone {
		if err := s.checkRemotes(ctx); err != nil {
			return notes, err
		}
		more, err := s.grantRemote(ctx, a.Remote, a.Branches)
		if err != nil {
			return notes, err
		}
		made.Remote, made.Branches, notes = string(a.Remote), a.Branches, append(notes, more...)
	}
	if a.Sign {
		more, err := s.grantSigning(ctx)
		if err != nil {
			return notes, err
		}
		made.Sign, notes = true, append(notes, more...)
	}
	for _, c := range a.Credentials {
		more, err := s.grantCredential(ctx, c, caller)
		// It is in use, even if a file of its tools could not be mounted.
		if s.network.gateway.HasCredential(c.Name) {
			made.Credentials = append(made.Credentials, c.Name)
		}
		if err != nil {
			return notes, err
		}
		notes = append(notes, more...)
	}
	return notes, nil
}

func lookUpFirstIn(env []string, otherwise func(string) (string, bool)) func(string) (string, bool) {
	return func(name string) (string, bool) {
		for _, variable := range env {
			if value, ok := strings.CutPrefix(variable, name+"="); ok {
				return value, true
			}
		}
		return otherwise(name)
	}
}

// mounts lists the workspace, the workload's mounts, and those that were allowed since.
func (s *session) mounts() []policy.Mount {
	if all := s.added.Load(); all != nil {
		return *all
	}
	p := s.plan.Policy
	return append([]policy.Mount{{Source: p.Workspace, Target: p.Workspace, Writable: true}}, p.Mounts...)
}

// revoke records what it has done, even if a later step fails.
func (s *session) revoke(c control.Update) error {
	origin := policy.Origin{Source: "--host"}
	hosts, err := policy.ParseHosts(origin, c.Hosts...)
	if err != nil {
		return err
	}
	ports, err := policy.ParsePorts(c.Ports...)
	if err != nil {
		return err
	}
	downloads := policy.DownloadsOf(origin, c.Hosts...)
	if err := s.network.gateway.Revoke(hosts, downloads); err != nil {
		return err
	}
	// The operator has given the answer, so no connection waits for another.
	for _, host := range spellHosts(hosts) {
		s.asking.Refuse(audit.Want{Host: host})
	}
	made := audit.PolicyChange{Action: string(control.Revoke), Hosts: append(spellHosts(hosts), spellDownloads(downloads)...)}
	for _, port := range slices.Sorted(maps.Keys(ports)) {
		inUnit, failure := s.network.gateway.Unpublish(port)
		if failure == nil {
			addPort(&made, port, inUnit)
		}
		err = errors.Join(err, failure)
	}
	if len(made.Hosts)+len(made.Publish) > 0 {
		s.recordChange(made)
	}
	return err
}

// refuse answers requests, which are named as they are listed. The unit's policy stays as it is.
func (s *session) refuse(c control.Update) error {
	var refused []audit.Want
	open := s.asking.List()
	for _, want := range requests.Named(c) {
		before := len(refused)
		for _, r := range open {
			if requests.Same(requests.WantOf(s.redactRequest(r)), want) {
				refused = append(refused, requests.WantOf(r))
			}
		}
		if len(refused) == before {
			return requests.NotAsked(want)
		}
	}
	for _, want := range refused {
		s.asking.Refuse(want)
	}
	return nil
}

func (s *session) recordChange(change audit.PolicyChange) audit.Event {
	event := audit.Event{Kind: audit.PolicyChanged, Actor: audit.ByHost, Policy: &change}
	s.unit.record.Record(event)
	return event
}

func spellHosts(hosts []policy.Host) []string {
	spelled := make([]string, len(hosts))
	for i, host := range hosts {
		spelled[i] = host.String()
	}
	return spelled
}

func spellDownloads(downloads []policy.Download) (spelled []string) {
	for _, d := range downloads {
		spelled = append(spelled, d.String())
	}
	return spelled
}
