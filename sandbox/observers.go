package sandbox

import (
	"os"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/seccomp"
	"agent-supervisor/sandbox/witness"
)

// Observer is told what the kernel refused a unit.
type Observer struct {
	Rule   func(path string) (mounts.Refusal, bool)
	Record func(audit.Event)
	// Failed is called if the unit can no longer be watched.
	Failed func(error)
}

// observers are the write witness and the filter's listener.
type observers struct {
	// NoEBPF is why a privileged run does without eBPF, if it does.
	NoEBPF error

	filter  []byte
	probe   *witness.Probe
	probing bool
	witness witness.Witness
	// answering is held while a call is looked at.
	answering sync.Mutex
	drained   bool
}

// Witness says where the unit's write.blocked events come from.
func (b *Box) Witness() audit.Source {
	if b.probe != nil {
		return audit.FromEBPF
	}
	return audit.FromSeccomp
}

func (b *Box) prepareObservers() (err error) {
	if b.User.Root {
		b.probe, b.NoEBPF = witness.Load(b.State)
	}
	var watches []seccomp.Watch
	if b.probe == nil {
		watches = witness.Watches()
	}
	// Compiling takes longer than all else that the supervisor does for a start.
	b.filter, err = b.State.Cached("filter-"+string(b.Witness()), b.Seccomp.Fingerprint(watches), func() ([]byte, error) {
		return b.Seccomp.Compile(watches)
	})
	return err
}

func (b *Box) startWitness(o Observer) error {
	b.witness = witness.Witness{Rule: o.Rule, Record: o.Record, Workspace: b.Unit.Workspace}
	if err := b.witness.Enter(b.PID); err != nil || b.probe == nil {
		return err
	}
	b.probing = true
	return b.probe.Start(&b.witness, o.Failed)
}

func (b *Box) serveFilter(listener *os.File, o Observer) {
	look := func(at func()) {
		b.answering.Lock()
		defer b.answering.Unlock()
		if !b.drained {
			at()
		}
	}
	go func() {
		err := b.Seccomp.Serve(listener, seccomp.Observer{
			Watched: func(call seccomp.Call) { look(func() { b.witness.Infer(call) }) },
			Refused: func(call seccomp.Call, event audit.Event) {
				look(func() {
					// The audit reads a mount after a refused write differently from one before it.
					if b.probing && event.Severity == audit.Critical {
						b.probe.CatchUp()
					}
					event.Process = witness.Process(call.Thread)
					o.Record(event)
				})
			},
		})
		if err != nil {
			o.Failed(err)
		}
	}()
}

// drainObservers does not wait for the listener, which ends only when the shim has reaped the init.
func (b *Box) drainObservers() (err error) {
	b.answering.Lock()
	defer b.answering.Unlock()
	b.drained = true
	if b.probing {
		err = b.probe.Drain()
	}
	b.witness.Close()
	return err
}

func (b *Box) closeObservers() {
	if b.probe != nil {
		b.probe.Close()
	}
}
