// Package gitconfig makes a kit of the user's git settings.
package gitconfig

import (
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Plan writes nothing.
func Plan(site kit.Site) kit.Kit {
	s := settings.Plan(site.Policy, site.Caller, string(site.State))
	return kit.Kit{Files: s.Files, Env: s.Env, Mounts: s.Mounts, Notes: s.Notes}
}
