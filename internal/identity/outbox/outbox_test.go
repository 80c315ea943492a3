package outbox

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/rig"

	"agent-supervisor/internal/program"
)

func newLedger(t *testing.T) *ledger.Ledger {
	t.Helper()
	l, err := ledger.Open(context.Background(), t.TempDir())
	rig.Must(t, err)
	t.Cleanup(l.Close)
	draft, err := l.Draft(receipt.State{}, "", ledger.Record{Type: ledger.TypeReceipt, Receipt: &receipt.State{}})
	rig.Must(t, err)
	rig.Must(t, l.Commit(draft))
	return l
}

func queue(t *testing.T, l *ledger.Ledger, to Address) ledger.Draft {
	t.Helper()
	draft, err := l.Draft(receipt.State{}, "", ledger.Record{Type: ledger.TypeNotice, Notice: &ledger.Notice{NewEpoch: l.Epoch + 1}})
	rig.Must(t, err)
	rig.Must(t, Queue(l, draft.Last, "ops", to))
	return draft
}

func pending(t *testing.T, l *ledger.Ledger) []Item {
	t.Helper()
	items, err := Pending(l)
	rig.Must(t, err)
	return items
}

func send(t *testing.T, l *ledger.Ledger) *Sender {
	t.Helper()
	c := NewSender(program.Host{LookupEnv: func(string) (string, bool) { return "", false }})
	c.Send(pending(t, l), l.Key, true)
	return c
}

func TestNoticeCountsOnlyWithItsRecord(t *testing.T) {
	l := newLedger(t)
	to := Address{File: t.TempDir()}
	queue(t, l, to) // and then a crash
	draft := queue(t, l, to)
	if items := pending(t, l); len(items) != 0 {
		t.Errorf("before the commit: %+v", items)
	}
	rig.Must(t, l.Commit(draft))
	if items := pending(t, l); len(items) != 1 {
		t.Errorf("after the commit: %+v", items)
	}
}

func TestFilesAndCommands(t *testing.T) {
	for name, address := range map[string]func(dir string) Address{
		"file":      func(dir string) Address { return Address{File: dir + "/notices"} },
		"directory": func(dir string) Address { return Address{File: dir} },
		"command": func(dir string) Address {
			return Address{Command: []string{"sh", "-c", `cat > "$0/$SUPERVISOR_NOTICE_ID"`, dir}}
		},
	} {
		l, dir := newLedger(t), t.TempDir()
		draft := queue(t, l, address(dir))
		rig.Must(t, l.Commit(draft))
		if left := send(t, l).Close(time.Minute); left != 0 {
			t.Fatalf("%s: %+v", name, pending(t, l))
		}
		files, _ := filepath.Glob(dir + "/*")
		content, err := os.ReadFile(files[0])
		rig.Must(t, err)
		var m Message
		rig.Must(t, json.Unmarshal(content, &m))
		if m.Party != "ops" || m.NewEpoch != 2 || m.Record != draft.Last.Sealed || name != "file" && !strings.Contains(files[0], m.ID) {
			t.Errorf("%s: %s holds %s", name, files[0], content)
		}
	}
}

func TestFailuresAreKeptAndExplained(t *testing.T) {
	dir := t.TempDir()
	rig.Must(t, os.Symlink("elsewhere", dir+"/link"))
	moved := httptest.NewServer(http.RedirectHandler("/login", http.StatusFound))
	defer moved.Close()
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	for want, to := range map[string]Address{
		"through a link": {File: dir + "/link"},
		"exit status 1":  {Command: []string{"false"}},
		"answered 302":   {Webhook: moved.URL},
		"set HOOK to":    {Webhook: moved.URL, SecretEnv: "HOOK"},
		"":               {Webhook: hangsUp.URL + "/made-up-token"},
	} {
		l := newLedger(t)
		rig.Must(t, l.Commit(queue(t, l, to)))
		c := send(t, l)
		c.fresh.Wait()
		tries := pending(t, l)[0].Tries
		if c.Close(0) != 1 || tries.Count == 0 || !strings.Contains(tries.Error, want) || strings.Contains(tries.Error, "token") {
			t.Errorf("%+v: %+v", to, tries)
		}
	}
}

func TestWebhookIsRetriedInOrderUnderOneID(t *testing.T) {
	l := newLedger(t)
	public, _ := l.Key.Public().(ed25519.PublicKey)
	ids, down := make(chan string, 10), make(chan bool, 1)
	down <- true
	close(down)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		id := r.Header.Get("webhook-id")
		signature, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(r.Header.Get("webhook-signature"), "v1a,"))
		if !ed25519.Verify(public, []byte(id+"."+r.Header.Get("webhook-timestamp")+"."+string(body)), signature) {
			t.Error("the signature is wrong")
		}
		ids <- id
		if <-down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	rig.Must(t, l.Commit(queue(t, l, Address{Webhook: server.URL})))
	rig.Must(t, l.Commit(queue(t, l, Address{Webhook: server.URL})))
	items := pending(t, l)
	// Two runs at once do not send a notice twice.
	for _, c := range []*Sender{send(t, l), send(t, l)} {
		c.all.Wait()
		c.Close(0)
	}
	close(ids)
	var got []string
	for id := range ids {
		got = append(got, id)
	}
	if want := []string{items[0].Message.ID, items[0].Message.ID, items[1].Message.ID}; !slices.Equal(got, want) || len(pending(t, l)) > 0 {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPartyThatHangsHoldsUpNothing(t *testing.T) {
	l := newLedger(t)
	rig.Must(t, l.Commit(queue(t, l, Address{Command: []string{"sleep", "600"}})))
	c := send(t, l)
	if left := c.Close(10 * time.Millisecond); left != 1 {
		t.Errorf("%d notices wait", left)
	}
	c.all.Wait()
}

// The example of the Standard Webhooks libraries.
func TestSharedSecretSignature(t *testing.T) {
	c := NewSender(program.Host{LookupEnv: func(string) (string, bool) { return "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", true }})
	got, err := c.sign(Address{SecretEnv: "HOOK"}, []byte(`msg_p5jXN8AQM9LWM0D4loKWxJek.1614265330.{"test": 2432232314}`), nil)
	if want := "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="; err != nil || got != want {
		t.Errorf("got %q, %v", got, err)
	}
}
