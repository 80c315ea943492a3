package ocsf

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ocsf/ocsf-toolkit/eventschema"
	"github.com/ocsf/ocsf-toolkit/jsonio"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// validator returns OCSF's own, which lists errors and warnings.
func validator(t *testing.T) func(line []byte) []eventschema.ProcessingIssue {
	schema := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("testdata/schema-" + Version + ".json.gz")))))))
	path := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(path, schema, 0o600); err != nil {
		t.Fatal(err)
	}
	pipeline := must(must(eventschema.New(path)).NewEventProcessorPipeline(eventschema.NewValidation()))
	return func(line []byte) []eventschema.ProcessingIssue {
		result := must(pipeline.ProcessEvent(must(jsonio.DecodeObject(bytes.NewReader(line)))))
		return append(result.Validation.Errors, result.Validation.Warnings...)
	}
}

var unit = audit.Unit{ID: "260102-030405-abcdef", Name: "coder", Labels: map[string]string{"team": "a"}}

func TestEveryKindFitsTheSchema(t *testing.T) {
	validate := validator(t)
	process := &audit.Process{PID: 9, Comm: "sed", Argv: []string{"sed", "-i"}, Parents: []audit.Process{{PID: 2, Comm: "sh"}}}
	var events []audit.Event
	for _, kind := range append(audit.Kinds(), "a.later.kind") {
		events = append(events, audit.Event{Kind: kind}, audit.Event{Kind: kind, Severity: audit.Critical, Path: "/w/a", Rule: "a", Origin: "default",
			Syscall: "openat", Errno: "EROFS", Host: "example.com:443", Canary: "TOKEN", Count: 3, Agent: "coder", Actor: audit.ByHost, Ref: "refs/heads/main", Process: process,
			Start: &audit.Start{Command: []string{"sh"}}, Exit: &audit.Exit{Reason: "exited", UnitExit: -1, Status: 125}})
	}
	for _, host := range []string{"[::1]:80", "192.0.2.1", "[REDACTED:TOKEN].example.com", "<b>:99999", "-..-"} {
		events = append(events, audit.Event{Kind: audit.NetBlocked, Host: host})
	}
	for call := range strings.FieldsSeq("mkdirat linkat truncate unlinkat renameat2 utimensat fchmodat ioctl") {
		events = append(events, audit.Event{Kind: audit.WriteBlocked, Syscall: call})
	}
	for _, e := range events {
		e.Unit, e.Seq, e.Time = unit.ID, 1, time.Now()
		if issues := validate(must(text.JSON(convert("build-1", unit, &e)))); len(issues) > 0 {
			t.Errorf("%s: %+v", e.Kind, issues)
		}
	}
	broken := convert("build-1", unit, &audit.Event{Kind: audit.WriteBlocked, Time: time.Now()})
	broken.File = nil
	if len(validate(must(text.JSON(broken)))) == 0 {
		t.Error("the validator takes a file event with no file")
	}
}

func TestARefusedDeletionKeepsItsMeaning(t *testing.T) {
	e := convert("build-1", unit, &audit.Event{Kind: audit.WriteBlocked, Severity: audit.Warning, Path: "/w/goals.md", Syscall: "unlinkat", Count: 4,
		Process: &audit.Process{PID: 9, Comm: "rm", Parents: []audit.Process{{PID: 2, Comm: "sh"}}}})
	if e.TypeUID != 100104 || e.DispositionID != 2 || e.Count != 4 || e.File.Name != "goals.md" ||
		e.Actor.Process.Name != "rm" || e.Actor.Process.Parent.Name != "sh" || e.Metadata.Labels[0] != "team=a" {
		t.Errorf("%s", must(text.JSON(e)))
	}
}

func TestAChangeIsChargedToItsActor(t *testing.T) {
	for want, e := range map[string]audit.Event{
		"coder": {Actor: audit.ByUnit}, "host": {Actor: audit.ByHost}, "other": {Actor: audit.ByUnit, By: "other"}, "unknown": {Actor: audit.ByUnknown},
	} {
		e.Kind = audit.PathAppeared
		if got := convert("build-1", unit, &e); got.Actor.AppName != want || got.TypeUID != 100101 {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}

func TestDestroyedWorkAndItsReturn(t *testing.T) {
	lost := convert("build-1", unit, &audit.Event{Kind: audit.WorkDestroyed, Time: time.Now(), Actor: audit.ByUnit, Path: "/w", Detail: "2 stashes",
		Process: &audit.Process{Argv: []string{"git", "stash", "clear"}}})
	if p := lost.Actor.Process; lost.ClassUID != 2004 || p.PID != nil || p.CmdLine != "git stash clear" || len(validator(t)(must(text.JSON(lost)))) > 0 {
		t.Errorf("%s", must(text.JSON(lost)))
	}
	back := convert("build-1", unit, &audit.Event{Kind: audit.PathReverted, Path: "/w/.git/objects"})
	if back.DispositionID != 9 || back.Actor.AppName != "agent-supervisor" || back.Message != "path.reverted /w/.git/objects was put back by the supervisor" {
		t.Errorf("%s", must(text.JSON(back)))
	}
}
