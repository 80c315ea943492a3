// Package recorder writes the signed log of a unit, and stores its output.
package recorder

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// fullLog is the size past which only new classes of event get a record.
const fullLog = 16 << 20

// Options connect a log to its unit. The functions must not call the log's
// methods, other than writing to its Output.
type Options struct {
	// Redact removes secrets from a string.
	Redact func(string) string
	// OnRecord gets each record as written, in order.
	OnRecord func(audit.Event)
	// OnFailure is called once, when the log or the output cannot be written.
	OnFailure func(error)
}

// Log is the record of one unit, open for writing. It is safe for concurrent use.
type Log struct {
	options  Options
	key      ed25519.PrivateKey
	output   *output
	activity *activity
	failOnce sync.Once

	mu      sync.Mutex
	file    *os.File
	sealOut *os.File
	seal    logfile.Seal
	size    int64
	agent   string
	epoch   int
	folder  *folder
	commits commits
	totals  map[audit.Kind]uint64
	timer   *time.Timer
	closed  bool
	// err stops all writing: a record after a torn one would be lost in it.
	err error
}

// Create starts the log of a new unit.
func Create(dir state.Dir, unit state.Unit, o Options) (*Log, error) {
	key, err := logfile.SigningKey(dir)
	if err != nil {
		return nil, err
	}
	if o.Redact == nil {
		o.Redact = func(s string) string { return s }
	}
	l := &Log{options: o, key: key, folder: newFolder(), commits: commits{known: map[string]bool{}}, activity: newActivity(unit.Path(logfile.ActivityName), unit.Workspace, o.Redact), totals: map[audit.Kind]uint64{},
		seal: logfile.Seal{V: logfile.Version, Unit: unit.ID, Hash: logfile.NoRecord, Boot: logfile.BootID()}}
	if err := l.open(unit); err != nil {
		return nil, fmt.Errorf("cannot start the audit log: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(firstRepeat, l.tick)
	return l, nil
}

func (l *Log) open(unit state.Unit) (err error) {
	var files []*os.File
	defer func() {
		for _, file := range files {
			if err != nil {
				file.Close()
			}
		}
	}()
	for _, name := range []string{logfile.SealName, logfile.OutputName, logfile.RecordsName} {
		file, err := os.OpenFile(unit.Path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	l.sealOut, l.output, l.file = files[0], newOutput(files[1]), files[2]
	l.seal.Stored = l.output.stored()
	return l.seal.Write(l.sealOut, l.key)
}

// SetIdentity names the agent and epoch in all later records.
func (l *Log) SetIdentity(agent string, epoch int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writeCommits()
	l.agent, l.epoch = agent, epoch
}

// Append records an event. The first of each is written at once; its repeats
// follow as a count. A Count above 1 stands for that many.
func (l *Log) Append(e audit.Event) {
	if e.Kind == audit.GitCommitted {
		l.appendCommits(e.Commits)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	e.Severity = cmp.Or(e.Severity, severityOf(e.Kind))
	if !e.Noise() {
		l.totals[e.Kind] += e.Times()
	}
	full := l.size >= fullLog
	scrub := scrubber{redact: l.options.Redact, lean: full}
	if e.Start != nil {
		l.activity.expect(e.Command)
		l.writeStart(scrub.event(e))
	} else if e.Identity != nil || e.Kind == audit.PolicyChanged || e.Kind == audit.RequestAnswered || e.Kind == audit.WorkDestroyed {
		l.write(scrub.event(e))
	} else if fold, fresh := l.folder.place(&e, full); fresh {
		e.Mixed = fold.record.Mixed
		fold.record = l.write(scrub.event(e))
	} else {
		fold.pending += e.Times()
		fold.last = e.Time
	}
}

// Did notes something that the unit did. It is cheap enough for every system
// call, and keeps the memory of a.Argv. What it notes never enters the log.
func (l *Log) Did(a audit.Activity) { l.activity.add(a) }

// Output returns the writer for "stdout" or "stderr", whose input must be
// redacted already. It is stored up to a cap, and digested whole.
func (l *Log) Output(stream string) io.Writer { return l.writer(l.output, stream) }

// ServiceOutput stores what a service prints, as Output does, in a file of its own that the seal does not cover.
func (l *Log) ServiceOutput(unit state.Unit, service string) (streams func(stream string) io.Writer, file io.Closer, err error) {
	created, err := os.OpenFile(unit.Path(logfile.ServiceOutputName(service)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, nil, err
	}
	stored := newOutput(created)
	return func(stream string) io.Writer { return l.writer(stored, stream) }, created, nil
}

func (l *Log) writer(to *output, stream string) io.Writer {
	if stream == logfile.StreamNames[logfile.Stderr] {
		return streamWriter{l, to, logfile.Stderr}
	}
	return streamWriter{l, to, logfile.Stdout}
}

type streamWriter struct {
	log    *Log
	to     *output
	stream byte
}

func (w streamWriter) Write(p []byte) (int, error) {
	if err := w.to.write(w.stream, p); err != nil {
		return 0, w.log.fail(err)
	}
	return len(p), nil
}

// Err says why the log can no longer be written, if it cannot.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Totals returns the counts by kind so far, with repeats not yet written and without noise.
func (l *Log) Totals() map[audit.Kind]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.totals)
}

// WriteRepeats writes the repeats that have been counted, without waiting until they are due.
func (l *Log) WriteRepeats() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writeRepeats()
}

func (l *Log) writeRepeats() {
	for _, fold := range l.folder.all {
		if fold.pending > 0 {
			l.write(fold.take(time.Now()))
		}
	}
}

// Close writes the remaining repeats and unit.exit, and puts all on disk.
func (l *Log) Close(exit audit.Exit) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return l.err
	}
	l.closed = true
	l.timer.Stop()
	l.writeCommits()
	l.writeRepeats()
	l.check(l.activity.close())
	exit.Activity = audit.Stored(l.activity.stored)
	outputErr := l.output.close(&exit)
	last := audit.Event{Kind: audit.UnitExit, Severity: audit.Info, Time: time.Now(), Exit: &exit}
	if slices.ContainsFunc(exit.Checks, func(c audit.Check) bool { return !c.Passed }) {
		last.Severity = audit.Critical
	}
	l.write(scrubber{redact: l.options.Redact}.event(last))
	if l.err == nil && l.check(l.file.Sync()) {
		// Not synced: a log that ends in a signed unit.exit needs no seal.
		l.seal.Boot = ""
		l.reseal()
	}
	l.check(errors.Join(outputErr, l.file.Close(), l.sealOut.Close()))
	return l.err
}

// tick writes the repeats that are due, and seals the output and activity so far.
func (l *Log) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.writeCommits()
	now := time.Now()
	for _, fold := range l.folder.all {
		if fold.pending > 0 && now.After(fold.due) && l.size < fullLog {
			l.write(fold.take(now))
		}
	}
	if l.err == nil {
		l.check(l.activity.flush(false)) // After a torn line, no later one could be sealed.
	}
	if l.output.stored() != l.seal.Stored || l.activity.stored != l.seal.Activity {
		l.reseal()
	}
	l.timer.Reset(firstRepeat)
}

func (l *Log) write(e audit.Event) audit.Event {
	if l.err != nil {
		return e
	}
	e.V, e.Seq, e.Unit, e.Prev = logfile.Version, l.seal.Seq+1, l.seal.Unit, l.seal.Hash
	e.Time, e.Agent, e.Epoch, e.Key = e.Time.UTC(), l.agent, l.epoch, ""
	e.OutputAt = l.output.stored().Bytes
	if e.Seq == 1 {
		e.Key = logfile.Fingerprint(logfile.PublicHalf(l.key))
	}
	line, err := text.JSON(e)
	if err == nil && len(line)+logfile.SigLength >= logfile.MaxLine {
		err = fmt.Errorf("a %s record would be longer than %d bytes", e.Kind, logfile.MaxLine)
	}
	if !l.check(err) {
		return e
	}
	line = logfile.Sign(l.key, logfile.ForRecord, line)
	if _, err := l.file.Write(append(line, '\n')); !l.check(err) {
		return e
	}
	l.seal.Seq, l.seal.Hash = e.Seq, logfile.HashLine(line)
	l.size += int64(len(line) + 1)
	l.reseal()
	if l.options.OnRecord != nil {
		l.options.OnRecord(e)
	}
	return e
}

func (l *Log) reseal() {
	l.seal.Stored, l.seal.Activity = l.output.stored(), l.activity.stored
	l.check(l.seal.Write(l.sealOut, l.key))
}

// check says whether err is nil, and fails the log if it is not.
func (l *Log) check(err error) bool {
	if err != nil && l.err == nil {
		l.err = l.fail(err)
	}
	return err == nil
}

func (l *Log) fail(cause error) error {
	err := fmt.Errorf("cannot write the audit log: %w; free space in the state directory", cause)
	l.failOnce.Do(func() {
		if l.options.OnFailure != nil {
			l.options.OnFailure(err)
		}
	})
	return err
}

// severityOf is the severity of an event that names none.
func severityOf(k audit.Kind) audit.Severity {
	switch k {
	case audit.CanaryLeak, audit.PathCommitted:
		return audit.Critical
	case audit.WriteBlocked, audit.SyscallBlocked, audit.NetBlocked, audit.PushBlocked, audit.PathQuarantined, audit.RefRewritten, audit.WorkDestroyed,
		audit.PathLeft, audit.IdentityChange, audit.ServiceFailed, audit.Gap:
		return audit.Warning
	}
	return audit.Info
}
