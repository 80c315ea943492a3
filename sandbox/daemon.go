package sandbox

import (
	"context"

	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox/internal/keeper"
)

// Daemon describes a running keeper, and the containerd that it uses.
type Daemon struct {
	PID           int      `json:"pid"`
	ContainerdPID int      `json:"containerd_pid,omitempty"`
	Address       string   `json:"address"`
	Private       bool     `json:"private"`
	Version       string   `json:"version"`
	Dir           string   `json:"dir"`
	Units         []string `json:"units"`
	// Spares are the blank tasks that wait for the next runs.
	Spares []string `json:"spares"`
}

// Daemons describes the keepers that serve a state directory.
func Daemons(ctx context.Context, stateDir string) ([]Daemon, error) {
	statuses, err := keeper.Statuses(ctx, state.Dir(stateDir))
	var daemons []Daemon
	for _, status := range statuses {
		daemons = append(daemons, Daemon(status))
	}
	return daemons, err
}

// StopDaemons ends the keepers that serve a state directory, and waits for that.
// Without force, one that has running units refuses.
func StopDaemons(ctx context.Context, stateDir string, force bool) error {
	return keeper.Stop(ctx, state.Dir(stateDir), force)
}
