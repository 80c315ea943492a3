package audit_test

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// busy is a unit with five records so far, and some output.
func busy(t *testing.T, store audit.Store) *fixture {
	f := begin(t, store)
	for i := range 4 {
		f.print("stdout", "out\n")
		f.print("stderr", "err\n")
		f.Append(refusal(fmt.Sprint("/w/docs/", i)))
	}
	return f
}

func (f *fixture) verify() audit.Verdict { return audit.Verifier{Key: f.key}.Verify(f.unit) }

func (f *fixture) lines() []string { return slices.Collect(strings.Lines(f.read(logfile.RecordsName))) }

func onLines(change func(l []string) []string) func(*fixture) {
	return func(f *fixture) { f.replace(logfile.RecordsName, strings.Join(change(f.lines()), "")) }
}

func swapText(name, old, text string) func(*fixture) {
	return func(f *fixture) { f.replace(name, strings.Replace(f.read(name), old, text, 1)) }
}

func remove(name string) func(*fixture) {
	return func(f *fixture) { rig.Must(f.t, os.Remove(f.path(name))) }
}

// rechain edits record 3 and mends every hash after it, as a forger with no key can.
func rechain(l []string) []string {
	l[2] = strings.Replace(l[2], "docs/1", "docs/9", 1)
	for i := 3; i < len(l); i++ {
		var record audit.Event
		_ = json.Unmarshal([]byte(l[i]), &record)
		l[i] = strings.Replace(l[i], record.Prev, logfile.HashLine([]byte(strings.TrimSuffix(l[i-1], "\n"))), 1)
	}
	return l
}

func TestEachKindOfTamperingIsNamed(t *testing.T) {
	cut := onLines(func(l []string) []string { return l[:3] })
	cases := []struct {
		name    string
		change  func(*fixture)
		problem audit.Problem
		record  uint64
	}{
		{"edit", swapText(logfile.RecordsName, "docs/1", "docs/9"), audit.Edited, 3},
		{"edit of the first", swapText(logfile.RecordsName, `"job"`, `"bob"`), audit.Edited, 1},
		{"edit of the key's name", swapText(logfile.RecordsName, `"key":"`, `"key":"0`), audit.Edited, 1},
		{"edit of the version", swapText(logfile.RecordsName, `"v":1`, `"v":2`), audit.Edited, 1},
		{"edit with the hashes mended", onLines(rechain), audit.Edited, 3},
		{"junk for a record", onLines(func(l []string) []string { l[1] = "\x00\xff\n"; return l }), audit.Edited, 2},
		{"removal", onLines(func(l []string) []string { return slices.Delete(l, 2, 3) }), audit.Removed, 3},
		{"removal of the first", onLines(func(l []string) []string { return l[1:] }), audit.Removed, 1},
		{"swap", onLines(func(l []string) []string { l[1], l[3] = l[3], l[1]; return l }), audit.Reordered, 2},
		{"repeat", onLines(func(l []string) []string { return slices.Insert(l, 2, l[1]) }), audit.Inserted, 3},
		{"forged record", onLines(func(l []string) []string { return slices.Insert(l, 2, strings.Replace(l[2], "docs", "x", 1)) }), audit.Inserted, 3},
		{"cut between records", cut, audit.CutOff, 4},
		{"cut within a record", onLines(func(l []string) []string { return append(l[:3], l[3][:40]) }), audit.CutOff, 4},
		{"emptied", onLines(func([]string) []string { return nil }), audit.CutOff, 1},
		{"cut, and the seal removed", func(f *fixture) { cut(f); remove(logfile.SealName)(f) }, audit.CutOff, 4},
		{"cut, and a record for a seal", func(f *fixture) { cut(f); f.replace(logfile.SealName, f.lines()[2]) }, audit.CutOff, 4},
		{"cut, and the seal edited", func(f *fixture) { cut(f); swapText(logfile.SealName, fmt.Sprint(`"seq":`, f.seal().Seq), `"seq":3`)(f) }, audit.CutOff, 4},
		{"cut, and another unit's seal", func(f *fixture) { cut(f); f.replace(logfile.SealName, begin(f.t, f.store).read(logfile.SealName)) }, audit.CutOff, 4},
		{"another unit's log", func(f *fixture) {
			other := begin(f.t, f.store)
			other.end()
			for _, name := range []string{logfile.RecordsName, logfile.SealName, logfile.OutputName} {
				f.replace(name, other.read(name))
			}
		}, audit.Edited, 1},
		{"no log", remove(logfile.RecordsName), audit.Removed, 1},
		{"output edited", swapText(logfile.OutputName, "err", "ERR"), audit.Edited, 0},
		{"output given to the other stream", swapText(logfile.OutputName, "\x01\x00\x00\x04", "\x01\x01\x00\x04"), audit.Edited, 0},
		{"output reordered", func(f *fixture) { o := f.read(logfile.OutputName); f.replace(logfile.OutputName, o[8:16]+o[:8]+o[16:]) }, audit.Edited, 0},
		{"output cut", func(f *fixture) { f.replace(logfile.OutputName, f.read(logfile.OutputName)[:8]) }, audit.CutOff, 0},
		{"no output", remove(logfile.OutputName), audit.Removed, 0},
	}
	store := newStore(t)
	for _, c := range cases {
		for before, end := range map[audit.Status]func(*fixture){audit.Intact: (*fixture).end, audit.Crashed: (*fixture).crash} {
			t.Run(fmt.Sprint(c.name, "/", before), func(t *testing.T) {
				f := busy(t, store)
				end(f)
				if f.verify().Status != before {
					t.Fatalf("before the change: %+v", f.verify())
				}
				c.change(f)
				if v := f.verify(); v.Status != audit.Tampered || v.Problem != c.problem || v.Record != c.record {
					t.Errorf("%+v", v)
				}
			})
		}
	}
}

func TestActivityIsSealedWhileTheUnitRunsAndAfter(t *testing.T) {
	for problem, change := range map[audit.Problem]func(*fixture){
		audit.Edited:  swapText(logfile.ActivityName, "curl", "true"),
		audit.Removed: remove(logfile.ActivityName),
		audit.CutOff:  func(f *fixture) { f.replace(logfile.ActivityName, "") },
	} {
		t.Run(string(problem), func(t *testing.T) {
			t.Parallel()
			f := begin(t, newStore(t))
			f.Did(audit.Activity{Kind: audit.DidRun, Argv: []string{"curl"}})
			(&rig.Rig{T: t}).Eventually("the activity is sealed", func() bool {
				seal, err := logfile.ReadSeal(f.path(logfile.SealName), ed25519.PublicKey(f.key))
				return err == nil && seal.Activity.Bytes > 0
			})
			f.crash()
			if f.verify().Status != audit.Crashed {
				t.Fatalf("before the change: %+v", f.verify())
			}
			change(f)
			if f.verify().Status != audit.Tampered || f.verify().Problem != problem {
				t.Errorf("%+v", f.verify())
			}
		})
	}
	idle := begin(t, newStore(t))
	idle.end()
	idle.replace(logfile.ActivityName, "{}\n")
	if idle.verify().Problem != audit.Inserted {
		t.Errorf("%+v", idle.verify())
	}
}

func TestEveryByteOfAClosedLogIsCovered(t *testing.T) {
	f := begin(t, newStore(t))
	f.print("stdout", "hello")
	f.Did(audit.Activity{Kind: audit.DidWrite, Path: "/w/a"})
	f.end()
	for _, name := range []string{logfile.RecordsName, logfile.OutputName, logfile.ActivityName} {
		whole := f.read(name)
		changes := []string{whole + "x", whole + "\n", whole + whole}
		for i := range len(whole) {
			changes = append(changes, whole[:i]+string([]byte{whole[i] ^ 1})+whole[i+1:])
		}
		for _, changed := range changes {
			f.replace(name, changed)
			if f.verify().Status != audit.Tampered {
				t.Fatalf("%+v for %q", f.verify(), changed)
			}
		}
		f.replace(name, whole)
	}
}

func TestACrashIsNotTampering(t *testing.T) {
	f := busy(t, newStore(t))
	if v := f.verify(); v.Status != audit.Running || v.Records != 5 {
		t.Fatalf("%+v", v)
	}
	oldSeal := f.read(logfile.SealName)
	f.Append(refusal("/w/late"))
	f.print("stdout", "not sealed yet")
	f.crash()
	f.replace(logfile.SealName, oldSeal)
	f.replace(logfile.RecordsName, f.read(logfile.RecordsName)+`{"v":1,"seq":7,"ti`)
	if v := f.verify(); v.Status != audit.Crashed || v.Records != 6 || !strings.Contains(v.Detail, "line 7") {
		t.Errorf("%+v", v)
	}
}

func TestAPowerFailureMayLoseOnlyAnOpenLogsTail(t *testing.T) {
	for want, end := range map[audit.Status]func(*fixture){audit.Tampered: (*fixture).end, audit.Crashed: (*fixture).crash} {
		f := busy(t, newStore(t))
		end(f)
		f.reboot()
		f.replace(logfile.RecordsName, f.lines()[0])
		if v := f.verify(); v.Status != want || v.Problem != audit.CutOff || v.Record != 2 {
			t.Errorf("%+v", v)
		}
	}
}

func TestAnotherKeyProvesNothing(t *testing.T) {
	f := busy(t, newStore(t))
	f.end()
	key, err := newStore(t).Key()
	rig.Must(t, err)
	if v := (audit.Verifier{Key: key}).Verify(f.unit); v.Status != audit.Unverified || v.Records != 0 || !strings.Contains(v.Detail, "--key") {
		t.Errorf("%+v", v)
	}
}

func TestNoKeyProvesNothing(t *testing.T) {
	if v := (audit.Verifier{}).Verify(audit.Unit{Dir: "testdata/v1/unit"}); v.Status != audit.Unverified {
		t.Errorf("%+v", v)
	}
}

func TestAUnitCannotBeHiddenByRemovingItsRecord(t *testing.T) {
	f := busy(t, newStore(t))
	crashedEarly := begin(t, f.store)
	crashedEarly.Append(audit.Event{Kind: audit.IdentityCheck, Identity: &audit.Identity{}})
	crashedEarly.crash()
	remove("unit.json")(crashedEarly)
	remove("unit.json")(f)
	if got := f.store.Unlisted(); len(got) != 0 {
		t.Fatalf("not yet published, but accused: %v", got)
	}
	f.end()
	if got := f.store.Unlisted(); len(got) != 1 || got[0].Unit != f.unit.ID {
		t.Error(got)
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key, err := audit.ReadPublicKey("testdata/v1/key.pem")
	rig.Must(t, err)
	clean, err := os.ReadFile("testdata/v1/key.pem")
	rig.Must(t, err)
	path := filepath.Join(t.TempDir(), "key.pem")
	rig.Must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(clean), "\n", "\r\n")), 0o600))
	if got, err := audit.ReadPublicKey(path); err != nil || got.Fingerprint() != key.Fingerprint() {
		t.Error(err)
	}
	rig.Must(t, os.WriteFile(path, []byte("junk"), 0o600))
	if _, err := audit.ReadPublicKey(path); err == nil {
		t.Error("junk was taken for a key")
	}
}

func TestVersionOneIsStillRead(t *testing.T) {
	key, err := audit.ReadPublicKey("testdata/v1/key.pem")
	rig.Must(t, err)
	unit := audit.Unit{Dir: "testdata/v1/unit"}
	if v := (audit.Verifier{Key: key}).Verify(unit); v.Status != audit.Intact {
		t.Errorf("%+v", v)
	}
	if s, err := logfile.ReadSeal(filepath.Join(unit.Dir, logfile.SealName), ed25519.PublicKey(key)); err != nil || s.Seq == 0 {
		t.Error(err)
	}
	// Each field of the sample must survive: a renamed one would be dropped.
	rig.Must(t, audit.Query{}.Read([]audit.Unit{unit}, func(_ audit.Unit, r *audit.Record) error {
		var stored, read map[string]json.RawMessage
		again, err := text.JSON(r.Event)
		rig.Must(t, err)
		rig.Must(t, json.Unmarshal(again, &read))
		rig.Must(t, json.Unmarshal(r.Raw, &stored))
		for field, value := range stored {
			if field != "sig" && string(read[field]) != strings.ReplaceAll(string(value), `\ufffd`, "\ufffd") {
				t.Errorf("record %d: %s is %s, read as %s", r.Seq, field, value, read[field])
			}
		}
		return nil
	}))
	var output strings.Builder
	rig.Must(t, logfile.Replay(t.Context(), state.Unit{Dir: unit.Dir}, logfile.OutputName, false, func(_ string, data []byte) error {
		_, err := output.Write(data)
		return err
	}))
	if !strings.Contains(output.String(), "Read-only file system") {
		t.Error(output.String())
	}
}
