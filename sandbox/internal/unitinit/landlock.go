package unitinit

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"
)

// These are not in package syscall. The numbers are the same on every architecture.
const (
	createRuleset = 444
	addRule       = 445
	restrictSelf  = 446

	askVersion  = 1
	pathBeneath = 1
	openPath    = 0x200000 // O_PATH

	writeFile = 1 << 1
	// changeNames are the rights to remove, to make each kind of file, and to move between directories.
	changeNames = 1<<14 - 1<<4
	truncate    = 1 << 14
	// connect is the right to reach a socket that someone outside the unit has opened.
	connect = 1 << 16
)

// Landlock returns the version of the kernel's Landlock, or zero if it has none.
func Landlock() int {
	version, _, errno := syscall.RawSyscall(createRuleset, 0, 0, askVersion)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// ConfinesSockets says whether Landlock can keep a unit from the host's sockets, as it can from Linux 7.1.
func ConfinesSockets() bool { return Landlock() >= 9 }

// forker is the thread that starts commands. Landlock binds a thread and all
// that it forks, so the rest of the init can still act for the broker.
type forker chan<- func()

func newForker(s *Setup) (forker, error) {
	work, ready := make(chan func()), make(chan error)
	go func() {
		runtime.LockOSThread()
		var err error
		if s.Confine {
			err = confine(s.Free, s.Sockets)
		}
		ready <- err
		for fork := range work {
			fork()
		}
	}()
	if err := <-ready; err != nil {
		return nil, fmt.Errorf("confine the unit with Landlock: %w", err)
	}
	return work, nil
}

func (f forker) do(fork func()) {
	done := make(chan struct{})
	f <- func() {
		defer close(done)
		fork()
	}
	<-done
}

// confine takes from this thread the right to change files, but for those at or below the free paths,
// and the right to reach the host's sockets, but for those at or below the given ones.
func confine(free, sockets []string) error {
	change := uint64(writeFile | changeNames)
	if Landlock() >= 3 {
		change |= truncate
	}
	rights, granted := change, map[uint64][]string{change: free}
	if ConfinesSockets() {
		rights |= connect
		granted[connect] = sockets
	}
	ruleset, _, errno := syscall.RawSyscall(createRuleset, uintptr(unsafe.Pointer(&rights)), unsafe.Sizeof(rights), 0)
	if errno != 0 {
		return errno
	}
	defer syscall.Close(int(ruleset))
	for right, paths := range granted {
		for _, path := range paths {
			if err := allow(ruleset, path, right); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	if _, _, errno := syscall.RawSyscall(restrictSelf, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func allow(ruleset uintptr, path string, rights uint64) error {
	fd, err := syscall.Open(path, openPath|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	var st syscall.Stat_t
	if err := syscall.Fstat(fd, &st); err != nil {
		return err
	}
	if st.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		rights &^= changeNames
	}
	rule := struct {
		rights uint64
		fd     int32
	}{rights, int32(fd)}
	if _, _, errno := syscall.RawSyscall6(addRule, ruleset, pathBeneath, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
