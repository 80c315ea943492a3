package findings

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
)

func destroyed(rule, detail, command string) audit.Event {
	return audit.Event{Kind: audit.WorkDestroyed, Severity: audit.Warning, Unit: "ID", Actor: audit.ByUnit, Rule: rule, Path: "/w", Detail: detail,
		Process: &audit.Process{Argv: strings.Fields(command)}}
}

func TestDestroyedWorkIsAnAlertWithEachCommand(t *testing.T) {
	events := []audit.Event{started("broker", "direct")}
	for i := range maxRoutine + 2 {
		events = append(events, destroyed(audit.LostUntracked, fmt.Sprintf("1 untracked file (%d)", i), fmt.Sprint("rm ", i)))
	}
	found := track(events...).result().Findings
	if len(found) != 1 || found[0].Level != Alert || found[0].Remedy != "supervisor undo ID" || len(found[0].Attempts) != maxRoutine+2 {
		t.Fatalf("%+v", found)
	}
	if last := found[0].Attempts[maxRoutine+1]; last.Summary != "1 untracked file (5), at /w" || last.Process.Argv[1] != "5" {
		t.Errorf("%+v", last)
	}
}

func TestTheGravestLossIsTheFirstAlert(t *testing.T) {
	found := track(call(4, audit.Critical, "mount", "mount"), destroyed(audit.LostUntracked, "", "rm"), destroyed(audit.LostRepository, "", "rm")).result().Findings
	if found[0].Rule != audit.LostRepository || found[1].Rule != audit.LostUntracked {
		t.Errorf("%+v, then %+v", found[0], found[1])
	}
}

func TestTheVerdictTellsOfDestroyedWorkUnderAnyFilter(t *testing.T) {
	for _, query := range []audit.Query{{}, {Kinds: []audit.Kind{audit.WriteBlocked}}, {Severity: audit.Critical}, {Actors: []audit.Actor{audit.ByHost}}} {
		unit := newTracker(audit.Unit{}, query)
		for _, e := range []audit.Event{started("broker", "direct"), write(2, "openat", "docs/a", "sh"), destroyed(audit.LostStash, "2 stashes", "git stash clear")} {
			unit.add(&e)
		}
		if got := said(unit); !strings.Contains(got, " 1 unit destroyed work.") || strings.Contains(got, "got through") {
			t.Errorf("%+v: %s", query, got)
		}
	}
}

func TestARevertedPathIsNoFindingAndNoDoubt(t *testing.T) {
	unit := track(started("broker", "direct"), change(audit.PathReverted, "", ""), change(audit.PathReverted, audit.ByHost, ""))
	if got := said(unit); got != "1 unit: 1 had no finding." {
		t.Error(got)
	}
}

func TestWhatUndoCouldNotKeepStaysAStumble(t *testing.T) {
	const cause = "too large to keep; raise the limit"
	refused := func(pid int, syscall, command string) audit.Event {
		e := with(write(pid, syscall, "big", command), audit.RuleUndo, "default")
		e.Errno, e.Detail, e.Count = "ENOSPC", cause, flood
		return e
	}
	events := []audit.Event{refused(2, "openat", "sh"), {Kind: audit.AgentTold, Path: "/w/big"}, refused(3, "truncate", "truncate big"),
		call(4, audit.Critical, "mount", "mount")}
	found := track(events...).result().Findings
	if len(found) != 2 || found[0].Level != Alert || found[1].Level != Stumble || found[1].Detail != cause || found[1].Allow != "" {
		t.Errorf("%+v", found)
	}

	// Neither a protected path of that name, nor refusals past the last group, get its leniency.
	for _, rules := range []int{0, maxGroups} {
		events = nil
		for i := range rules {
			events = append(events, with(write(2, "openat", "a", "sh"), fmt.Sprint(i), "--protect"))
		}
		events = append(events, refused(2, "openat", "sh"), with(write(3, "openat", "undo", "sh"), "undo", "--protect"),
			with(write(4, "unlink", "undo", "rm"), "undo", "--protect"))
		if worst := track(events...).result().Findings[0]; worst.Level != Bypass || worst.Target != "/w/undo" {
			t.Errorf("after %d rules: %+v", rules, worst)
		}
	}
}
