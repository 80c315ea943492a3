package recorder

import (
	"errors"
	"os"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"

	"golang.org/x/sys/unix"
)

// output stores and digests what a unit prints.
type output struct {
	mu      sync.Mutex
	file    *os.File
	digests logfile.Digests
	frame   []byte
	size    int64
	total   int64
	// final is set once nothing more is stored, while the digests run on.
	final *logfile.Stored
	err   error
}

func newOutput(file *os.File) *output { return &output{file: file, digests: logfile.NewDigests()} }

func (o *output) write(stream byte, p []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total += int64(len(p))
	for len(p) > 0 && o.final == nil {
		if free := logfile.OutputCap - o.size - 2*logfile.HeaderSize; free > 0 {
			n := min(len(p), logfile.MaxFrame, int(free))
			o.store(stream, p[:n])
			p = p[n:]
		} else {
			o.store(logfile.Capped, nil)
			o.freeze()
		}
	}
	o.digests.Streams[stream].Write(p)
	return o.err
}

func (o *output) store(stream byte, data []byte) {
	o.frame = logfile.AppendFrame(o.frame[:0], stream, data)
	if _, o.err = o.file.Write(o.frame); o.err != nil {
		o.freeze()
		o.err = errors.Join(o.err, o.file.Truncate(o.size))
		return
	}
	o.digests.Add(o.frame)
	o.size += int64(len(o.frame))
}

func (o *output) freeze() { o.final = new(o.current()) }

func (o *output) current() logfile.Stored {
	if o.final != nil {
		return *o.final
	}
	return logfile.Stored{Bytes: o.size, Digest: o.digests.Stored()}
}

func (o *output) stored() logfile.Stored {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current()
}

// close describes the output in exit, and sends it to the disk.
func (o *output) close(exit *audit.Exit) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.freeze()
	exit.StdoutDigest, exit.StderrDigest, exit.OutputDigest = o.digests.Printed()
	exit.OutputBytes, exit.Stored = o.total, audit.Stored(*o.final)
	if o.size > 0 {
		o.err = errors.Join(o.err, sendToDisk(o.file))
	}
	return errors.Join(o.err, o.file.Close())
}

// sendToDisk is cheaper than a sync. The fsync of the log, which follows,
// commits the file system's journal for all of the unit's files.
func sendToDisk(file *os.File) error {
	if unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) != nil {
		return file.Sync()
	}
	return nil
}
