package toolsettings

import (
	"bytes"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// jjRules know that a unit has no key to sign with, and no daemon that watches its files.
const jjRules rules = `!*signing.behavior !*signing.signall !*signonpush -*signing.* -*fsmonitor* -$schema ?*.env.* +*`

// addJJRepo gives the unit the settings that jj keeps in the home for the workspace's repository.
func (p *planner) addJJRepo() {
	const maxRecord = 4 << 10
	repo := filepath.Join(p.site.Policy.Workspace, ".jj/repo")
	id, _ := safefs.ReadFile(repo+"/config-id", maxRecord) // Most workspaces have none.
	if len(id) == 0 || strings.Trim(string(id), "0123456789abcdef") != "" {
		return
	}
	dir := "jj/repos/" + string(id)
	// A unit can write that ID, so it counts only if the record under it names this repository.
	record, err := p.read(p.site.Place("", "$XDG_CONFIG_HOME/"+dir+"/metadata.binpb"), maxRecord)
	inUnit := filepath.Join(policy.UnitHome, ".config", dir, "metadata.binpb")
	if err != nil || !bytes.HasSuffix(record, []byte(repo)) || p.shows(inUnit) {
		return
	}
	p.Files[inUnit] = record
	p.addFile(tool{sources: []source{{"", "$XDG_CONFIG_HOME/" + dir, "config.toml"}}, file: ".config/" + dir + "/config.toml", format: tomlFile, rules: jjRules})
}
