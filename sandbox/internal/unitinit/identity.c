// runc can start a rootless unit only as the root of the daemon's user
// namespace. To be the caller again, the init enters one more namespace, which
// owns no mount. The kernel allows that only while a process has one thread,
// so it has to happen before the Go runtime starts. A service of root's becomes
// an ordinary user in the same way.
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

static void put(const char *path, const char *format, unsigned id) {
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	must(fd >= 0 && dprintf(fd, format, id) > 0 && close(fd) == 0);
}

__attribute__((constructor)) static void become_caller(void) {
	const char *ids = getenv("SUPERVISOR_INIT_IDS");
	if (!ids || getpid() != 1)
		return;
	unsigned uid, gid;
	must(sscanf(ids, "%u %u", &uid, &gid) == 2 && unshare(CLONE_NEWUSER) == 0);
	put("/proc/self/uid_map", "%u 0 1\n", uid);
	put("/proc/self/setgroups", "deny", 0);
	put("/proc/self/gid_map", "%u 0 1\n", gid);

	for (int cap = 0; prctl(PR_CAPBSET_READ, cap) >= 0; cap++)
		must(prctl(PR_CAPBSET_DROP, cap) == 0);
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct none[2] = {0};
	must(syscall(SYS_capset, &header, none) == 0);
}
