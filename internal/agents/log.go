package agents

import (
	"bufio"
	"encoding/json"
	"io"
	"io/fs"
	"iter"

	"agent-supervisor/internal/safefs"
)

// The bounds of a log that a unit wrote. What lies past them is passed over.
const (
	maxLogSize = 256 << 20
	maxLogLine = 64 << 20
)

// lines reads a regular file that a unit wrote, as far as it can be read.
func lines(dir fs.FS, name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if info, err := fs.Lstat(dir, name); err != nil || !info.Mode().IsRegular() {
			return
		}
		file, err := dir.Open(name)
		if err != nil {
			return
		}
		defer file.Close()
		scanner := bufio.NewScanner(io.LimitReader(file, maxLogSize))
		scanner.Buffer(nil, maxLogLine)
		for scanner.Scan() {
			if !yield(scanner.Text()) {
				return
			}
		}
	}
}

// ranIn says whether the first directory that a session's log records is the workspace, or one of Claude Code's worktrees in it.
func ranIn(old fs.FS, session, workspace string) bool {
	for line := range lines(old, session) {
		var record struct {
			Cwd     string
			Payload struct{ Cwd string }
		}
		if json.Unmarshal([]byte(line), &record) == nil && record.Cwd+record.Payload.Cwd != "" {
			dir := record.Cwd + record.Payload.Cwd
			return dir == workspace || safefs.Within(workspace+"/"+claudeWorktrees, dir)
		}
	}
	return false
}
