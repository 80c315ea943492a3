package policy

import "time"

// Request selects a workload and overrides parts of it, as the flags of
// "supervisor run" do. Relative paths are from the current directory.
type Request struct {
	File        string   // the workload file; empty looks for supervisor.yaml
	Workload    string   // a workload of that file, or a preset
	Command     []string // replaces the workload's command
	Workspace   string
	Image       string
	Staged      bool
	Protect     []string
	Hide        []string
	Mounts      []string // SRC[:DST][:rw]
	Env         []string // K=V, or K for the caller's value
	Secrets     []string // names of the caller's variables
	CanaryEnv   []string
	CanaryFiles []string
	AllowHosts  []string // HOST[:PORT]
	Publish     []uint16
	Timeout     time.Duration
	Guard       string // "broker" or "mounts"
	Ask         bool
	Cache       bool
	Devices     []string
	RulesFrom   []string // "claude-code", "codex" or "srt"
}
