package audit

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Stored output is a run of frames: a byte for the format's version, a byte
// for the stream, two for the length, and the data. A last, empty frame of
// stream "capped" says that more was printed than stored.
const (
	stdout byte = iota
	stderr
	capped

	headerSize = 4
	maxFrame   = 1<<16 - 1
	outputCap  = 64 << 20
)

var streamNames = [...]string{stdout: "stdout", stderr: "stderr"}

// Stored pins the start of a unit's stored output.
type Stored struct {
	Bytes  int64  `json:"bytes"`
	Digest string `json:"digest"`
}

// digests hashes each stream apart, so that the result does not depend on how
// writes were split, and the headers apart, to cover their order too.
type digests struct {
	streams [capped]hash.Hash
	headers hash.Hash
}

func newDigests() digests { return digests{[...]hash.Hash{sha256.New(), sha256.New()}, sha256.New()} }

func (d digests) add(frame []byte) {
	d.headers.Write(frame[:headerSize])
	if stream := frame[1]; stream != capped {
		d.streams[stream].Write(frame[headerSize:])
	}
}

func (d digests) stored() string { return combine(d.streams[stdout], d.streams[stderr], d.headers) }

func combine(parts ...hash.Hash) string {
	all := sha256.New()
	for _, part := range parts {
		all.Write(part.Sum(nil))
	}
	return digest(all)
}

func digest(h hash.Hash) string { return "sha256:" + hex.EncodeToString(h.Sum(nil)) }

// output stores and digests what a unit prints.
type output struct {
	mu      sync.Mutex
	file    *os.File
	digests digests
	frame   []byte
	size    int64
	total   int64
	// final is set once nothing more is stored, while the digests run on.
	final *Stored
	err   error
}

func newOutput(file *os.File) *output { return &output{file: file, digests: newDigests()} }

func (o *output) write(stream byte, p []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total += int64(len(p))
	for len(p) > 0 && o.final == nil {
		if free := outputCap - o.size - 2*headerSize; free > 0 {
			n := min(len(p), maxFrame, int(free))
			o.store(stream, p[:n])
			p = p[n:]
		} else {
			o.store(capped, nil)
			o.freeze()
		}
	}
	o.digests.streams[stream].Write(p)
	return o.err
}

func (o *output) store(stream byte, data []byte) {
	o.frame = append(binary.BigEndian.AppendUint16(append(o.frame[:0], Version, stream), uint16(len(data))), data...)
	if _, o.err = o.file.Write(o.frame); o.err != nil {
		o.freeze()
		o.err = errors.Join(o.err, o.file.Truncate(o.size))
		return
	}
	o.digests.add(o.frame)
	o.size += int64(len(o.frame))
}

func (o *output) freeze() { o.final = new(o.current()) }

func (o *output) current() Stored {
	if o.final != nil {
		return *o.final
	}
	return Stored{Bytes: o.size, Digest: o.digests.stored()}
}

func (o *output) stored() Stored {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current()
}

// close describes the output in exit, and sends it to the disk. The fsync of
// the log, which follows, commits the file system's journal for both.
func (o *output) close(exit *Exit) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.freeze()
	out, errs := o.digests.streams[stdout], o.digests.streams[stderr]
	exit.OutputDigest, exit.StdoutDigest, exit.StderrDigest = combine(out, errs), digest(out), digest(errs)
	exit.OutputBytes, exit.Stored = o.total, *o.final
	if o.size > 0 && unix.SyncFileRange(int(o.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) != nil {
		o.err = errors.Join(o.err, o.file.Sync())
	}
	return errors.Join(o.err, o.file.Close())
}
