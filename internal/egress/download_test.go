package egress

import (
	"io"
	"net/http"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func bucket() []policy.Download { return []policy.Download{{Host: "api.test", Path: "/modules/**"}} }

func TestADownloadPassesAsItIsAndNothingElseDoes(t *testing.T) {
	w := newAPIWorld(t, func(reply http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(reply, "zip "+secret) }, allowing(), Downloads(bucket())...)
	w.wantText(w.summary(w.send("GET /modules/a.zip?Signature=x&note="+canary, "")), "200 zip "+secret)
	w.wantText(w.summary(w.send("HEAD /modules/a.zip", "")), "200")
	for _, c := range []struct {
		line, body string
		headers    []string
	}{
		{"PUT /modules/a.zip", "data", nil},
		{"POST /modules/", "data", nil},
		{"DELETE /modules/a.zip", "", nil},
		{"GET /strangers/a.zip", "", nil},
		{"GET /modules/%2e%2e/strangers/a.zip", "", nil},
		{"GET /modules/a.zip", "data", nil},
		{"GET /modules/a.zip", "", []string{"X-HTTP-Method-Override", "PUT"}},
		{"GET /modules/a.zip", "", []string{"Authorization", "Bearer strangers"}},
	} {
		w.wantText(w.summary(w.send(c.line, c.body, c.headers...)), "403")
	}
	w.wantText(w.summary(w.send("GET /modules/a.zip", "", "Host", "strangers.api.test")), "421")
	w.wantText(w.ask(w.unitEnv["HTTP_PROXY"], "GET http://api.test/modules/a.zip HTTP/1.0\r\n\r\n"), "403")
	w.wantList(&w.seen, "GET api.test/modules/a.zip?Signature=x&note=[REDACTED:BAIT]", "HEAD api.test/modules/a.zip")
	w.wantList(&w.deeds)
}

func TestDownloadsAndACredentialShareAHost(t *testing.T) {
	w := newAPIWorld(t, nil, allowing(), append(Downloads(bucket()), testAPI())...)
	w.wantText(w.summary(w.send("GET /modules/a.zip", "")), "200")
	w.wantText(w.call("POST /v1/tickets", "new"), "200")
	w.wantText(w.call("POST /modules/a.zip", "data"), "403", "credential api")
	w.wantText(w.call("GET /modules/a.zip", ""), "403")
	w.wantList(&w.seen, "GET api.test/modules/a.zip", "POST api.test/v1/tickets Authorization=Bearer "+realKey+" new")
}

func TestAListedHostStaysATunnelWhateverItsDownloads(t *testing.T) {
	w := newWorld(t)
	w.names["api.test"], w.servers[publicAddress+":443"] = []string{publicAddress}, w.listen(shout)
	w.apis = Downloads(bucket())
	w.start(allowing("api.test"))
	w.wantText(w.connect("api.test:443"), "HELLO")
	rig.Must(t, w.gateway.Revoke(nil, bucket()))
	w.wantText(w.connect("api.test:443"), "HELLO")
}

func TestMoreThanADownloadWaitsForTheOperator(t *testing.T) {
	w := newAPIWorld(t, nil, allowing(), Downloads(bucket())...)
	asked := newOperator()
	w.gateway.options.Asker = asked
	w.wantText(w.summary(w.send("GET /modules/a.zip", "")), "200")
	go func() {
		<-asked.questions
		asked.no <- struct{}{}
		<-asked.questions
		_ = w.allow("api.test") // The request below shows whether it worked.
	}()
	w.wantText(w.summary(w.send("PUT /mine", "one")), "403", "open only for downloads from /modules/**", "--allow-host api.test")
	w.wantText(w.summary(w.send("PUT /mine", "two")), "200")
	w.wantList(&w.seen, "GET api.test/modules/a.zip", "PUT api.test/mine two")
}
