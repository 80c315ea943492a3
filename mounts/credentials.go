package mounts

import (
	"path/filepath"
	"slices"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
)

// credentials adds the tops of the user's mounts to what the walk has found, and keeps the files that the unit can see.
func (p *planner) credentials(s *scan) []string {
	named := s.credentials
	for _, b := range p.binds {
		if b.Role != userBind {
			continue
		}
		if credential.MayHold(filepath.Base(b.named)) || credential.MayHold(filepath.Base(b.Target)) {
			named = append(named, b.Source)
		}
		entries, _ := safefs.List(b.Source) // It may be a file.
		for _, entry := range entries {
			if credential.MayHold(entry.Name) {
				named = append(named, safefs.Join(b.Source, entry.Name))
			}
		}
	}
	var files []string
	for _, path := range named {
		if r := safefs.Trace(path); r.Info.Type == fileType && len(p.view.places(r.Path, false)) > 0 {
			files = append(files, r.Path)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// Credentials lists the host paths of the regular files whose names say that they may hold credentials:
// in the workspace, and at the tops of the user's mounts. Hidden ones are among them.
func (p *Plan) Credentials() []string { return slices.Clone(p.facts.Credentials) }
