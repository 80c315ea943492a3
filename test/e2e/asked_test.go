package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// notifyWith makes a script the user's notification command, and returns the file that is its $0.
func notifyWith(r *rig.Rig, script string) (heard string) {
	heard = r.Root + "/heard"
	r.Write("../heard", "")
	r.Write("../config/agent-supervisor/settings.yaml", fmt.Sprintf("version: 1\nnotify: [sh, -c, %q, %q]\n", script, heard))
	r.Env = append(r.Env, "XDG_CONFIG_HOME="+r.Root+"/config")
	return heard
}

func awaitInFile(r *rig.Rig, path, words string) (content string) {
	r.T.Helper()
	r.Eventually(fmt.Sprintf("%s has %q", path, words), func() bool {
		read, _ := os.ReadFile(path)
		content = string(read)
		return strings.Contains(content, words)
	})
	return content
}

func TestRequestsOutliveTheirUnitAndAreNoFinding(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	host := greeter(t)
	fetch := "curl -fsS " + host
	script := fetch + "; supervisor request --host " + host + " --reason docs; supervisor request --sign; supervisor request --remote fetch"
	r.Shell(script, "--name", "night", "--fail-on", "stumble").Want(0, "3 requests unanswered", "--host "+host+" --save")
	if made := r.Events(audit.RequestMade); len(made) != 3 || *made[0].Request != (audit.Request{Want: audit.Want{Host: host}, Reason: "docs"}) {
		t.Errorf("the log has %+v", made)
	}
	wantInOrder(t, r.Run("audit").Want(0).Stdout, "1 had no finding", "got no answer", "REQUEST  night: --host "+host, "docs", "--save")
	r.Run("audit", "report", "-o", "report.html").Want(0)
	wantInOrder(t, r.Read("report.html"), "got no answer", "--host "+host+" --save")
	wantInOrder(t, r.Run("requests").Want(0).Stdout, "--host "+host, "ended", "docs", "--save")

	r.Run("allow", "night", "--host", host).Want(125, "add --save")
	r.Run("allow", "night", "--host", host, "--save").Want(0, "saved to")
	r.Run("refuse", "night", "--host", host).Want(125, "has not asked")
	r.Run("refuse", "night", "--sign").Want(0)
	if left := r.Run("requests", "--json").Want(0).Stdout; strings.Count(left, "\n") != 1 || !strings.Contains(left, `"remote":"fetch"`) || !strings.Contains(left, `"ended":true`) {
		t.Errorf("still listed: %s", left)
	}
	r.Run("audit", "ack", "night", "--reason", "seen").Want(0)
	r.Run("requests", "--json").Want(0).Prints("")
	r.Run("audit", "verify").Want(0)
	r.Shell(fetch).Want(0).Prints("hello from outside\n")
}

func TestADetachedUnitNotifiesItsUser(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	heard := notifyWith(r, `{ printf '%s ' $(id -u); cat; } >> $0; [ $SUPERVISOR_EVENT != end ] || { echo no route >&2; exit 7; }`)
	r.Write("notes", "only here\n")
	r.Host("git init -q")
	r.UnderSudo()
	dir := r.Root + "/config/agent-supervisor"
	r.Shell(`supervisor request --host docs.invalid --reason "I need $TOKEN"; echo $TOKEN
		until [ -e go ]; do sleep 0.05; done; rm notes
		cd `+dir+`; touch other && ! echo >> settings.yaml && ! mv `+dir+` `+dir+`.old && exit 3`,
		"--detach", "--name", "night", "--canary-env", "TOKEN", "--mount", r.Root+"/config:rw").Want(0)
	awaitInFile(r, heard, "canary.leak")
	r.Write("go", "")
	var got []string
	for line := range strings.Lines(awaitInFile(r, heard, `"event":"end"`)) {
		var n struct{ Text string }
		rig.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(line, fmt.Sprint(rig.Stranger, " "))), &n))
		got = append(got, n.Text)
	}
	wantInOrder(t, strings.Join(got, "\n"), "night asks for docs.invalid, and says: I need REDACTED:TOKEN", "alert: a canary was sent out",
		"alert: work was destroyed", "night has ended with status 3, a finding of level alert, 1 request unanswered")
	r.Eventually("the failure is on the morning's screen", func() bool {
		return strings.Contains(r.Run("audit").Want(0).Stdout, "your notification command failed: sh: exit status 7: no route")
	})
}

func TestARequestRingsTheAttachedTerminal(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	heard := notifyWith(r, `echo $SUPERVISOR_TEXT >> $0`)
	r.Write("ask.sh", `printf '\033]0;ti'; until [ -e shown ]; do sleep 0.05; done
		supervisor request --host docs.invalid > /dev/null; printf 'tle\033\\asked\n'; until [ -e left ]; do sleep 0.05; done`)
	r.Unprivileged()
	p, raw := openPane(r), r.Root+"/raw"
	p.tmux("pipe-pane", "-O", "cat > "+raw)
	p.around("supervisor run --name night -- sh ask.sh")
	awaitInFile(r, raw, "\x1b]0;ti")
	r.Write("shown", "")
	if shown := awaitInFile(r, raw, "asked"); !strings.Contains(shown, "\x1b]0;title\x1b\\\aasked") {
		t.Errorf("the terminal got %q", shown)
	}
	p.detach()
	p.see("ended 148")
	r.Write("left", "")
	awaitInFile(r, heard, "night has ended with status 0")
	if stored := r.Run("logs", "night").Want(0).Stdout; strings.Contains(stored, "\a") || !strings.Contains(stored, "asked") {
		t.Errorf("the stored output is %q", stored)
	}
}
