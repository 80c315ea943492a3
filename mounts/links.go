package mounts

import (
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// linksInRepos lists the links that a sweep must not take for the unit's.
func (p *planner) linksInRepos() (found []string) {
	for dir := range p.repos {
		if p.view.exposed(dir) && !p.brokered(dir) {
			found = append(found, links(dir)...)
		}
	}
	return found
}

// links lists what a git directory holds besides directories and regular files with
// one name. It leaves out the git directories and work trees inside.
func links(dir string) (found []string) {
	// What cannot be read here cannot be written by the host's git either.
	_, _ = safefs.Walk(dir, func(fd int, parent string, entry safefs.Entry) bool {
		path := safefs.Join(parent, entry.Name)
		rel, _ := safefs.Rel(dir, path)
		switch entry.Type {
		case dirType:
			isInner := (safefs.Within("modules", rel) || safefs.Within("worktrees", rel)) && exists(path+"/HEAD")
			return !isInner && (!rules.MayBeWorkTree(dir, rel) || !exists(path+"/.git"))
		case fileType:
			if rules.IsStore(rel) {
				return false
			}
			if info, _ := safefs.StatEntry(fd, entry.Name); info.Links <= 1 {
				return false
			}
		}
		found = append(found, path)
		return false
	})
	return found
}
