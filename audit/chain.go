package audit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// chain is the proven start of a log.
type chain struct {
	count uint64
	hash  string
	exit  *Exit
	// torn says that part of a line follows.
	torn bool
}

func (in *verification) checkChain() *Verdict {
	path := in.unit.path(logfile.RecordsName)
	log, err := openLog(path)
	if errors.Is(err, fs.ErrNotExist) {
		return in.tampered(Removed, "the log was removed")
	}
	if err != nil {
		return unverified(path, err)
	}
	defer log.file.Close()
	if in.linked(log) {
		return nil
	}
	if err := log.rewind(); err != nil {
		return unverified(path, err)
	}
	return in.firstFault(log)
}

// linked proves a whole log with one signature: the last line's vouches for
// the hash that it holds of the line before, and so on back to the first.
func (in *verification) linked(log *reader) bool {
	hash := logfile.NoRecord
	var last []byte
	line, err := log.nextLine()
	for ; err == nil; line, err = log.nextLine() {
		if _, prev, _ := bytes.Cut(line, []byte(`"prev":"`)); !bytes.HasPrefix(prev, []byte(hash)) {
			return false
		}
		hash, last = logfile.HashLine(line), append(last[:0], line...)
	}
	record, parseErr := parse(last)
	if !errors.Is(err, io.EOF) || parseErr != nil || !in.Key.signed(last) || !in.owns(record) {
		return false
	}
	in.chain = chain{count: log.line, hash: hash, exit: record.Exit, torn: log.torn() != nil}
	return true
}

// owns says whether a signed record is this unit's. A copy with no seal is
// that of whichever unit it names first.
func (in *verification) owns(record Record) bool {
	in.unit.ID = cmp.Or(in.unit.ID, record.Unit)
	return record.Unit == in.unit.ID
}

// firstFault checks each record's own signature, to say where a log went wrong.
func (in *verification) firstFault(log *reader) *Verdict {
	in.chain = chain{hash: logfile.NoRecord}
	for {
		line, err := log.nextLine()
		if errors.Is(err, io.EOF) {
			in.torn = log.torn() != nil
			return nil
		}
		if err != nil {
			return unverified(log.file.Name(), err)
		}
		record, err := parse(line)
		if verdict := in.judge(log, record, err); verdict != nil {
			return verdict
		}
		in.chain = chain{count: record.Seq, hash: logfile.HashLine(line), exit: record.Exit}
	}
}

func (in *verification) judge(log *reader, record Record, parseErr error) *Verdict {
	want := in.count + 1
	signed := in.Key.signed(record.Raw)
	// A good seal shows that the key and the version are the right ones.
	if unknown := want == 1 && in.seal == nil; unknown || signed {
		if errors.Is(parseErr, state.ErrVersion) {
			return unverified(log.file.Name(), fmt.Errorf("line %d: %w", want, parseErr))
		}
		if own := in.Key.Fingerprint(); !signed && record.Key != "" && record.Key != own {
			return unverified(log.file.Name(), fmt.Errorf("it claims key %q, not %q; if that key is yours, name it with --key", text.Cut(record.Key, 16), own))
		}
	}
	genuine := signed && parseErr == nil && in.owns(record)
	switch {
	case genuine && record.Seq == want && record.Prev == in.hash:
		return nil
	case in.exit != nil:
		return in.tampered(Inserted, "line %d was added after unit.exit", want)
	case genuine && record.Seq < want:
		return in.tampered(Inserted, "line %d repeats record %d", want, record.Seq)
	}
	later := in.find(log, want)
	switch {
	case genuine && later > 0:
		return in.tampered(Reordered, "record %d was moved to line %d", want, later)
	case genuine && record.Seq > want:
		return in.tampered(Removed, "record %d was removed; the log goes on with record %d", want, record.Seq)
	case later > 0:
		return in.tampered(Inserted, "line %d was put in before record %d", want, want)
	case parseErr != nil:
		return in.tampered(Edited, "record %d was edited: %v", want, parseErr)
	case signed:
		return in.tampered(Edited, "record %d was replaced by one of unit %s", want, record.Unit)
	}
	return in.tampered(Edited, "record %d was edited: its signature does not match", want)
}

// find returns the line of a record in the rest of the log, or 0.
func (in *verification) find(log *reader, seq uint64) uint64 {
	for line, err := log.nextLine(); err == nil; line, err = log.nextLine() {
		if record, _ := parse(line); record.Seq == seq && record.Unit == in.unit.ID && in.Key.signed(line) {
			return log.line
		}
	}
	return 0
}
