package gitdir

import (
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

// Worktrees lists the git directories of linked worktrees.
func Worktrees(dir string) []string {
	entries, _ := safefs.List(dir + "/worktrees") // most repositories have none
	var found []string
	for _, entry := range entries {
		found = append(found, dir+"/worktrees/"+entry.Name)
	}
	return found
}
