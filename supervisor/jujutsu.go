package supervisor

import (
	"os"

	"agent-supervisor/policy"
)

// jujutsuNotes says where jj will not work in the workspace as it does on the host.
func jujutsuNotes(p *policy.Policy) (notes []string) {
	if _, err := os.Lstat(p.Workspace + "/.jj"); err != nil {
		return nil
	}
	const fails = `jj fails when it checks out another version of a protected file, and "jj undo --ignore-working-copy" then goes back; `
	if _, err := os.Lstat(p.Workspace + "/.git"); err != nil {
		notes = append(notes, fails+`such files follow jj only where it shares the work tree with git ("jj git colocation enable")`)
	} else if p.Mode == policy.Staged || p.Guard == policy.MountsGuard {
		notes = append(notes, fails+"such files follow jj only in direct mode with the broker")
	}
	if len(p.Hide) > 0 {
		notes = append(notes, "jj reads a hidden file as empty, so if it tracks one, its next commit empties it and fails the run")
	}
	return notes
}
