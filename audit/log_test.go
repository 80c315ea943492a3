package audit

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-supervisor/internal/state"
)

const testSecret = "made-up-secret value-0123456789"

type fixture struct {
	*Log
	t    testing.TB
	dir  state.Dir
	unit state.Unit
	lock *os.File
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDir(t testing.TB) state.Dir {
	dir := state.Dir(t.TempDir())
	must(t, os.Mkdir(dir.Path("units"), 0o700))
	return dir
}

func begin(t testing.TB, dir state.Dir, o Options) *fixture {
	t.Helper()
	unit, lock, err := dir.Reserve(state.Unit{Name: "job", Labels: map[string]string{"team": "a"}})
	must(t, err)
	must(t, unit.Publish())
	o.Redact = func(s string) string { return strings.ReplaceAll(s, testSecret, "[REDACTED]") }
	log, err := Create(dir, unit, o)
	must(t, err)
	log.Append(Event{Kind: UnitStart, Start: &Start{Name: unit.Name, Labels: unit.Labels, Command: []string{"sh"}}})
	f := &fixture{log, t, dir, unit, lock}
	t.Cleanup(f.crash)
	return f
}

func (f *fixture) end() {
	must(f.t, f.Close(Exit{Reason: "exited"}))
	must(f.t, f.lock.Close())
}

// crash leaves the files as a killed supervisor would.
func (f *fixture) crash() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.lock.Close()
}

func (f *fixture) print(stream, data string) {
	_, err := io.WriteString(f.Output(stream), data)
	must(f.t, err)
}

func (f *fixture) events(kinds ...Kind) (events []Event) {
	q := Query{Kinds: kinds, OnDamage: func(err error) { f.t.Error(err) }}
	must(f.t, q.Read([]state.Unit{f.unit}, func(_ state.Unit, r *Record) error {
		events = append(events, r.Event)
		return nil
	}))
	return events
}

func (f *fixture) read(name string) string {
	content, err := os.ReadFile(f.unit.Path(name))
	must(f.t, err)
	return string(content)
}

func (f *fixture) replace(name, content string) {
	must(f.t, os.WriteFile(f.unit.Path(name), []byte(content), 0o600))
}

func refusal(path string, argv ...string) Event {
	e := Event{Kind: WriteBlocked, Source: FromEBPF, Path: path, Rule: "docs", Syscall: "openat", Errno: "EROFS"}
	if len(argv) > 0 {
		e.Process = &Process{PID: 7, Comm: argv[0], Argv: argv}
	}
	return e
}

func TestRecordsAreChainedInTheOrderAnnounced(t *testing.T) {
	var announced []uint64
	f := begin(t, newDir(t), Options{OnRecord: func(e Event) { announced = append(announced, e.Seq) }})
	f.SetIdentity("coder", 3)
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() { f.Append(refusal(fmt.Sprint("/w/docs/", i))) })
	}
	writers.Wait()
	f.end()
	events, prev := f.events(), strings.Repeat("0", 64)
	for i, line := range strings.Split(strings.TrimSuffix(f.read(logFile), "\n"), "\n") {
		if e := events[i]; e.Prev != prev || e.Seq != uint64(i+1) || announced[i] != e.Seq || e.Unit != f.unit.ID {
			t.Fatalf("record %d: %s", i+1, line)
		}
		prev = fmt.Sprintf("%x", sha256.Sum256([]byte(line)))
	}
	if last := events[21]; last.Kind != UnitExit || last.Agent != "coder" || last.Epoch != 3 {
		t.Errorf("last record: %+v", last)
	}
}

func TestRacingRunsShareOneKey(t *testing.T) {
	dir, keys := newDir(t), make([]PublicKey, 10)
	var runs sync.WaitGroup
	for i := range keys {
		runs.Go(func() { keys[i], _ = OwnKey(dir) })
	}
	runs.Wait()
	for _, key := range keys {
		if key == nil || key.Fingerprint() != keys[0].Fingerprint() {
			t.Fatal("the keys differ")
		}
	}
}

func TestNoPartOfASecretIsRecorded(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	for pad := maxPath - len(testSecret); pad < maxPath; pad++ {
		f.Append(refusal(strings.Repeat("x", pad) + testSecret))
	}
	f.Append(refusal("/w/\xff" + testSecret))
	f.Append(refusal("/w/split", append([]string{"echo"}, strings.Fields(testSecret)...)...))
	f.Append(Event{Kind: NetBlocked, Host: testSecret, Detail: testSecret, Rule: testSecret, Ref: testSecret, Commit: testSecret, By: testSecret, Process: &Process{
		Comm: testSecret[:maxComm], Argv: []string{"./" + testSecret}, Parents: []Process{{Comm: testSecret, Argv: []string{testSecret}}}}})
	f.Append(Event{Kind: UnitStart, Start: &Start{Command: []string{testSecret}, Labels: map[string]string{"a": testSecret}}})
	must(t, f.Close(Exit{Refs: []string{testSecret}, Checks: []Check{{Detail: testSecret}}}))
	all := f.read(logFile)
	for _, e := range f.events() {
		path, err := base64.StdEncoding.DecodeString(e.PathB64)
		must(t, err)
		all += string(path)
	}
	if strings.Contains(all, "made") || strings.Contains(all, "value-") || !strings.Contains(all, "/w/\xff[REDACTED]") {
		t.Error(all)
	}
}

func TestAUnitsTextStaysInOneHarmlessLine(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	path := "/w/\"}\n{\"v\":1,\"kind\":\"unit.exit\"}\x1b[2J\u009b\u202e\x7f\U000e0001é"
	huge := strings.Repeat("\x01", 1<<20)
	f.Append(refusal(path))
	f.Append(refusal(huge, append([]string{huge}, make([]string, 1<<16)...)...))
	f.Append(refusal("/w/empty", make([]string, 1<<20)...))
	f.end()
	if events := f.events(); len(events) != 5 || events[1].Path != path {
		t.Errorf("%d records", len(events))
	}
	if log := f.read(logFile); strings.ContainsAny(log, "\x1b\u009b\u202e\x7f\U000e0001") || len(log) > 64<<10 {
		t.Errorf("%d bytes, or a raw control", len(log))
	}
}

func TestFloodsNeitherFillTheDiskNorHideAnAttempt(t *testing.T) {
	floods := map[string]func(i int) Event{
		"one file":      func(int) Event { return refusal("/w/docs/a", "sh") },
		"many commands": func(i int) Event { return refusal("/w/docs/a", "sh", fmt.Sprint(i)) },
		"many files":    func(i int) Event { return refusal(fmt.Sprint("/w/docs/", i), "sh") },
	}
	for name, flood := range floods {
		t.Run(name, func(t *testing.T) {
			otherRule, otherCall := refusal("/w/goals", "sh"), refusal("/w/docs/a", "sh")
			otherRule.Rule, otherCall.Syscall = "goals", "unlinkat"
			different := []Event{otherRule, otherCall, refusal("/w/docs/deep/a", "sh"), refusal("/w/docs/a", "python3")}
			f := begin(t, newDir(t), Options{})
			const size = 20_000
			for i := range size {
				if f.Append(flood(i)); i == size/2 {
					for _, e := range different {
						f.Append(e)
					}
				}
			}
			f.end()
			var total uint64
			own := map[string]bool{}
			for _, e := range f.events(WriteBlocked) {
				total += e.Times()
				own[e.Path+e.Syscall+e.Process.Comm] = true
			}
			for _, e := range different {
				if !own[e.Path+e.Syscall+e.Process.Comm] {
					t.Errorf("hidden: %+v", e)
				}
			}
			if bytes := len(f.read(logFile)); total != size+4 || f.Totals()[WriteBlocked] != total || bytes > 1<<20 {
				t.Errorf("%d counted in %d bytes", total, bytes)
			}
		})
	}
}

func TestChangesOfDifferentActorsAndRefsNeverFold(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	for i := range 3000 {
		f.Append(Event{Kind: PathAppeared, Path: fmt.Sprint("/w/", i), Actor: ByHost})
	}
	different := []Event{
		{Kind: PathAppeared, Path: "/w/1", Actor: ByUnit, By: "other"}, {Kind: PathAppeared, Path: "/w/1", Actor: ByUnit},
		{Kind: RefRewritten, Ref: "a", Actor: ByUnit}, {Kind: RefRewritten, Ref: "b", Actor: ByUnit},
	}
	for _, e := range different {
		f.Append(e)
	}
	f.end()
	if own := slices.DeleteFunc(f.events(), func(e Event) bool { return e.Actor != ByUnit || e.Mixed || e.RepeatOf != 0 }); len(own) != len(different) {
		t.Errorf("%+v", own)
	}
}

func TestAFullLogStillRecordsANewKindOfAttempt(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	f.mu.Lock()
	f.size = fullLog
	f.mu.Unlock()
	for i := range 1000 {
		f.Append(refusal(fmt.Sprint("/w/docs/", i, "/a"), fmt.Sprint(i)))
	}
	f.Append(Event{Kind: SyscallBlocked, Syscall: "mount"})
	f.end()
	if writes := f.events(WriteBlocked); len(writes) != 3 || writes[2].Count != 998 || !writes[2].Mixed || len(f.events(SyscallBlocked)) != 1 {
		t.Errorf("%+v", writes)
	}
}

func TestRepeatsAreWrittenWhileTheUnitRuns(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	gap := Event{Kind: Gap, Count: 40, Time: time.Now().Add(-time.Minute)}
	f.Append(gap)
	f.Append(gap)
	f.tick()
	if gaps := f.events(Gap); len(gaps) != 2 || gaps[0].Count != 40 || gaps[1].Count != 40 || gaps[1].RepeatOf != gaps[0].Seq {
		t.Errorf("%+v", gaps)
	}
}

func TestTotalsLeaveOutNoise(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	f.Append(Event{Kind: WriteBlocked, Expected: true})
	f.Append(Event{Kind: SyscallBlocked, Severity: Info})
	f.Append(Event{Kind: NetAllowed, Count: 3})
	if got := f.Totals(); got[WriteBlocked] != 0 || got[SyscallBlocked] != 0 || got[NetAllowed] != 3 {
		t.Error(got)
	}
}

func TestAFailedWriteIsReportedOnce(t *testing.T) {
	for name, file := range map[string]func(*Log) *os.File{
		"log":    func(l *Log) *os.File { return l.file },
		"seal":   func(l *Log) *os.File { return l.sealFile },
		"output": func(l *Log) *os.File { return l.output.file },
	} {
		failures := 0
		f := begin(t, newDir(t), Options{OnFailure: func(error) { failures++ }})
		must(t, file(f.Log).Close())
		_, _ = f.Output("stdout").Write([]byte("x"))
		f.Append(refusal("/w/a"))
		if failures != 1 || f.Close(Exit{}) == nil || failures != 1 {
			t.Errorf("%s: %d failures", name, failures)
		}
	}
}
