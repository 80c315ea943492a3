// runc can start a rootless unit only as the root of the daemon's user
// namespace. To be the caller again, the init enters one more namespace, which
// owns no mount. The kernel allows that only while a process has one thread,
// so it has to happen before the Go runtime starts.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void must(int ok) {
	if (!ok)
		_exit(125);
}

static void map(const char *path, unsigned id) {
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	must(fd >= 0 && dprintf(fd, "%u 0 1\n", id) > 0 && close(fd) == 0);
}

__attribute__((constructor)) static void become_caller(void) {
	const char *ids = getenv("SUPERVISOR_INIT_IDS");
	if (!ids || getpid() != 1)
		return;
	unsigned uid, gid;
	must(sscanf(ids, "%u %u", &uid, &gid) == 2 && unshare(CLONE_NEWUSER) == 0);
	map("/proc/self/uid_map", uid);
	map("/proc/self/gid_map", gid);

	for (int cap = 0; prctl(PR_CAPBSET_READ, cap) >= 0; cap++)
		must(prctl(PR_CAPBSET_DROP, cap) == 0);
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct none[2] = {0};
	must(syscall(SYS_capset, &header, none) == 0);
}
