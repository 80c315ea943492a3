package witness

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// lingering is how long a switchboard stays attached with no unit. Attaching and
// detaching patch the kernel's text, and staying slows every system call of the host a little.
const lingering = 30 * time.Second

// Switchboard is the one program that a keeper attaches for all its units. The
// zero value is ready, and is attached only while it is needed.
type Switchboard struct {
	mu      sync.Mutex
	objects struct {
		Switchboard *ebpf.Program `ebpf:"switchboard"`
		Units       *ebpf.Map     `ebpf:"units"`
		Witnesses   *ebpf.Map     `ebpf:"witnesses"`
	}
	link link.Link
	// taken says which places of Witnesses are in use.
	taken []bool
	idle  *time.Timer
}

// Connect passes the failed calls of the unit whose init has this process id to a Probe's program.
func (s *Switchboard) Connect(pid int, program *os.File) (disconnect func(), err error) {
	// While the namespace is held open, no other unit gets its number.
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/pid", pid))
	if err != nil {
		return nil, err
	}
	var info unix.Stat_t
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(unix.Fstat(int(namespace.Fd()), &info), s.attach()); err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	if !slices.Contains(s.taken, false) {
		s.taken = append(s.taken, false)
	}
	place, inode := uint32(slices.Index(s.taken, false)), uint32(info.Ino)
	s.taken[place] = true
	free := func() {
		// An entry that was never made cannot be deleted.
		_ = errors.Join(s.objects.Units.Delete(inode), s.objects.Witnesses.Delete(place), namespace.Close())
		s.taken[place] = false
		s.idle.Reset(lingering)
	}
	if err = s.objects.Witnesses.Put(place, uint32(program.Fd())); err == nil {
		err = s.objects.Units.Put(inode, place)
	}
	if err != nil {
		free()
		return nil, err
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		free()
	}, nil
}

func (s *Switchboard) attach() error {
	if s.link != nil {
		return nil
	}
	spec, _, err := loadSpec()
	if err == nil {
		err = spec.LoadAndAssign(&s.objects, nil)
	}
	if err != nil {
		return err
	}
	if s.link, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: "sys_exit", Program: s.objects.Switchboard}); err != nil {
		s.unload()
		return err
	}
	s.idle = time.AfterFunc(lingering, s.detachIfIdle)
	return nil
}

func (s *Switchboard) detachIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link != nil && !slices.Contains(s.taken, true) {
		_ = s.link.Close() // Nothing is lost with it.
		s.link = nil
		s.unload()
	}
}

func (s *Switchboard) unload() {
	_ = errors.Join(s.objects.Switchboard.Close(), s.objects.Units.Close(), s.objects.Witnesses.Close())
}
