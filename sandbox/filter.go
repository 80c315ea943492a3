package sandbox

import (
	"fmt"

	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox/internal/seccomp"
)

// filter is the compiled seccomp filter.
type filter struct {
	table   seccomp.Table
	program []byte
}

func (f *filter) compile(c Config, m mode) (err error) {
	if f.table, err = seccomp.NewTable(c.Policy.Seccomp, m.scope().Changes); err != nil {
		return err
	}
	// Compiling takes longer than all else that the supervisor does for a start.
	name, watches := fmt.Sprintf("filter-%s-%t", m.source(), m.scope().Reads), m.scope().Watches()
	f.program, err = state.Dir(c.StateDir).Cached(name, f.table.Fingerprint(watches), func() ([]byte, error) { return f.table.Compile(watches) })
	return err
}
