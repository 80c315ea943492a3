package gitdir

import (
	"path/filepath"
	"strings"
)

// Branch is the one that a directory's work tree has checked out, or the short ID of a detached HEAD. It is empty outside a repository.
func Branch(dir, home string) string {
	root, repo := Enclosing(dir, home)
	if root == "" {
		return ""
	}
	content, _ := ReadFile(filepath.Join(repo.Dir, "HEAD")) // A listing can do without.
	head := strings.TrimSpace(string(content))
	// In a repository that keeps its refs in a reftable, HEAD holds a placeholder.
	if name, ok := strings.CutPrefix(head, "ref: refs/heads/"); ok && name != ".invalid" {
		return name
	}
	if len(head) >= 40 && strings.Trim(head, "0123456789abcdef") == "" {
		return head[:12]
	}
	return ""
}
