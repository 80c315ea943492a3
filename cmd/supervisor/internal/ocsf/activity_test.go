package ocsf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

func TestEveryDeedFitsTheSchema(t *testing.T) {
	validate := validator(t)
	x := NewExporter("build-1")
	ran := unit
	ran.Dir = t.TempDir()
	start := audit.Event{V: 1, Kind: audit.UnitStart, Start: &audit.Start{User: &audit.User{Name: "ada", UID: new(0)}, Labels: map[string]string{"team": "[REDACTED:A]"}}}
	if err := os.WriteFile(filepath.Join(ran.Dir, "audit.jsonl"), append(must(text.JSON(start)), '\n'), 0o600); err != nil {
		t.Fatal(err)
	}
	const labels = `"labels":["team=[REDACTED:A]"]`
	const actor = `"user":{"name":"ada","uid":"0"}`
	for _, c := range []struct {
		deed audit.Activity
		want string
	}{
		{audit.Activity{Kind: audit.DidRun, Argv: []string{"/bin/cc", "a b"}}, `"type_uid":100701|"name":"cc","cmd_line":"/bin/cc 'a b'"`},
		{audit.Activity{Kind: audit.DidWrite, Path: "/w/a"}, `"type_uid":100103|"name":"a","path":"/w/a"`},
		{audit.Activity{Kind: audit.DidRemove, Path: "/w", Mixed: true, Count: 9}, `"type_uid":100104|"count":9|"path":"/w","type_id":2`},
		{audit.Activity{Kind: audit.DidRename, From: "/w/a", Path: "/w/b"}, `"type_uid":100105|"file":{"name":"a"|"file_result":{"name":"b"`},
		{audit.Activity{Kind: audit.DidRequest, Method: "POST", Host: "a.example:443", Path: "/v1?q", Status: 201}, `"type_uid":400206|"path":"/v1","query_string":"q"|"code":201`},
		{audit.Activity{Kind: audit.DidRequest, Method: "PURGE", Host: "<b>"}, `"type_uid":400299|"activity_name":"PURGE"`},
		{audit.Activity{Kind: audit.DidCommit, Commit: "5c1f", Ref: "refs/heads/main"}, `"type_uid":600301|"operation":"commit"|"name":"refs/heads/main","uid":"5c1f"`},
		{audit.Activity{Kind: audit.DidSign, Detail: "a commit"}, `"type_uid":600301|"operation":"sign"`},
		{audit.Activity{Kind: audit.DidFetch, Host: "git.example", Detail: "origin"}, `"type_uid":600302|"hostname":"git.example"`},
		{audit.Activity{Kind: "later"}, `"type_uid":99`},
	} {
		full, bare := c.deed, audit.Activity{Kind: c.deed.Kind, Mixed: true}
		for _, a := range []*audit.Activity{&full, &bare} {
			a.Unit, a.Seq, a.Time = unit.ID, 7, time.Now()
			if issues := validate(must(x.Activity(ran, a))); len(issues) > 0 {
				t.Errorf("%+v: %+v", a, issues)
			}
		}
		line := string(must(x.Activity(ran, &full)))
		for want := range strings.SplitSeq(c.want+"|"+labels+"|"+actor+`|"uid":"`+unit.ID+`/activity/7"|"unmapped":{"v"`, "|") {
			if !strings.Contains(line, want) {
				t.Errorf("no %s in %s", want, line)
			}
		}
	}
	line := must(x.Record(ran, &audit.Event{Kind: audit.GitPushed, Time: time.Now(), Ref: "refs/heads/a"}))
	if issues := validate(line); len(issues) > 0 || !strings.Contains(string(line), actor) || !strings.Contains(string(line), `"operation":"push"`) {
		t.Errorf("%s: %+v", line, issues)
	}
	answer := audit.Event{Kind: audit.RequestAnswered, Request: &audit.Request{Answer: audit.Allowed}}
	if line := string(must(x.Record(ran, &answer))); strings.Contains(line, "push") || !strings.Contains(line, labels) {
		t.Errorf("an answer to a request became %s", line)
	}
}
