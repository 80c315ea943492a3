package recorder

import (
	"crypto/sha256"
	"errors"
	"hash"
	"os"
	"slices"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/text"
)

// activity stores what a unit did, a batch at a time, in a file of its own, so
// that no amount of work takes room from a refusal.
type activity struct {
	path  string
	scrub scrubber
	began time.Time

	mu    sync.Mutex
	batch *batch
	// command is the unit's own, until it is seen to run. unit.start has it already.
	command []string

	// The rest is guarded by the log's lock.
	file   *os.File
	sum    hash.Hash
	stored logfile.Stored
}

func newActivity(path, workspace string, redact func(string) string) *activity {
	return &activity{path: path, scrub: scrubber{redact: redact}, began: time.Now(), batch: newBatch(workspace, 0), sum: sha256.New()}
}

func (a *activity) expect(command []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.command = command
}

func (a *activity) add(deed audit.Activity) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.command != nil && deed.Kind == audit.DidRun && slices.Equal(deed.Argv, a.command) {
		a.command = nil
		return
	}
	a.batch.add(deed)
}

// flush writes the batch. Once the file is full, that waits for the last call.
func (a *activity) flush(last bool) (err error) {
	if !last && a.stored.Bytes >= logfile.ActivityCap {
		return nil
	}
	a.mu.Lock()
	full := a.batch
	a.batch = newBatch(full.workspace, a.stored.Bytes)
	a.mu.Unlock()

	var lines []byte
	for _, l := range full.lines {
		line, err := text.JSON(a.finish(l))
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	if len(lines) == 0 {
		return nil
	}
	if a.file == nil {
		if a.file, err = os.OpenFile(a.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
	}
	if _, err := a.file.Write(lines); err != nil {
		return err
	}
	a.sum.Write(lines)
	a.stored = logfile.Stored{Bytes: a.stored.Bytes + int64(len(lines)), Digest: logfile.Digest(a.sum)}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.batch.limit(a.stored.Bytes)
	return nil
}

// finish makes a line fit to store.
func (a *activity) finish(l *line) audit.Activity {
	deed := a.scrub.activity(l.Activity)
	if l.Mixed && l.Kind == audit.DidRequest {
		deed.Path = ""
	} else if l.Mixed && l.Path != "" {
		// The whole path was redacted first, since a secret can span a slash.
		deed.Path = sharedDir(l.dir, deed.Path)
	}
	// A commit's time is whatever the unit says it is.
	if now := time.Now(); deed.Time.After(now) {
		deed.Time = now
	} else if deed.Time.Before(a.began) {
		deed.Time = a.began
	}
	deed.V, deed.Time = logfile.Version, deed.Time.UTC()
	if deed.Count == 1 {
		deed.Count = 0
	}
	return deed
}

func (a *activity) close() error {
	err := a.flush(true)
	if a.file == nil {
		return err
	}
	if err == nil {
		err = sendToDisk(a.file)
	}
	return errors.Join(err, a.file.Close())
}
