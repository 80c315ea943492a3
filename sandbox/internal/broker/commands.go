package broker

import (
	"encoding/binary"
	"slices"

	"agent-supervisor/audit"

	"golang.org/x/sys/unix"
)

// The bounds on what is read of one command.
const (
	maxArguments = 256
	maxCommand   = 32 << 10
)

// noteCommand only reports, so it does not matter that the unit can change the arguments afterwards.
func (w *Worker) noteCommand(program subject, argv uint64) error {
	// A search of the PATH tries many that are not there.
	if f, err := w.findFile(program); err == nil && f.info.Type == unix.DT_REG {
		if arguments := w.readArguments(argv); len(arguments) > 0 && w.call.Waiting() {
			w.Observer.Did(audit.Activity{Kind: audit.DidRun, Argv: arguments})
		}
	}
	return errContinue
}

// readArguments leaves out whole an argument that is too long, since half a secret would not be redacted.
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
		argument, err := w.readString(address, len(w.buffer), unix.E2BIG)
		if err != nil {
			argument = "…"
		}
		size += len(argument)
		if size > maxCommand {
			break
		}
		arguments = append(arguments, argument)
	}
	return append(arguments, "…")
}
