package unitinit

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/wire"
)

// This is the one role that sandbox.Init does not give out. Here the init starts in half the
// time, and the importing program's own code never runs in a unit that has no filter yet.
func init() {
	if len(os.Args) > 0 && os.Args[0] == Path && os.Getpid() == 1 {
		_ = serve() // The channel was the only place to report to.
		syscall.Exit(125)
	}
}

type server struct {
	channel *wire.Conn[Reply, Request]
	// mu is held from a fork until its reply, so that no exit is reported first.
	mu       sync.Mutex
	forker   forker
	traits   inherit.Traits
	commands map[int]uint64 // from process id to the ID of its Spawn
}

func serve() error {
	// Otherwise the unit, which has the same user id, could trace the init.
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0); errno != 0 {
		return errno
	}
	resetSignals()
	reserveThreads()

	socket, err := wire.Dial(ChannelPath)
	if err != nil {
		return err
	}
	s := &server{channel: wire.New[Reply, Request](socket), traits: inherit.Read(), commands: map[int]uint64{}}
	for {
		request, files, err := s.channel.Receive()
		if err != nil {
			return err
		}
		err = s.answer(request, files)
		_ = wire.CloseAll(files) // The command has its own copies.
		if err != nil {
			return err
		}
	}
}

func (s *server) answer(request Request, files []*os.File) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := Reply{ID: request.ID}
	var file *os.File
	var err error
	switch {
	case request.Setup != nil:
		if s.forker, err = newForker(request.Setup); err == nil {
			file, err = request.Setup.apply()
		}
	case request.Spawn != nil:
		file, reply.Status, err = s.spawn(request.ID, request.Spawn, files)
	case request.Signal != nil:
		for pid, id := range s.commands {
			if id == request.Signal.Spawn {
				err = syscall.Kill(-pid, request.Signal.Number)
			}
		}
	case request.Socket != nil:
		var fd int
		if fd, err = syscall.Socket(request.Socket.Family, request.Socket.Type|syscall.SOCK_CLOEXEC, request.Socket.Protocol); err == nil {
			file = os.NewFile(uintptr(fd), "socket")
		}
	case request.Bind != nil:
		err = request.Bind.apply(files[0], files[1])
	default:
		file, err = os.Open(request.Open)
	}
	if err != nil {
		reply.Error = err.Error()
		errors.As(err, &reply.Errno)
	}
	if file == nil {
		return s.channel.Send(reply)
	}
	defer file.Close()
	return s.channel.Send(reply, file)
}

// reap runs from the start of the main command to its end, which is the init's too.
func (s *server) reap(main int) {
	for {
		var status syscall.WaitStatus
		if pid, _ := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); pid > 0 {
			s.report(pid, status, pid == main)
		}
	}
}

func (s *server) report(pid int, status syscall.WaitStatus, main bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, ours := s.commands[pid]
	if !ours {
		return
	}
	if status.Stopped() {
		// No shell could ever bring the command back from a Ctrl-Z.
		_ = syscall.Kill(-pid, syscall.SIGCONT)
		return
	}
	delete(s.commands, pid)
	reply := Reply{ID: id, Exited: true, Status: status.ExitStatus()}
	if status.Signaled() {
		reply.Status = 128 + int(status.Signal())
	}
	if err := s.channel.Send(reply); err != nil || main {
		syscall.Exit(reply.Status)
	}
}

// apply changes the directory and the umask of the whole init, which forks nothing meanwhile.
func (b *Bind) apply(socket, dir *os.File) error {
	if err := dir.Chdir(); err != nil {
		return err
	}
	defer syscall.Chdir("/") //nolint:errcheck // nothing depends on it
	defer syscall.Umask(syscall.Umask(b.Umask))
	return syscall.Bind(int(socket.Fd()), &syscall.SockaddrUnix{Name: b.Address})
}
