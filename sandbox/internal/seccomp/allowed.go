// Package seccomp decides which system calls a unit may make, compiles that
// into a filter, and answers the calls that the filter hands over.
package seccomp

import "golang.org/x/sys/unix"

// group is a set of calls with one reason. Names that the machine's
// architecture lacks are passed over.
type group struct {
	why   string
	calls string
}

// essential calls cannot be denied, because the unit's init makes them.
var essential = group{"the unit's init", `
	read write close fcntl dup3 pipe2 lseek fstat newfstatat chdir execve exit exit_group wait4 kill tgkill
	getpid gettid setsid setpgid futex mmap munmap mprotect madvise brk rseq set_robust_list sigaltstack
	rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall nanosleep sched_yield sched_getaffinity
	clock_gettime epoll_create1 epoll_ctl epoll_pwait eventfd2 sendmsg recvmsg prlimit64 prctl pread64`}

const landlock = `landlock_create_ruleset landlock_add_rule landlock_restrict_self`

var allowed = []group{
	essential,
	{"reading and writing open files", `
		readv writev pwrite64 preadv pwritev preadv2 pwritev2 sendfile splice tee vmsplice copy_file_range
		dup dup2 pipe close_range flock fsync fdatasync sync syncfs sync_file_range ftruncate fallocate
		fadvise64 readahead cachestat memfd_create`},
	{"looking at files", `
		stat lstat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents getdents64
		getcwd fchdir umask getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr name_to_handle_at`},
	{"changing files, where the mounts permit it", `
		truncate mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
		chown fchown lchown fchownat utime utimes futimesat utimensat
		setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr`},
	{"file watchers and event loops", `
		inotify_init inotify_init1 inotify_add_watch inotify_rm_watch poll ppoll select pselect6
		epoll_create epoll_wait epoll_pwait2 eventfd signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime`},
	{"databases with asynchronous I/O", `io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents`},
	{"allocators and language runtimes", `
		mremap msync mincore mlock mlock2 munlock mlockall munlockall membarrier mseal map_shadow_stack
		pkey_alloc pkey_free pkey_mprotect get_mempolicy set_mempolicy mbind arch_prctl set_tid_address
		get_robust_list futex_waitv futex_wake futex_wait futex_requeue getrandom getcpu`},
	{"shells and process control", `
		fork vfork execveat waitid getppid getpgid getpgrp getsid pidfd_open pidfd_send_signal tkill pause
		rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo
		getrlimit setrlimit getrusage times uname sysinfo`},
	{"nice and thread pools", `
		getpriority setpriority ioprio_get ioprio_set sched_setaffinity sched_getparam sched_setparam
		sched_getscheduler sched_setscheduler sched_getattr sched_setattr sched_get_priority_max
		sched_get_priority_min sched_rr_get_interval`},
	{"programs that check or drop their ids; with no capability they can gain none", `
		getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
		setresuid setresgid setfsuid setfsgid setgroups capget capset`},
	{"clocks and timers", `
		time gettimeofday clock_getres clock_nanosleep alarm getitimer setitimer
		timer_create timer_settime timer_gettime timer_getoverrun timer_delete`},
	{"sockets, within the unit's network", `
		bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
		sendto recvfrom sendmmsg recvmmsg`},
	{"databases, within the unit's IPC namespace", `
		shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
		mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`},
	{"debuggers, which see only the unit's own processes", `ptrace process_vm_readv process_vm_writev kcmp`},
	{"programs that confine themselves further", landlock},
}

const (
	newNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	setID    = unix.S_ISUID | unix.S_ISGID
	creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	// The kernel reads an int argument from the low half of its register alone.
	lowHalf = 0xffffffff
)

// injections are the ioctls that type into a terminal.
var injections = []uint64{unix.TIOCSTI, unix.TIOCLINUX}

// conditional is a call that is allowed with some arguments, and refused with the rest.
type conditional struct {
	calls     string
	when      []condition
	otherwise refusal
}

func conditionals() []conditional {
	return []conditional{
		{"clone", unset(0, newNamespaces), namespaces},
		{"unshare", unset(0, newNamespaces|unix.CLONE_NEWTIME), namespaces},
		{"chmod fchmod", unset(1, setID), setuidFile},
		{"fchmodat fchmodat2", unset(2, setID), setuidFile},
		{"openat2", nil, setuidFile},
		{"creat mknod", unset(1, setID), setuid},
		{"mknodat", unset(2, setID), setuid},
		{"open", append(unset(1, creating), unset(2, setID)...), setuid},
		{"openat", append(unset(2, creating), unset(3, setID)...), setuid},
		{"ioctl", noneOf(1, injections...), escape("terminal injection types commands for someone else")},
		{"seccomp", unset(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER), escape("a second listener could overrule this filter")},
		// Debuggers turn off address randomisation, and uname reports the rest.
		{"personality", append(unset(0, lowHalf&^(0x0040000|0x0020000|0x8)), oneOf(0, lowHalf)...), unlisted},
		{"socketpair", oneOf(0, unix.AF_UNIX), socketFamily},
		{"socket", append(oneOf(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6),
			// Listing interfaces and sockets.
			condition{{0, lowHalf, unix.AF_NETLINK}, {2, lowHalf, unix.NETLINK_ROUTE}},
			condition{{0, lowHalf, unix.AF_NETLINK}, {2, lowHalf, unix.NETLINK_SOCK_DIAG}}), socketFamily},
	}
}
