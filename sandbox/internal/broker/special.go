package broker

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// openSpecial opens the files that would mean something else if we opened them as ourselves.
func (w *Worker) openSpecial(f file, flags int) (fd int, special bool, err error) {
	if f.info.Type == unix.DT_CHR {
		var st unix.Stat_t
		if err := unix.Fstat(f.handle, &st); err != nil || st.Rdev != unix.Mkdev(5, 0) {
			return -1, err != nil, err
		}
		fd, err = w.openTerminal(flags)
		return fd, true, err
	}
	if f.info.Device != w.procDevice {
		return -1, false, nil
	}
	if err := w.checkProc(f.handle); err != nil {
		return -1, true, err
	}
	// These show the network and the IPC namespace of whoever opens them.
	path, _ := safefs.PathOf(f.handle)
	if !safefs.Within("/proc/sys", path) && !safefs.Within("/proc/sysvipc", path) || flags&unix.O_ACCMODE != 0 {
		return -1, false, nil
	}
	w.call.StepAside() // The init will make a call of its own.
	opened, err := w.Init.Open(path)
	if err != nil {
		return -1, true, err
	}
	defer opened.Close()
	fd, err = unix.FcntlInt(opened.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return fd, true, err
}

// openTerminal opens what /dev/tty means to the caller.
func (w *Worker) openTerminal(flags int) (int, error) {
	stat, err := w.thread.read("stat")
	if err != nil {
		return -1, err
	}
	const terminalField, firstMajor = 4, 136 // after the name; and of /dev/pts
	device, _ := strconv.ParseUint(strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])[terminalField], 10, 32)
	if unix.Major(device) != firstMajor {
		return -1, unix.ENXIO
	}
	return safefs.Open(w.Root, fmt.Sprint("dev/pts/", unix.Minor(device)), uint64(flags))
}
