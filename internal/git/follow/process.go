package follow

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// process is a thread of the unit that waits for the broker, by its id on the host.
type process int

func (p process) file(name string) string { return fmt.Sprintf("/proc/%d/%s", int(p), name) }

// checksOutFor says whether the caller is the git that holds an index's lock,
// or one of its workers, and is checking files out rather than editing them.
func checksOutFor(caller fileop.Caller, holder int) bool {
	if caller.PID() == holder {
		return command.ChecksOut(caller.Argv())
	}
	status, _ := os.ReadFile(process(caller.PID()).file("status")) // A process that is gone has no parent.
	return command.Of(caller.Argv()) == "checkout--worker" && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", holder))
}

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

// disregardCtime sets core.trustCtime to false for the unit's later git commands.
func (p process) disregardCtime() bool {
	root, err := unix.Open(p.file("root"), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(root)
	fd, err := safefs.Resolve(root, gitdir.UnitSettings, unix.OpenHow{
		Flags: unix.O_RDWR | unix.O_APPEND | unix.O_NONBLOCK | unix.O_NOCTTY, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return false
	}
	file := os.NewFile(uintptr(fd), gitdir.UnitSettings)
	defer file.Close()
	// The workload may have mounted a file of the host here.
	const setting = "[core]\n\ttrustCtime = false\n"
	content, _, err := safefs.ReadOpen(file, maxContent)
	if err != nil || !strings.HasPrefix(string(content), gitdir.UnitMark) {
		return false
	}
	if !strings.Contains(string(content), setting) {
		_, err = file.WriteString(setting)
	}
	return err == nil
}
