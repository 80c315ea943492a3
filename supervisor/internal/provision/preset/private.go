package preset

import (
	"path/filepath"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Private lists the host paths at which a preset's unit may find credentials, given the mounts of
// its kit: the agent's logins, and what it gets of the user's hooks, skills and plugins.
func Private(site kit.Site, mounts []policy.Mount) (logins, copied []string) {
	if site.Policy.Preset == "" {
		return nil, nil
	}
	p := newPlanner(site)
	kept, scratch := safefs.Trace(p.kept("login")).Path, safefs.Trace(p.scratch("/")).Path
	for _, name := range p.agent.LoginFiles {
		// A new login is in the unit's own directory until the unit has ended.
		_, unit := p.place(name)
		logins = append(logins, filepath.Join(kept, filepath.Base(name)), filepath.Join(scratch, unit))
	}
	for _, m := range mounts {
		if m.Origin == p.origin() && !m.Writable && isRegular(m.Source) {
			copied = append(copied, m.Source)
		}
	}
	return logins, append(copied, scratch)
}
