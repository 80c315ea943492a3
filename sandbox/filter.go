package sandbox

import (
	"context"
	"errors"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox/internal/broker"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/witness"
)

// filter is the compiled seccomp filter, and what it relies on to see refused writes.
type filter struct {
	table   seccomp.Table
	scope   broker.Scope
	program []byte
	probe   *witness.Probe
	// noEBPF is why a privileged run without a broker does without eBPF, if it does.
	noEBPF error
}

func (f *filter) prepare(c Config) error {
	user, err := caller.Current()
	if err != nil {
		return err
	}
	if f.table, err = seccomp.NewTable(c.Policy.Seccomp, c.Broker); err != nil {
		return err
	}
	f.scope = broker.Scope{Changes: c.Broker, Reads: c.Broker && c.Reads}
	if user.Root && !c.Broker {
		f.probe, f.noEBPF = witness.Load()
	}
	return f.compile(c)
}

// connect has the task's failed calls reach the probe, or else does without one.
func (f *filter) connect(ctx context.Context, c Config, t Task) error {
	if f.probe == nil {
		return nil
	}
	f.noEBPF = errors.ErrUnsupported
	if kept, ok := t.(*task); ok {
		f.noEBPF = kept.lease.Witness(ctx, f.probe.Program())
	}
	if f.noEBPF == nil {
		return nil
	}
	f.probe.Close()
	f.probe = nil
	return f.compile(c)
}

func (f *filter) compile(c Config) (err error) {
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
	switch {
	case f.scope.Changes:
		return audit.FromBroker
	case f.probe != nil:
		return audit.FromEBPF
	}
	return audit.FromSeccomp
}

func (f *filter) close() {
	if f.probe != nil {
		f.probe.Close()
	}
}

// Witness says where the unit's write.blocked events come from. The error says
// why they are only inferred, if the caller is root and they are.
func (b *Box) Witness() (audit.Source, error) { return b.filter.source(), b.filter.noEBPF }
