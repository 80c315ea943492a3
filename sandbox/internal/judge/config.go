package judge

import (
	"sync"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
)

// MaxConfig bounds the configuration of a repository.
const MaxConfig = 8 << 20

// configs remembers, by path, what the unit has done to each configuration file.
type configs struct {
	mu     sync.Mutex
	byPath map[string]*rules.ConfigFile
}

// CheckConfig judges the content that a decision to Install or Draft left open. It returns nil if that may be installed.
func (j *Judge) CheckConfig(plan *mounts.Plan, path string, before, after []byte, own bool) *Refusal {
	j.configs.mu.Lock()
	defer j.configs.mu.Unlock()
	if j.configs.byPath[path] == nil {
		j.configs.byPath[path] = &rules.ConfigFile{}
	}
	if err := j.configs.byPath[path].Check(before, after, own); err != nil {
		return refuse(plan, path, rules.Config, err.Error())
	}
	return nil
}
