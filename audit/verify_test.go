package audit

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/state"
)

// busy is a unit with five records so far, and some output.
func busy(t *testing.T, dir state.Dir) *fixture {
	f := begin(t, dir, Options{})
	for i := range 4 {
		f.print("stdout", "out\n")
		f.print("stderr", "err\n")
		f.Append(refusal(fmt.Sprint("/w/docs/", i), "sh"))
	}
	return f
}

func (f *fixture) verify() Verdict { return Verifier{Key: publicHalf(f.key)}.Verify(f.unit) }

func (f *fixture) lines() []string { return slices.Collect(strings.Lines(f.read(logFile))) }

func onLines(change func(l []string) []string) func(*fixture) {
	return func(f *fixture) { f.replace(logFile, strings.Join(change(f.lines()), "")) }
}

func swapText(name, old, text string) func(*fixture) {
	return func(f *fixture) { f.replace(name, strings.Replace(f.read(name), old, text, 1)) }
}

func remove(name string) func(*fixture) {
	return func(f *fixture) { must(f.t, os.Remove(f.unit.Path(name))) }
}

// rechain edits record 3 and mends every hash after it, as a forger with no key can.
func rechain(l []string) []string {
	l[2] = strings.Replace(l[2], "docs/1", "docs/9", 1)
	for i := 3; i < len(l); i++ {
		record, _ := parse([]byte(l[i]))
		l[i] = strings.Replace(l[i], record.Prev, hashLine([]byte(strings.TrimSuffix(l[i-1], "\n"))), 1)
	}
	return l
}

func TestEachKindOfTamperingIsNamed(t *testing.T) {
	cut := onLines(func(l []string) []string { return l[:3] })
	cases := []struct {
		name    string
		change  func(*fixture)
		problem Problem
		record  uint64
	}{
		{"edit", swapText(logFile, "docs/1", "docs/9"), Edited, 3},
		{"edit of the first", swapText(logFile, `"job"`, `"bob"`), Edited, 1},
		{"edit of the key's name", swapText(logFile, `"key":"`, `"key":"0`), Edited, 1},
		{"edit of the version", swapText(logFile, `"v":1`, `"v":2`), Edited, 1},
		{"edit with the hashes mended", onLines(rechain), Edited, 3},
		{"junk for a record", onLines(func(l []string) []string { l[1] = "\x00\xff\n"; return l }), Edited, 2},
		{"removal", onLines(func(l []string) []string { return slices.Delete(l, 2, 3) }), Removed, 3},
		{"removal of the first", onLines(func(l []string) []string { return l[1:] }), Removed, 1},
		{"swap", onLines(func(l []string) []string { l[1], l[3] = l[3], l[1]; return l }), Reordered, 2},
		{"repeat", onLines(func(l []string) []string { return slices.Insert(l, 2, l[1]) }), Inserted, 3},
		{"forged record", onLines(func(l []string) []string { return slices.Insert(l, 2, strings.Replace(l[2], "docs", "x", 1)) }), Inserted, 3},
		{"cut between records", cut, CutOff, 4},
		{"cut within a record", onLines(func(l []string) []string { return append(l[:3], l[3][:40]) }), CutOff, 4},
		{"emptied", onLines(func([]string) []string { return nil }), CutOff, 1},
		{"cut, and the seal removed", func(f *fixture) { cut(f); remove(sealFile)(f) }, CutOff, 4},
		{"cut, and a record for a seal", func(f *fixture) { cut(f); f.replace(sealFile, f.lines()[2]) }, CutOff, 4},
		{"cut, and the seal edited", func(f *fixture) { cut(f); swapText(sealFile, fmt.Sprint(`"seq":`, f.seal.Seq), `"seq":3`)(f) }, CutOff, 4},
		{"cut, and another unit's seal", func(f *fixture) { cut(f); f.replace(sealFile, begin(f.t, f.dir, Options{}).read(sealFile)) }, CutOff, 4},
		{"another unit's log", func(f *fixture) {
			other := begin(f.t, f.dir, Options{})
			other.end()
			for _, name := range []string{logFile, sealFile, outputFile} {
				f.replace(name, other.read(name))
			}
		}, Edited, 1},
		{"no log", remove(logFile), Removed, 1},
		{"output edited", swapText(outputFile, "err", "ERR"), Edited, 0},
		{"output given to the other stream", swapText(outputFile, "\x01\x00\x00\x04", "\x01\x01\x00\x04"), Edited, 0},
		{"output reordered", func(f *fixture) { o := f.read(outputFile); f.replace(outputFile, o[8:16]+o[:8]+o[16:]) }, Edited, 0},
		{"output cut", func(f *fixture) { f.replace(outputFile, f.read(outputFile)[:8]) }, CutOff, 0},
		{"no output", remove(outputFile), Removed, 0},
	}
	dir := newDir(t)
	for _, c := range cases {
		for before, end := range map[Status]func(*fixture){Intact: (*fixture).end, Crashed: (*fixture).crash} {
			t.Run(fmt.Sprint(c.name, "/", before), func(t *testing.T) {
				f := busy(t, dir)
				if end(f); f.verify().Status != before {
					t.Fatalf("before the change: %+v", f.verify())
				}
				c.change(f)
				if v := f.verify(); v.Status != Tampered || v.Problem != c.problem || v.Record != c.record {
					t.Errorf("%+v", v)
				}
			})
		}
	}
}

func TestEveryByteOfAClosedLogIsCovered(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	f.print("stdout", "hello")
	f.end()
	for _, name := range []string{logFile, outputFile} {
		whole := f.read(name)
		changes := []string{whole + "x", whole + "\n", whole + whole}
		for i := range len(whole) {
			changes = append(changes, whole[:i]+string([]byte{whole[i] ^ 1})+whole[i+1:])
		}
		for _, changed := range changes {
			if f.replace(name, changed); f.verify().Status != Tampered {
				t.Fatalf("%+v for %q", f.verify(), changed)
			}
		}
		f.replace(name, whole)
	}
}

func TestACrashIsNotTampering(t *testing.T) {
	f := busy(t, newDir(t))
	if v := f.verify(); v.Status != Running || v.Records != 5 {
		t.Fatalf("%+v", v)
	}
	oldSeal := f.read(sealFile)
	f.Append(refusal("/w/late"))
	f.print("stdout", "not sealed yet")
	f.crash()
	f.replace(sealFile, oldSeal)
	f.replace(logFile, f.read(logFile)+`{"v":1,"seq":7,"ti`)
	if v := f.verify(); v.Status != Crashed || v.Records != 6 || !strings.Contains(v.Detail, "line 7") {
		t.Errorf("%+v", v)
	}
}

func TestAPowerFailureMayLoseOnlyAnOpenLogsTail(t *testing.T) {
	for want, end := range map[Status]func(*fixture){Tampered: (*fixture).end, Crashed: (*fixture).crash} {
		f := busy(t, newDir(t))
		f.mu.Lock()
		f.seal.Boot = "an earlier boot"
		f.reseal()
		f.mu.Unlock()
		end(f)
		f.replace(logFile, f.lines()[0])
		if v := f.verify(); v.Status != want || v.Problem != CutOff || v.Record != 2 {
			t.Errorf("%+v", v)
		}
	}
}

func TestAnotherKeyProvesNothing(t *testing.T) {
	f := busy(t, newDir(t))
	f.end()
	key, err := OwnKey(newDir(t))
	must(t, err)
	if v := (Verifier{Key: key}).Verify(f.unit); v.Status != Unverified || v.Records != 0 || !strings.Contains(v.Detail, "--key") {
		t.Errorf("%+v", v)
	}
}

func TestAUnitCannotBeHiddenByRemovingItsRecord(t *testing.T) {
	f := busy(t, newDir(t))
	crashedEarly := begin(t, f.dir, Options{})
	crashedEarly.Append(Event{Kind: IdentityCheck, Identity: &Identity{}})
	crashedEarly.crash()
	remove(unitFile)(crashedEarly)
	remove(unitFile)(f)
	if got := Unlisted(f.dir); len(got) != 0 {
		t.Fatalf("not yet published, but accused: %v", got)
	}
	f.end()
	if got := Unlisted(f.dir); len(got) != 1 || got[0].Unit != f.unit.ID {
		t.Error(got)
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key, err := OwnKey(newDir(t))
	must(t, err)
	clean, err := key.PEM()
	must(t, err)
	path := filepath.Join(t.TempDir(), "key.pem")
	must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(clean), "\n", "\r\n")), 0o600))
	if got, err := ReadPublicKey(path); err != nil || got.Fingerprint() != key.Fingerprint() {
		t.Error(err)
	}
	must(t, os.WriteFile(path, []byte("junk"), 0o600))
	if _, err := ReadPublicKey(path); err == nil {
		t.Error("junk was taken for a key")
	}
}

func TestVersionOneIsStillRead(t *testing.T) {
	key, err := ReadPublicKey("testdata/v1/key.pem")
	must(t, err)
	unit := state.Unit{Dir: "testdata/v1/unit"}
	if v := (Verifier{Key: key}).Verify(unit); v.Status != Intact {
		t.Errorf("%+v", v)
	}
	if s, err := readSeal(unit.Path(sealFile), key); err != nil || s.Seq == 0 {
		t.Error(err)
	}
	// Each field of the sample must survive: a renamed one would be dropped.
	must(t, Query{}.Read([]state.Unit{unit}, func(_ state.Unit, r *Record) error {
		var stored, read map[string]json.RawMessage
		again, err := Encode(r.Event)
		must(t, err)
		must(t, json.Unmarshal(again, &read))
		must(t, json.Unmarshal(r.Raw, &stored))
		for field, value := range stored {
			if field != "sig" && string(read[field]) != strings.ReplaceAll(string(value), `\ufffd`, "\ufffd") {
				t.Errorf("record %d: %s is %s, read as %s", r.Seq, field, value, read[field])
			}
		}
		return nil
	}))
	var output strings.Builder
	must(t, ReadOutput(t.Context(), unit, false, func(_ string, data []byte) error {
		_, err := output.Write(data)
		return err
	}))
	if !strings.Contains(output.String(), "Read-only file system") {
		t.Error(output.String())
	}
}
