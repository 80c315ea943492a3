package broker

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/proc"
	"agent-supervisor/internal/shell"
	"agent-supervisor/sandbox/internal/lineage"
)

// The bounds on what is said of a process.
const (
	maxParents     = 8
	maxCommandLine = 2048
	maxScript      = 8 << 10
)

// Process describes a thread that is waiting in a call, and its ancestors in the unit.
func Process(thread int) *audit.Process {
	var chain []audit.Process
	for pid := thread; len(chain) <= maxParents; {
		process, parent := readProcess(pid)
		if process.PID <= 1 {
			break
		}
		chain, pid = append(chain, process), parent
	}
	if len(chain) == 0 {
		return nil
	}
	chain[0].Parents = chain[1:]
	return &chain[0]
}

// describer is Process for one who is asked often. That is slow, so a thread
// that is refused without a pause is described once a second.
type describer struct {
	thread, calls int
	last          *audit.Process
	at            time.Time
}

// Process describes a thread that is waiting in a call.
func (d *describer) Process(thread int) *audit.Process {
	const flood = 100
	if thread != d.thread {
		*d = describer{thread: thread}
	}
	d.calls++
	if d.calls < flood || time.Since(d.at) > time.Second {
		d.last, d.at = Process(thread), time.Now()
	}
	if d.last == nil {
		return nil
	}
	return new(*d.last)
}

// readProcess returns the zero Process for one that has ended.
func readProcess(pid int) (process audit.Process, parent int) {
	status := proc.ReadStatus(pid)
	inner, _ := strconv.Atoi(status.Inner("NStgid")) // It is zero once the process has gone.
	return audit.Process{PID: inner, Comm: status.Field("Name"), Argv: readArgv(pid)}, status.Parent()
}

// readArgv returns the arguments of a thread, or none if it has ended.
func readArgv(thread int) []string {
	file, err := os.Open(fmt.Sprintf("/proc/%d/cmdline", thread))
	if err != nil {
		return nil
	}
	defer file.Close()
	argv, cut := readCommandLine(file, maxCommandLine)
	// An agent's wrapper alone can fill that, and the command is at its end.
	if _, isScript := shell.Script(argv); cut && isScript {
		argv, _ = readCommandLine(file, maxScript)
	}
	return argv
}

func readCommandLine(file *os.File, limit int64) (argv []string, cut bool) {
	line, _ := io.ReadAll(io.NewSectionReader(file, 0, limit))
	cut = int64(len(line)) == limit
	if cut {
		line = withoutLastWord(line)
	}
	if len(line) == 0 {
		return nil, false
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00"), cut
}

// withoutLastWord is for text that was cut short. That word might be the start of a secret that the redactor would not know.
func withoutLastWord(line []byte) []byte {
	return append(line[:bytes.LastIndexAny(line, "\x00 \t\n")+1], "…"...)
}

// The bounds on what is read of one command.
const (
	maxArguments = 256
	maxCommand   = 32 << 10
)

// noteCommand only reports, and helps git, so it does not matter that the unit can change the arguments afterwards.
func (w *Worker) noteCommand(program subject, argv uint64) error {
	// Reading is not trapped, so this is where a program waits for what the last one wrote.
	w.drafts.Settle()
	w.waiters.dropDead()
	// A search of the PATH tries many that are not there.
	if f, err := w.findFile(program); err == nil && f.info.Type == unix.DT_REG {
		w.execs.Add(1)
		if arguments := w.readArguments(argv); len(arguments) > 0 && w.call.Waiting() {
			entry := f.entry()
			w.Observer.Did(w.Lineage.Runs(w.call.Thread, lineage.Program{Name: entry.Name, Fixed: isReadOnly(&entry)}, arguments))
			if command.Of(arguments) != "" {
				w.Views.Starts(w.call.Thread, arguments)
			}
		}
	}
	return errContinue
}

func (w *Worker) readArguments(argv uint64) (arguments []string) {
	const pointer = 8
	pointers := make([]byte, maxArguments*pointer)
	n, err := w.read(argv, pointers)
	if err != nil {
		return nil
	}
	size := 0
	for raw := range slices.Chunk(pointers[:n/pointer*pointer], pointer) {
		address := binary.NativeEndian.Uint64(raw)
		if address == 0 {
			return arguments
		}
		argument := w.readArgument(address)
		size += len(argument)
		if size > maxCommand {
			break
		}
		arguments = append(arguments, argument)
	}
	return append(arguments, "…")
}

func (w *Worker) readArgument(address uint64) string {
	argument, err := w.readString(address, len(w.buffer), unix.E2BIG)
	if err == nil {
		return argument
	}
	long := make([]byte, maxScript)
	n, _ := w.read(address, long)
	if whole, _, ends := bytes.Cut(long[:max(n, 0)], []byte{0}); ends {
		return string(whole)
	}
	return string(withoutLastWord(long[:max(n, 0)]))
}
