package witness

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

func (p *Probe) report(w *Witness, sample []byte) error {
	var h bpfHeader
	n, err := binary.Decode(sample, binary.NativeEndian, &h)
	if err != nil {
		return err
	}
	text, c := string(sample[n:]), p.calls[h.Number]
	var targets []target
	var start uint32
	for i, o := range c.operands {
		names := words(text[h.PathEnd[i]:h.DirEnd[i]])
		slices.Reverse(names)
		name := "/" + strings.Join(names, "/")
		if rest := strings.TrimSuffix(text[start:h.PathEnd[i]], "\x00"); rest != "" {
			name += "/" + rest
		}
		targets, start = append(targets, w.resolve(name, o.effect)), h.DirEnd[i]
	}
	chain := make([]audit.Process, max(h.Processes, 1))
	for i, kernel := range h.Process[:len(chain)] {
		chain[i] = audit.Process{PID: int(kernel.Pid), Comm: unix.ByteSliceToString(kernel.Comm[:])}
	}
	chain[0].Argv, chain[0].Parents = arguments([]byte(text[start:])), chain[1:]
	event, ok := w.judge(c, unix.Errno(h.Error), targets, &chain[0])
	if !ok {
		return nil
	}
	event.Source = audit.FromEBPF
	for i := range chain[1:] {
		chain[i+1].Argv = w.commandLine(chain[i+1].PID)
	}
	if h.Fold != 0 {
		p.folded[h.Fold] = event
	}
	w.Record(event)
	return nil
}

// commandLine reads what the kernel program cannot: the arguments of another
// process. They are missing if it has ended since.
func (w *Witness) commandLine(pid int) []string {
	file, err := w.open(fmt.Sprintf("/proc/%d/cmdline", pid), unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	defer file.Close()
	line, _ := io.ReadAll(io.LimitReader(file, maxArguments))
	return arguments(line)
}
