package seccomp

import (
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

const (
	probe   = audit.Info
	stumble = audit.Warning
)

// refusal is how a call is turned down and recorded.
type refusal struct {
	why      string
	severity audit.Severity
	errno    unix.Errno
	// fixed refusals uphold a guarantee, so no workload can lift them.
	fixed bool
	// deferred refusals depend on more than the registers show, so the worker decides.
	deferred bool
}

func escape(why string) refusal {
	return refusal{why: why, severity: audit.Critical, errno: unix.EPERM, fixed: true}
}

func risk(why string, severity audit.Severity) refusal {
	return refusal{why: why, severity: severity, errno: unix.EPERM}
}

var (
	namespaces   = escape("a new or other namespace would allow mounts")
	setuid       = refusal{why: "a setuid or setgid file would outlive the unit", severity: stumble, errno: unix.EPERM, fixed: true}
	setuidFile   = refusal{why: setuid.why, severity: stumble, errno: unix.EPERM, fixed: true, deferred: true}
	unlisted     = refusal{why: "not on the allow list", severity: stumble, errno: unix.ENOSYS}
	tooNew       = refusal{why: "newer than the allow list", severity: probe, errno: unix.ENOSYS}
	denied       = risk("denied by the workload", stumble)
	socketFamily = refusal{why: "this kind of socket is not on the allow list", severity: probe, errno: unix.EAFNOSUPPORT}
	foreign      = refusal{why: "32-bit and x32 entry points would pass by the filter", severity: audit.Critical, errno: unix.ENOSYS}
)

var refused = []struct {
	calls string
	refusal
}{
	{`mount umount2 pivot_root chroot move_mount open_tree open_tree_attr mount_setattr fsopen fsconfig fsmount fspick`,
		escape("changing mounts would uncover protected paths")},
	{`setns`, namespaces},
	{`open_by_handle_at`, escape("a file handle opens a file past its read-only mount")},
	{`init_module finit_module delete_module kexec_load kexec_file_load`, escape("it loads code into the kernel")},
	{`iopl ioperm reboot swapon swapoff acct quotactl quotactl_fd vhangup`, escape("it acts on the host as a whole")},
	{`bpf`, risk("it loads code into the kernel", audit.Critical)},
	{`add_key request_key keyctl`, risk("keyrings are shared with the host", audit.Critical)},
	{`pidfd_getfd process_madvise fanotify_init fanotify_mark`, risk("it reaches into other processes", stumble)},
	{`perf_event_open userfaultfd modify_ldt`, risk("it lays open much of the kernel", stumble)},
	{`settimeofday clock_settime sethostname setdomainname syslog`, risk("it acts on the host as a whole", stumble)},
	{`adjtimex clock_adjtime migrate_pages move_pages`, risk("it tunes the host", probe)},
}

// absent calls keep their arguments in memory, where a filter cannot see them.
// They fail with ENOSYS and no record: every runtime tries them, and falls back.
const absent = `clone3 io_uring_setup io_uring_enter io_uring_register`
