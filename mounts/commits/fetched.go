package commits

import (
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// Under notes whether a policy leaves the unit anywhere to fetch from. The
// records of a fetch can be forged, so they count only if it does.
func (r *Repo) Under(p *policy.Policy) {
	r.Confined = p.Network.Mode == policy.NoNetwork && len(p.Mounts) == 0
}

func (r *Repo) couldFetch() bool {
	if !r.Confined {
		return true
	}
	settings, _ := gitdir.ReadConfig(string(r.CommonDir) + "/config") // a broken one names no remote
	return slices.ContainsFunc(settings, func(s gitdir.Setting) bool {
		url := strings.TrimPrefix(s.Value, "file://")
		remote := strings.HasPrefix(s.Key, "remote.") && strings.HasSuffix(s.Key, ".url")
		place := path.Clean(gitdir.From(path.Join(string(r.Workspace), string(r.Tree)), url))
		return remote && !strings.Contains(url, ":") && tree.Within(string(r.Workspace), place)
	})
}

// fetched returns the tips that git's records say came from another
// repository, and the commits that they say were made in this one.
func (w *Work) fetched() (tips []string, own map[string]bool) {
	if !w.repo.couldFetch() {
		return nil, nil
	}
	own = map[string]bool{}
	for _, entry := range readLog(w.view.GitDir, "HEAD") {
		own[entry.id] = own[entry.id] || strings.HasPrefix(entry.message, "commit")
	}
	for line := range strings.Lines(string(optional(w.view.GitDir, "FETCH_HEAD"))) {
		if id, _, _ := strings.Cut(line, "\t"); isID(id) && !strings.HasSuffix(line, " of .\n") && !strings.HasSuffix(line, "\t.\n") {
			tips = append(tips, id)
		}
	}
	for _, tip := range w.Moved {
		if !strings.HasPrefix(string(tip.Ref), "refs/remotes/") {
			continue
		}
		for _, entry := range readLog(w.view.CommonDir, string(tip.Ref)) {
			command := strings.Fields(strings.Replace(entry.message, ":", " ", 1))
			if len(command) > 0 && (command[0] == "fetch" || command[0] == "pull") && !slices.Contains(command, ".") {
				tips = append(tips, entry.id)
			}
		}
	}
	return tips, own
}
