package witness

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/sandbox/internal/seccomp"
)

const tallyInterval = time.Second

// Probe is the eBPF program that watches one unit.
type Probe struct {
	objects  unitObjects
	program  *os.File
	ring     *ringbuf.Reader
	calls    map[uint32]call
	reading  sync.WaitGroup
	draining atomic.Bool
	caughtUp chan struct{}

	// folded holds the events whose repeats the kernel counts, with the count so far.
	folded  map[uint64]audit.Event
	dropped uint64
}

// unitObjects are the parts of witness.c that each unit has to itself.
type unitObjects struct {
	Witness *ebpf.Program  `ebpf:"witness"`
	Records *ebpf.Map      `ebpf:"records"`
	Repeats *ebpf.Map      `ebpf:"repeats"`
	Dropped *ebpf.Variable `ebpf:"dropped"`
}

// loadSpec returns the compiled witness.c, fitted to the running kernel.
func loadSpec() (spec *ebpf.CollectionSpec, constants bpfVariableSpecs, err error) {
	if spec, err = loadBpf(); err != nil {
		return nil, constants, err
	}
	layout, err := kernelOffsets()
	if err = cmp.Or(err, spec.Assign(&constants)); err == nil {
		err = constants.Offsets.Set(layout)
	}
	return spec, constants, err
}

// Load puts the program in the kernel, where it sees nothing until a Switchboard connects it.
func Load() (*Probe, error) {
	spec, constants, err := loadSpec()
	if err != nil {
		return nil, err
	}
	p := &Probe{calls: map[uint32]call{}, folded: map[uint64]audit.Event{}, caughtUp: make(chan struct{}, 1)}
	var table [512]bpfCall
	for _, c := range calls() {
		if number, ok := seccomp.Number(c.name); ok {
			p.calls[uint32(number)], table[number] = c, c.forKernel()
		}
	}
	err = errors.Join(constants.Calls.Set(table), constants.WriteFlags.Set(uint32(writeFlags)), constants.Seed.Set(rand.Uint64()))
	if err != nil {
		return nil, err
	}
	err = caller.Privileged(func() (err error) {
		if err := spec.LoadAndAssign(&p.objects, nil); err != nil {
			return err
		}
		if p.ring, err = ringbuf.NewReader(p.objects.Records); err != nil {
			return err
		}
		fd, err := unix.FcntlInt(uintptr(p.objects.Witness.FD()), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			p.program = os.NewFile(uintptr(fd), "witness")
		}
		return err
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Program is what a Switchboard connects. It is closed with the probe.
func (p *Probe) Program() *os.File { return p.program }

// Start reports the refusals of the unit that w has entered.
func (p *Probe) Start(w *Witness, failed func(error)) {
	p.reading.Go(func() {
		if err := p.read(w); err != nil {
			failed(fmt.Errorf("the write witness failed: %w", err))
		}
	})
}

func (p *Probe) read(w *Witness) error {
	var sample ringbuf.Record
	for next := (time.Time{}); ; {
		if time.Now().After(next) {
			if err := p.tally(w); err != nil {
				return err
			}
			next = time.Now().Add(tallyInterval)
			p.ring.SetDeadline(next)
		}
		switch err := p.ring.ReadInto(&sample); {
		case errors.Is(err, ringbuf.ErrFlushed) && p.draining.Load() && p.ring.AvailableBytes() == 0:
			return p.tally(w)
		case errors.Is(err, ringbuf.ErrFlushed):
			select {
			case p.caughtUp <- struct{}{}:
			default:
			}
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			return err
		default:
			if err := p.report(w, sample.RawSample); err != nil {
				return err
			}
		}
	}
}

// tally records what the kernel only counted.
func (p *Probe) tally(w *Witness) error {
	var dropped uint64
	if err := p.objects.Dropped.Get(&dropped); err != nil {
		return err
	}
	if dropped > p.dropped {
		w.Record(audit.Event{Kind: audit.Gap, Source: audit.FromEBPF, Count: dropped - p.dropped,
			Detail: "refused calls came faster than they could be recorded"})
		p.dropped = dropped
	}
	if len(p.folded) == 0 {
		return nil
	}
	return caller.Privileged(func() error {
		for key, event := range p.folded {
			var count uint64
			if err := p.objects.Repeats.Lookup(key, &count); err != nil {
				return err
			}
			if seen := event.Count; count > seen {
				event.Count = count
				p.folded[key] = event
				event.Count -= seen
				w.Record(event)
			}
		}
		return nil
	})
}

// CatchUp returns once the refusals so far are recorded. It gives up on a flood.
func (p *Probe) CatchUp() {
	select {
	case <-p.caughtUp: // left from a wait that gave up
	default:
	}
	if p.ring.Flush() == nil {
		select {
		case <-p.caughtUp:
		case <-time.After(tallyInterval):
		}
	}
}

// Drain returns once every refusal of the dead unit is recorded.
func (p *Probe) Drain() error {
	p.draining.Store(true)
	err := p.ring.Flush()
	p.reading.Wait()
	return err
}

// Close lets go of the program, which leaves the kernel once it is disconnected.
func (p *Probe) Close() {
	if p.ring != nil {
		_ = p.ring.Close()
	}
	// Each of these may be nil, and is only read.
	_ = errors.Join(p.program.Close(), p.objects.Witness.Close(), p.objects.Records.Close(), p.objects.Repeats.Close())
}
