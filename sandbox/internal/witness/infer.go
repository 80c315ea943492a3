package witness

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/seccomp"
)

var (
	byName = sync.OnceValue(func() map[string]call {
		named := map[string]call{}
		for _, c := range calls() {
			named[c.name] = c
		}
		return named
	})
	descriptorPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^/(?:dev|proc/self)/fd/(\d+)`) })
)

// Infer records a call that is about to be made, if the mounts will refuse it.
// It never sees the result.
func (w *Witness) Infer(waiting seccomp.Call) {
	c := byName()[waiting.Name]
	var targets []target
	for _, o := range c.operands {
		name, err := pathOf(waiting, o)
		if err != nil {
			return // The call will fail too, or its process is gone or has closed itself to tracing.
		}
		targets = append(targets, w.resolve(name, o.effect))
	}
	mayCreate := c.name == "creat" || c.flags != 0 && waiting.Arguments[c.flags]&unix.O_CREAT != 0
	errno := w.predict(targets, mayCreate)
	if errno == 0 {
		return
	}
	if event, ok := w.describe(c, errno, targets, w.describer.Process(waiting.Thread)); ok {
		w.Record(event)
	}
}

func (w *Witness) predict(targets []target, mayCreate bool) unix.Errno {
	if slices.ContainsFunc(targets, func(t target) bool { return t.effect == creates && t.exists }) {
		return 0
	}
	for i, t := range targets {
		switch {
		case i == 0 && !t.exists && t.effect != creates && !mayCreate:
			return 0
		case t.readOnly && t.effect == aliases:
			return unix.EXDEV
		case t.readOnly && !t.special:
			return unix.EROFS
		case t.exists && t.effect == removes:
			if refusal, ok := w.Plan().At(t.path).Refusal(); ok && refusal.Kind == mounts.Pin {
				return unix.EBUSY
			}
		}
	}
	return 0
}

// pathOf makes an operand's path absolute, as the unit sees it.
func pathOf(waiting seccomp.Call, o operand) (string, error) {
	var name string
	if o.path != none && waiting.Arguments[o.path] != 0 {
		var buffer [unix.PathMax]byte
		local := []unix.Iovec{{Base: &buffer[0], Len: unix.PathMax}}
		// The kernel stops at the first page that is not mapped.
		remote := []unix.RemoteIovec{{Base: uintptr(waiting.Arguments[o.path]), Len: unix.PathMax}}
		n, err := unix.ProcessVMReadv(waiting.Thread, local, remote, 0)
		if err != nil {
			return "", err
		}
		name = unix.ByteSliceToString(buffer[:n])
	}
	start := "cwd"
	if match := descriptorPath().FindStringSubmatch(name); match != nil {
		start, name = "fd/"+match[1], name[len(match[0]):]
	} else if name != "" && name[0] == '/' {
		return name, nil
	} else if o.dir != none && int32(waiting.Arguments[o.dir]) != unix.AT_FDCWD {
		start = fmt.Sprint("fd/", int32(waiting.Arguments[o.dir]))
	}
	dir, err := os.Readlink(fmt.Sprintf("/proc/%d/%s", waiting.Thread, start))
	if err == nil && dir[0] != '/' {
		err = os.ErrNotExist // a pipe or a socket
	}
	if name == "" {
		return dir, err
	}
	return dir + "/" + name, err
}
