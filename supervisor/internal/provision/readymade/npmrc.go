package readymade

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/supervisor/internal/provision/ini"
)

// npmSettings are npm's, by key, with their variables not yet expanded.
type npmSettings map[string]string

func parseNPMRC(content string) npmSettings { return maps.Collect(ini.NPM(content)) }

// yarnRegistry is how .yarnrc.yml describes one, at its top, for a scope, or by its address.
type yarnRegistry struct {
	Server string `yaml:"npmRegistryServer"`
	Token  string `yaml:"npmAuthToken"`
	Ident  string `yaml:"npmAuthIdent"`
}

type yarnSettings struct {
	Default    yarnRegistry            `yaml:",inline"`
	Scopes     map[string]yarnRegistry `yaml:"npmScopes"`
	Registries map[string]yarnRegistry `yaml:"npmRegistries"`
}

// asNPM gives the settings the keys that npm has for them.
func (y yarnSettings) asNPM() npmSettings {
	settings := npmSettings{}
	add := func(key string, r yarnRegistry) {
		_, place, _ := strings.Cut(cmp.Or(r.Server, y.Default.Server, publicNPM), "//")
		for key, value := range map[string]string{key: r.Server, "//" + place + ":_authToken": r.Token, "//" + place + ":_auth": r.Ident} {
			if key != "" && value != "" {
				settings[key] = value
			}
		}
	}
	add("registry", y.Default)
	for _, server := range slices.Sorted(maps.Keys(y.Registries)) {
		add("", yarnRegistry{server, y.Registries[server].Token, y.Registries[server].Ident})
	}
	for _, scope := range slices.Sorted(maps.Keys(y.Scopes)) {
		add("@"+scope+":registry", y.Scopes[scope])
	}
	return settings
}

// readNPM returns the user's own settings: Yarn's, pnpm's, the system's, the home's and the variables', weakest first.
func (p *planner) readNPM() (npmSettings, error) {
	var yarn yarnSettings
	if err := readYAML(p, p.inHome(".yarnrc.yml"), &yarn); err != nil {
		return nil, err
	}
	settings, variables := yarn.asNPM(), p.npmVariables()
	for _, file := range []string{
		cmp.Or(variables["globalconfig"], p.globalNPMRC()), p.inConfig("pnpm/rc"), p.inConfig("pnpm/auth.ini"), cmp.Or(variables["userconfig"], p.inHome(".npmrc")),
	} {
		content, err := p.read(file)
		if err != nil {
			return nil, err
		}
		maps.Copy(settings, parseNPMRC(content))
	}
	maps.Copy(settings, variables)
	return settings, nil
}

// globalNPMRC is beside the user's Node, but Debian's is among the system's settings.
func (p *planner) globalNPMRC() string {
	if node := p.program("node"); node != "" {
		file := filepath.Join(node, "../../etc/npmrc")
		if _, err := os.Stat(file); err == nil || filepath.Dir(node) != "/usr/bin" {
			return file
		}
	}
	return filepath.Join(p.etc, "npmrc")
}

// program returns the file behind one on the user's PATH, unless a unit can change that.
func (p *planner) program(name string) string {
	for _, dir := range filepath.SplitList(p.site.Getenv("PATH")) {
		if path, trusted := p.site.Resolve(filepath.Join(dir, name)); trusted {
			if _, err := exec.LookPath(path); err == nil {
				return path
			}
		}
	}
	return ""
}

func (p *planner) npmVariables() npmSettings {
	const prefix = "npm_config_"
	// A caller's variables can only be asked for by name.
	names := strings.Fields("NPM_CONFIG_REGISTRY NPM_CONFIG_USERCONFIG NPM_CONFIG_GLOBALCONFIG npm_config_registry npm_config_userconfig npm_config_globalconfig")
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	// A package manager hands the project's settings to its scripts in such variables, in lower case.
	inScript := p.site.Getenv("npm_execpath") != ""
	settings := npmSettings{}
	for _, name := range slices.Sorted(slices.Values(names)) {
		value := p.site.Getenv(name)
		if !strings.HasPrefix(strings.ToLower(name), prefix) || value == "" || inScript && strings.HasPrefix(name, prefix) {
			continue
		}
		key := name[len(prefix):]
		if !strings.HasPrefix(key, "//") && key != "" {
			key = strings.ToLower(key[:1] + strings.ReplaceAll(key[1:], "_", "-"))
			key = strings.Replace(key, "_authtoken", "_authToken", 1)
		}
		settings[key] = value
	}
	return settings
}
