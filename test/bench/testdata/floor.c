// Runs a command under the least that any broker costs: each call that makes or
// removes a name, or sets a time, goes to a listener that lets it continue unseen.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define JUMP(test, value, yes, no) BPF_JUMP(BPF_JMP | test | BPF_K, value, yes, no)
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1

static void *answer(void *listener) {
	for (;;) {
		struct seccomp_notif call = {};
		if (ioctl((long)listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
			ioctl((long)listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
	}
}

int main(int argc, char **argv) {
	struct sock_filter filter[] = {
		LOAD(nr), JUMP(BPF_JEQ, SYS_unlinkat, 5, 0), JUMP(BPF_JEQ, SYS_mkdirat, 4, 0), JUMP(BPF_JEQ, SYS_utimensat, 3, 0),
		JUMP(BPF_JEQ, SYS_openat, 0, 3), LOAD(args[2]), JUMP(BPF_JSET, O_CREAT, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
		&(struct sock_fprog){sizeof filter / sizeof *filter, filter});
	if (listener < 0)
		return 1;
	ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
	if (fork() == 0)
		return execvp(argv[1], argv + 1);
	pthread_t thread;
	int status = 1;
	if (pthread_create(&thread, NULL, answer, (void *)listener) == 0)
		wait(&status);
	return status != 0;
}
