package runs

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// manifest is a JSON file that names scripts.
type manifest struct {
	// key is the member that holds the scripts.
	key string
	// install lists those that the package manager runs unasked.
	install []string
}

var manifests = map[string]manifest{
	"package.json": {key: "scripts", install: []string{"preinstall", "install", "postinstall", "preprepare", "prepare", "postprepare",
		"prepublish", "dependencies", "pnpm:devPreinstall"}},
	"composer.json": {key: "scripts", install: []string{"pre-install-cmd", "post-install-cmd", "pre-update-cmd", "post-update-cmd",
		"pre-autoload-dump", "post-autoload-dump", "pre-package-install", "post-package-install", "pre-package-update",
		"post-package-update", "post-root-package-install", "post-create-project-cmd"}},
	"deno.json": {key: "tasks"},
}

const (
	maxNamed      = 3
	maxNameLength = 40
)

// changed names the scripts that are new or differ. One that was removed runs no more.
func (m manifest) changed(before, after []byte) string {
	now, ok := m.scripts(after)
	if !ok {
		return "manifest whose scripts could not be read"
	}
	old, _ := m.scripts(before)
	var install, others []string
	for _, name := range slices.Sorted(maps.Keys(now)) {
		switch {
		case reflect.DeepEqual(old[name], now[name]):
		case slices.Contains(m.install, name):
			install = append(install, name)
		default:
			others = append(others, name)
		}
	}
	switch {
	case len(install) > 0:
		return "install script: " + strings.Join(install, ", ")
	case len(others) > maxNamed || slices.ContainsFunc(others, odd):
		return "scripts"
	case len(others) > 0:
		return "script: " + strings.Join(others, ", ")
	}
	return ""
}

// scripts decodes into maps, since a struct would match "Scripts" too, which a package manager ignores.
func (m manifest) scripts(content []byte) (scripts map[string]any, ok bool) {
	var members map[string]json.RawMessage
	if json.Unmarshal(content, &members) != nil {
		return nil, false
	}
	raw, has := members[m.key]
	if !has {
		return nil, true
	}
	err := json.Unmarshal(raw, &scripts)
	return scripts, err == nil
}

// odd says whether a name, which the unit chose, is unfit to be repeated in a summary.
func odd(name string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:-_."
	return name == "" || len(name) > maxNameLength || strings.Trim(name, plain) != ""
}
