package undo

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// sight is what a look at a file has found.
type sight struct {
	changes.Entry
	// fd is -1 if it cannot be read.
	fd int
	// open says that someone may still write to it, and unsure that the kernel would not say.
	open, unsure bool
}

func (s sight) close() { unix.Close(s.fd) }

// read calls f with the file, which most looks can do without.
func (s sight) read(f func(*os.File) error) error {
	fd, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	return f(file)
}

// digest is "" if the file cannot be read.
func (s sight) digest(path string) (sum string) {
	_ = s.read(func(file *os.File) (err error) {
		sum, err = digest(file, path)
		return err
	})
	return sum
}

const lookFlags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

func (r *Recorder) seeWatched(w *writing) sight {
	r.mu.Lock()
	if path := w.path; w.handle == nil {
		r.mu.Unlock()
		return see(path)
	}
	defer r.mu.Unlock()
	fd, _ := safefs.Reopen(int(w.handle.Fd()), lookFlags) // If that fails, the file is watched no more.
	return seeOpen(fd)
}

func see(path string) sight {
	fd, err := safefs.Open(unix.AT_FDCWD, path, lookFlags)
	if err != nil {
		e, _ := changes.LookAt(unix.AT_FDCWD, path) // It may be gone.
		return sight{Entry: e, fd: -1, unsure: true}
	}
	return seeOpen(fd)
}

func seeOpen(fd int) (s sight) {
	s.fd = fd
	err := safefs.Writers(fd)
	s.open = errors.Is(err, unix.EAGAIN)
	s.unsure = err != nil && !s.open
	s.Entry, _ = changes.LookAt(fd, "")
	return s
}
