package preset

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// addImported takes the user's files and variables from a profile. Its paths become mounts, so they are checked.
func (p *planner) addImported() error {
	from := p.imported
	if from == nil {
		return nil
	}
	for _, name := range p.directories() {
		if host, unit := p.place(name); host != unit && !p.isFree(host) {
			return fmt.Errorf("your set-up of %s is in %.200q, which a unit has a use of its own for", p.site.Policy.Preset, host)
		}
	}
	for path, f := range from.Files {
		unit, inside := p.inUnit(path)
		// Any other file is mounted by its name, which would follow a link.
		isPlain := f.Link == "" && !f.Mode.IsDir()
		fits := inside && unit == path || !inside && isPlain && p.isFree(path)
		if filepath.Clean(path) != path || !fits {
			return fmt.Errorf("your set-up of %s has %.200q, which a unit cannot be given", p.site.Policy.Preset, path)
		}
		p.files[path] = file{mode: f.Mode&(fs.ModeDir|fs.ModePerm) | 0o600, link: f.Link, content: f.Content}
	}
	for _, name := range p.agent.Inherited {
		if value, ok := from.Env[name]; ok {
			p.Env[name] = value
		}
	}
	p.required, p.scripts = slices.Clone(from.Programs), slices.Clone(from.Scripts)
	return nil
}

// isFree says that a mount at a path would cover none of the image's programs, and nothing of the supervisor's.
func (p *planner) isFree(path string) bool {
	overlaps := func(dir string) bool { return safefs.Within(dir, path) || safefs.Within(path, dir) }
	taken := []string{p.site.Policy.Workspace, filepath.Dir(agents.WhyDir), filepath.Dir(agents.BinDir), "/proc", "/sys", "/dev"}
	return filepath.IsAbs(path) && filepath.Clean(path) == path && !hostimage.Has(path) && !safefs.Within(path, policy.UnitHome) && !slices.ContainsFunc(taken, overlaps)
}

// importedNames lists the settings files in the profile that a pattern stands for.
func (p *planner) importedNames(pattern string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.imported.Settings)), func(name string) bool {
		matched, _ := filepath.Match(pattern, name) // The patterns are constant.
		return !matched
	})
}

func (p *planner) importedSettings(name string, order keyOrder) (own table, found bool, err error) {
	content, found := p.imported.Settings[name]
	if own, err = parseTable(name, content); err != nil {
		return nil, false, fmt.Errorf("cannot read the %s that was sent: %w", name, err)
	}
	order.learn(content)
	return own, found, nil
}
