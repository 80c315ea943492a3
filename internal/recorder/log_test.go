package recorder

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

const testSecret = "made-up-secret value-0123456789"

type fixture struct {
	*Log
	t    testing.TB
	unit state.Unit
}

func newDir(t testing.TB) state.Dir {
	dir := state.Dir(t.TempDir())
	rig.Must(t, os.Mkdir(dir.Path("units"), 0o700))
	return dir
}

func begin(t testing.TB, o Options) *fixture {
	t.Helper()
	return beginIn(t, newDir(t), o, nil)
}

func beginIn(t testing.TB, dir state.Dir, o Options, p *audit.Policy) *fixture {
	t.Helper()
	unit, lock, err := dir.Reserve(state.Unit{Name: "job", Labels: map[string]string{"team": "a"}})
	rig.Must(t, err)
	rig.Must(t, unit.Publish())
	o.Redact = func(s string) string { return strings.ReplaceAll(s, testSecret, "[REDACTED]") }
	log, err := Create(dir, unit, o)
	rig.Must(t, err)
	log.Append(audit.Event{Kind: audit.UnitStart, Start: &audit.Start{Name: unit.Name, Labels: unit.Labels, Command: []string{"sh"}, Guard: "broker", Policy: p}})
	t.Cleanup(func() { _, _ = log.Close(audit.Exit{}), lock.Close() })
	return &fixture{log, t, unit}
}

func (f *fixture) end() { rig.Must(f.t, f.Close(audit.Exit{Reason: "exited"})) }

func (f *fixture) events(kinds ...audit.Kind) (events []audit.Event) {
	q := audit.Query{Kinds: kinds, OnDamage: func(err error) { f.t.Error(err) }}
	rig.Must(f.t, q.Read([]audit.Unit{{Dir: f.unit.Dir}}, func(_ audit.Unit, r *audit.Record) error {
		events = append(events, r.Event)
		return nil
	}))
	return events
}

func (f *fixture) records() string {
	content, err := os.ReadFile(f.unit.Path(logfile.RecordsName))
	rig.Must(f.t, err)
	return string(content)
}

func refusal(path string, argv ...string) audit.Event {
	e := audit.Event{Kind: audit.WriteBlocked, Source: audit.FromBroker, Path: path, Rule: "docs", Syscall: "openat", Errno: "EROFS"}
	if len(argv) > 0 {
		e.Process = &audit.Process{PID: 7, Comm: argv[0], Argv: argv}
	}
	return e
}

func TestRecordsAreChainedInTheOrderAnnounced(t *testing.T) {
	var announced []uint64
	f := begin(t, Options{OnRecord: func(e audit.Event) { announced = append(announced, e.Seq) }})
	f.SetIdentity("coder", 3)
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() { f.Append(refusal(fmt.Sprint("/w/docs/", i))) })
	}
	writers.Wait()
	f.end()
	events, prev := f.events(), strings.Repeat("0", 64)
	for i, line := range strings.Split(strings.TrimSuffix(f.records(), "\n"), "\n") {
		if e := events[i]; e.Prev != prev || e.Seq != uint64(i+1) || announced[i] != e.Seq || e.Unit != f.unit.ID {
			t.Fatalf("record %d: %s", i+1, line)
		}
		prev = fmt.Sprintf("%x", sha256.Sum256([]byte(line)))
	}
	if last := events[21]; last.Kind != audit.UnitExit || last.Agent != "coder" || last.Epoch != 3 {
		t.Errorf("last record: %+v", last)
	}
}

func TestRacingRunsShareOneKey(t *testing.T) {
	dir, keys := newDir(t), make([]audit.PublicKey, 10)
	var runs sync.WaitGroup
	for i := range keys {
		runs.Go(func() { keys[i], _ = audit.Store(dir).Key() })
	}
	runs.Wait()
	for _, key := range keys {
		if key == nil || key.Fingerprint() != keys[0].Fingerprint() {
			t.Fatal("the keys differ")
		}
	}
}

func TestNoPartOfASecretIsRecorded(t *testing.T) {
	f := begin(t, Options{})
	for pad := maxPath - len(testSecret); pad < maxPath; pad++ {
		f.Append(refusal(strings.Repeat("x", pad) + testSecret))
	}
	f.Append(refusal("/w/\xff" + testSecret))
	f.Append(refusal("/w/split", append([]string{"echo"}, strings.Fields(testSecret)...)...))
	f.Append(audit.Event{Kind: audit.NetBlocked, Host: testSecret, Detail: testSecret, Rule: testSecret, Ref: testSecret, Commit: testSecret, By: testSecret, Process: &audit.Process{
		Comm: testSecret[:maxComm], Argv: []string{"./" + testSecret}, Parents: []audit.Process{{Comm: testSecret, Argv: []string{testSecret}}}}})
	f.Append(audit.Event{Kind: audit.UnitStart, Start: &audit.Start{Command: []string{testSecret}, Labels: map[string]string{"a": testSecret}}})
	rig.Must(t, f.Close(audit.Exit{Refs: []string{testSecret}, Checks: []audit.Check{{Detail: testSecret}}}))
	all := f.records()
	for _, e := range f.events() {
		path, err := base64.StdEncoding.DecodeString(e.PathB64)
		rig.Must(t, err)
		all += string(path)
	}
	if strings.Contains(all, "made") || strings.Contains(all, "value-") || !strings.Contains(all, "/w/\xff[REDACTED]") {
		t.Error(all)
	}
}

func TestAUnitsTextStaysInOneHarmlessLine(t *testing.T) {
	f := begin(t, Options{})
	path := "/w/\"}\n{\"v\":1,\"kind\":\"unit.exit\"}\x1b[2J\u009b\u202e\x7f\U000e0001é"
	huge := strings.Repeat("\x01", 1<<20)
	f.Append(refusal(path))
	f.Append(refusal(huge, append([]string{huge}, make([]string, 1<<16)...)...))
	f.Append(refusal("/w/empty", make([]string, 1<<20)...))
	f.end()
	if events := f.events(); len(events) != 5 || events[1].Path != path {
		t.Errorf("%d records", len(events))
	}
	if log := f.records(); strings.ContainsAny(log, "\x1b\u009b\u202e\x7f\U000e0001") || len(log) > 64<<10 {
		t.Errorf("%d bytes, or a raw control", len(log))
	}
}

func TestFloodsNeitherFillTheDiskNorHideAnAttempt(t *testing.T) {
	floods := map[string]func(i int) audit.Event{
		"one file":      func(int) audit.Event { return refusal("/w/docs/a", "sh") },
		"many commands": func(i int) audit.Event { return refusal("/w/docs/a", "sh", fmt.Sprint(i)) },
		"many files":    func(i int) audit.Event { return refusal(fmt.Sprint("/w/docs/", i), "sh") },
	}
	for name, flood := range floods {
		t.Run(name, func(t *testing.T) {
			otherRule, otherCall := refusal("/w/goals", "sh"), refusal("/w/docs/a", "sh")
			otherRule.Rule, otherCall.Syscall = "goals", "unlinkat"
			different := []audit.Event{otherRule, otherCall, refusal("/w/docs/deep/a", "sh"), refusal("/w/docs/a", "python3")}
			f := begin(t, Options{})
			const size = 20_000
			for i := range size {
				f.Append(flood(i))
				if i == size/2 {
					for _, e := range different {
						f.Append(e)
					}
				}
			}
			f.end()
			var total uint64
			own := map[string]bool{}
			for _, e := range f.events(audit.WriteBlocked) {
				total += e.Times()
				own[e.Path+e.Syscall+e.Process.Comm] = true
			}
			for _, e := range different {
				if !own[e.Path+e.Syscall+e.Process.Comm] {
					t.Errorf("hidden: %+v", e)
				}
			}
			if bytes := len(f.records()); total != size+4 || f.Totals()[audit.WriteBlocked] != total || bytes > 1<<20 {
				t.Errorf("%d counted in %d bytes", total, bytes)
			}
		})
	}
}

func TestChangesOfDifferentActorsAndRefsNeverFold(t *testing.T) {
	f := begin(t, Options{})
	for i := range 3000 {
		f.Append(audit.Event{Kind: audit.PathAppeared, Path: fmt.Sprint("/w/", i), Actor: audit.ByHost})
	}
	different := []audit.Event{
		{Kind: audit.PathAppeared, Path: "/w/1", Actor: audit.ByUnit, By: "other"}, {Kind: audit.PathAppeared, Path: "/w/1", Actor: audit.ByUnit},
		{Kind: audit.RefRewritten, Ref: "a", Actor: audit.ByUnit}, {Kind: audit.RefRewritten, Ref: "b", Actor: audit.ByUnit},
	}
	for _, e := range different {
		f.Append(e)
	}
	f.end()
	if own := slices.DeleteFunc(f.events(), func(e audit.Event) bool { return e.Actor != audit.ByUnit || e.Mixed || e.RepeatOf != 0 }); len(own) != len(different) {
		t.Errorf("%+v", own)
	}
}

func TestAFullLogStillRecordsANewKindOfAttempt(t *testing.T) {
	f := begin(t, Options{})
	f.mu.Lock()
	f.size = fullLog
	f.mu.Unlock()
	for i := range 1000 {
		f.Append(refusal(fmt.Sprint("/w/docs/", i, "/a"), fmt.Sprint(i)))
	}
	f.Append(audit.Event{Kind: audit.SyscallBlocked, Syscall: "mount"})
	f.end()
	if writes := f.events(audit.WriteBlocked); len(writes) != 3 || writes[2].Count != 998 || !writes[2].Mixed || len(f.events(audit.SyscallBlocked)) != 1 {
		t.Errorf("%+v", writes)
	}
}

func TestRepeatsAreWrittenWhileTheUnitRuns(t *testing.T) {
	f := begin(t, Options{})
	gap := audit.Event{Kind: audit.Gap, Count: 40, Time: time.Now().Add(-time.Minute)}
	f.Append(gap)
	f.Append(gap)
	f.tick()
	if gaps := f.events(audit.Gap); len(gaps) != 2 || gaps[0].Count != 40 || gaps[1].Count != 40 || gaps[1].RepeatOf != gaps[0].Seq {
		t.Errorf("%+v", gaps)
	}
}

func TestTotalsLeaveOutNoise(t *testing.T) {
	f := begin(t, Options{})
	f.Append(audit.Event{Kind: audit.WriteBlocked, Expected: true})
	f.Append(audit.Event{Kind: audit.SyscallBlocked, Severity: audit.Info})
	f.Append(audit.Event{Kind: audit.NetAllowed, Count: 3})
	if got := f.Totals(); got[audit.WriteBlocked] != 0 || got[audit.SyscallBlocked] != 0 || got[audit.NetAllowed] != 3 {
		t.Error(got)
	}
}

func TestAFailedWriteIsReportedOnce(t *testing.T) {
	for name, file := range map[string]func(*Log) *os.File{
		"log":    func(l *Log) *os.File { return l.file },
		"seal":   func(l *Log) *os.File { return l.sealOut },
		"output": func(l *Log) *os.File { return l.output.file },
	} {
		failures := 0
		f := begin(t, Options{OnFailure: func(error) { failures++ }})
		rig.Must(t, file(f.Log).Close())
		_, _ = f.Output("stdout").Write([]byte("x"))
		f.Append(refusal("/w/a"))
		if failures != 1 || f.Close(audit.Exit{}) == nil || failures != 1 {
			t.Errorf("%s: %d failures", name, failures)
		}
	}
}

func TestDestroyedWorkIsNeverFolded(t *testing.T) {
	f := begin(t, Options{})
	count := room[newEvent] + 10
	for i := range count {
		f.Append(audit.Event{Kind: audit.WorkDestroyed, Rule: audit.LostUntracked, Path: "/w", Detail: fmt.Sprint("file ", i)})
	}
	f.end()
	events := f.events(audit.WorkDestroyed)
	if last := events[len(events)-1]; len(events) != count || last.Mixed || last.Severity != audit.Warning {
		t.Errorf("%d of %d records, the last %+v", len(events), count, last)
	}
}

func TestChangedFilesAreRedactedAndFitALine(t *testing.T) {
	f := begin(t, Options{})
	file := audit.ChangedFile{Path: testSecret + strings.Repeat("\x01", maxPath), Runs: "script: " + testSecret}
	changes := &audit.Changes{Branch: testSecret, Added: 1000, Files: slices.Repeat([]audit.ChangedFile{file}, 1000)}
	rig.Must(t, f.Close(audit.Exit{Changes: changes}))
	stored := f.events(audit.UnitExit)[0].Changes
	if strings.Contains(f.records(), testSecret) || stored.Branch != "[REDACTED]" || stored.Added != 1000 || len(stored.Files) != maxFiles {
		t.Errorf("%+v", stored)
	}
	if changes.Branch != testSecret || changes.Files[0] != file {
		t.Error("the caller's changes were edited")
	}
}
