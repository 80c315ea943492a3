// Runs a command under the least that any broker costs: "floor MODE COMMAND...". Nothing is judged.
//
// idle:  each call that makes or removes a name, or sets a time, goes to a listener, which lets it continue.
// blind: the listener makes those calls for the caller.
// reads: it opens each file that is read, but for directories, with a thread held on each processor.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define JUMP(test, value, yes, no) BPF_JUMP(BPF_JMP | test | BPF_K, value, yes, no)
#define RETURN(action) BPF_STMT(BPF_RET, SECCOMP_RET_##action)
#define COUNT(array) (sizeof array / sizeof *array)
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1
#define CONTINUE (-100000)
#define MOST_THREADS 4

static enum { IDLE, BLIND, READS } mode;
static int listener;

static long peek(pid_t pid, __u64 address, void *into, size_t size) {
	return address && process_vm_readv(pid, &(struct iovec){into, size}, 1, &(struct iovec){(void *)address, size}, 1, 0) > 0 ? (long)into : 0;
}

// start_of copies a descriptor of the caller's, or opens its current directory.
static int start_of(pid_t pid, int fd) {
	static __thread struct caller { int pid, dir, pidfd; } known[8];
	struct caller *c = &known[pid % COUNT(known)];
	if (c->pid != pid) {
		char path[32];
		if (c->pid)
			close(c->dir), close(c->pidfd);
		sprintf(path, "/proc/%d", pid);
		*c = (struct caller){pid, open(path, O_PATH), syscall(SYS_pidfd_open, pid, O_EXCL)};
		if (c->pidfd < 0) // Before Linux 6.9, only a process has one.
			c->pidfd = syscall(SYS_pidfd_open, pid, 0);
	}
	return fd == AT_FDCWD ? openat(c->dir, "cwd", O_PATH) : syscall(SYS_pidfd_getfd, c->pidfd, fd, 0);
}

static long make(struct seccomp_notif *call) {
	char path[256], times[32];
	__u64 *args = call->data.args;
	long named = peek(call->pid, args[1], path, sizeof path);
	if (mode == READS && (!named || strncmp(path, "/proc", 5) == 0 || strncmp(path, "/dev", 4) == 0))
		return CONTINUE;
	// Tar and rm stay in our directory, so AT_FDCWD means the same to both.
	int ours = mode == READS ? path[0] == '/' : (int)args[0] == AT_FDCWD;
	int dir = ours ? AT_FDCWD : start_of(call->pid, args[0]);
	long third = call->data.nr == SYS_utimensat ? peek(call->pid, args[2], times, sizeof times) : args[2];
	long result = syscall(call->data.nr, dir, named, third, args[3]);
	if (result < 0) {
		result = -errno;
	} else if (call->data.nr == SYS_openat) {
		int file = result;
		struct stat what;
		if (mode == READS)
			fstat(file, &what); // No judge could do without it.
		result = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &(struct seccomp_notif_addfd){call->id, .srcfd = file, .newfd_flags = args[2] & O_CLOEXEC});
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
		struct seccomp_notif_resp reply = {call.id};
		long result = mode == IDLE ? CONTINUE : make(&call);
		if (result == CONTINUE)
			reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		else if (result < 0)
			reply.error = result;
		else
			reply.val = result;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
	}
}

// The filter binds only this thread and its child, and so not the listener's own calls.
static void *start(void *command) {
	struct sock_filter changes[] = {
		LOAD(nr), JUMP(BPF_JEQ, SYS_unlinkat, 5, 0), JUMP(BPF_JEQ, SYS_mkdirat, 4, 0), JUMP(BPF_JEQ, SYS_utimensat, 3, 0),
		JUMP(BPF_JEQ, SYS_openat, 0, 3), LOAD(args[2]), JUMP(BPF_JSET, O_CREAT, 0, 1), RETURN(USER_NOTIF), RETURN(ALLOW),
	};
	struct sock_filter reads[] = {
		LOAD(nr), JUMP(BPF_JEQ, SYS_openat, 0, 3),
		LOAD(args[2]), JUMP(BPF_JSET, O_WRONLY | O_RDWR | O_CREAT | O_PATH | O_DIRECTORY, 1, 0), RETURN(USER_NOTIF), RETURN(ALLOW),
	};
	struct sock_fprog filter = mode == READS ? (struct sock_fprog){COUNT(reads), reads} : (struct sock_fprog){COUNT(changes), changes};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &filter);
	if (listener < 0)
		_exit(1);
	ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
	if (fork() == 0)
		execvp(*(char **)command, command), _exit(127);
	return NULL;
}

static int hold_on_each_processor(void) {
	cpu_set_t all, one;
	sched_getaffinity(0, sizeof all, &all);
	for (int cpu = 0, held = 0; cpu < CPU_SETSIZE && held < MOST_THREADS; cpu++) {
		pthread_t thread;
		if (!CPU_ISSET(cpu, &all))
			continue;
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		if (pthread_create(&thread, NULL, answer, NULL) != 0 || pthread_setaffinity_np(thread, sizeof one, &one) != 0)
			return -1;
		held++;
	}
	return 0;
}

int main(int argc, char **argv) {
	pthread_t thread;
	int status = 1;
	mode = strcmp(argv[1], "reads") == 0 ? READS : strcmp(argv[1], "blind") == 0 ? BLIND : IDLE;
	if (pthread_create(&thread, NULL, start, argv + 2) != 0 || pthread_join(thread, NULL) != 0)
		return 1;
	if ((mode == READS ? hold_on_each_processor() : pthread_create(&thread, NULL, answer, NULL)) == 0)
		wait(&status);
	return status != 0;
}
