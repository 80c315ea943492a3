package witness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox/internal/seccomp"
)

const tallyInterval = time.Second

// Probe is the eBPF program that watches one unit.
type Probe struct {
	objects  *bpfObjects
	link     link.Link
	ring     *ringbuf.Reader
	calls    map[uint32]call
	reading  sync.WaitGroup
	draining atomic.Bool
	caughtUp chan struct{}

	// folded holds the events whose repeats the kernel counts, with the count so far.
	folded  map[uint64]audit.Event
	dropped uint64
}

// Load puts the program in the kernel, where it reports nothing before Start.
func Load(dir state.Dir) (*Probe, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	layout, err := kernelOffsets(dir)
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
	var constants bpfVariableSpecs
	if err := spec.Assign(&constants); err != nil {
		return nil, err
	}
	err = errors.Join(constants.Offsets.Set(layout), constants.Calls.Set(table),
		constants.WriteFlags.Set(uint32(writeFlags)), constants.Seed.Set(rand.Uint64()))
	if err != nil {
		return nil, err
	}
	err = caller.Privileged(func() (err error) {
		var objects bpfObjects
		if err := spec.LoadAndAssign(&objects, nil); err != nil {
			return err
		}
		p.objects = &objects
		if p.ring, err = ringbuf.NewReader(p.objects.Records); err != nil {
			return err
		}
		p.link, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: "sys_exit", Program: p.objects.Witness})
		return err
	})
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Start reports the refusals of the unit that w has entered.
func (p *Probe) Start(w *Witness, failed func(error)) error {
	var namespace unix.Stat_t
	if err := unix.Fstat(int(w.pidNamespace.Fd()), &namespace); err != nil {
		return err
	}
	const minorBits = 20 // The kernel packs a device number its own way.
	device := uint64(unix.Major(namespace.Dev))<<minorBits | uint64(unix.Minor(namespace.Dev))
	err := errors.Join(p.objects.NamespaceDevice.Set(device), p.objects.NamespaceInode.Set(namespace.Ino))
	if err != nil {
		return fmt.Errorf("scope the write witness: %w", err)
	}
	p.reading.Go(func() {
		if err := p.read(w); err != nil {
			failed(fmt.Errorf("the write witness failed: %w", err))
		}
	})
	return nil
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

// Close takes the program out of the kernel.
func (p *Probe) Close() {
	if p.link != nil {
		_ = p.link.Close()
	}
	if p.ring != nil {
		_ = p.ring.Close()
	}
	if p.objects != nil {
		_ = p.objects.Close()
	}
}
