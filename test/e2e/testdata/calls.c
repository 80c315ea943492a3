// Makes one system call, with arguments that do no harm where it is allowed,
// and prints "ok" or the error.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static long call(const char *name) {
#define IS(s) (strcmp(name, s) == 0)
	if (IS("unshare")) return unshare(CLONE_NEWUSER);
	if (IS("clone")) {
		long pid = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
		if (pid == 0) _exit(0);
		return pid;
	}
	if (IS("setns")) return setns(-1, 0);
	if (IS("mount")) return syscall(SYS_mount, 0, 0, 0, 0, 0);
	if (IS("fsopen")) return syscall(SYS_fsopen, 0, 0);
	if (IS("open_tree")) return syscall(SYS_open_tree, -1, 0, 0);
	if (IS("mount_setattr")) return syscall(SYS_mount_setattr, -1, 0, 0, 0, 0);
	if (IS("chroot")) return syscall(SYS_chroot, 0);
	if (IS("open_by_handle_at")) return syscall(SYS_open_by_handle_at, -1, 0, 0);
	if (IS("bpf")) return syscall(SYS_bpf, 255, 0L, 0L, 0L, 0L);
	if (IS("finit_module")) return syscall(SYS_finit_module, -1, 0, 0);
	if (IS("keyctl")) return syscall(SYS_keyctl, -1, 0, 0, 0, 0);
	// The kernel ignores the high half of the request, so the filter must too.
	if (IS("ioctl")) return syscall(SYS_ioctl, -1, 1UL << 32 | TIOCSTI, 0);
	if (IS("seccomp")) return syscall(SYS_seccomp, 1, 8, 1L);
	if (IS("clone3")) return syscall(SYS_clone3, 0, 0);
	if (IS("io_uring_setup")) return syscall(SYS_io_uring_setup, 0, 0);
	if (IS("sysinfo")) return syscall(SYS_sysinfo, 0);
#ifdef __x86_64__
	if (IS("x32")) return syscall(0x40000000 | SYS_getpid);
	if (IS("i386")) {
		long result;
		__asm__ volatile("int $0x80" : "=a"(result) : "a"(20)); // getpid
		errno = -result;
		return result;
	}
#endif
	exit(2);
}

int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++)
		puts(call(argv[i]) < 0 ? strerrorname_np(errno) : "ok");
}
