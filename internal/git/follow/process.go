package follow

import (
	"fmt"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/proc"
)

// process is a thread of the unit that waits for the broker, by its id on the host.
type process int

// checksOutFor says whether the caller is the git that holds an index's lock,
// or one of its workers, and is checking files out rather than editing them.
func checksOutFor(caller fileop.Caller, holder int) bool {
	if caller.PID() == holder {
		return command.ChecksOut(caller.Argv())
	}
	return command.Of(caller.Argv()) == "checkout--worker" && proc.ReadStatus(caller.PID()).Parent() == holder
}

// Tell writes to the standard error of a process of the unit that waits for the broker.
func Tell(pid int, lines []string) { process(pid).tell(lines) }

// tell writes to the process's standard error, where the agent reads what git has to say.
func (p process) tell(lines []string) {
	handle, err := unix.PidfdOpen(int(p), 0)
	if err != nil {
		return
	}
	defer unix.Close(handle)
	fd, err := unix.PidfdGetfd(handle, unix.Stderr, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	const waitMillis, longest = 100, 1000
	for _, line := range lines {
		// A pipe that is ready takes this much without blocking.
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, waitMillis); n == 1 {
			_, _ = unix.Write(fd, fmt.Appendf(nil, "%.*s\n", longest, line)) // The audit log has it too.
		}
	}
}
