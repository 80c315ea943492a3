package witness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

// sample is one record of the kernel program.
type sample struct {
	bpfHeader
	// paths are the call's two operands. One that it lacks is "/".
	paths [2]string
	// chain runs from the process that made the call up to the unit's command.
	chain []audit.Process
}

var errSample = errors.New("a record from the kernel is malformed")

func decodeSample(raw []byte) (s sample, err error) {
	n, err := binary.Decode(raw, binary.NativeEndian, &s.bpfHeader)
	if err != nil {
		return s, err
	}
	text := string(raw[n:])
	if !slices.IsSorted([]uint32{s.PathEnd[0], s.DirEnd[0], s.PathEnd[1], s.DirEnd[1], uint32(len(text))}) || s.Processes > uint32(len(s.Process)) {
		return s, errSample
	}
	var start uint32
	for i := range s.paths {
		names := words(text[s.PathEnd[i]:s.DirEnd[i]])
		slices.Reverse(names)
		s.paths[i] = "/" + strings.Join(names, "/")
		if rest := strings.TrimSuffix(text[start:s.PathEnd[i]], "\x00"); rest != "" {
			s.paths[i] += "/" + rest
		}
		start = s.DirEnd[i]
	}
	s.chain = make([]audit.Process, max(s.Processes, 1))
	for i, kernel := range s.Process[:len(s.chain)] {
		s.chain[i] = audit.Process{PID: int(kernel.Pid), Comm: unix.ByteSliceToString(kernel.Comm[:])}
	}
	s.chain[0].Argv, s.chain[0].Parents = arguments([]byte(text[start:])), s.chain[1:]
	return s, nil
}

func (p *Probe) report(w *Witness, raw []byte) error {
	h, err := decodeSample(raw)
	if err != nil {
		return err
	}
	c, chain := p.calls[h.Number], h.chain
	var targets []target
	for i, o := range c.operands {
		targets = append(targets, w.resolve(h.paths[i], o.effect))
	}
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
