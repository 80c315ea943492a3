package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// askModel makes one request of 600 tokens, and prints its status.
const askModel = `ask() { curl -s -o /dev/null -w '%{http_code} ' -d '{"model":"m","messages":["hi"]}' "$MODEL_URL/v1/messages"; }; `

// spendRig has the workload "job", with a route to a model whose name is not fit to show.
func spendRig(t *testing.T, more string) *rig.Rig {
	r := rig.New(t)
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"model":"<b>\u001b[2J","usage":{"input_tokens":100,"output_tokens":50,"cache_read_input_tokens":400,"cache_creation_input_tokens":50}}`)
	}))
	t.Cleanup(model.Close)
	r.Write("supervisor.yaml", fmt.Sprintf("version: 1\nworkloads:\n  job:\n    network: {routes: {m: {upstream: %q, url_env: MODEL_URL}}}\n    %s\n", model.URL, more))
	r.Run("trust").Want(0)
	r.Unprivileged()
	return r
}

func wantIn(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

func TestTheVerdictSaysThatTheLimitOnTokensWasReached(t *testing.T) {
	t.Parallel()
	r := spendRig(t, "limits: {tokens: 1k}")
	heard := notifyWith(r, "echo $SUPERVISOR_EVENT >> $0")
	r.Unprivileged()
	r.Shell(askModel+"ask; ask", "job", "--name", "within").Want(0, "exited with 0: nothing blocked, 1.2k of 1k tokens used").Prints("200 200 ")

	const spent = "1.2k tokens in 2 requests (200 input, 100 output, 800 cache read, 100 cache write)"
	result := r.Shell(askModel+"ask; ask; ask; ask", "job", "--fail-on", "blocked", "--fail-on", "stumble").
		Want(124, "has reached limits.tokens", spent, "job reached its limit on tokens", "2 requests refused at the limit").Prints("200 200 400 400 ")
	wantText(t, "the notifications", awaitInFile(r, heard, "limit"), "limit\n")

	exit := r.Events(audit.UnitExit)[1]
	want := audit.Tokens{Requests: 2, Total: 1200, Input: 200, Output: 100, CacheRead: 800, CacheWrite: 100}
	if u := exit.Usage; exit.Reason != "token-limit" || exit.UnitExit != 0 || u.Tokens != want || u.Limit != 1000 || u.Refused != 2 || u.Models[0].Tokens != want {
		t.Errorf("the verdict is %+v, with %+v", exit.Exit, u)
	}
	if records := r.Events(audit.LimitReached); len(records) == 0 || records[0].Rule != "limits.tokens" {
		t.Errorf("the log has %+v", records)
	}
	r.Run("audit", "--findings", "--json").Want(0).Prints("")
	audited := r.Run("audit", "job").Want(0).Stdout
	wantIn(t, "audit", audited, "clean", "token-limit (124)", "1.2k of 1k tokens used", spent)
	r.Run("audit", "report", "-o", "report.html").Want(0)
	page := r.Read("report.html")
	wantIn(t, "the report", page, ">Tokens<", "&lt;b&gt;", spent)
	if strings.Contains(result.Stderr+audited+page, "\x1b") {
		t.Error("a model's name was shown as it is")
	}
}

func TestTokensShowAsTheyAreSpentAndOutliveACrash(t *testing.T) {
	t.Parallel()
	r := spendRig(t, "limits: {tokens: 1M}")
	unit := r.Background(r.Command("run", "job", "--output", "json", "--", "sh", "-c", askModel+"ask; sleep 600"))
	unit.Await(`"type":"usage"`)
	r.Run("exec", "job", "--", "sh", "-c", askModel+"ask").Want(0)
	unit.Await(`"total_tokens":1200`)
	r.Eventually("ps shows the tokens", func() bool { return strings.Contains(r.Run("ps").Want(0).Stdout, " 1.2k ") })

	// To allow a host that the limit keeps closed would change nothing, so nobody is asked.
	r.Run("allow", "job", "--host", "api.openai.com").Want(125, "stays closed under limits.tokens")
	answer := r.Run("exec", "job", "--", "supervisor", "request", "--host", "api.openai.com")
	wantIn(t, "the answer", answer.Stdout+answer.Stderr, "cannot be given", "stays closed")
	r.Run("requests", "--json").Want(0).Prints("")

	rig.Must(t, unit.Process.Kill())
	unit.Finish()
	var listed struct {
		State string
		Usage audit.Usage
	}
	rig.Must(t, json.Unmarshal([]byte(r.Run("ps", "--all", "--json").Want(0).Stdout), &listed))
	if listed.State != "crashed" || listed.Usage.Total != 1200 {
		t.Errorf("ps lists %+v", listed)
	}
}

func TestASetupSpendsFromTheSameLimit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	web := r.NewWeb()
	web.Mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"usage":{"total_tokens":600}}`) })
	r.Trust(web)
	r.Env = append(r.Env, "MODEL_KEY="+madeUp(1))
	writeSetup(r, askModel+"ask", "limits: {tokens: 1000}", `env: {MODEL_URL: "https://models.example"}`, "network: {allow: [api.openai.com]}",
		`credentials: {m: {hosts: [models.example], from: {env: MODEL_KEY}, allow: ["POST /**"]}}`)
	r.Run("trust").Want(0)
	r.Shell(askModel+"ask; ask; curl -s https://api.openai.com/v1/models || true", "job").
		Want(124, "600 and the setup's 600 of 1k tokens used", "no tunnel is opened to api.openai.com", "tokens cannot be counted in a tunnel").Prints("200 400 ")

	writeSetup(r, "true", "limits: {tokens: 1000}", "network: {mode: host}")
	r.Run("run", "-f", "supervisor.yaml", "job").Want(125, "supervisor.yaml:6", "tokens cannot be limited")
}

// These two each retry the status that stops the other.
func TestRealAgentStopsAtTheLimitAndSaysWhy(t *testing.T) {
	t.Parallel()
	for _, a := range []realAgent{realClaude(), realCodex()} {
		// Only the turn that offers tools costs anything, so that a request for a title does not use the limit up.
		model := newScriptedModel(t, a.shell("true"))
		var turns atomic.Int32
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if !bytes.Contains(body, []byte(`"tools":[{`)) {
				http.Error(w, "{}", http.StatusBadRequest)
				return
			}
			turns.Add(1)
			model.ServeHTTP(w, r)
		}))
		t.Cleanup(front.Close)
		model.URL = front.URL
		a.network += "\n    limits: {tokens: 1}"
		r := agentRig(t, a, model)
		a.setUp(r)

		result := a.run(r, a.command).Want(124, "reached its limit on tokens")

		usage := r.Events(audit.UnitExit)[0].Usage
		if turns.Load() != 1 || usage.Refused != 1 {
			t.Errorf("%s: %d turns passed, and the usage is %+v", a.preset, turns.Load(), usage)
		}
		wantIn(t, a.preset, result.Stdout+result.Stderr, "has used up its budget")
		if strings.Contains(result.Stderr, "gateway.pem") {
			t.Errorf("%s was given an empty file of certificates:\n%s", a.preset, result.Stderr)
		}
	}
}
