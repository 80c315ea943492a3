// Go cannot run code between a fork and an exec, which is the only place to
// give a command limits that the init must not have itself.
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork.h"

static void set_mask(uint64_t mask, uint64_t *old) { syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, old, sizeof mask); }

// run shares the init's memory, and the thread that started it waits.
static int run(void *argument) {
	struct child *c = argument;
	c->pid = syscall(SYS_getpid);
	// No handler of the init's may run here, and nothing that the keeper's starter ignored stays so.
	uintptr_t default_action[4] = {0};
	for (int signal = 1; signal <= 64; signal++)
		syscall(SYS_rt_sigaction, signal, default_action, NULL, sizeof(uint64_t));
	for (; c->done < c->count; c->done++) {
		if (c->done == c->count - 1)
			set_mask(0, NULL);
		struct call *call = &c->calls[c->done];
		uintptr_t *a = call->arguments;
		if (syscall(call->number, a[0], a[1], a[2], a[3]) == -1 && !call->optional)
			break;
	}
	c->error = errno;
	return 125;
}

// start_child returns when the child has made its exec, or has failed.
void start_child(struct child *c) {
	_Alignas(16) char stack[16 << 10];
	uint64_t mask;
	set_mask(~0ULL, &mask);
	if (clone(run, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, c) == -1)
		c->error = errno;
	set_mask(mask, NULL);
}
