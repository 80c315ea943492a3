package caches

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// addPnpm gives the unit a store of its own at the path of the host's. pnpm
// writes that path into node_modules, and refuses to work with any other.
func (p *planner) addPnpm(source string) {
	workspace := p.site.Policy.Workspace
	if !exists(workspace+"/package.json") && !exists(workspace+"/pnpm-workspace.yaml") && !p.site.Policy.Cache {
		return
	}
	store := recordedStore(workspace)
	if store == "" {
		store = filepath.Join(p.site.Place("PNPM_HOME", "$XDG_DATA_HOME/pnpm"), "store")
	}
	if !filepath.IsAbs(store) || safefs.Within(store, workspace) || hostimage.Has(store) && !exists(store) {
		return
	}
	if !p.taken(store) {
		p.dirs = append(p.dirs, source)
		p.mount(source, store)
	}
	// Version 11 reads the variable, and those before it the file.
	p.Env["pnpm_config_store_dir"] = store
	if settings := filepath.Join(policy.UnitHome, ".config/pnpm/rc"); !p.taken(settings) {
		p.Files = map[string][]byte{settings: []byte("store-dir=" + strconv.Quote(store) + "\n")}
	}
}

// recordedStore returns the store that node_modules was installed from. A unit
// can write that record, so it counts only if the host does have a store there.
func recordedStore(workspace string) string {
	record, _ := gitdir.ReadFile(workspace + "/node_modules/.modules.yaml")
	for line := range strings.Lines(string(record)) {
		// The file is YAML or, lately, JSON.
		key, value, _ := strings.Cut(line, ":")
		if strings.Trim(key, ` "`) != "storeDir" {
			continue
		}
		versioned := filepath.Clean(strings.Trim(value, " \"',\r\n"))
		number, isVersion := strings.CutPrefix(filepath.Base(versioned), "v")
		if _, err := strconv.Atoi(number); err == nil && isVersion && filepath.IsAbs(versioned) && isStore(versioned) {
			return filepath.Dir(versioned)
		}
	}
	return ""
}

// isStore follows no link, through which a unit could lend any path a store's looks.
func isStore(versioned string) bool {
	_, err := safefs.List(versioned + "/files")
	return err == nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
