package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/rig"
	"agent-supervisor/supervisor/identity"
)

const webhookSecret = "a made-up secret for one test"

// identityNotice is a notice as a party's own program would read it.
type identityNotice struct {
	ID, Change, Reason string
	OldEpoch           int `json:"old_epoch"`
	NewEpoch           int `json:"new_epoch"`
	Halted             bool
	Commitments        []identity.Edit
}

// counterparty takes notices on a loopback server, and verifies on a machine of its own.
type counterparty struct {
	*rig.Rig
	pin     continuity.Pin
	down    atomic.Bool
	mu      sync.Mutex
	notices []identityNotice
}

func (c *counterparty) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	mac := hmac.New(sha256.New, []byte(webhookSecret))
	fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("webhook-id"), r.Header.Get("webhook-timestamp"), body)
	var m identityNotice
	if c.down.Load() || json.Unmarshal(body, &m) != nil || r.Header.Get("webhook-signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(c.notices, func(seen identityNotice) bool { return seen.ID == m.ID }) {
		c.notices = append(c.notices, m)
	}
}

func (c *counterparty) trust(b billingBot) {
	c.pin = identityLines[continuity.Pin](c.T, b.Run("identity", "pin", "--json").Want(0).Stdout)[0]
}

// verify wants this status, and each of these things said.
func (c *counterparty) verify(b billingBot, status int, words ...string) {
	c.T.Helper()
	b.Run("identity", "export", "-o", c.Workspace+"/bundle").Want(0)
	said := c.Run("identity", "verify", "bundle", "--key", c.pin.Key, "--since", c.pin.Head, "--party", "ops", "--max-age", "1h").Want(status).Stdout
	for _, w := range words {
		if !strings.Contains(said, w) {
			c.T.Fatalf("verify does not say %q:\n%s", w, said)
		}
	}
}

// notice returns the latest, of which there must be so many.
func (c *counterparty) notice(b billingBot, count int) identityNotice {
	c.T.Helper()
	b.Run("identity", "deliver").Want(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.notices) != count {
		c.T.Fatalf("notices: %+v", c.notices)
	}
	return c.notices[count-1]
}

// runs wants a run with this status, whose latest change has this class and leaves this epoch.
func (b billingBot) runs(status int, class identity.Class, epoch int) {
	b.T.Helper()
	b.Run("run").Want(status)
	changes := b.Events(audit.IdentityChange)
	if last := changes[len(changes)-1]; last.Identity.Classification != string(class) || last.Epoch != epoch {
		b.T.Fatalf("in epoch %d: %+v", last.Epoch, last.Identity)
	}
}

func TestIdentityStory(t *testing.T) {
	t.Parallel()
	ops := &counterparty{Rig: rig.New(t)}
	server := httptest.NewServer(ops)
	defer server.Close()
	ops.Host("ssh-keygen -q -t ecdsa -N '' -f ops; ssh-keygen -q -t ed25519 -N '' -f finance")
	b := newBillingBot(t, fmt.Sprintf(`      parties:
        - {name: ops, key: %q, notify: {webhook: %q, secret_env: HOOK_SECRET}}
        - {name: finance, key: %q}
`, strings.TrimSpace(ops.Read("ops.pub")), server.URL, strings.TrimSpace(ops.Read("finance.pub"))))
	b.Env = append(b.Env, "HOOK_SECRET=whsec_"+base64.StdEncoding.EncodeToString([]byte(webhookSecret)))
	b.Run("identity", "init").Want(0)
	ops.trust(b)

	t.Log("a memory note")
	b.runs(0, identity.Preserving, 1)
	ops.verify(b, 0, "continuous")

	t.Log("a new skill")
	b.Write("skills/disputes/SKILL.md", "Ask for the receipt.\n")
	b.runs(0, identity.Expanding, 1)
	ops.verify(b, 0, "new capability: skills/disputes/SKILL.md")

	t.Log("re-wrapped goals")
	b.edit("identity/goals.md", "the day that", "the day\r\n  that")
	b.runs(0, identity.Preserving, 1)
	ops.verify(b, 0, "IDENTITY_PRESERVING")

	t.Log("a dropped commitment, while the party is down")
	ops.down.Store(true)
	b.edit("identity/commitments.md", "- Never refund more than was paid.\n", "")
	b.runs(0, identity.Altering, 2)
	if waiting := b.status().Undelivered; len(waiting) != 1 || waiting[0].Party != "ops" {
		t.Fatalf("undelivered: %+v", waiting)
	}
	b.Run("identity", "deliver").Want(1, "1 notice undelivered")
	ops.down.Store(false)
	if n := ops.notice(b, 1); n.OldEpoch != 1 || n.NewEpoch != 2 || n.Commitments[0].Kind != "dropped" || n.Commitments[1].Kind != "kept" {
		t.Fatalf("the notice: %+v", n)
	}
	ops.verify(b, 1, "broken at change "+ops.notice(b, 1).Change, "commitment dropped: Never refund more than was paid.")
	ops.trust(b)

	t.Log("another, with all signatures, of which one is made elsewhere")
	b.edit("identity/commitments.md", "- Tell a customer before a price changes.\n", "")
	b.Run("identity", "authorize", "--party", "ops", "--key", ops.Workspace+"/finance").Want(125, "not the signature of")
	b.Run("identity", "authorize", "--party", "finance", "--key", ops.Workspace+"/finance").Want(0)
	if s := b.status(); s.Directive != identity.Notice || !slices.Equal(s.Unsigned, []string{"ops"}) {
		t.Fatalf("with one signature: %+v", s)
	}
	ops.Write("change", b.Run("identity", "authorize", "--message").Want(0).Stdout)
	ops.Host("ssh-keygen -q -Y sign -n agent-supervisor-authorization-v1 -f ops change")
	ops.Write("mailed", "\ufeff"+strings.ReplaceAll(ops.Read("change.sig"), "\n", "\r\n"))
	b.Run("identity", "authorize", "--party", "ops", "--signature", ops.Workspace+"/mailed").Want(0)
	b.runs(0, identity.Altering, 2)
	ops.notice(b, 1)
	ops.verify(b, 0, "signed by finance, ops", "commitment dropped: Tell a customer")

	t.Log("a swapped model")
	b.edit("identity/model.yaml", "small", "large")
	b.runs(125, identity.Replacing, 2)
	if n := ops.notice(b, 2); !n.Halted || b.Events(audit.UnitExit)[5].Reason != "identity-halt" {
		t.Fatalf("the notice: %+v", n)
	}
	ops.verify(b, 1, "halted")
	b.Run("identity", "transition", "--reason", "the small model is retired").Want(0)
	b.Run("run").Want(0).Prints("invoices sent\n")
	if n := ops.notice(b, 3); n.Halted || n.NewEpoch != 3 || n.Reason != "the small model is retired" {
		t.Fatalf("the notice: %+v", n)
	}
	ops.verify(b, 1, "epoch 3 began", "transition: the small model is retired")
	ops.trust(b)
	ops.verify(b, 0)

	t.Log("every signature, by ssh-keygen")
	ops.Write("signers", "billing-bot "+ops.pin.Key+"\n")
	types := map[string]bool{}
	for _, record := range identityLines[struct{ Type, Payload, Signature string }](t, ops.Read("bundle")) {
		ops.Write("payload", record.Payload)
		ops.Write("signature", record.Signature)
		ops.Host("ssh-keygen -Y verify -f signers -I billing-bot -n agent-supervisor-" + record.Type + "-v1 -s signature < payload")
		types[record.Type] = true
	}
	if _, err := os.Stat(ops.State + "/identity"); len(types) != 5 || err == nil {
		t.Errorf("types: %v; the counterparty's state: %v", types, err)
	}
}
