package audit

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestOutputIsReplayedAndFollowed(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	f.print("stdout", "one")
	var got []string
	must(t, ReadOutput(t.Context(), f.unit, true, func(stream string, data []byte) error {
		if got = append(got, stream+" "+string(data)); len(got) == 1 {
			f.print("stderr", "two")
			f.end()
		}
		return nil
	}))
	if fmt.Sprint(got) != "[stdout one stderr two]" {
		t.Error(got)
	}
	before, after, err := OutputAround(f.unit, []int64{headerSize + 3}, 100)
	if err != nil || string(before[0]) != "one" || string(after[0]) != "two" {
		t.Errorf("%q %q %v", before, after, err)
	}
}

func TestOutputIsCappedAndDigestedWhole(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	if exit, err := LastExit(f.unit); exit != nil || err != nil {
		t.Fatal(exit, err)
	}
	chunk, want := []byte(strings.Repeat("0123456789", 100_000)), sha256.New()
	out := f.Output("stdout")
	if allocations := testing.AllocsPerRun(70, func() {
		_, err := out.Write(chunk)
		must(t, err)
		want.Write(chunk)
	}); allocations != 0 {
		t.Errorf("%v allocations a write", allocations)
	}
	f.end()
	exit, err := LastExit(f.unit)
	must(t, err)
	if exit.StdoutDigest != digest(want) || exit.OutputBytes != 71e6 || exit.Stored.Bytes != outputCap {
		t.Errorf("%+v", exit)
	}
	var last string
	must(t, ReadOutput(t.Context(), f.unit, false, func(_ string, data []byte) error {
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
		var before, after syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
		for range (256 << 20) / len(chunk) {
			_, _ = w.Write(chunk)
		}
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
		return time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano())
	}
	var ours, hashing time.Duration
	for b.Loop() {
		ours += cpu(begin(b, newDir(b), Options{}).Output("stdout"))
		hashing += cpu(sha256.New())
	}
	b.ReportMetric(float64(ours)/float64(hashing), "x-sha256")
}
