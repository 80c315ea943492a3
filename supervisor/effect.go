package supervisor

import (
	"errors"
	"fmt"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// What is allowed and then has no effect must not look as if it had.

// checkMounts refuses a flag that mounts a guarded path of the workspace onto itself, and warns of other mounts that a rule defeats.
func (p *plan) checkMounts(guards *mounts.Plan) error {
	for _, m := range p.Policy.Mounts {
		r, defeated := guards.Defeats(m.Target, m.Writable)
		if !defeated || m.Origin.Implicit() || r.Kind == mounts.Cover {
			continue
		}
		words := defeat(m, r)
		if m.Origin.Source == "--mount" && m.Source == m.Target && safefs.Within(p.Policy.Workspace, m.Source) {
			if mounts.Yields(r, nil) {
				words += "; leave the mount out, and use \"unprotect\" in the workload file, or \"supervisor allow UNIT --unprotect PATH\" once the unit runs"
			}
			return errors.New(words)
		}
		// The policy has warned of an agent's rule.
		if r.Rule.Origin.Agent == "" {
			p.warnings = append(p.warnings, words)
		}
	}
	return nil
}

func defeat(m policy.Mount, r mounts.Refusal) string {
	return fmt.Sprintf("%s is %s by %q (%s), and a mount does not change that", m.Source, r.Kind, r.Rule.Pattern, r.Rule.Origin)
}

// checkNewMounts refuses to mount for writing what the unit sees, and may not write.
func (s *session) checkNewMounts(a *policy.Allowance) error {
	for _, m := range a.Mounts {
		r, defeated := s.box.Plan().Defeats(m.Source, m.Writable)
		if !defeated || r.Kind != mounts.Protect {
			continue
		}
		if _, err := s.wantUnprotected(m.Source); err != nil {
			return fmt.Errorf("%s; nor does --unprotect, as %w", defeat(m, r), err)
		}
		return fmt.Errorf("%s; to let the unit change it: %s", defeat(m, r), requests.Command(s.unit.ID(), audit.Want{Unprotect: m.Source}))
	}
	return nil
}

// newIn returns the part of an allowance that the unit does not have yet, and a note on each other entry.
func (s *session) newIn(whole *policy.Allowance, saving bool) (_ *policy.Allowance, notes []string) {
	a, gateway := *whole, s.network.gateway
	had := func(has bool, flag, value string) bool {
		if has {
			notes = append(notes, text.Line(fmt.Sprintf("the unit has %s %s already", flag, value)))
		}
		return has
	}
	a.Unprotect = without(a.Unprotect, func(path string) bool { return had(s.isUnprotected(path), "--unprotect", path) })
	a.Mounts = without(a.Mounts, func(m policy.Mount) bool { return had(s.shows(m), "--mount", spellMount(m.Source, m.Writable)) })
	// The rest can be given twice, and the record then says what was saved.
	if saving {
		return &a, notes
	}
	a.Hosts = without(a.Hosts, func(h policy.Host) bool { return had(gateway.Lists(h), "--host", h.String()) })
	a.Downloads = without(a.Downloads, gateway.ServesDownload)
	a.Publish = without(a.Publish, func(port uint16) bool {
		return had(gateway.Publishes(port, a.Ports[port]), "--publish", fmt.Sprint(port))
	})
	a.Credentials = without(a.Credentials, func(c policy.Credential) bool { return had(gateway.HasCredential(c.Name), "--credential", c.Name) })
	a.Branches = without(a.Branches, func(branch string) bool { return had(s.remotes.pushes(branch), "--push-branch", branch) })
	if a.Remote != policy.RemoteNone && len(a.Branches) == 0 && had(s.remotes.has(a.Remote), "--remote", string(a.Remote)) {
		a.Remote = policy.RemoteNone
	}
	if a.Sign && s.signing.on() {
		a.Sign, notes = false, append(notes, "the unit has --sign already")
	}
	return &a, notes
}

func without[T any](all []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), drop)
}

// shows says whether the unit sees a mount's source at its target, and may do the same with it.
func (s *session) shows(m policy.Mount) bool {
	at := s.box.Plan().At(m.Target)
	host, bind := at.Host()
	r, guarded := at.Refusal()
	writable := bind.Writable && (!guarded || r.Kind == mounts.Pin)
	return host == m.Source && r.Kind < mounts.Hide && !bind.Staged && writable == m.Writable
}

// pushes says whether a pattern is among those of the branches that the unit may push.
func (r *remotes) pushes(branch string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.server != nil && r.server.Pushes(branch)
}
