package recorder

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
)

func ran(argv ...string) audit.Activity { return audit.Activity{Kind: audit.DidRun, Argv: argv} }

func wrote(path string) audit.Activity { return audit.Activity{Kind: audit.DidWrite, Path: path} }

// deeds returns the stored activity, with what the log adds to it.
func (f *fixture) deeds() (lines []string, total uint64) {
	all, err := audit.Unit{Dir: f.unit.Dir}.Activity()
	rig.Must(f.t, err)
	for _, a := range all {
		lines, total = append(lines, fmt.Sprint(a.Kind, " ", audittext.Activity(&a), " ", a.Count)), total+max(a.Count, 1)
	}
	return lines, total
}

func TestActivityIsFoldedInOrderAndStaysOutOfTheLog(t *testing.T) {
	var announced int
	f := begin(t, Options{OnRecord: func(audit.Event) { announced++ }})
	for _, a := range []audit.Activity{ran("sh"), ran("make", "all"), wrote("/w/a.o"), wrote("/w/a.o"), wrote("/w/.git/index"), wrote("/w/.git/objects/ab/cd")} {
		f.Did(a)
	}
	f.Append(audit.Event{Kind: audit.NetAllowed, Host: "example.com:443"})
	f.Append(audit.Event{Kind: audit.NetAllowed, Host: "example.com:443"})
	f.tick()
	f.Did(audit.Activity{Kind: audit.DidRename, From: "/w/a", Path: "/w/b"})
	f.Did(ran("make", "all"))
	f.Did(audit.Activity{Kind: audit.DidCommit, Commit: strings.Repeat("a", 40), Ref: "refs/heads/main", Detail: "Fix", Time: time.Now().AddDate(1, 0, 0)})
	f.end()
	want := []string{"run sh 0", "run make all 0", "write /w/a.o 2", "write files in /w/.git 2", "connect example.com:443 2",
		"rename /w/a to /w/b 0", "run make all 0", "commit aaaaaaaaaaaa on refs/heads/main: Fix 0"}
	if got, _ := f.deeds(); !slices.Equal(got, want) || announced != 4 || len(f.events()) != 4 {
		t.Errorf("%d records, and %q", announced, got)
	}
}

func TestAUnitThatOnlyRanItsCommandStoresNoActivity(t *testing.T) {
	f := begin(t, Options{})
	f.Did(ran("sh"))
	f.end()
	if _, err := os.Stat(f.unit.Path(logfile.ActivityName)); err == nil {
		t.Error("a short run paid for a file")
	}
}

func TestAWorkspaceInsideVendorHasItsFilesListed(t *testing.T) {
	b := newBatch("/src/vendor/lib", 0)
	b.add(wrote("/src/vendor/lib/main.c"))
	b.add(wrote("/src/vendor/lib/vendor/other.c"))
	if b.lines[0].Mixed || !b.lines[1].Mixed {
		t.Errorf("%+v and %+v", b.lines[0], b.lines[1])
	}
}

func TestAFloodOfWorkHidesNoOtherKindOfIt(t *testing.T) {
	f := begin(t, Options{})
	const size = 20_000
	for i := range size {
		f.Did(wrote(fmt.Sprint("/w/out/", i%500, "/", i)))
		f.Did(ran("cc", fmt.Sprint(i)))
	}
	f.Did(ran("curl", "example.com"))
	f.Did(audit.Activity{Kind: audit.DidRemove, Path: "/w/main.c"})
	f.end()
	got, total := f.deeds()
	for _, want := range []string{"run curl example.com 0", "remove /w/main.c 0", "run cc with other arguments 19968", "write files in /w/out 17"} {
		if !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, want) }) {
			t.Errorf("there is no %q", want)
		}
	}
	if total != 2*size+3 || len(got) > 500 {
		t.Errorf("%d deeds in %d lines", total, len(got))
	}
}

func TestActivityIsBoundedAndStillCounted(t *testing.T) {
	f := begin(t, Options{})
	long, done := strings.Repeat("\x01", 4000), uint64(1)
	for round := range 400 {
		for i := range 20 {
			f.Did(audit.Activity{Kind: audit.DidRename, From: long, Path: fmt.Sprint("/w/", round, "/", i, long)})
			done++
		}
		f.tick()
	}
	f.end()
	info, err := os.Stat(f.unit.Path(logfile.ActivityName))
	rig.Must(t, err)
	if _, total := f.deeds(); total != done || info.Size() < logfile.ActivityCap || info.Size() > logfile.ActivityCap+256<<10 {
		t.Errorf("%d of %d deeds in %d bytes", total, done, info.Size())
	}
}

func TestNoPartOfASecretIsInTheActivity(t *testing.T) {
	const secret = "made-up/with/slashes"
	dir := newDir(t)
	a := newActivity(dir.Path("activity"), "/w", strings.NewReplacer(secret, "[REDACTED]").Replace)
	for i := range 1000 {
		a.add(wrote(fmt.Sprint("/w/", secret, i)))
		a.add(ran(secret, fmt.Sprint(i)))
		a.add(audit.Activity{Kind: audit.DidRename, From: secret, Path: fmt.Sprint("/w/", i, "/", secret)})
		a.add(audit.Activity{Kind: audit.DidCommit, Commit: fmt.Sprint(i), Ref: secret, Detail: secret})
	}
	rig.Must(t, a.close())
	stored, err := os.ReadFile(dir.Path("activity"))
	if err != nil || strings.Contains(string(stored), "made") || !strings.Contains(string(stored), `"mixed"`) {
		t.Errorf("%v: %s", err, stored)
	}
}

func TestEachChangeOfPolicyHasItsOwnRecord(t *testing.T) {
	f := begin(t, Options{})
	for _, action := range []string{"allow", "revoke", "allow"} {
		f.Append(audit.Event{Kind: audit.PolicyChanged, Actor: audit.ByHost,
			Policy: &audit.PolicyChange{Action: action, Hosts: []string{"example.com"}, Mounts: []string{testSecret}, Publish: []uint16{80}}})
	}
	f.end()
	if got := f.events(audit.PolicyChanged); len(got) != 3 || got[2].RepeatOf != 0 || audittext.Event(&got[2]) != "allow example.com [REDACTED] port 80 by the host" {
		t.Errorf("%+v", got)
	}
}

// BenchmarkDid reports what noting a file costs, as a share of creating and removing it.
func BenchmarkDid(b *testing.B) {
	f, dir := begin(b, Options{}), b.TempDir()
	paths := make([]string, 10_000)
	for i := range paths {
		paths[i] = fmt.Sprint(dir, "/", i)
	}
	var ours, files time.Duration
	for b.Loop() {
		start := rig.CPUTime(syscall.RUSAGE_SELF)
		for _, path := range paths {
			f.Did(wrote(path))
			f.Did(audit.Activity{Kind: audit.DidRemove, Path: path})
		}
		f.tick()
		middle := rig.CPUTime(syscall.RUSAGE_SELF)
		for _, path := range paths {
			rig.Must(b, syscall.Mknod(path, syscall.S_IFREG|0o600, 0))
			rig.Must(b, syscall.Unlink(path))
		}
		ours, files = ours+middle-start, files+rig.CPUTime(syscall.RUSAGE_SELF)-middle
	}
	b.ReportMetric(float64(ours)/float64(files), "of-file-calls")
	b.ReportMetric(float64(ours)/float64(2*b.N*len(paths)), "ns/deed")
}

func TestPlumbingTakesNoRoomFromWorkAndACommandIsRedacted(t *testing.T) {
	f := begin(t, Options{})
	for i := range 1000 {
		f.Did(audit.Activity{Kind: audit.DidRun, Argv: []string{"git", fmt.Sprint(i)}, Plumbing: true})
	}
	f.Did(audit.Activity{Kind: audit.DidRun, Argv: []string{"git", "0"}})
	f.Did(audit.Activity{Kind: audit.DidRun, Argv: []string{"bash"}, Command: "echo " + testSecret})
	f.end()
	all, err := audit.Unit{Dir: f.unit.Dir}.Activity()
	rig.Must(t, err)
	var work []string
	for _, a := range all {
		if !a.Plumbing {
			work = append(work, fmt.Sprint(a.Argv, a.Command))
		}
	}
	if want := []string{"[sh]", "[git 0]", "[bash]echo [REDACTED]"}; !slices.Equal(work, want) {
		t.Errorf("got %q, want %q", work, want)
	}
}
