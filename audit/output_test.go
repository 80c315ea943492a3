package audit_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
)

func TestOutputIsReplayedAndFollowed(t *testing.T) {
	f := begin(t, newStore(t))
	f.print("stdout", "one")
	var got []string
	rig.Must(t, logfile.Replay(t.Context(), f.listing, logfile.OutputName, true, func(stream string, data []byte) error {
		got = append(got, stream+" "+string(data))
		if len(got) == 1 {
			f.print("stderr", "two")
			f.end()
		}
		return nil
	}))
	if fmt.Sprint(got) != "[stdout one stderr two]" {
		t.Error(got)
	}
	before, after, err := logfile.OutputAround(f.path(logfile.OutputName), []int64{logfile.HeaderSize + 3}, 100)
	if err != nil || string(before[0]) != "one" || string(after[0]) != "two" {
		t.Errorf("%q %q %v", before, after, err)
	}
}

func TestOutputIsCappedAndDigestedWhole(t *testing.T) {
	f := begin(t, newStore(t))
	if exit, err := f.unit.Exit(); exit != nil || err != nil {
		t.Fatal(exit, err)
	}
	chunk, want := []byte(strings.Repeat("0123456789", 100_000)), sha256.New()
	out := f.Output("stdout")
	if allocations := testing.AllocsPerRun(70, func() {
		_, err := out.Write(chunk)
		rig.Must(t, err)
		want.Write(chunk)
	}); allocations != 0 {
		t.Errorf("%v allocations a write", allocations)
	}
	f.end()
	exit, err := f.unit.Exit()
	rig.Must(t, err)
	if exit.StdoutDigest != fmt.Sprintf("sha256:%x", want.Sum(nil)) || exit.OutputBytes != 71e6 || exit.Stored.Bytes != logfile.OutputCap {
		t.Errorf("%+v", exit)
	}
	var last string
	rig.Must(t, logfile.Replay(t.Context(), f.listing, logfile.OutputName, false, func(_ string, data []byte) error {
		last = string(data)
		return nil
	}))
	if !strings.Contains(last, "only the first 64 MiB") {
		t.Error("no notice of the cap")
	}
}

// BenchmarkOutput reports what storing and digesting 256 MiB of output costs, as
// a multiple of one SHA-256 pass over it.
func BenchmarkOutput(b *testing.B) {
	chunk := make([]byte, 32<<10)
	cpu := func(w io.Writer) time.Duration {
		before := rig.CPUTime(syscall.RUSAGE_SELF)
		for range (256 << 20) / len(chunk) {
			_, _ = w.Write(chunk)
		}
		return rig.CPUTime(syscall.RUSAGE_SELF) - before
	}
	var ours, hashing time.Duration
	for b.Loop() {
		ours += cpu(begin(b, newStore(b)).Output("stdout"))
		hashing += cpu(sha256.New())
	}
	b.ReportMetric(float64(ours)/float64(hashing), "x-sha256")
}
