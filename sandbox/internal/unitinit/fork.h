#include <stdint.h>

// A call is a system call for a new process to make.
struct call {
	uintptr_t number, arguments[4];
	int optional;
};

// A child makes its calls in turn. The last is an exec.
struct child {
	struct call *calls;
	int count;
	// pid is set before the first call. done and error say which call failed, and how.
	int pid, done, error;
};

void start_child(struct child *);
