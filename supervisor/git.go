package supervisor

import (
	"context"

	"agent-supervisor/internal/git/pending"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/internal/provision/kit"
)

func planGit(site kit.Site) (kit.Kit, error) {
	s := settings.Plan(site.Policy, site.Caller, string(site.State))
	return kit.Kit{Files: s.Files, Env: s.Env, Mounts: s.Mounts, Notes: s.Notes}, nil
}

// recoverGit takes back what crashed units left pending in git's directories, and tells of that. It comes before the workspace is read.
func (u *Unit) recoverGit(ctx context.Context, p *plan) {
	events, err := pending.Recover(ctx, p.State, p.Policy.Workspace)
	if err != nil {
		p.warnings = append(p.warnings, text.Line(err.Error()))
	}
	for _, e := range events {
		u.record.opening = append(u.record.opening, func() { u.record.Record(e) })
	}
}
