package gitdir

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Modules lists the git directories of submodules, whose names may hold slashes.
func Modules(dir string) []string {
	var found []string
	// What cannot be read here cannot be read by the host's git either.
	_, _ = safefs.Walk(dir+"/modules", func(fd int, dir string, entry safefs.Entry) bool {
		if entry.Type != unix.DT_DIR {
			return false
		}
		_, err := safefs.Stat(fd, entry.Name+"/HEAD")
		if err == nil {
			found = append(found, safefs.Join(dir, entry.Name))
		}
		return err != nil
	})
	return found
}

// Linked lists the git directories of linked worktrees.
func Linked(dir string) []string {
	entries, _ := safefs.List(dir + "/worktrees") // most repositories have none
	var found []string
	for _, entry := range entries {
		found = append(found, dir+"/worktrees/"+entry.Name)
	}
	return found
}

// WorkTrees returns the work trees of a common directory, each by the path of its HEAD from there.
func WorkTrees(common string) map[string]string {
	trees := map[string]string{}
	if filepath.Base(common) == ".git" {
		trees["HEAD"] = filepath.Dir(common)
	}
	for _, dir := range Linked(common) {
		if workTree := (Repo{Dir: dir, Common: common}).WorkTree(); workTree != "" {
			trees["worktrees/"+filepath.Base(dir)+"/HEAD"] = workTree
		}
	}
	return trees
}
