package audit_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
)

func TestDamageIsNamedAndTheRestIsRead(t *testing.T) {
	f := busy(t, newStore(t))
	f.end()
	l := f.lines()
	f.replace(logfile.RecordsName, l[0]+"\x00\xff junk\n"+l[1]+strings.Repeat("x", 100<<20)+"\n"+`{"v":2,"seq":"new"}`+"\n"+l[2]+l[3][:30])
	var damage []string
	var read []uint64
	q := audit.Query{OnDamage: func(err error) { damage = append(damage, strings.TrimPrefix(err.Error(), f.path(logfile.RecordsName))) }}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	rig.Must(t, q.Read([]audit.Unit{f.unit}, func(_ audit.Unit, r *audit.Record) error {
		read = append(read, r.Seq)
		return nil
	}))
	runtime.ReadMemStats(&after)
	want := ":2: not an audit record|:4: the line is longer than 1 MiB|" +
		":5: it has version 2, and this supervisor reads 1; upgrade it|:7: the last line is cut off"
	if got := strings.Join(damage, "|"); got != want || fmt.Sprint(read) != "[1 2 3]" {
		t.Errorf("read %v with %s", read, got)
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20 {
		t.Errorf("the long line took %d bytes", used)
	}
}

func TestQueriesSelect(t *testing.T) {
	f := begin(t, newStore(t))
	f.Append(audit.Event{Kind: audit.NetBlocked, Time: time.Now().Add(-time.Hour)})
	f.Append(audit.Event{Kind: audit.CanaryLeak})
	f.end()
	for want, q := range map[string]audit.Query{
		"[1 2 3 4]": {Labels: map[string]string{"team": "a"}},
		"[]":        {Labels: map[string]string{"other": ""}},
		"[2 4]":     {Kinds: []audit.Kind{audit.NetBlocked, audit.UnitExit}},
		"[1 3 4]":   {Since: time.Now().Add(-30 * time.Minute)},
		"[2 3]":     {Severity: audit.Warning},
	} {
		var got []uint64
		rig.Must(t, q.Read([]audit.Unit{f.unit}, func(_ audit.Unit, r *audit.Record) error {
			got = append(got, r.Seq)
			return nil
		}))
		if fmt.Sprint(got) != want {
			t.Errorf("%+v: got %v, want %s", q, got, want)
		}
	}
}

func TestFollowTakesInNewRecordsAndUnits(t *testing.T) {
	first := begin(t, newStore(t))
	ctx, cancel := context.WithCancel(t.Context())
	var second *fixture
	steps := []func(){
		func() { first.Append(refusal("/w/a")) },
		func() {
			first.end()
			// As in a run, the log is there before the unit is published.
			second = begin(t, first.store)
			remove("unit.json")(second)
		},
		func() { rig.Must(t, second.listing.Publish()) },
		cancel,
	}
	var got []audit.Kind
	err := audit.Query{}.Follow(ctx, first.store, []audit.Unit{first.unit}, func(_ audit.Unit, r *audit.Record) error {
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
	unit := begin(f, newStore(f))
	unit.print("stdout", "hello")
	unit.end()
	log, output := unit.read(logfile.RecordsName), unit.read(logfile.OutputName)
	f.Add(log, output)
	f.Add("{\"v\":1,\"kind\":\"unit.exit\"}\n", "\x01\x02\x00\x01x")
	f.Fuzz(func(t *testing.T, newLog, newOutput string) {
		unit.t = t
		unit.replace(logfile.RecordsName, newLog)
		unit.replace(logfile.OutputName, newOutput)
		rig.Must(t, audit.Query{}.Read([]audit.Unit{unit.unit}, func(audit.Unit, *audit.Record) error { return nil }))
		_, _ = unit.unit.Exit()
		_, _, _ = logfile.OutputAround(unit.path(logfile.OutputName), []int64{-5, 3}, 10)
		if v := unit.verify(); v.Sound() != (newLog == log && newOutput == output) {
			t.Errorf("%+v", v)
		}
	})
}
