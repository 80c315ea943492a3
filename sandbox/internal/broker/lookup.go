package broker

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// maxLinks is the kernel's limit for one lookup.
const maxLinks = 40

const scoped = unix.RESOLVE_BENEATH | unix.RESOLVE_IN_ROOT

// lookup follows one path as the caller would. The kernel does that for paths
// with no links. Links are followed here, since to the kernel an absolute one
// would start at our root, and /proc/self would mean us.
type lookup struct {
	*Worker
	// resolve holds openat2's rules.
	resolve uint64
	// top is where an absolute path starts, and depth how far below it a scoped lookup is.
	top, depth int
	links      int
}

// name is the last part of a path, in its open directory.
type name struct {
	dir  int
	name string
	// slash says that slashes follow the name.
	slash bool
}

func (n name) entry() fileop.Entry { return fileop.Entry{Dir: n.dir, Name: n.name, File: -1} }

// spelt is the name for the kernel, to which the slash matters.
func (n name) spelt() string {
	if n.slash {
		return n.name + "/"
	}
	return n.name
}

// isDots says whether the name is no entry of the directory. Calls that make or remove names always fail on it.
func (n name) isDots() bool { return n.name == "." || n.name == ".." }

// closed is the error for a directory that cannot be searched. The kernel reports it before any other.
func (n name) closed() error {
	_, err := safefs.Stat(n.dir, ".")
	return err
}

// creatable is the error for making a file of a name that is spelt as a directory. The kernel does not even look it up.
func (n name) creatable() error {
	if !n.slash || n.isDots() {
		return nil
	}
	return cmp.Or(n.closed(), error(unix.EISDIR))
}

// file is where a lookup has ended. Its handle is -1 if nothing is there, and its dir is -1 if no name leads to it.
type file struct {
	name
	handle int
	info   safefs.Info
}

func (f file) entry() fileop.Entry {
	return fileop.Entry{Dir: f.dir, Name: f.name.name, File: f.handle}
}

// begin reads a path, and opens the directory from which it starts.
func (w *Worker) begin(at location, resolve uint64, mayBeEmpty bool) (l *lookup, dir int, path string, err error) {
	if path, err = w.readPath(at.address); err != nil {
		return nil, -1, "", err
	}
	if path == "" && !mayBeEmpty {
		return nil, -1, "", unix.ENOENT
	}
	l, dir = &lookup{Worker: w, resolve: resolve, top: w.Root}, w.Root
	if !strings.HasPrefix(path, "/") || resolve&unix.RESOLVE_IN_ROOT != 0 {
		dir, err = w.descriptor(at.dir)
	}
	if resolve&scoped != 0 {
		l.top = dir
	}
	return l, dir, path, err
}

// findName follows a path up to its last name.
func (w *Worker) findName(at location) (name, error) {
	l, dir, path, err := w.begin(at, 0, false)
	if err != nil {
		return name{}, err
	}
	return l.parent(dir, path)
}

func (l *lookup) parent(dir int, path string) (n name, err error) {
	trimmed := strings.TrimRight(path, "/")
	way, last := "/", "."
	if trimmed != "" {
		way, last = filepath.Split(trimmed)
	}
	n = name{dir, last, len(trimmed) < len(path)}
	if way != "" {
		n.dir, err = l.directory(dir, way)
	}
	return n, err
}

// directory opens the directory that a path leads to.
func (l *lookup) directory(dir int, path string) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if path[0] == '/' {
		if l.resolve&unix.RESOLVE_BENEATH != 0 || l.resolve&unix.RESOLVE_NO_XDEV != 0 && l.links > 0 && !sameMount(dir, l.top) {
			return -1, unix.EXDEV
		}
		dir, l.depth, path = l.top, 0, "./"+path
	}
	if l.resolve == 0 {
		// Our root is not the unit's, but ".." stops at the top of a mount namespace all the same.
		if fd, err := l.hold(safefs.Resolve(dir, path, how)); !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENAMETOOLONG) {
			return fd, err
		}
	}
	held := len(l.held)
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		f, err := l.follow(name{dir, step, true}, 0)
		if err != nil {
			return -1, err
		} else if f.handle < 0 {
			return -1, unix.ENOENT
		}
		dir = f.handle
		l.releaseFrom(held, dir)
	}
	return dir, nil
}

func sameMount(a, b int) bool {
	first, _ := safefs.StatEntry(a, "") // An open handle can always be described.
	second, _ := safefs.StatEntry(b, "")
	return first.MountID == second.MountID
}

// follow opens what a name stands for, under open's flags. A slash after the name overrules O_NOFOLLOW.
func (l *lookup) follow(n name, flags int) (f file, err error) {
	for {
		if flags&unix.O_CREAT != 0 {
			if err := n.creatable(); err != nil {
				return f, err
			}
		}
		if f, err = l.step(n); err != nil || f.handle < 0 {
			return f, err
		}
		if f.info.Type != unix.DT_LNK || flags&unix.O_NOFOLLOW != 0 && !n.slash {
			break
		}
		text, err := l.readLink(&f)
		if err != nil {
			return f, err
		} else if text == "" {
			break
		}
		slash := n.slash
		if n, err = l.parent(n.dir, text); err != nil {
			return f, err
		}
		n.slash = n.slash || slash
	}
	if n.slash && f.info.Type != unix.DT_DIR {
		return f, unix.ENOTDIR
	}
	return f, nil
}

// step opens one name, and follows nothing.
func (l *lookup) step(n name) (f file, err error) {
	f = file{name: n, handle: -1}
	if n.name == ".." && l.resolve&scoped != 0 && l.depth == 0 {
		n.name = "."
		if l.resolve&unix.RESOLVE_BENEATH != 0 {
			return f, cmp.Or(n.closed(), error(unix.EXDEV))
		}
	}
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW, Resolve: l.resolve & unix.RESOLVE_NO_XDEV}
	handle, err := l.hold(safefs.Resolve(n.dir, n.name, how))
	if errors.Is(err, unix.ENOENT) && !n.isDots() {
		return f, nil
	} else if err != nil {
		return f, err
	}
	f.handle = handle
	f.info, err = safefs.StatEntry(handle, "")
	switch {
	case n.name == "..":
		l.depth--
	case n.name != "." && f.info.Type == unix.DT_DIR:
		l.depth++
	}
	if n.isDots() {
		f.dir = -1
	}
	return f, err
}

// readLink returns a link's text. A link of /proc that leads straight to a file has none: f becomes that file.
func (l *lookup) readLink(f *file) (string, error) {
	l.links++
	if l.links > maxLinks || l.resolve&unix.RESOLVE_NO_SYMLINKS != 0 {
		return "", unix.ELOOP
	}
	if f.info.MountID == l.proc {
		switch f.name.name {
		case "self":
			n, err := l.thread.identify()
			return n.innerProcess, err
		case "thread-self":
			n, err := l.thread.identify()
			return n.innerProcess + "/task/" + n.inner, err
		case "mounts", "net":
		default:
			return "", l.jump(f)
		}
	} else if int(f.info.UID) != l.user.UID {
		// As the kernel does, do not follow a stranger's link out of a directory such as /tmp.
		const shared = unix.S_ISVTX | unix.S_IWOTH
		var dir unix.Stat_t
		if err := unix.Fstat(f.dir, &dir); err != nil || dir.Mode&shared == shared && dir.Uid != f.info.UID {
			return "", unix.EACCES
		}
	}
	n, err := unix.Readlinkat(f.handle, "", l.buffer[:])
	if err == nil && n == 0 {
		err = unix.ENOENT
	}
	return string(l.buffer[:max(n, 0)]), err
}

// jump follows a link such as /proc/PID/fd/3.
func (l *lookup) jump(f *file) (err error) {
	switch {
	case l.resolve&unix.RESOLVE_NO_MAGICLINKS != 0:
		return unix.ELOOP
	case l.resolve&(scoped|unix.RESOLVE_NO_XDEV) != 0:
		return unix.EXDEV
	}
	if err := l.checkProc(f.handle); err != nil {
		return err
	}
	if f.handle, err = l.hold(unix.Openat(f.dir, f.name.name, unix.O_PATH|unix.O_CLOEXEC, 0)); err != nil {
		return err
	}
	f.dir = -1
	f.info, err = safefs.StatEntry(f.handle, "")
	return err
}

// public lists the files of /proc/PID that anyone may read.
var public = []string{"", "stat", "statm", "status", "cmdline", "comm", "cgroup", "limits", "mounts", "mountinfo", "sched", "oom_score", "oom_score_adj", "task"}

// checkProc keeps the init closed to the unit. It is open to us, who may trace anything there.
func (w *Worker) checkProc(handle int) error {
	path, err := safefs.PathOf(handle)
	if err != nil || path == "/proc" {
		return err
	}
	id, rest, _ := strings.Cut(strings.TrimPrefix(path, "/proc/"), "/")
	if thread, ok := strings.CutPrefix(rest, "task/"); ok {
		_, rest, _ = strings.Cut(thread, "/")
	}
	if _, err := safefs.Stat(w.Root, "proc/1/task/"+id); safefs.Gone(err) || slices.Contains(public, rest) || strings.HasPrefix(rest, "net/") {
		return nil
	}
	return unix.EACCES
}
