package sandbox

import (
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox/internal/broker"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/witness"
)

// filter is the compiled seccomp filter.
type filter struct {
	table   seccomp.Table
	scope   broker.Scope
	program []byte
}

func (f *filter) prepare(c Config) (err error) {
	if f.table, err = seccomp.NewTable(c.Policy.Seccomp, c.Broker); err != nil {
		return err
	}
	f.scope = broker.Scope{Changes: c.Broker, Reads: c.Broker && c.Reads}
	watches := f.scope.Watches()
	if f.source() == audit.FromSeccomp {
		watches = witness.Watches()
	}
	// Compiling takes longer than all else that the supervisor does for a start.
	name := fmt.Sprintf("filter-%s-%t", f.source(), f.scope.Reads)
	f.program, err = state.Dir(c.StateDir).Cached(name, f.table.Fingerprint(watches), func() ([]byte, error) { return f.table.Compile(watches) })
	return err
}

func (f *filter) source() audit.Source {
	if f.scope.Changes {
		return audit.FromBroker
	}
	return audit.FromSeccomp
}

// Witness says where the unit's write.blocked events come from.
func (b *Box) Witness() audit.Source { return b.filter.source() }
