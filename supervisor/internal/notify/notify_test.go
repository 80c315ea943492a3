package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/rig"
)

var unit = Unit{ID: "260101-000000-aaaaaa", Name: "coder", Workspace: "/work"}

// send runs a real command for one notification, and returns its failure.
func send(argv []string, n Notification, writable ...string) (failure error) {
	host := func() program.Host { return program.Host{LookupEnv: os.LookupEnv, Writable: writable} }
	New(Command{Argv: argv, Host: host}, func(err error) { failure = err }).Close(time.Minute, n)
	return failure
}

func TestAUnitsWordsArriveAsData(t *testing.T) {
	dir := t.TempDir()
	script := dir + "/tell"
	rig.Must(t, os.WriteFile(script, []byte("#!/bin/sh\ncd "+dir+`; cat > json; printf '%s|' "$OLDPWD" $SUPERVISOR_EVENT $SUPERVISOR_ID $SUPERVISOR_NAME "$@" > args`), 0o700))
	reason := "it's \x1b[2J\n<b>$(echo a)`b`;\u202e\"" + strings.Repeat("x", 1000)
	n := unit.Asks(audit.Want{Host: "a.test"}, reason)
	if !strings.HasPrefix(n.Text, "supervisor: coder asks for a.test, and says: it’s") || strings.ContainsAny(n.Text, "\x1b\n<>$()`;'\"\\\u202e") || len(n.Text) > maxText {
		t.Errorf("the text is %q", n.Text)
	}
	for args, want := range map[string]string{"": n.Text + "|", "-d $SUPERVISOR_TEXT url": "-d|" + n.Text + "|url|", "url": "url|"} {
		rig.Must(t, send(append([]string{script}, strings.Fields(args)...), n))
		if got, _ := os.ReadFile(dir + "/args"); string(got) != "/|request|"+unit.ID+"|coder|"+want {
			t.Errorf("with %q the command got %q", args, got)
		}
	}
	var read Notification
	line, _ := os.ReadFile(dir + "/json")
	rig.Must(t, json.Unmarshal(line, &read))
	if got := read.Request.Reason; !strings.HasPrefix(got, "it's \\x1b[2J <b>$(echo a)`b`;\\u202e") || len(got) > 2*maxField || read.Unit != unit {
		t.Errorf("the command read %s", line)
	}
}

func TestNothingRunsFromWhereTheUnitWrites(t *testing.T) {
	workspace := t.TempDir()
	rig.Must(t, os.WriteFile(workspace+"/tell", []byte("#!/bin/sh\necho it ran >&2; exit 3"), 0o700))
	t.Setenv("PATH", workspace+":"+os.Getenv("PATH"))
	for _, argv := range [][]string{{"tell"}, {workspace + "/tell"}, {"sh", workspace + "/tell"}, {"sh", "-c", "tell"}} {
		ran := func(writable ...string) bool {
			err := send(argv, unit.Ended(End{}), writable...)
			if err == nil {
				t.Fatalf("%q: no failure was reported", argv)
			}
			return strings.HasSuffix(err.Error(), "exit status 3: it ran")
		}
		if !ran() || ran(workspace) {
			t.Errorf("%q must run, but not from the workspace", argv)
		}
	}
}

// hanging is a command that never ends by itself.
type hanging struct {
	mu            sync.Mutex
	heard, failed []string
}

func (h *hanging) notifier() *Notifier {
	note := func(list *[]string, words string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		*list = append(*list, words)
	}
	n := New(Command{}, func(err error) { note(&h.failed, err.Error()) })
	n.start = func(ctx context.Context, next Notification) func() error {
		note(&h.heard, next.Text)
		return func() error {
			<-ctx.Done()
			return context.Cause(ctx)
		}
	}
	return n
}

func TestAFloodIsFoldedAndHoldsBackNoOtherEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h hanging
		n := h.notifier()
		for i := range 1000 {
			n.Send(unit.Asks(audit.Want{Host: fmt.Sprint("h", i)}, ""))
		}
		for i := range 10 {
			level := map[bool]findings.Level{false: findings.Alert, true: findings.Breach}[i == 7]
			n.Send(unit.Found(&findings.Finding{Level: level, Why: "why", Target: fmt.Sprint("t", i)}))
		}
		time.Sleep(interval + Patience)
		n.Send(unit.Asks(audit.Want{Host: "late"}, ""))
		ended := n.Close(time.Hour, unit.Ended(End{Reason: "timeout", Status: 124}))
		all := strings.Join(h.heard, "\n")
		if !ended || len(h.heard) != 2*(burst+1)+2 || len(h.failed) != len(h.heard) || !strings.HasSuffix(all, "for late\nsupervisor: coder has ended with status 124: timeout") ||
			!strings.Contains(all, "h999 - and 994 more") || !strings.Contains(all, "breach: why: t7 - and 4 more") {
			t.Errorf("it heard:\n%s\nand failed with %q", all, h.failed)
		}
	})
}

func TestAHurriedEndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h hanging
		n, began := h.notifier(), time.Now()
		for range burst + 1 {
			n.Send(unit.Asks(audit.Want{Sign: true}, ""))
		}
		if n.Close(time.Second, unit.Ended(End{})) || time.Since(began) != time.Second || len(h.heard) != burst+2 {
			t.Errorf("after %v it has heard %q", time.Since(began), h.heard)
		}
		n.running.Wait()
	})
}
