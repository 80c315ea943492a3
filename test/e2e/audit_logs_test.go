package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/recorder"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

// recordUnit writes the log of a unit that had these events, and printed output.
func recordUnit(r *rig.Rig, name, output string, events ...audit.Event) state.Unit {
	dir := state.Dir(r.State)
	rig.Must(r.T, os.MkdirAll(dir.Path("units"), 0o700))
	unit, lock, err := dir.Reserve(state.Unit{Name: name, Labels: map[string]string{"job": name}})
	rig.Must(r.T, err)
	rig.Must(r.T, unit.Publish())
	defer lock.Close()
	log, err := recorder.Create(dir, unit, recorder.Options{})
	rig.Must(r.T, err)
	log.SetIdentity("coder", 4)
	log.Append(audit.Event{Kind: audit.UnitStart, Start: &audit.Start{Name: name, Command: []string{output}, Workspace: output}})
	for _, e := range events {
		log.Append(e)
	}
	log.Did(audit.Activity{Kind: audit.DidWrite, Path: output})
	_, err = io.WriteString(log.Output("stderr"), output)
	rig.Must(r.T, err)
	rig.Must(r.T, log.Close(audit.Exit{Reason: "exited"}))
	return unit
}

// unrulyText is markup and terminal codes, as a unit might name a file.
const unrulyText = "</code></pre></title>\"><img id=markup src=x><script>document.title='ran'</script>\x1b]0;t\a\x1b[2J\u009b\u202e\r\nBREACH"

func unrulyEvents() []audit.Event {
	process := &audit.Process{Comm: unrulyText, Argv: []string{unrulyText}, Parents: []audit.Process{{Comm: unrulyText}}}
	return []audit.Event{
		{Kind: audit.WriteBlocked, Path: unrulyText, Rule: unrulyText, Origin: unrulyText, Detail: unrulyText, Process: process},
		{Kind: audit.NetBlocked, Host: unrulyText, Rule: audit.RuleUnlisted},
	}
}

func TestAuditShowsAUnitsTextAsText(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	recordUnit(r, "unruly", unrulyText, unrulyEvents()...)
	r.Write("log", "touch: cannot touch '"+strings.ReplaceAll(unrulyText, "\n", "")+"': Read-only file system\n")
	for _, args := range []string{"", "unruly", "unruly --follow", "--events", "--activity", "--activity --json", "--json", "--json --findings", "export", "report -o -", "scan log", "scan log --json"} {
		out := r.Run(strings.Fields("audit " + args)...).Want(0).Stdout
		// The report quotes output inside a box, where a line of its own is in order.
		forged := strings.Contains(out, "\nBREACH") && !strings.HasPrefix(args, "report")
		if strings.ContainsAny(out, "\x1b\a\r\u009b\u202e") || forged || !strings.Contains(out, "id=markup") {
			t.Errorf("audit %s: %q", args, out)
		}
	}
}

func TestAuditReportInABrowser(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	quiet, unruly := recordUnit(r, "quiet", "hello"), recordUnit(r, "unruly", unrulyText, unrulyEvents()...)
	r.Run("audit", "report", "-o", "report.html").Want(0)
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + filepath.Join(r.Home, "browser"), "--enable-logging=stderr", "--dump-dom"}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	browser := r.Finish(r.Program("chromium", append(args, "file://"+r.Workspace+"/report.html?kind=net.blocked")...)).Want(0)
	for pattern, want := range map[string]bool{
		`<title>Audit report</title>`:                         true,
		`<h1 id="verdict">2 units: 1 stumbled, 1 had no`:      true,
		`>1 of 2 units</output>`:                              true,
		`<section id="` + quiet.ID + `"[^>]* hidden`:          true,
		`<section id="` + unruly.ID + `"[^>]* hidden`:         false,
		`<article [^>]*data-kind="write.blocked"[^>]* hidden`: true,
		`<article [^>]*data-kind="net.blocked"[^>]* hidden`:   false,
		`agent <b>coder</b>, epoch <b>4</b>`:                  true,
		`<summary>Activity:.* write ×1`:                       true,
		`&lt;img id=markup`:                                   true,
		`<img|<link|<script [^>]*src`:                         false,
	} {
		if regexp.MustCompile(pattern).MatchString(browser.Stdout) != want {
			t.Errorf("%s: want %v", pattern, want)
		}
	}
	if strings.Contains(browser.Stderr, "CONSOLE") {
		t.Errorf("the page has errors: %s", browser.Stderr)
	}
}

func TestAuditReportFollowsNoLink(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host("echo mine > precious && ln -s precious report.html")
	r.Run("audit", "report", "-o", "report.html").Want(125, "not a plain file")
	if r.Read("precious") != "mine\n" {
		t.Error("the link's target was written")
	}
}

func TestAuditFiltersAndBadInput(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Run("audit").Want(0).Prints("No units.\n")
	recordUnit(r, "one", "", audit.Event{Kind: audit.NetAllowed, Host: "example.com:443"})
	two := recordUnit(r, "two", "", audit.Event{Kind: audit.NetBlocked, Host: "example.org:443"})
	for args, lines := range map[string]int{
		"--json": 6, "--json one": 3, "--json --label job=two": 3, "--json --kind net.allowed,net.blocked": 2, "--kind net.allowed": 1,
		"--json --severity warning": 1, "--json --since 1d": 6, "--json --since 2999-01-01": 0, "--json --findings": 1, "export --format ocsf two": 3,
	} {
		if out := r.Run(strings.Fields("audit " + args)...).Want(0).Stdout; strings.Count(out, "\n") != lines {
			t.Errorf("audit %s: want %d lines:\n%s", args, lines, out)
		}
	}
	for args, message := range map[string]string{
		"nobody": `no unit "nobody"`, "--kind write": "write.blocked", "--since 01/02/2026": "such as 2026-01-31", "--label job": "KEY=VALUE",
		"--severity high": "critical", "export --format csv": "use ocsf", "report": "-o FILE.html", "scan absent.log": "absent.log",
		"verify --key absent.pem": "absent.pem", "verify ./absent": "absent",
		"--activity --events": "goes only with", "export --activity --kind net.allowed": "goes only with",
		"--fail-on blocked": "use stumble", "--fail-on alert --follow": "does not go with", "ack one": "--reason", "ack nobody --reason x": `no unit "nobody"`,
	} {
		r.Run(strings.Fields("audit "+args)...).Want(125, message)
	}
	r.Host(`sed -i '2s/.*/junk/' ` + two.Path("audit.jsonl"))
	if out := r.Run("audit", "--json", "two").Want(0, "audit.jsonl:2: not an audit record").Stdout; strings.Count(out, "\n") != 2 {
		t.Errorf("the rest was not read:\n%s", out)
	}
}

func decodeAuditLines[T any](t *testing.T, lines string) (values []T) {
	t.Helper()
	for line := range bytes.Lines([]byte(lines)) {
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		values = append(values, value)
	}
	return values
}
