// Package inotify decodes the kernel's file events.
package inotify

import (
	"encoding/binary"
	"iter"

	"golang.org/x/sys/unix"
)

// Event is one change below a watch.
type Event struct {
	Watch int
	Mask  uint32
	Name  string
}

// maxReads lets the reader get on with its work when a unit keeps the queue full.
const maxReads = 64

// Pending yields the events that wait on a non-blocking inotify descriptor.
func Pending(fd int) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		var buffer [16 << 10]byte
		for range maxReads {
			size, err := unix.Read(fd, buffer[:])
			if err != nil {
				return
			}
			for rest := buffer[:size]; len(rest) > 0; {
				end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
				event := Event{
					Watch: int(int32(binary.NativeEndian.Uint32(rest))), Mask: binary.NativeEndian.Uint32(rest[4:]),
					Name: unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]),
				}
				rest = rest[end:]
				if !yield(event) {
					return
				}
			}
		}
	}
}
