package seccomp

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

// Call is a system call that waits for its answer.
type Call struct {
	Name      string
	Thread    int // as the host numbers it
	Arguments []uint64
}

// Observer is told of calls while they wait, so their process is still there.
type Observer struct {
	Refused func(Call, audit.Event)
	// Watched gets the calls that were compiled in as a Watch.
	Watched func(Call)
}

const x32Bit = 0x40000000

// Serve answers the filter's notifications until the unit is gone. No answer
// rests on anything but the call's registers, which cannot change meanwhile.
func (t Table) Serve(listener *os.File, o Observer) error {
	defer listener.Close()
	fd := libseccomp.ScmpFd(listener.Fd())
	// Linux 6.6 can hand a call over without a trip through the scheduler.
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	native, err := libseccomp.GetNativeArch()
	if err != nil {
		return err
	}
	for {
		ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) || err == nil && ready[0].Revents == unix.POLLERR {
			continue // The listener reports a signal to this thread as POLLERR.
		} else if err != nil || ready[0].Revents&unix.POLLIN == 0 {
			return err
		}
		request, err := libseccomp.NotifReceive(fd)
		if err == nil {
			err = libseccomp.NotifRespond(fd, t.answer(request, native, o))
		}
		// ENOENT: the calling thread was killed or interrupted.
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("answer a system call: %w", err)
		}
	}
}

func (t Table) answer(request *libseccomp.ScmpNotifReq, native libseccomp.ScmpArch, o Observer) *libseccomp.ScmpNotifResp {
	number, arch := request.Data.Syscall, request.Data.Arch
	if arch == libseccomp.ArchAMD64 && number > 0 && number&x32Bit != 0 {
		arch = libseccomp.ArchX32
	}
	name, named := nameOf(number, arch)
	call := Call{Name: name, Thread: int(request.Pid), Arguments: request.Data.Args}
	r, listed := t[name]
	why := r.otherwise
	switch {
	case arch != native:
		why = foreign
	case !named:
		why = tooNew
	case !listed:
		why = unlisted
	case r.allows(call.Arguments):
		o.Watched(call)
		return &libseccomp.ScmpNotifResp{ID: request.ID, Flags: libseccomp.NotifRespFlagContinue}
	}
	o.Refused(call, audit.Event{
		Kind: audit.SyscallBlocked, Source: audit.FromSeccomp, Severity: why.severity,
		Syscall: name, Rule: why.why, Errno: unix.ErrnoName(why.errno),
	})
	return &libseccomp.ScmpNotifResp{ID: request.ID, Error: int32(why.errno)}
}

func nameOf(number libseccomp.ScmpSyscall, arch libseccomp.ScmpArch) (string, bool) {
	// Negative numbers are libseccomp's own stand-ins, not calls.
	if name, err := number.GetNameByArch(arch); err == nil && number >= 0 {
		return name, true
	}
	for name, n := range recent {
		if n == int(number) {
			return name, true
		}
	}
	return strconv.Itoa(int(number)), false
}
