package policy

import (
	"fmt"
	"os"
	"path/filepath"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
)

// Caller is the user for whom a workload is resolved.
type Caller struct {
	Dir      string // the current directory
	Home     string // empty if there is none
	StateDir string // holds the record of trusted files
	// LookupEnv reads the caller's variables. If it is nil, there are none.
	LookupEnv func(name string) (string, bool)
}

func (c Caller) lookupEnv(name string) (string, bool) {
	if c.LookupEnv == nil {
		return "", false
	}
	return c.LookupEnv(name)
}

func (c Caller) resolvedHome() string {
	if c.Home == "" {
		return ""
	}
	home := absolute(c.Dir, c.Home)
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		return resolved
	}
	return home
}

// LocalCaller describes the user who started this process, or who called sudo.
// It creates that user's state directory if there is none.
func LocalCaller() (Caller, error) {
	dir, err := state.Open()
	if err != nil {
		return Caller{}, err
	}
	user, err := caller.Current()
	if err != nil {
		return Caller{}, err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return Caller{}, fmt.Errorf("cannot find the current directory: %w; change to one that exists", err)
	}
	return Caller{Dir: cwd, Home: user.Home, StateDir: string(dir), LookupEnv: os.LookupEnv}, nil
}
