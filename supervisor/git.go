package supervisor

import (
	"fmt"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/internal/provision/kit"
)

func planGit(site kit.Site) (kit.Kit, error) {
	s := settings.Plan(site.Policy, site.Caller, string(site.State))
	return kit.Kit{Files: s.Files, Env: s.Env, Mounts: s.Mounts, Notes: s.Notes}, nil
}

// hiddenYetTracked warns of the hidden files that git in the unit would commit as empty.
func hiddenYetTracked(workspace, home string, hidden []string) []string {
	if len(hidden) == 0 {
		return nil
	}
	root, repo := gitdir.Enclosing(workspace, home)
	var names []string
	for _, path := range hidden {
		if rel, ok := safefs.Rel(root, path); ok && root != "" {
			names = append(names, rel)
		}
	}
	if len(names) == 0 {
		return nil
	}
	if names = repo.Watches(names); len(names) == 0 {
		return nil
	}
	const maxNamed = 5
	return []string{fmt.Sprintf("git tracks %s, which it sees as emptied; to keep that out of commits and stashes, run in %s: git update-index --skip-worktree %s",
		text.Count(len(names), "hidden file"), text.Line(root), text.Command(names[:min(len(names), maxNamed)]))}
}
