package audit

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/state"
)

func TestDamageIsNamedAndTheRestIsRead(t *testing.T) {
	f := busy(t, newDir(t))
	f.end()
	l := f.lines()
	f.replace(logFile, l[0]+"\x00\xff junk\n"+l[1]+strings.Repeat("x", 100<<20)+"\n"+`{"v":2,"seq":"new"}`+"\n"+l[2]+l[3][:30])
	var damage []string
	var read []uint64
	q := Query{OnDamage: func(err error) { damage = append(damage, strings.TrimPrefix(err.Error(), f.unit.Path(logFile))) }}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, q.Read([]state.Unit{f.unit}, func(_ state.Unit, r *Record) error {
		read = append(read, r.Seq)
		return nil
	}))
	runtime.ReadMemStats(&after)
	want := ":2: not an audit record|:4: the line is longer than 1 MiB|" +
		":5: format version 2, and this supervisor reads 1; upgrade it|:7: the last line is cut off"
	if got := strings.Join(damage, "|"); got != want || fmt.Sprint(read) != "[1 2 3]" {
		t.Errorf("read %v with %s", read, got)
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20 {
		t.Errorf("the long line took %d bytes", used)
	}
}

func TestQueriesSelect(t *testing.T) {
	f := begin(t, newDir(t), Options{})
	f.Append(Event{Kind: NetBlocked, Time: time.Now().Add(-time.Hour)})
	f.Append(Event{Kind: CanaryLeak})
	f.end()
	for want, q := range map[string]Query{
		"[1 2 3 4]": {Labels: map[string]string{"team": "a"}},
		"[]":        {Labels: map[string]string{"other": ""}},
		"[2 4]":     {Kinds: []Kind{NetBlocked, UnitExit}},
		"[1 3 4]":   {Since: time.Now().Add(-30 * time.Minute)},
		"[2 3]":     {Severity: Warning},
	} {
		var got []uint64
		must(t, q.Read([]state.Unit{f.unit}, func(_ state.Unit, r *Record) error {
			got = append(got, r.Seq)
			return nil
		}))
		if fmt.Sprint(got) != want {
			t.Errorf("%+v: got %v, want %s", q, got, want)
		}
	}
}

func TestFollowTakesInNewRecordsAndUnits(t *testing.T) {
	first := begin(t, newDir(t), Options{})
	ctx, cancel := context.WithCancel(t.Context())
	var second *fixture
	steps := []func(){
		func() { first.Append(refusal("/w/a")) },
		func() {
			first.end()
			// As in a run, the log is there before the unit is published.
			second = begin(t, first.dir, Options{})
			remove(unitFile)(second)
		},
		func() { must(t, second.unit.Publish()) },
		cancel,
	}
	var got []Kind
	err := Query{}.Follow(ctx, first.dir, []state.Unit{first.unit}, func(_ state.Unit, r *Record) error {
		got = append(got, r.Kind)
		return nil
	}, func() error {
		if len(steps) > 0 {
			steps[0]()
			steps = steps[1:]
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || fmt.Sprint(got) != "[unit.start write.blocked unit.exit unit.start]" {
		t.Error(got, err)
	}
}

func FuzzDamagedFiles(f *testing.F) {
	unit := begin(f, newDir(f), Options{})
	unit.print("stdout", "hello")
	unit.end()
	log, output := unit.read(logFile), unit.read(outputFile)
	f.Add(log, output)
	f.Add("{\"v\":1,\"kind\":\"unit.exit\"}\n", "\x01\x02\x00\x01x")
	f.Fuzz(func(t *testing.T, newLog, newOutput string) {
		unit.t = t
		unit.replace(logFile, newLog)
		unit.replace(outputFile, newOutput)
		must(t, Query{}.Read([]state.Unit{unit.unit}, func(state.Unit, *Record) error { return nil }))
		_, _ = LastExit(unit.unit)
		_, _, _ = OutputAround(unit.unit, []int64{-5, 3}, 10)
		if v := unit.verify(); v.Sound() != (newLog == log && newOutput == output) {
			t.Errorf("%+v", v)
		}
	})
}
