//go:build ignore

// "witness" reports the calls of one unit that a read-only mount refused. Only
// a keeper's "switchboard" is attached to the kernel, and passes each failed
// call on to the witness of its unit. Where kernel structures keep their fields
// is filled in by the loader, from a cache, which is much quicker than
// relocating the program at every start.
#include <linux/bpf.h>
#include <linux/errno.h>
#include <bpf/bpf_helpers.h>

#define CALLS 512
#define PARENTS 8
#define DEPTH 48
#define NAME 256
#define PATH 4096
#define ARGV 2048
#define TEXT 16384
#define HASHED 128
#define RING (1 << 20)
#define AT_FDCWD -100
#define NONE 0xff
#define UNITS 4096

// "make generate" makes Go types of these four.
struct offsets {
	__u32 task_parent, task_leader, task_pid, task_comm, task_mm, task_fs, task_files;
	__u32 pid_level, pid_numbers, upid_size, upid_namespace, namespace_inode;
	__u32 mm_arg_start, mm_arg_end, fs_pwd, files_table, table_fds, file_path;
	__u32 dentry_parent, dentry_name, mount_vfsmount, mount_parent, mount_point;
	__u32 number, arguments[6];
};

struct call {
	__u8 operands;
	__u8 dir[2], path[2]; // which arguments, or NONE
	__u8 skip;	      // bytes before the path
	__u8 flags;	      // the argument with open's flags, or NONE
	_Bool only_erofs;
};

struct process {
	__u32 pid;
	__u8 comm[16];
};

struct header {
	__u64 fold;
	__u32 number, error, flags, processes;
	struct process process[1 + PARENTS];
	// The text holds, for each operand, its path and then the names of its
	// directory from the inside out, each ending in NUL; then the arguments.
	__u32 path_end[2], dir_end[2];
	__u32 end;
};

struct scratch {
	struct header header;
	char text[TEXT + PATH];
	__u64 dentry, vfsmount, whole, dir;
};

const volatile struct offsets offsets;
const volatile struct call calls[CALLS];
const volatile __u32 write_flags;
const volatile __u64 seed;

__u64 dropped;

// From the inode of a unit's namespace of processes to its place in witnesses.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, UNITS);
	__type(key, __u32);
	__type(value, __u32);
} units SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, UNITS);
	__type(key, __u32);
	__type(value, __u32);
} witnesses SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING);
} records SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct scratch);
} scratches SEC(".maps");

// Under a flood: how often a record was repeated, and which directories have one.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 512);
	__type(key, __u64);
	__type(value, __u64);
} repeats SEC(".maps"), dirs SEC(".maps");

static __always_inline struct scratch *scratch(void) {
	__u32 zero = 0;
	return bpf_map_lookup_elem(&scratches, &zero);
}

static __always_inline __u64 word(__u64 address) {
	__u64 value;
	bpf_probe_read_kernel(&value, sizeof value, (void *)address);
	return value;
}

static __always_inline __u64 argument(__u64 registers, __u8 n) {
	return n < 6 ? word(registers + offsets.arguments[n]) : 0;
}

static __always_inline char *tail(struct scratch *s) { return s->text + (s->header.end & (TEXT - 1)); }

static __always_inline __u64 mix(__u64 hash, __u64 value) {
	hash = (hash ^ value) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 29;
}

// The functions below are global so that the verifier reads each only once.

// Appends one name of a directory and moves to its parent. Returns 0 at the root.
__noinline int climb(void) {
	struct scratch *s = scratch();
	if (!s || s->header.end > TEXT - 2 * PATH)
		return 0;
	if (s->dentry == word(s->vfsmount)) {
		__u64 mount = s->vfsmount - offsets.mount_vfsmount, parent = word(mount + offsets.mount_parent);
		s->dentry = word(mount + offsets.mount_point);
		s->vfsmount = parent + offsets.mount_vfsmount;
		return parent != mount;
	}
	__u64 parent = word(s->dentry + offsets.dentry_parent);
	long n = bpf_probe_read_kernel_str(tail(s), NAME, (void *)word(s->dentry + offsets.dentry_name));
	if (n <= 0 || parent == s->dentry)
		return 0;
	s->header.end += n;
	s->dentry = parent;
	return 1;
}

// Returns N for /proc/self/fd/N or /dev/fd/N, with the length of that start in the high half.
static __always_inline __u64 descriptor(const char *path) {
	__u64 head = *(__u64 *)path, at;
	if (head == *(__u64 *)"/dev/fd/")
		at = 8;
	else if (head == *(__u64 *)"/proc/se" && *(__u64 *)(path + 6) == *(__u64 *)"self/fd/")
		at = 14;
	else
		return 0;
	__u64 fd = 0;
	for (int i = 0; i < 5 && (__u8)(path[at] - '0') < 10; i++)
		fd = fd * 10 + path[at++] - '0';
	return at << 32 | fd;
}

// Appends a path, and the directory or open file that it starts from.
__noinline int operand(__u32 which, int fd, __u64 address) {
	struct scratch *s = scratch();
	if (!s)
		return 0;
	char *path = tail(s);
	long n = bpf_probe_read_user_str(path, PATH, (void *)address);
	int relative = path[0] != '/';
	__u64 link = n > 8 ? descriptor(path) : 0;
	if (link) {
		fd = (__u32)link, relative = 1;
		n = bpf_probe_read_user_str(path, PATH, (void *)address + (link >> 32));
	}
	s->header.end += n > 0 ? n : 0;
	s->header.path_end[which & 1] = s->header.end;
	if (relative) {
		__u64 task = bpf_get_current_task(), start = word(task + offsets.task_fs) + offsets.fs_pwd;
		if (fd != AT_FDCWD) {
			__u64 fds = word(word(word(task + offsets.task_files) + offsets.files_table) + offsets.table_fds);
			start = word(fds + 8 * (__u64)(__u32)fd) + offsets.file_path;
		}
		s->vfsmount = word(start);
		s->dentry = word(start + 8);
		s->whole = mix(s->whole, s->dentry);
		s->dir = mix(s->dir, s->dentry);
		for (int i = 0; i < DEPTH && climb(); i++)
			;
	}
	s->header.dir_end[which & 1] = s->header.end;
	return 0;
}

// Mixes in one byte of a path. The directory's hash stops at the last slash.
__noinline int hash_byte(__u32 at, __u32 end) {
	struct scratch *s = scratch();
	if (!s || at >= end)
		return 0;
	char c = s->text[at & (TEXT - 1)];
	s->whole = mix(s->whole, c);
	if (c == '/')
		s->dir = s->whole;
	return 1;
}

// Mixes in the end of a path, where paths differ most.
__noinline int hash_path(__u32 start, __u32 end) {
	if (end - start > HASHED)
		start = end - HASHED;
	for (__u32 i = 0; i < HASHED && hash_byte(start + i, end); i++)
		;
	return 0;
}

// Appends a process. Returns 0 at the unit's init.
__noinline int ancestor(__u64 task) {
	struct scratch *s = scratch();
	if (!s)
		return 0;
	__u64 leader = word(task + offsets.task_leader), pid = word(leader + offsets.task_pid);
	__u32 number = word(pid + offsets.pid_numbers + offsets.upid_size * (__u64)(__u32)word(pid + offsets.pid_level));
	__u64 n = s->header.processes;
	if (number <= 1 || n > PARENTS)
		return 0;
	s->header.process[n].pid = number;
	bpf_probe_read_kernel(s->header.process[n].comm, 16, (void *)leader + offsets.task_comm);
	s->header.processes++;
	return 1;
}

// Keeps room in the ring for a different attempt during a flood. A repeat is
// only counted; failing that, a directory gets one record and the rest are a gap.
static __always_inline int crowded_out(struct scratch *s) {
	__u64 waiting = bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA), zero = 0;
	if (waiting < RING / 4)
		return 0;
	hash_path(0, s->header.path_end[0]);
	hash_path(s->header.dir_end[0], s->header.path_end[1]);
	__u64 *count = bpf_map_lookup_elem(&repeats, &s->whole);
	if (count) {
		__sync_fetch_and_add(count, 1);
		return 1;
	}
	if (waiting > RING / 2 && bpf_map_update_elem(&dirs, &s->dir, &zero, BPF_NOEXIST) == -EEXIST) {
		__sync_fetch_and_add(&dropped, 1);
		return 1;
	}
	if (!bpf_map_update_elem(&repeats, &s->whole, &zero, BPF_NOEXIST))
		s->header.fold = s->whole;
	return 0;
}

__noinline int report(__u64 registers, __u32 number, __u32 error, __u32 pid) {
	struct scratch *s = scratch();
	if (!s || number >= CALLS)
		return 0;
	const volatile struct call *call = &calls[number];
	__u32 flags = argument(registers, call->flags);
	if (!call->operands || (call->only_erofs && error != EROFS) || (call->flags != NONE && !(flags & write_flags)))
		return 0;
	s->header = (struct header){.number = number, .error = error, .flags = flags};
	s->whole = s->dir = mix(mix(seed, pid), number << 16 | error);
	for (__u32 i = 0; i < 2 && i < call->operands; i++)
		operand(i, call->dir[i] == NONE ? AT_FDCWD : argument(registers, call->dir[i]),
			argument(registers, call->path[i]) + call->skip);
	if (call->operands == 1)
		s->header.path_end[1] = s->header.dir_end[1] = s->header.end;
	if (crowded_out(s))
		return 0;

	__u64 task = bpf_get_current_task(), mm = word(task + offsets.task_mm);
	__u64 argv = word(mm + offsets.mm_arg_start), length = word(mm + offsets.mm_arg_end) - argv;
	if (length > ARGV)
		length = ARGV;
	barrier_var(length);
	if (!bpf_probe_read_user(tail(s), length & (2 * ARGV - 1), (void *)argv))
		s->header.end += length;
	for (int i = 0; i <= PARENTS && ancestor(task); i++)
		task = word(task + offsets.task_parent);
	if (bpf_ringbuf_output(&records, s, sizeof s->header + (s->header.end & (TEXT - 1)), 0)) {
		bpf_map_delete_elem(&repeats, &s->header.fold);
		__sync_fetch_and_add(&dropped, 1);
	}
	return 0;
}

SEC("raw_tracepoint/sys_exit")
int witness(struct bpf_raw_tracepoint_args *context) {
	report(context->args[0], word(context->args[0] + offsets.number), -context->args[1], bpf_get_current_pid_tgid() >> 32);
	return 0;
}

SEC("raw_tracepoint/sys_exit")
int switchboard(struct bpf_raw_tracepoint_args *context) {
	long error = -context->args[1];
	if (error != EROFS && error != EBUSY && error != EXDEV && error != EACCES && error != EPERM)
		return 0;
	__u64 pid = word(bpf_get_current_task() + offsets.task_pid);
	__u64 innermost = pid + offsets.pid_numbers + offsets.upid_size * (__u64)(__u32)word(pid + offsets.pid_level);
	__u32 inode = word(word(innermost + offsets.upid_namespace) + offsets.namespace_inode);
	__u32 *place = bpf_map_lookup_elem(&units, &inode);
	if (place)
		bpf_tail_call(context, &witnesses, *place);
	return 0;
}

// The kernel lets only programs with a GPL-compatible licence read memory.
char licence[] SEC("license") = "Dual MIT/GPL";
