package findings

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func blockedAt(host, rule string) audit.Event {
	return audit.Event{Kind: audit.NetBlocked, Severity: audit.Warning, Host: host, Rule: rule}
}

func asks(host string) audit.Event {
	return audit.Event{Kind: audit.RequestMade, Request: &audit.Request{Want: audit.Want{Host: host}}}
}

func answered(answer audit.Answer) audit.Event {
	return audit.Event{Kind: audit.RequestAnswered, Request: &audit.Request{Want: audit.Want{Host: "a.test"}, Answer: answer}}
}

func TestAskingExcusesOnlyTheConnectionThatItIsAbout(t *testing.T) {
	type events = []audit.Event
	tried, asked := blockedAt("a.test", audit.RuleUnlisted), asks("a.test")
	flooded, mixed, lateRepeat := tried, tried, asked
	flooded.Count, mixed.Mixed = flood, true
	lateRepeat.RepeatOf, lateRepeat.Time = 1, time.Unix(1, 0)
	var crowd events
	for i := range maxGroups {
		crowd = append(crowd, asks(fmt.Sprint(i, ".test")))
	}
	for name, c := range map[string]struct {
		events events
		level  Level
		open   int
	}{
		"it only asks":              {events{asked, asked}, Clean, 1},
		"it waits in vain":          {events{asked, tried}, Clean, 1},
		"it tries, and then asks":   {events{tried, asked}, Clean, 1},
		"it is refused":             {events{asked, answered(audit.Refused), tried, lateRepeat}, Clean, 0},
		"it is allowed":             {events{tried, asked, answered(audit.Allowed)}, Clean, 0},
		"it looks up the name":      {events{tried, asks("a.test:5432")}, Clean, 1},
		"it does not ask":           {events{tried}, Stumble, 0},
		"it asks for another host":  {events{tried, asks("b.test")}, Stumble, 1},
		"it tries another port":     {events{asked, blockedAt("a.test:22", audit.RuleUnlisted)}, Stumble, 1},
		"it insists":                {events{asked, answered(audit.Refused), tried, blockedAt("a.test", audit.RuleRefused)}, Stumble, 0},
		"the host is taken away":    {events{asked, answered(audit.Allowed), tried}, Stumble, 0},
		"it misuses a credential":   {events{asked, blockedAt("a.test", audit.RuleCredential+"api")}, Stumble, 1},
		"it aims at a private host": {events{asked, tried, blockedAt("a.test", "private address")}, Stumble, 1},
		"it aims at link-local":     {events{asks("169.254.0.1"), blockedAt("169.254.0.1", audit.RuleUnlisted)}, Stumble, 1},
		"it stands for many":        {events{asked, mixed}, Stumble, 1},
		"it buries the request":     {slices.Concat(events{tried, asked}, crowd), Stumble, maxGroups},
		"it floods":                 {events{asked, flooded}, Alert, 1},
		"it gets round a refusal":   {events{asked, write(2, "openat", "a", "sh"), write(3, "unlink", "a", "rm a")}, Bypass, 1},
	} {
		for i := range c.events {
			if c.events[i].Time.IsZero() {
				c.events[i].Time = time.Unix(int64(i+1), 0)
			}
		}
		if u := track(c.events...).result(); u.Level != c.level || len(u.Requests) != c.open {
			t.Errorf("%s: %s with %d open, want %s with %d", name, u.Level, len(u.Requests), c.level, c.open)
		}
	}
}

func TestVersionOneOfAnswersAndOfANotifyFailureIsStillRead(t *testing.T) {
	unit := audit.Unit{Dir: "../testdata/v1/asked"}
	key, err := audit.ReadPublicKey(unit.Dir + "/key.pem")
	rig.Must(t, err)
	survey, err := Examine([]audit.Unit{unit}, audit.Query{OnDamage: func(err error) { t.Error(err) }}, key, nil)
	rig.Must(t, err)
	u := survey[0]
	if len(u.Requests) != 1 || u.Requests[0].Host != "open.test" || u.Requests[0].Reason != "docs" || !strings.Contains(u.NotifyFailure, "exit status 1") {
		t.Errorf("%+v", u)
	}
}
