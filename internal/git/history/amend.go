package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A record grows with the branches that units have moved. So what a unit does at each commit and
// each move is appended to the record's file, and takes the same time however much is there.

// amendment is one such line.
type amendment struct {
	Unit string `json:"unit"`
	// Made is a commit that the unit wrote.
	Made string `json:"made,omitempty"`
	// Begins and Ends are scopes. Refs and Head are as record.begin and record.end take them.
	Begins string    `json:"begins,omitempty"`
	Ends   string    `json:"ends,omitempty"`
	Refs   refValues `json:"refs,omitempty"`
	Head   string    `json:"head,omitempty"`
}

// branches returns those refs that a record has.
func (refs refValues) branches() refValues {
	branches := refValues{}
	for ref, value := range refs {
		if isBranch(ref) {
			branches[ref] = value
		}
	}
	return branches
}

func (a amendment) apply(rec *record) {
	switch {
	case a.Made != "":
		rec.Made = newest(rec.Made, a.Made, maxMade)
	case a.Begins != "":
		rec.begin(a.Unit, a.Begins, a.Refs)
	case a.Ends != "":
		rec.end(a.Unit, a.Ends, a.Refs, a.Head)
	}
}

// applyLines passes over a last line that was cut short. What that announced has not happened.
func (rec *record) applyLines(data []byte) error {
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var a amendment
		if err := json.Unmarshal(line, &a); err != nil {
			return err
		}
		a.apply(rec)
	}
	return nil
}

// recordTail is a record whose file is open for amendments. The zero value is closed.
type recordTail struct {
	file *os.File
	rec  *record
	// size is how much of the file rec has, and limit the size at which to write it anew.
	size, limit int64
}

// amend is edit for an amendment of the unit's.
func (t *RefWatch) amend(a amendment) error {
	a.Unit = t.site.Unit.ID
	lock, err := t.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if t.tail.catchUp(t.path) && len(t.endedUnits(t.tail.rec)) == 0 {
		return t.tail.add(a)
	}
	t.tail.close()
	rec, err := t.rewrite(a.apply)
	if err != nil {
		return err
	}
	t.tail.open(t.path, rec)
	return nil
}

// open leaves the tail closed if it fails, which only takes time.
func (t *recordTail) open(path string, rec *record) {
	const room = 256 << 10
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	if file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0); err == nil {
		*t = recordTail{file: file, rec: rec, size: info.Size(), limit: 2*info.Size() + room}
	}
}

// catchUp takes in other units' amendments, and says whether one more may be added.
func (t *recordTail) catchUp(path string) bool {
	if t.file == nil {
		return false
	}
	ours, errOurs := t.file.Stat()
	now, err := os.Stat(path)
	if errors.Join(errOurs, err) != nil || !os.SameFile(ours, now) || now.Size() < t.size || now.Size() > t.limit {
		return false
	}
	if now.Size() == t.size {
		return true
	}
	added := make([]byte, now.Size()-t.size)
	_, err = t.file.ReadAt(added, t.size)
	t.size = now.Size()
	return err == nil && bytes.HasSuffix(added, []byte("\n")) && t.rec.applyLines(added) == nil
}

func (t *recordTail) add(a amendment) error {
	line, err := json.Marshal(a)
	if err != nil {
		return err
	}
	// After a failure, catchUp finds what part of the line is there.
	n, err := t.file.Write(append(line, '\n'))
	if err != nil {
		return err
	}
	t.size += int64(n)
	a.apply(t.rec)
	if a.Begins == "" {
		return nil // If a power cut takes the end of a move, the unit is charged with whatever the branch holds.
	}
	return unix.Fdatasync(int(t.file.Fd()))
}

func (t *recordTail) close() {
	if t.file != nil {
		t.file.Close()
	}
	*t = recordTail{}
}
