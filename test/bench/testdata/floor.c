// Runs tar or rm under the least that any broker costs. Each call that makes or removes
// a name, or sets a time, goes to a listener. "floor idle COMMAND..." lets the call
// continue unseen. "floor blind COMMAND..." makes it for the caller, and judges nothing.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define JUMP(test, value, yes, no) BPF_JUMP(BPF_JMP | test | BPF_K, value, yes, no)
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1

static int listener, blind;

static long peek(pid_t pid, __u64 address, void *into, size_t size) {
	return address && process_vm_readv(pid, &(struct iovec){into, size}, 1, &(struct iovec){(void *)address, size}, 1, 0) > 0 ? (long)into : 0;
}

// The command stays in our directory, so AT_FDCWD means the same to both.
static long make(struct seccomp_notif *call) {
	static int pid, pidfd = -1;
	if (pid != call->pid)
		close(pidfd), pidfd = syscall(SYS_pidfd_open, pid = call->pid, 0);
	char path[256], times[32];
	__u64 *args = call->data.args;
	int dir = (int)args[0] == AT_FDCWD ? AT_FDCWD : syscall(SYS_pidfd_getfd, pidfd, args[0], 0);
	long third = call->data.nr == SYS_utimensat ? peek(pid, args[2], times, sizeof times) : args[2];
	long result = syscall(call->data.nr, dir, peek(pid, args[1], path, sizeof path), third, args[3]);
	if (result < 0) {
		result = -errno;
	} else if (call->data.nr == SYS_openat) {
		int file = result;
		result = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &(struct seccomp_notif_addfd){call->id, .srcfd = file});
		close(file);
	}
	if (dir >= 0)
		close(dir);
	return result;
}

static _Noreturn void *answer(void *unused) {
	for (;;) {
		struct seccomp_notif call = {};
		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
			continue;
		long result = blind ? make(&call) : 0;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){
			call.id, result < 0 ? 0 : result, result < 0 ? result : 0, blind ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE});
	}
}

// The filter binds only this thread and its child, and so not the listener's own calls.
static void *start(void *command) {
	struct sock_filter filter[] = {
		LOAD(nr), JUMP(BPF_JEQ, SYS_unlinkat, 5, 0), JUMP(BPF_JEQ, SYS_mkdirat, 4, 0), JUMP(BPF_JEQ, SYS_utimensat, 3, 0),
		JUMP(BPF_JEQ, SYS_openat, 0, 3), LOAD(args[2]), JUMP(BPF_JSET, O_CREAT, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
		&(struct sock_fprog){sizeof filter / sizeof *filter, filter});
	if (listener < 0)
		_exit(1);
	ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
	if (fork() == 0)
		execvp(*(char **)command, command), _exit(127);
	return NULL;
}

int main(int argc, char **argv) {
	pthread_t thread;
	int status = 1;
	blind = strcmp(argv[1], "blind") == 0;
	if (pthread_create(&thread, NULL, start, argv + 2) == 0 && pthread_join(thread, NULL) == 0 && pthread_create(&thread, NULL, answer, NULL) == 0)
		wait(&status);
	return status != 0;
}
