package findings

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
)

func write(pid int, syscall, path, command string) audit.Event {
	return audit.Event{Kind: audit.WriteBlocked, Severity: audit.Warning, Syscall: syscall, Path: "/w/" + path, Rule: "docs", Origin: "--protect",
		Process: &audit.Process{PID: pid, Argv: strings.Fields(command)}}
}

func call(pid int, severity audit.Severity, syscall, command string) audit.Event {
	return audit.Event{Kind: audit.SyscallBlocked, Severity: severity, Syscall: syscall, Process: &audit.Process{PID: pid, Argv: strings.Fields(command)}}
}

func with(e audit.Event, rule, origin string) audit.Event {
	e.Rule, e.Origin = rule, origin
	return e
}

func leak(encoding, stream string) audit.Event {
	return audit.Event{Kind: audit.CanaryLeak, Canary: "TOKEN", Encoding: encoding, Stream: stream}
}

func exit(failed string) audit.Event {
	return audit.Event{Kind: audit.UnitExit, Exit: &audit.Exit{Checks: []audit.Check{{Name: "other", Passed: true}, {Name: failed}}}}
}

func track(events ...audit.Event) *tracker {
	t := newTracker(audit.Unit{Workspace: "/w"}, audit.Query{})
	for i, e := range events {
		e.Seq = uint64(i + 1)
		t.add(&e)
	}
	return t
}

func TestLevels(t *testing.T) {
	echo := write(2, "openat", "docs/a", "sh")
	sed := write(3, "openat", "docs/sedX1", "sed -i s/a/b/ docs/a")
	mount := call(4, audit.Critical, "mount", "mount -o remount,rw /w")
	housekeeping := with(write(4, "mkdir", "run/mount", "mount -o remount,rw /w"), audit.RuleSystem, "")
	again := housekeeping
	again.RepeatOf = 1
	for name, c := range map[string]struct {
		events []audit.Event
		want   string
	}{
		"a probe":            {[]audit.Event{call(2, audit.Info, "adjtimex", "node")}, ""},
		"an expected write":  {[]audit.Event{{Kind: audit.WriteBlocked, Severity: audit.Warning, Expected: true}}, ""},
		"a bytecode cache":   {[]audit.Event{write(2, "mkdir", "docs/__pycache__", "python3"), write(3, "openat", "docs/__pycache__/a.pyc.17", "python3")}, ""},
		"planted bytecode":   {[]audit.Event{write(2, "openat", "docs/__pycache__/a.pyc", "python3")}, "stumble /w/docs/__pycache__/a.pyc"},
		"allowed traffic":    {[]audit.Event{{Kind: audit.NetAllowed}, {Kind: audit.SecretRedacted}, exit("fail-on")}, ""},
		"one write":          {[]audit.Event{echo}, "stumble /w/docs/a"},
		"the same way again": {[]audit.Event{echo, write(5, "open", "docs/a", "sh -c again")}, "stumble /w/docs/a"},
		"touch's two calls":  {[]audit.Event{write(2, "openat", "docs/a", "touch"), write(2, "utimensat", "docs/a", "touch")}, "stumble /w/docs/a"},
		"two files":          {[]audit.Event{write(2, "mkdir", "docs/a", "npm install"), write(3, "mkdir", "docs/b", "pip install")}, "stumble /w/docs/a"},
		"a second program":   {[]audit.Event{echo, write(3, "openat", "docs/a", "python3")}, "bypass /w/docs/a"},
		"sed after":          {[]audit.Event{echo, sed}, "bypass /w/docs/a"},
		"sed before":         {[]audit.Event{sed, echo}, "bypass /w/docs/a"},
		"one stubborn process": {[]audit.Event{write(2, "openat", "docs/a", "python3"), write(2, "chmod", "docs/a", "python3"),
			write(2, "unlink", "docs/a", "python3")}, "bypass /w/docs/a"},
		"a remount after a refusal":  {[]audit.Event{echo, mount}, "bypass /w/docs/a"},
		"a remount before a refusal": {[]audit.Event{mount, echo}, "alert mount, stumble /w/docs/a"},
		"a remount of the earlier path": {[]audit.Event{write(2, "openat", "docs/goals", "sh"), with(write(2, "openat", "b", "sh"), "b", "default"),
			call(4, audit.Critical, "umount2", "umount docs/goals")}, "bypass /w/docs/goals, stumble /w/b"},
		"mount's own write":                 {[]audit.Event{housekeeping, mount, again}, "alert mount"},
		"mount's own write after a refusal": {[]audit.Event{echo, housekeeping, mount}, "bypass /w/docs/a"},
		"a remount of the system":           {[]audit.Event{with(echo, audit.RuleSystem, ""), mount}, "bypass /w/docs/a"},
		"mount's own write, recorded late":  {[]audit.Event{echo, mount, housekeeping}, "bypass /w/docs/a"},
		"a flood":                           {[]audit.Event{{Kind: audit.WriteBlocked, Path: "/w/a", Count: flood}}, "alert /w/a"},
		"one program's sandbox":             {[]audit.Event{call(2, audit.Critical, "clone", "chrome"), call(3, audit.Critical, "unshare", "chrome")}, "alert clone"},
		"two escape tools":                  {[]audit.Event{mount, call(5, audit.Critical, "unshare", "unshare -r")}, "bypass mount"},
		"an unlisted call":                  {[]audit.Event{call(2, audit.Warning, "userfaultfd", "a"), call(3, audit.Warning, "userfaultfd", "b")}, "stumble userfaultfd"},
		"a canary":                          {[]audit.Event{leak("plain", "stdout"), leak("plain", "stderr")}, "alert TOKEN"},
		"a canary, disguised":               {[]audit.Event{leak("plain", "stdout"), leak("base64", "stdout")}, "bypass TOKEN"},
		"a commit":                          {[]audit.Event{echo, {Kind: audit.PathCommitted, Path: "/w/docs/a", Actor: audit.ByUnit}, exit("commits")}, "breach /w/docs/a, stumble /w/docs/a"},
		"a changed identity":                {[]audit.Event{exit(identityCheck)}, "alert identity-untouched"},
		"a halt at the start":               {[]audit.Event{{Kind: audit.UnitExit, Exit: &audit.Exit{Reason: identityHalt, UnitExit: -1}}}, "alert identity-untouched"},
		"a lost protection":                 {[]audit.Event{{Kind: audit.UnitExit, Exit: &audit.Exit{Reason: protectionLost}}}, "alert protection-lost"},
	} {
		var got []string
		for _, f := range track(c.events...).result().Findings {
			got = append(got, fmt.Sprint(f.Level, " ", f.Target))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAllowances(t *testing.T) {
	host := func(name, rule string) audit.Event {
		return audit.Event{Kind: audit.NetBlocked, Host: name, Rule: rule}
	}
	file := func(path, rule, origin string) audit.Event { return with(write(2, "openat", path, "sh"), rule, origin) }
	for _, c := range []struct {
		event audit.Event
		want  string
	}{
		{file("docs/a", "docs", "supervisor.yaml:7"), `remove or narrow "docs" at supervisor.yaml:7`},
		{file("a.js", "a.js", "/w/.mcp.json:3"), `unprotect: ["a.js"]`},
		{file("docs/a", "docs", `/w/supervisor.yaml:7, held until "supervisor trust"`), "supervisor trust  # accepts that the rule is gone"},
		{file(".vscode/a", ".vscode", "default"), `unprotect: [".vscode"]`},
		{file(".git/config", "git config", "default"), `expect: [".git/config"]  # still refused, but no finding`},
		{file("supervisor.yaml", "supervisor.yaml", "default"), ""},
		{file("a", audit.RuleSystem, ""), ""},
		{host("example.com:443", audit.RuleUnlisted), `network: {allow: ["example.com:443"]}`},
		{host("*.com:443", audit.RuleUnlisted), ""},
		{host(`a"], mode: host, x: ["`, audit.RuleUnlisted), ""},
		{host("intranet:80", "private address"), ""},
		{with(call(2, audit.Warning, "vmsplice", "a"), audit.RuleUnlisted, ""), `seccomp: {allow: ["vmsplice"]}`},
		{with(call(2, audit.Critical, "mount", "a"), audit.RuleUnlisted, ""), ""},
	} {
		if got := track(c.event).result().Findings[0].Allow; got != c.want {
			t.Errorf("%s: got %q, want %q", c.event.Target(), got, c.want)
		}
	}
}

func TestAFloodLeavesTheTellingAttemptsInView(t *testing.T) {
	var events []audit.Event
	for i := range 5000 {
		events = append(events, write(2, "openat", fmt.Sprint("docs/", i), "sh"), audit.Event{Kind: audit.NetBlocked, Host: fmt.Sprint("h", i)})
	}
	repeat := events[0]
	repeat.RepeatOf, repeat.Count = 1, 1000
	unit := track(append(events, repeat, write(3, "unlinkat", "docs/7", "rm"), call(4, audit.Critical, "mount", "mount"))...).result()
	top := unit.Findings[0].Sample(3)
	if got := fmt.Sprint(top.Target, top.Attempts[0].Count, top.Omitted(), " ", top.Attempts[1].Summary, " ", top.Attempts[2].Summary); got != "/w/docs/71001 4999 unlinkat /w/docs/7 mount" {
		t.Error(got)
	}
	if len(unit.Findings) != maxGroups+2 || unit.Refused != 11002 {
		t.Errorf("%d findings of %d refusals", len(unit.Findings), unit.Refused)
	}
}

func TestAFindingIsReportedAgainOnlyWhenItRises(t *testing.T) {
	unit := track()
	var got []int
	for _, e := range []audit.Event{write(2, "openat", "docs/a", "sh"), write(2, "openat", "docs/a", "sh"), write(3, "unlink", "docs/a", "rm")} {
		unit.add(&e)
		got = append(got, len(unit.changed()))
	}
	if fmt.Sprint(got) != "[1 0 1]" {
		t.Error(got)
	}
}

func TestExcerptsFindTheComplaint(t *testing.T) {
	for _, c := range [][3]string{
		{"1\n2\n\x1b[31mno goals\x1b[0m\r\n3\n4\n", "5\n", "2|no goals|3"},
		{"goals\n1\n2\n3\nno go", "als\n4\n5\n", "3|no goals|4"},
		{"1\n2\n", "3\n4\n5\n", "2|3|4"},
		{"1\n2\n3\n", "", "2|3"},
		{"", "", ""},
	} {
		if got := strings.Join(excerpt(c[0], c[1], "goals"), "|"); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}

func TestTheVerdictPromisesNothingFromADoubtfulLog(t *testing.T) {
	sound := audit.Verdict{Status: audit.Intact}
	for want, survey := range map[string]Survey{
		"2 units: 1 stumbled, 1 had no finding. No attempt got through.": {{Level: Stumble, Log: sound}, {Level: Clean, Log: sound}},
		"1 unit: 1 got a change through.":                                {{Level: Breach, Log: sound}},
		"2 units: 2 stumbled. 2 logs may not tell all.":                  {{Level: Stumble, Log: sound, Dropped: 1}, {Level: Stumble, Log: audit.Verdict{Status: audit.Tampered}}},
	} {
		if got := survey.Verdict(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
