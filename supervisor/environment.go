package supervisor

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

const standardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// inherited are the only variables of the caller that a unit gets unasked.
var inherited = []string{
	"TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ",
	"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
}

// environment builds the command's variables; later sources win.
func (p *plan) environment(network, secrets map[string]string) []string {
	env := p.imageVariables()
	for _, name := range inherited {
		if value, ok := p.Caller.LookupEnv(name); ok {
			env[name] = value
		}
	}
	maps.Copy(env, map[string]string{
		"PATH": p.searchPath(cmp.Or(env["PATH"], standardPath)),
		"HOME": policy.UnitHome, "USER": p.User.Name, "LOGNAME": p.User.Name, "PWD": p.Policy.Workspace,
		"SUPERVISOR_UNIT": p.Unit.ID, "SUPERVISOR_PROPOSALS": proposalsDir,
	})
	for _, source := range []map[string]string{p.kit.Env, p.Policy.Env, p.trustEnv, network, secrets} {
		maps.Copy(env, source)
	}
	return variableList(env)
}

func (p *plan) imageVariables() map[string]string {
	if p.Image == nil {
		return hostimage.Environment(p.Caller.LookupEnv, standardPath)
	}
	env := map[string]string{}
	for _, variable := range p.Image.Env {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

func variableList(env map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// searchPath puts the kits' directories before the image's own, and names each once.
func (p *plan) searchPath(image string) string {
	var dirs []string
	for _, dir := range slices.Concat(p.kit.Path, p.visiblePath(), filepath.SplitList(image), p.kit.LastPath) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

// visiblePath is the part of the caller's PATH that the unit has at the same
// place, such as a toolchain that was mounted.
func (p *plan) visiblePath() []string {
	path, _ := p.Caller.LookupEnv("PATH")
	binds := p.layout.Binds()
	return slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool {
		return slices.Contains(filepath.SplitList(standardPath), dir) || !slices.ContainsFunc(binds, func(b mounts.Bind) bool {
			return b.Source == b.Target && strings.HasPrefix(dir+"/", b.Target+"/") && (p.Image == nil || !b.Origin.Implicit())
		})
	})
}
