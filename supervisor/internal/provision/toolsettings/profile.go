package toolsettings

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Export returns the user's settings for a unit on another machine, and the notice of what is left out.
func Export(site kit.Site, move *kit.Move) (_ kit.ToolProfile, notice string) {
	p := newPlanner(site, kit.Kit{})
	for _, t := range tools {
		p.addFile(t)
		p.addVariables(t)
	}
	for path, content := range p.Files {
		p.Files[path] = move.Content(content)
	}
	for name, value := range p.Env {
		p.Env[name] = move.Text(value)
	}
	return kit.ToolProfile{Files: p.Files, Env: p.Env}, p.Notice()
}

// addImported takes from a profile only what Export could have put there.
func (p *planner) addImported(from kit.ToolProfile) {
	for path, content := range from.Files {
		if filepath.Clean(path) == path && safefs.Within(certificateDir, path) {
			p.Files[path] = content
		}
	}
	for _, t := range tools {
		for name, value := range from.Env {
			if t.reads(name) {
				p.Env[name] = value
			}
		}
		content, found := from.Files[t.target()]
		if !found || t.format.parse == nil {
			continue
		}
		all, err := t.format.parse(string(content))
		if err == nil {
			err = p.place(t, all)
		}
		if err != nil {
			p.Differ("~/"+t.file, "~/%s is left out: %v", t.file, err)
		}
	}
}

func (t tool) reads(variable string) bool {
	return slices.ContainsFunc(strings.Fields(t.variables), func(pattern string) bool {
		start, isStart := strings.CutSuffix(pattern, "*")
		return variable == pattern || isStart && strings.HasPrefix(variable, start)
	})
}
