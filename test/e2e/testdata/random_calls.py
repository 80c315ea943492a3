"""Makes seeded sequences of file calls. For each it prints the results, the tree that is left, and an empty line."""
import ctypes, errno, fcntl, os, random, socket, stat, struct, sys

libc = ctypes.CDLL(None, use_errno=True)
pick = random.choice
# Links with ".." must not lead out of the scratch tree.
TOP = os.path.abspath("calls")
HOME = TOP + "/n" * 24
CLOSED = 99
fds = []


def path():
    parts = random.choices(["a", "b", "c", "d", ".", ".."], [8, 8, 4, 3, 1, .5], k=pick([1, 1, 1, 2, 2, 3]))
    start = random.choices(["", HOME + "/", "/proc/self/cwd/", "/dev/fd/%d/" % pick(fds)], [12, 3, 1, 1])[0]
    return random.choices([start + "/".join(parts) + pick([""] * 9 + ["/"]), "", "x" * 256, "/dev/fd/%d" % pick(fds)], [60, 1, 1, 2])[0]


def at():
    return random.choices([None, pick(fds), CLOSED], [30, 10, 1])[0]


def raw_at():
    return at() or -100


def mode():
    return pick([0o777, 0o755, 0o755, 0o700, 0o644, 0o1777, 0o500, 0o200])


def flags():
    value = pick([os.O_RDONLY, os.O_WRONLY, os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for flag, chance in [(os.O_CREAT, .5), (os.O_EXCL, .2), (os.O_TRUNC, .2), (os.O_APPEND, .2), (os.O_NOFOLLOW, .2)]:
        value |= flag * (random.random() < chance)
    return value if value & os.O_CREAT else value | pick([0] * 8 + [os.O_DIRECTORY, os.O_TMPFILE])


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def keep(fd):
    """Describes a new descriptor, and has later calls use it."""
    slot = pick(fds[1:])
    kept = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK
    found = oct(os.fstat(fd).st_mode), fcntl.fcntl(fd, fcntl.F_GETFL) & kept, os.get_inheritable(fd)
    if stat.S_ISREG(os.fstat(fd).st_mode) and found[1] & os.O_ACCMODE:
        os.write(fd, b"data")
    os.dup2(fd, slot)
    os.close(fd)
    return found


def openat2():
    how = flags()
    creates = how & os.O_CREAT or how & os.O_TMPFILE == os.O_TMPFILE
    # Not RESOLVE_NO_XDEV: the workspace is a mount of its own in a unit.
    how = struct.pack("QQQ", how, mode() if creates else 0, pick([0, 2, 4, 8, 16]))
    return keep(checked(libc.syscall(437, pick([raw_at(), pick(fds)]), path().encode(), how, ctypes.c_size_t(len(how)))))


def bind():
    with socket.socket(socket.AF_UNIX) as s:
        name = pick("abcd")
        s.bind(pick(["", "a/"]) + name)
        return s.getsockname().endswith(name)


def times():
    target, how = pick([(path(), {"dir_fd": at(), "follow_symlinks": pick([True, False])}), (pick(fds), {})])
    os.utime(target, ns=(1, 2_000_000_003), **how)
    return os.stat(target, **how).st_mtime_ns


def xattr():
    target, how = pick([(path(), {"follow_symlinks": pick([True, False])}), (pick(fds), {})])
    pick([lambda: os.setxattr(target, "user.a", b"value", pick([0, 1, 2]), **how), lambda: os.removexattr(target, "user.a", **how)])()
    return os.listxattr(target, **how)


CALLS = {
    "open": (10, lambda: keep(os.open(path(), flags(), mode(), dir_fd=at()))),
    "openat2": (5, openat2),
    "mkdir": (8, lambda: os.mkdir(path(), mode(), dir_fd=at())),
    "mkfifo": (1, lambda: os.mkfifo(path(), mode(), dir_fd=at())),
    "symlink": (4, lambda: os.symlink(path(), path(), dir_fd=at())),
    "link": (4, lambda: os.link(path(), path(), src_dir_fd=at(), dst_dir_fd=at(), follow_symlinks=pick([True, False]))),
    "unlink": (6, lambda: os.unlink(path(), dir_fd=at())),
    "rmdir": (3, lambda: os.rmdir(pick(["a", "b", "c", "a/a", "b/a/", "a/.", "a/..", path()]), dir_fd=at())),
    "rename": (8, lambda: checked(libc.renameat2(raw_at(), path().encode(), raw_at(), path().encode(), pick([0, 0, 0, 1, 2])))),
    "truncate": (2, lambda: os.truncate(path(), pick([0, 2, 100, -1]))),
    "chmod": (3, lambda: os.chmod(pick(["a", "b", "c/", "a/b", pick(fds[1:])]), mode() | 0o700 * pick([0, 1, 1]))),
    "chown": (1, lambda: os.chown(path(), -1, os.getgid(), dir_fd=at(), follow_symlinks=pick([True, False]))),
    "umask": (1, lambda: os.umask(pick([0, 0o22, 0o27, 0o77]))),
    "times": (2, times),
    "xattr": (2, xattr),
    "bind": (1, bind),
}


def clear(dir):
    """Prints a tree, and removes it."""
    os.chmod(dir, 0o700)
    for name in sorted(os.listdir(dir)):
        entry = dir + "/" + name
        info = os.lstat(entry)
        if stat.S_ISDIR(info.st_mode):
            if name != "n":
                print(entry, oct(info.st_mode))
            clear(entry)
        else:
            print(entry, oct(info.st_mode), info.st_size, info.st_nlink, stat.S_ISLNK(info.st_mode) and os.readlink(entry))
            os.unlink(entry)
    os.rmdir(dir)


for seed in range(int(sys.argv[1]), int(sys.argv[2])):
    random.seed(seed)
    os.umask(0o22)
    os.makedirs(HOME)
    os.chdir(HOME)
    fds[:] = [os.dup2(fd := os.open(".", 0), 50 + i) + (os.close(fd) or 0) for i in range(5)]
    for i in range(250):
        name = random.choices(list(CALLS), [weight for weight, _ in CALLS.values()])[0]
        random.seed(seed * 1000 + i)
        try:
            result = "ok %s" % (CALLS[name][1](),)
        except OSError as error:
            result = errno.errorcode[error.errno]
        print(seed, i, name, result)
    clear(TOP)
    print()
