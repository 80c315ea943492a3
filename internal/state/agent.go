package state

import (
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
)

const (
	// AgentsDir has what lasts for each preset.
	AgentsDir = "agent-state"
	// HistoryDir has an agent's history, among what is kept for one workspace.
	HistoryDir = "history"
)

// Agent is what lasts between the units of a preset.
type Agent struct {
	Dir string
	// Old is where version 0.1 kept one directory for all of them. It is only ever read.
	Old string
}

// Agent returns a preset's places, which need not exist.
func (d Dir) Agent(preset string) Agent {
	return Agent{Dir: d.Path(AgentsDir, preset), Old: d.Path("agents", preset)}
}

// For is the directory of what is kept for one workspace.
func (a Agent) For(workspace string) string {
	id := sha256.Sum256([]byte(workspace))
	return filepath.Join(a.Dir, "workspaces", hex.EncodeToString(id[:12]))
}
