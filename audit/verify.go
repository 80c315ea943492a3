package audit

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/internal/logfile"
)

// Status says how far a unit's log can be trusted.
type Status string

// The statuses.
const (
	// Intact is a whole log, from unit.start to unit.exit.
	Intact Status = "intact"
	// Running is a log that is intact so far.
	Running Status = "running"
	// Crashed is a log that is intact, but that its supervisor never closed.
	Crashed Status = "crashed"
	// Tampered is a log that someone has changed.
	Tampered Status = "tampered"
	// Unverified is a log that cannot be judged: of another key or version, or unreadable.
	Unverified Status = "unverified"
)

// Problem says what was done to a log.
type Problem string

// The problems.
const (
	Edited    Problem = "edited"
	Removed   Problem = "removed"
	Reordered Problem = "reordered"
	Inserted  Problem = "inserted"
	CutOff    Problem = "cut-off"
)

// Verdict is the outcome of verifying one unit.
type Verdict struct {
	Unit   string `json:"unit"`
	Status Status `json:"status"`
	// Records counts the records that are proven, from the first on.
	Records uint64  `json:"records"`
	Problem Problem `json:"problem,omitempty"`
	File    string  `json:"file,omitempty"`
	// Record is the first that is affected; it belongs on the line of that number.
	Record uint64 `json:"record,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// Sound says whether the log is all that it should be by now.
func (v Verdict) Sound() bool { return v.Status == Intact || v.Status == Running }

// Verifier checks logs against a key.
type Verifier struct {
	Key PublicKey
	// SkipOutput leaves the stored output unread.
	SkipOutput bool
}

// Verify checks the files in unit.Dir. The unit's ID may be empty, for a copy.
func (v Verifier) Verify(unit Unit) Verdict {
	if len(v.Key) != ed25519.PublicKeySize {
		return Verdict{Unit: cmp.Or(unit.ID, unit.Dir), Status: Unverified, Detail: "the verifier has no Ed25519 key"}
	}
	v.Key = PublicKey(logfile.KeyFor(unit.Dir, unit.ID, ed25519.PublicKey(v.Key)))
	running := unit.Running()
	verdict := v.verify(unit, running)
	// A running unit's files may not be there yet, or its seal half written.
	for retry := 0; running && !verdict.Sound() && retry < 3; retry++ {
		time.Sleep(logfile.FollowPause)
		running = unit.Running()
		verdict = v.verify(unit, running)
	}
	return verdict
}

// verification is under way for one unit. The seal is read before the log, which
// can then only be ahead of it.
type verification struct {
	Verifier
	unit Unit
	// seal is nil if sealErr says why.
	seal    *logfile.Seal
	sealErr error
	chain
}

func (v Verifier) verify(unit Unit, running bool) Verdict {
	in := verification{Verifier: v, unit: unit}
	in.seal, in.sealErr = logfile.ReadSeal(unit.path(logfile.SealName), ed25519.PublicKey(v.Key))
	if in.seal != nil {
		in.unit.ID = cmp.Or(unit.ID, in.seal.Unit)
	}
	verdict := in.checkChain()
	if verdict == nil {
		verdict = in.checkEnd()
	}
	if verdict == nil && !v.SkipOutput {
		verdict = in.checkOutput()
	}
	if verdict == nil {
		verdict = in.checkActivity()
	}
	if verdict == nil {
		verdict = in.accept(running)
	}
	verdict.Unit, verdict.Records = cmp.Or(in.unit.ID, unit.Dir), in.count
	return *verdict
}

// checkEnd says whether the log reaches as far as it once did.
func (in *verification) checkEnd() *Verdict {
	switch {
	case in.exit != nil && in.torn:
		return in.tampered(Inserted, "line %d was added after unit.exit", in.count+1)
	case in.exit != nil:
		return nil
	case in.seal == nil:
		return in.tampered(CutOff, "the log stops before record %d, and the seal that a crash would have left is no good: %v", in.count+1, in.sealErr)
	case in.seal.Unit != in.unit.ID || in.seal.Seq == in.count && in.seal.Hash != in.hash:
		return in.tampered(CutOff, "the log stops before record %d, and the seal is that of another log", in.count+1)
	case in.seal.Seq > in.count:
		return in.unlessRebooted(in.tampered(CutOff, "record %d and all after it are cut off; the seal counts %d", in.count+1, in.seal.Seq))
	}
	return nil
}

func (in *verification) checkOutput() *Verdict {
	want, _ := in.signedParts()
	return in.checkPart("the stored output", logfile.OutputName, want, func(path string) (string, error) {
		frames, sums := &logfile.FrameReader{Path: path}, logfile.NewDigests()
		defer frames.Close()
		for frames.Offset < want.Bytes {
			frame, err := frames.Next()
			if _, ok := errors.AsType[*fs.PathError](err); ok {
				return "", err
			}
			if frame == nil {
				break
			}
			sums.Add(frame)
		}
		return sums.Stored(), nil
	})
}

func (in *verification) checkActivity() *Verdict {
	_, want := in.signedParts()
	if want.Bytes == 0 {
		if _, err := os.Stat(in.unit.path(logfile.ActivityName)); in.exit == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		want.Digest = logfile.Digest(sha256.New())
	}
	return in.checkPart("the activity", logfile.ActivityName, want, func(path string) (string, error) {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		sum := sha256.New()
		_, err = io.CopyN(sum, file, want.Bytes)
		return logfile.Digest(sum), err
	})
}

// signedParts is what unit.exit, or else the seal, says of the files beside the log.
func (in *verification) signedParts() (output, activity Stored) {
	if in.exit != nil {
		return in.exit.Stored, in.exit.Activity
	}
	return Stored(in.seal.Stored), Stored(in.seal.Activity)
}

// checkPart compares the start of a file beside the log with what was signed of it.
func (in *verification) checkPart(what, name string, want Stored, digest func(path string) (string, error)) *Verdict {
	path := in.unit.path(name)
	fault := func(p Problem, detail string) *Verdict {
		return in.unlessRebooted(&Verdict{Status: Tampered, Problem: p, File: path, Detail: what + " " + detail})
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fault(Removed, "was removed")
	case err != nil:
		return unverified(path, err)
	case info.Size() < want.Bytes:
		return fault(CutOff, fmt.Sprintf("is cut off at byte %d of %d", info.Size(), want.Bytes))
	case info.Size() > want.Bytes && in.exit != nil:
		return fault(Inserted, fmt.Sprintf("has grown from %d bytes to %d", want.Bytes, info.Size()))
	}
	switch sum, err := digest(path); {
	case err != nil:
		return unverified(path, err)
	case sum != want.Digest:
		return fault(Edited, "was edited")
	}
	return nil
}

// unlessRebooted allows that a power failure loses what was never synced.
func (in *verification) unlessRebooted(v *Verdict) *Verdict {
	if in.exit == nil && in.seal.Boot != "" && in.seal.Boot != logfile.BootID() {
		v.Status = Crashed
		v.Detail += "; the log was never closed and is from another boot, so a power failure can explain that"
	}
	return v
}

func (in *verification) accept(running bool) *Verdict {
	switch {
	case in.exit != nil:
		return &Verdict{Status: Intact}
	case running:
		return &Verdict{Status: Running}
	}
	v := &Verdict{Status: Crashed, Detail: fmt.Sprintf("the supervisor stopped after record %d; nothing that it sealed was changed", in.count)}
	if in.torn {
		v.Detail += fmt.Sprintf(", and it was writing line %d", in.count+1)
	}
	return v
}

// tampered is a verdict on the first record that is not proven.
func (in *verification) tampered(p Problem, format string, args ...any) *Verdict {
	return &Verdict{Status: Tampered, Problem: p, File: in.unit.path(logfile.RecordsName), Record: in.count + 1, Detail: fmt.Sprintf(format, args...)}
}

func unverified(file string, err error) *Verdict {
	return &Verdict{Status: Unverified, File: file, Detail: err.Error()}
}

// Unlisted returns a verdict for each log that Units passes over because its
// unit.json is gone.
func (s Store) Unlisted() (verdicts []Verdict) {
	entries, _ := os.ReadDir(s.unitsDir())
	for _, entry := range entries {
		unit := Unit{Dir: filepath.Join(s.unitsDir(), entry.Name())}
		// A run starts its log before it publishes the unit, and may crash in between.
		if _, err := os.Stat(unit.path(unitFile)); !errors.Is(err, fs.ErrNotExist) || unit.Running() || !pastStart(unit) {
			continue
		}
		if _, err := os.Stat(unit.path(unitFile)); err != nil { // not published meanwhile
			verdicts = append(verdicts, Verdict{Unit: entry.Name(), Status: Tampered, Problem: Removed, File: unit.path(unitFile),
				Detail: "unit.json was removed, which hides the unit from listings"})
		}
	}
	return verdicts
}

// pastStart says whether a unit's log holds more than a run writes before it publishes the unit.
func pastStart(unit Unit) bool {
	log, err := openLog(unit.path(logfile.RecordsName))
	if err != nil {
		return false
	}
	defer log.file.Close()
	record, err := log.next(false)
	for err == nil && (record.Kind == UnitStart || record.Kind == PolicyContinued || record.Identity != nil) {
		record, err = log.next(false)
	}
	return !errors.Is(err, io.EOF)
}
