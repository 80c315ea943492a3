package caches

import (
	"path/filepath"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// addNuGet gives the unit a folder of packages of its own, at the path of the host's if there is one.
// A restore writes that path into the project, and the host's next build looks for the packages there.
func (p *planner) addNuGet(source string) {
	folder, trusted := p.site.Place("NUGET_PACKAGES", "~/.nuget/packages"), false
	if exists(folder) {
		_, trusted = p.site.Resolve(folder)
	}
	if !trusted || safefs.Within(folder, p.site.Policy.Workspace) {
		if !p.site.Policy.Cache {
			return
		}
		folder = filepath.Join(policy.UnitHome, ".nuget/packages")
	}
	if !p.taken(folder) {
		p.dirs = append(p.dirs, source)
		p.mount(source, folder)
	}
	p.Env["NUGET_PACKAGES"] = folder
}
