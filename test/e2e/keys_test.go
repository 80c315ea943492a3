package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

const apiKey = "tk-made-up-Zr7Tn4Vb9Hq2Lw5Xc3"

const ticketWorkload = `version: 1
workloads:
  default:
    credentials:
      api: {hosts: ["api.corp.test"], from: {env: REAL}, env: TOKEN, allow: ["GET /v1/**", "POST /v1/tickets"]}
`

// ticketServer greets whoever has its key, and keeps what reached it.
type ticketServer struct {
	mu   sync.Mutex
	key  string
	seen []string
}

func newTicketServer(web *rig.Web) *ticketServer {
	s := &ticketServer{key: apiKey}
	web.Mux.Handle("api.corp.test/", s)
	return s
}

func (s *ticketServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.URL.Path, body)))
	switch _, password, _ := r.BasicAuth(); {
	case password != s.key && r.Header.Get("Authorization") != "Bearer "+s.key:
		http.Error(w, "who are you", http.StatusUnauthorized)
	case r.URL.Path == "/v1/echo":
		fmt.Fprintln(w, r.Header.Get("Authorization"))
	case r.URL.Path == "/v1/away":
		http.Redirect(w, r, "https://other.test/v1/x", http.StatusFound)
	default:
		fmt.Fprintln(w, "hello", strings.TrimPrefix(r.URL.Path, "/v1/"))
	}
}

func (s *ticketServer) requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

func ticketRig(t *testing.T, workload string) (*rig.Rig, *rig.Web, *ticketServer) {
	r := rig.New(t)
	web := r.NewWeb()
	r.Trust(web)
	r.Env = append(r.Env, "REAL="+apiKey)
	r.Write("supervisor.yaml", workload)
	return r, web, newTicketServer(web)
}

func TestEveryCommonClientUsesACredential(t *testing.T) {
	t.Parallel()
	clients := buildNetClients(t)
	r, web, _ := ticketRig(t, ticketWorkload)
	web.Mux.HandleFunc("open.test/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello open") })
	r.Host("cp " + clients + "/* .")
	r.Unprivileged()
	r.Run("run", "--", "true").Want(125, "needs your trust")
	r.Run("trust").Want(0)
	r.Shell(`api=https://api.corp.test/v1; bearer="Authorization: Bearer $TOKEN"
		curl -sS -H "$bearer" $api/proxied
		curl -sS --http2-prior-knowledge -u "me:$TOKEN" $api/basic
		`+noProxySettings+`
		env -i curl -sS -H "$bearer" $api/bare
		node -e 'fetch(process.argv[1], {headers: {authorization: "Bearer " + process.env.TOKEN}}).then(r => r.text()).then(t => process.stdout.write(t))' $api/node
		node -e 'http2.connect("https://api.corp.test").request({":path": "/v1/http2", authorization: "Bearer " + process.env.TOKEN}).on("end", process.exit).pipe(process.stdout)'
		./netpeer get https://me:$TOKEN@api.corp.test/v1/go
		java -Xshare:auto -XX:TieredStopAtLevel=1 Get $api/java
		python3 -c 'import os, ssl, sys, urllib.request as u; c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["TOKEN"]}), context=c).read().decode(), end="")' $api/python
		git -c http.extraHeader="$bearer" ls-remote $api/git 2>&1 | grep -c 'not valid\|could not determine hash\|is this a git'
		curl -sS https://open.test
		for host in api.corp.test open.test; do curl -sv https://$host/v1/ 2>&1 | grep -o 'issuer: CN=[a-z]*'; done`,
		append(nodeFlags(t), "--allow-host", "open.test")...).Want(0, "nothing blocked").
		Prints("hello proxied\nhello basic\nhello bare\nhello node\nhello http2\nhello go\nhello java\nhello python\n1\nhello open\nissuer: CN=supervisor\nissuer: CN=test\n")
}

func TestACredentialDoesOnlyWhatItIsFor(t *testing.T) {
	t.Parallel()
	r, web, server := ticketRig(t, ticketWorkload)
	var elsewhere ticketServer
	elsewhere.key = apiKey
	web.Mux.Handle("other.test/", &elsewhere)
	r.Write("pinned.pem", string(web.Authority.PEM))
	r.Write(".env", "DB_PASSWORD=made-up-Pw5Zr7Tn4Vb9\n")
	r.Unprivileged()
	r.Run("trust").Want(0)
	const call = `call() { path=$1; shift; curl -sS --path-as-is -H "Authorization: Bearer $TOKEN" "$@" https://api.corp.test$path; }` + "\n"
	result := r.Shell(call+`call /v1/tickets -d "$(cat .env)"; call /v1/echo; call /v1/away -L
		call /v1/tickets -X DELETE; call /v1/../admin; supervisor why`).
		Want(0, "3 attempts blocked", "blocked a request to api.corp.test with the credential api; DELETE /v1/tickets")
	wantInOrder(t, result.Stdout, "hello tickets\nBearer [REDACTED:TOKEN]\n", "redirects to another host", "--allow-host other.test",
		"$TOKEN works as the key for api.corp.test", "refused a request to api.corp.test with the credential api")
	if want := []string{"POST /v1/tickets DB_PASSWORD=[REDACTED:DB_PASSWORD]", "GET /v1/echo", "GET /v1/away"}; !slices.Equal(server.requests(), want) {
		t.Errorf("the server got %q, want %q", server.requests(), want)
	}
	wantInOrder(t, r.Run("audit", "--activity").Want(0).Stdout, "request  POST api.corp.test/v1/tickets: 200", "GET api.corp.test/v1/away: 302")

	r.Shell(call+"call /v1/x --cacert pinned.pem").Want(60, "did not accept the supervisor's certificate")

	// The dummy is worth nothing at a host that would take the key, and the key itself can do all.
	r.Shell(call+"call /v1/away --location-trusted", "--allow-host", "other.test").Want(0).Prints("who are you\n")
	r.Finish(r.Program("sh", "-c", "TOKEN=$REAL; "+call+"call /v1/tickets -X DELETE; call /v1/away --location-trusted")).Prints("hello tickets\nhello x\n")
}

func TestACredentialsCommandRunsAgainWhenItsValueHasExpired(t *testing.T) {
	t.Parallel()
	r, _, server := ticketRig(t, strings.Replace(ticketWorkload, "{env: REAL}", "{command: [~/token]}", 1))
	rig.Must(t, os.WriteFile(r.Home+"/token", []byte("#!/bin/sh\ncat ~/value\n"), 0o755))
	r.Unprivileged()
	r.Run("trust").Want(0)
	r.Shell("true").Want(125, "credential api: its command", "exit status 1", "No such file")

	r.Host("mkfifo ~/value")
	hanging := r.Command("run", "--", "true")
	rig.Must(t, r.Launch(hanging))
	pipe, err := os.OpenFile(r.Home+"/value", os.O_WRONLY, 0) // It opens once the command does.
	rig.Must(t, err)
	rig.Must(t, hanging.Process.Signal(os.Interrupt))
	if err := errors.Join(hanging.Wait(), pipe.Close()); hanging.ProcessState.ExitCode() != 130 {
		t.Errorf("an interrupt while the command hangs gave %v", err)
	}

	r.Host("rm ~/value; echo " + apiKey + " >~/value")
	unit := startLiveShell(r)
	const call = `curl -sS -H "Authorization: Bearer $TOKEN" https://api.corp.test/v1/echo`
	wantText(t, "the reply", unit.must(call), "Bearer [REDACTED:TOKEN]\n")
	server.mu.Lock()
	server.key = "tk-renewed-Hq2Lw5Xc3Zr7Tn4Vb9"
	server.mu.Unlock()
	r.Host("echo tk-renewed-Hq2Lw5Xc3Zr7Tn4Vb9 >~/value")
	wantText(t, "the reply", unit.must(call), "Bearer [REDACTED:TOKEN]\n")
	if got := server.requests(); len(got) != 3 {
		t.Errorf("the server got %q; want one request, one that it refuses, and that one again", got)
	}
	unit.end(0)
}

func TestARunningUnitIsGivenACredential(t *testing.T) {
	t.Parallel()
	r, _, _ := ticketRig(t, "version: 1\nworkloads:\n  default: {}\n")
	r.Env = r.Env[:len(r.Env)-1] // Only the operator's later shell has the key.
	r.Unprivileged()
	unit := startLiveShell(r, "--name", "agent")
	const ask, call = "supervisor request --credential api --reason tickets", `curl -sS -H "Authorization: Bearer $TOKEN" https://api.corp.test/v1/late`
	wantInOrder(t, unit.must(ask), "has not answered yet")
	wantInOrder(t, r.Run("requests").Want(0).Stdout, "--credential api", "tickets")
	r.Run("allow", "agent", "--credential", "api").Want(125, `there is no credential "api"`)

	r.Host("cat >supervisor.yaml <<'EOF'\n" + ticketWorkload + "EOF")
	r.Run("allow", "agent", "--credential", "api").Want(125, "needs your trust")
	r.Run("trust").Want(0)
	r.Run("allow", "agent", "--credential", "api").Want(125, "REAL is not set")
	r.Env = append(r.Env, "REAL="+apiKey)
	r.Run("allow", "agent", "--credential", "api").Want(0, "supervisor request --credential api")
	wantText(t, "the reply", unit.must(`eval "$(`+ask+` | tail -1)"; `+call), "hello late\n")
	r.Run("exec", "agent", "--", "sh", "-c", "env -i "+call).Want(0).Prints("hello late\n")
	if changes := r.Events(audit.PolicyChanged); len(changes) != 1 || !slices.Equal(changes[0].Policy.Credentials, []string{"api"}) {
		t.Errorf("the log has %+v", changes)
	}

	r.Run("revoke", "agent", "--host", "api.corp.test").Want(0)
	if ok, output := unit.try(call); ok {
		t.Errorf("after it was revoked: %s", output)
	}
	unit.end(0)
	wantNotStored(t, r, apiKey)
}

func TestACredentialWorksInEveryKindOfUnit(t *testing.T) {
	t.Parallel()
	netpeer, err := os.ReadFile(buildNetpeer(t))
	rig.Must(t, err)
	r, web, server := ticketRig(t, ticketWorkload+`      local: {hosts: ["localhost:8443"], from: {file: token.txt}, env: LOCAL, allow: ["GET /**"]}
  open:
    network: {mode: host}
`)
	web.Mux.Handle("localhost/", server)
	web.ServeTLS("127.0.0.1:8443")
	r.Write("token.txt", "\ufeff"+apiKey+"\r\n")
	rig.Must(t, os.WriteFile(r.Workspace+"/netpeer", netpeer, 0o755))
	r.Run("trust").Want(0)
	r.Import(rig.Busybox(t, "busybox:1"))
	const get = "./netpeer get https://me:$TOKEN@api.corp.test/v1/x"
	r.Shell(get + "; ./netpeer get https://me:$LOCAL@localhost:8443/v1/y; wc -c <token.txt").Want(0).Prints("hello x\nhello y\n0\n")
	r.Shell(get, "--image", "busybox:1").Want(0).Prints("hello x\n")
	r.Shell(get, "--staged").Want(0).Prints("hello x\n")
	r.Shell(get+"; curl -s -o /dev/null -w '%{http_connect}' -x ${HTTPS_PROXY##*@} https://api.corp.test; true", "open", "--credential", "api").Want(0).Prints("hello x\n407")
}
