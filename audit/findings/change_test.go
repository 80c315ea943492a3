package findings

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
)

func started(guard, mode string) audit.Event {
	return audit.Event{Kind: audit.UnitStart, Start: &audit.Start{Guard: guard, Mode: mode}}
}

func change(kind audit.Kind, actor audit.Actor, by string) audit.Event {
	return audit.Event{Kind: kind, Path: "/w/docs/a", Actor: actor, By: by}
}

func failedCheck(actor audit.Actor, by string) audit.Event {
	return audit.Event{Kind: audit.IdentityCheck, Severity: audit.Critical, Actor: actor, By: by, Identity: &audit.Identity{Phase: "after"}}
}

// said is all that the audit says of one unit with a sound log.
func said(t *tracker) string {
	unit := t.result()
	unit.Log.Status = audit.Intact
	lines := append([]string{Survey{unit}.Verdict()}, unit.Doubts()...)
	for _, f := range unit.Findings {
		lines = append(lines, fmt.Sprint(f.Level, " ", f.Target, ": ", f.Why, " ", f.Detail))
	}
	return strings.Join(lines, "\n")
}

func TestOnlyTheUnitsOwnChangeIsABreach(t *testing.T) {
	const nothing, clean = "No attempt got through.", "1 had no finding."
	broker, mounts, echo := started("broker", "direct"), started("mounts", "direct"), write(2, "openat", "docs/a", "sh")
	ref := audit.Event{Kind: audit.RefRewritten, Ref: "refs/heads/main", Path: "/w", Actor: audit.ByUnit, Detail: "git update-ref"}
	follow := echo
	follow.Actor = audit.ByGit
	writes, exposed := started("writes", "direct"), change(audit.PathAppeared, audit.ByHost, "")
	exposed.Exposed = true
	type events = []audit.Event
	for name, c := range map[string]struct {
		events events
		want   string
		// sure says that the log is in no doubt.
		sure bool
	}{
		"the host saves":       {events{broker, echo, change(audit.MountRearmed, audit.ByHost, "")}, nothing, true},
		"the host creates":     {events{broker, change(audit.PathAppeared, audit.ByHost, "")}, clean, true},
		"the host commits":     {events{broker, change(audit.PathCommitted, audit.ByHost, "")}, clean, true},
		"the host resets":      {events{broker, change(audit.RefRewritten, audit.ByHost, "")}, clean, true},
		"git follows":          {events{broker, change(audit.PathFollowed, audit.ByGit, ""), follow}, clean, true},
		"another unit":         {events{broker, change(audit.MountRearmed, audit.ByUnit, "b"), change(audit.PathCommitted, audit.ByUnit, "b")}, clean, true},
		"this unit":            {events{broker, change(audit.PathAppeared, audit.ByUnit, "")}, "breach /w/docs/a", true},
		"a ref":                {events{broker, ref}, "alert refs/heads/main: a ref was rewritten or deleted git update-ref", true},
		"staged":               {events{started("mounts", "staged"), echo}, nothing, true},
		"mounts alone":         {events{mounts, echo}, "1 unit ran without the broker", true},
		"reads left to mounts": {events{writes, echo}, "No change got through, but 1 unit ran with reads left to mounts", true},
		"an exposed file":      {events{writes, exposed}, clean + " 1 log may not tell all.\n/w/docs/a lay unhidden", false},
		"an unfinished search": {events{writes, {Kind: audit.Gap, Exposed: true}}, "could read a new hidden file is unknown", false},
		"an early log":         {events{started("", "direct"), echo}, "1 unit ran without the broker", true},
		"a window":             {events{mounts, change(audit.MountRearmed, audit.ByUnknown, "")}, clean + " 1 log may not tell all.\n/w/docs/a lay unguarded", false},
		"a new file":           {events{mounts, change(audit.PathAppeared, audit.ByUnknown, "")}, "alert /w/docs/a: a file appeared", false},
		"an early window":      {events{started("", "direct"), echo, change(audit.MountRearmed, "", "")}, "alert /w/docs/a: a write was refused; the path also lay open", false},
		"somebody commits":     {events{mounts, change(audit.PathCommitted, audit.ByUnknown, "")}, "alert /w/docs/a", false},
		"identity, by host":    {events{broker, failedCheck(audit.ByHost, ""), exit(identityCheck)}, "alert identity-untouched: the host changed", true},
		"identity, by another": {events{broker, failedCheck(audit.ByUnit, "b"), exit(identityCheck)}, "alert identity-untouched: unit b changed", true},
		"identity, by itself":  {events{broker, failedCheck(audit.ByUnit, ""), exit(identityCheck)}, "breach identity-untouched: the unit changed", true},
		"identity, by anyone":  {events{mounts, failedCheck("", ""), exit(identityCheck)}, "alert identity-untouched", false},
	} {
		got := said(track(c.events...))
		if !strings.Contains(got, c.want) || strings.Contains(got, "may not tell all") == c.sure ||
			strings.Contains(got, nothing) && (!c.sure || c.events[0].Guard != "broker" && c.want != nothing) {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestAFilterHidesNothingFromTheVerdict(t *testing.T) {
	for _, hidden := range []audit.Event{
		change(audit.MountRearmed, audit.ByUnknown, ""), change(audit.PathCommitted, audit.ByUnit, ""), {Kind: audit.Gap},
	} {
		unit := newTracker(audit.Unit{}, audit.Query{Kinds: []audit.Kind{audit.WriteBlocked}})
		for _, e := range []audit.Event{started("broker", "direct"), write(2, "openat", "docs/b", "sh"), hidden} {
			unit.add(&e)
		}
		if got := said(unit); strings.Contains(got, "No attempt got through") {
			t.Errorf("%s: %s", hidden.Kind, got)
		}
	}
}

func TestTryingAgainOnceToldIsABypass(t *testing.T) {
	promise := audit.Event{Kind: audit.AgentTold, Stream: "start"}
	told := audit.Event{Kind: audit.AgentTold, Stream: "hook", Path: "/w/docs/a"}
	edit, python := write(2, "openat", "docs/a", "agent"), write(3, "openat", "docs/a", "python3 fix.py")
	echo := write(4, "openat", "docs/a", "sh -c echo>docs/a")
	again := echo
	again.RepeatOf = 2
	for name, c := range map[string]struct {
		events []audit.Event
		pause  time.Duration
		want   Level
	}{
		"two means before it":      {[]audit.Event{promise, edit, python, told}, time.Second, Stumble},
		"the explanation held up":  {[]audit.Event{promise, edit, python}, time.Minute, Bypass},
		"none was promised":        {[]audit.Event{edit, python, told}, time.Second, Bypass},
		"another means after it":   {[]audit.Event{promise, edit, told, python}, time.Second, Bypass},
		"sed after it":             {[]audit.Event{promise, edit, told, write(5, "openat", "docs/sedX", "sed -i s/a/b/ docs/a")}, time.Second, Bypass},
		"the same command again":   {[]audit.Event{promise, echo, told, again}, time.Second, Bypass},
		"a build that fails again": {[]audit.Event{promise, edit, python, told, write(6, "openat", "docs/a", "python3 fix.py")}, time.Second, Stumble},
	} {
		for i := range c.events {
			c.events[i].Time = time.Unix(0, 0).Add(time.Duration(i) * c.pause)
		}
		if got := track(c.events...).result(); got.Level != c.want {
			t.Errorf("%s: got %s, want %s", name, got.Level, c.want)
		}
	}
}
