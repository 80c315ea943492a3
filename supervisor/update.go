package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/control"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/requests"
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
		return nil, s.revoke(c.Hosts)
	case control.Refuse:
		return nil, s.refuse(c)
	}
	return nil, fmt.Errorf("the unit's supervisor does not know how to %s", c.Action)
}

// allow checks all that it can before it changes anything.
func (s *session) allow(ctx context.Context, c control.Update) ([]string, error) {
	caller := s.unit.site.Caller
	caller.Dir = c.Dir
	allowance, err := s.unit.site.Policy.Allow(policy.Change{Hosts: c.Hosts, Mounts: c.Mounts, Publish: c.Publish}, caller)
	if err == nil && c.Save {
		err = allowance.CheckSave(caller)
	}
	if err != nil {
		return nil, err
	}
	made := audit.PolicyChange{Action: string(control.Allow)}
	notes, err := s.grant(ctx, allowance, &made)
	if err == nil && c.Save {
		var saved policy.Saved
		if saved, err = allowance.Save(caller); err == nil {
			made.Saved, notes = true, append(notes, describeSaving(saved))
		}
	}
	if len(made.Hosts)+len(made.Mounts)+len(made.Publish) == 0 {
		return nil, err
	}
	event := s.recordChange(made)
	s.asking.Settle(s.has)
	if err != nil {
		return notes, fmt.Errorf("%w; this much was done, and not saved: %s", err, audittext.Event(&event))
	}
	return notes, nil
}

// grant adds each step to made. Mounts come first: they are the likeliest to be refused.
func (s *session) grant(ctx context.Context, a *policy.Allowance, made *audit.PolicyChange) (notes []string, err error) {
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
		if err := s.network.gateway.Publish(port); err != nil {
			return notes, err
		}
		made.Publish = append(made.Publish, port)
	}
	if len(a.Hosts) == 0 {
		return notes, nil
	}
	told := s.network.notes()
	if err := s.network.gateway.Allow(ctx, a.Hosts...); err != nil {
		return notes, err
	}
	made.Hosts = spellHosts(a.Hosts)
	return append(notes, slices.DeleteFunc(s.network.notes(), func(note string) bool { return slices.Contains(told, note) })...), nil
}

// mounts lists the workspace, the workload's mounts, and those that were allowed since.
func (s *session) mounts() []policy.Mount {
	if all := s.added.Load(); all != nil {
		return *all
	}
	p := s.plan.Policy
	return append([]policy.Mount{{Source: p.Workspace, Target: p.Workspace, Writable: true}}, p.Mounts...)
}

func describeSaving(saved policy.Saved) string {
	if saved.Trusted {
		return "saved to " + saved.Path
	}
	return "saved to " + saved.Path + ", which was not trusted before; read it, and then run \"supervisor trust\""
}

func (s *session) revoke(entries []string) error {
	hosts, err := policy.ParseHosts(policy.Origin{Source: "--host"}, entries...)
	if err != nil {
		return err
	}
	if err := s.network.gateway.Revoke(hosts...); err != nil {
		return err
	}
	revoked := spellHosts(hosts)
	// The operator has given the answer, so no connection waits for another.
	for _, host := range revoked {
		s.asking.Refuse(requests.Want{Host: host})
	}
	s.recordChange(audit.PolicyChange{Action: string(control.Revoke), Hosts: revoked})
	return nil
}

// refuse answers requests, which are named as they are listed. The unit's policy stays as it is.
func (s *session) refuse(c control.Update) error {
	var refused []requests.Want
	open := s.asking.List()
	for _, name := range slices.Concat(c.Hosts, c.Mounts) {
		before := len(refused)
		for _, r := range open {
			if strings.EqualFold(s.secrets.Set.String(r.Host), name) || s.secrets.Set.String(r.Mount) == name {
				refused = append(refused, requests.Want{Host: r.Host, Mount: r.Mount})
			}
		}
		if name == "" || len(refused) == before {
			return errors.New("the unit has not asked for " + name + "; \"supervisor requests\" lists what it has")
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
		spelled[i] = spellHost(host)
	}
	return spelled
}
