package gitdir

import (
	"os"
	"slices"
)

// Fetched says whether the repository has taken commits from another, as a clone has.
func (r Repo) Fetched() bool {
	if info, err := os.Lstat(r.Common + "/FETCH_HEAD"); err == nil && info.Size() > 0 {
		return true
	}
	settings, _ := ReadConfig(r.Common + "/config") // A broken file names no remote.
	return slices.ContainsFunc(settings, func(s Setting) bool { return s.Name() == "remote.url" })
}
