package unitinit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// spawn returns the terminal's master, if there is one, or a shell's status
// for a command that does not start.
func (s *server) spawn(id uint64, c *Spawn, pipes []*os.File) (master *os.File, status int, err error) {
	program, err := c.find()
	if err != nil {
		return nil, 127, err
	}
	var terminal *os.File
	if slices.Contains(c.Terminal[:], true) {
		if master, terminal, err = openTerminal(c.Size); err != nil {
			return nil, 125, fmt.Errorf("open a terminal: %w", err)
		}
		defer terminal.Close()
	}
	command := c.child(terminal, pipes)
	defer command.pinned.Unpin()
	s.traits.ReadLimits() // They are adjusted from outside.
	command.inherit(c.Traits, s.traits)
	var pid int
	s.forker.do(func() {
		if pid, err = command.start(c.Dir, program, c.Argv, c.Env); errors.Is(err, syscall.ENOEXEC) {
			// A shell takes a file with no #! line for a script of its own.
			pid, err = command.start(c.Dir, "/bin/sh", append([]string{"sh", program}, c.Argv[1:]...), c.Env)
		}
	})
	switch {
	case errors.Is(err, syscall.ENOENT):
		return master, 127, fmt.Errorf("%s: the file, or its interpreter, is not in the unit; add its directory with --mount", c.Argv[0])
	case err != nil:
		return master, 126, fmt.Errorf("%s: cannot be run: %w; it must be an executable file", c.Argv[0], err)
	}
	s.commands[pid] = id
	if c.Main {
		go s.reap(pid)
	}
	if c.Lifetime > 0 {
		time.AfterFunc(c.Lifetime, func() { syscall.Exit(128 + int(syscall.SIGKILL)) })
	}
	return master, 0, nil
}

// child gives the command its session and its streams. The terminal may be nil.
func (c *Spawn) child(terminal *os.File, pipes []*os.File) *child {
	command := &child{}
	// Without a parent in its session, a command is not told of Ctrl-Z.
	if terminal != nil && c.Main && ioctl(terminal, syscall.TIOCSCTTY, nil) == nil {
		command.foreground(terminal.Fd())
	} else {
		command.call("make a session", syscall.SYS_SETSID)
		if terminal != nil {
			command.call("take the terminal", syscall.SYS_IOCTL, terminal.Fd(), syscall.TIOCSCTTY, 1)
		}
	}
	for fd, onTerminal := range c.Terminal {
		file := terminal
		if !onTerminal {
			file, pipes = pipes[0], pipes[1:]
		}
		command.call("connect a stream", syscall.SYS_DUP3, file.Fd(), uintptr(fd))
	}
	return command
}

// find looks the command up on its own PATH, which is not the init's.
func (c *Spawn) find() (string, error) {
	name := c.Argv[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	var path string
	for _, variable := range c.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(c.Dir, dir)
		}
		program := filepath.Join(dir, name)
		if info, err := os.Stat(program); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return program, nil
		}
	}
	return "", fmt.Errorf("%s: command not found on the unit's PATH (%s); install it, or add its directory with --mount and --env PATH=", name, path)
}

func openTerminal(size Size) (master, terminal *os.File, err error) {
	if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0); err != nil {
		return nil, nil, err
	}
	var unlocked, number uint32
	err = errors.Join(ioctl(master, syscall.TIOCSPTLCK, unsafe.Pointer(&unlocked)),
		ioctl(master, syscall.TIOCGPTN, unsafe.Pointer(&number)),
		ioctl(master, syscall.TIOCSWINSZ, unsafe.Pointer(&size)))
	if err == nil {
		terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	if err != nil {
		return nil, nil, errors.Join(err, master.Close())
	}
	return master, terminal, nil
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, file.Fd(), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
