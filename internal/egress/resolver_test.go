package egress

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func (w *world) newResolver(n policy.Network) *resolver {
	g, err := w.newGateway(n)
	rig.Must(w, err)
	return &resolver{Gateway: g}
}

func query(t testing.TB, name string, kind dnsmessage.Type) []byte {
	message := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}}}
	packed, err := message.Pack()
	rig.Must(t, err)
	return packed
}

// outcome returns the address in the reply, or else its code.
func outcome(t testing.TB, r *resolver, name string, kind dnsmessage.Type) string {
	var reply dnsmessage.Message
	rig.Must(t, reply.Unpack(r.answer(query(t, name, kind))))
	if len(reply.Answers) == 0 {
		return strings.TrimPrefix(reply.RCode.String(), "RCode")
	}
	return netip.AddrFrom4(reply.Answers[0].Body.(*dnsmessage.AResource).A).String()
}

func TestOnlyTheLookupOfAnUnlistedHostIsAFinding(t *testing.T) {
	const a, aaaa, ptr, srv, txt = dnsmessage.TypeA, dnsmessage.TypeAAAA, dnsmessage.TypePTR, dnsmessage.TypeSRV, dnsmessage.TypeTXT
	for _, c := range []struct {
		name          string
		kind          dnsmessage.Type
		answer, event string
	}{
		{"exact.test", a, "127.53.0.2", ""},
		{"exact.test", aaaa, "Success", ""},
		{"exact.test", txt, "Success", ""},
		{"_http._tcp.exact.test", srv, "NameError", ""},
		{"_http._tcp.127.0.0.1", srv, "NameError", ""},
		{"unit", a, "127.0.0.1", ""},
		{"localhost", a, "127.0.0.1", ""},
		{"app.localhost", a, "127.0.0.1", ""},
		{"2.0.53.127.in-addr.arpa", ptr, "NameError", ""},
		{"", dnsmessage.TypeNS, "NameError", ""},
		{"wpad", a, "NameError", "wpad: not on the allow list (noise)"},
		{"unit.local", a, "NameError", "unit.local: not on the allow list (noise)"},
		{"other.test", a, "NameError", "other.test: not on the allow list"},
		{"other.test", aaaa, "NameError", "other.test: not on the allow list"},
		{"data.other.test", txt, "NameError", "data.other.test: not on the allow list"},
		{"_ldap._tcp.other.test", srv, "NameError", "other.test: not on the allow list"},
		{tenant + ".other.test", a, "NameError", "[REDACTED:TENANT].other.test: not on the allow list"},
		{"_" + canary + ".exact.test", txt, "NameError", "_[REDACTED:BAIT].exact.test: canary in the host name"},
		{"*.wild.test", a, "NameError", "*.wild.test: malformed host"},
		{"\u212a.wild.test", a, "NameError", "\u212a.wild.test: malformed host"},
	} {
		t.Run(c.name+" "+c.kind.String(), func(t *testing.T) {
			w := newWorld(t)
			w.wantText(outcome(t, w.newResolver(allowing("exact.test", "*.wild.test", "localhost 5432")), c.name, c.kind), c.answer)
			if c.event == "" {
				w.wantEvents()
			} else {
				w.wantEvents("net.blocked " + c.event)
			}
			w.wantList(&w.resolved)
		})
	}
}

func TestALookupOfBothAddressesIsOneAttempt(t *testing.T) {
	w := newWorld(t)
	r := w.newResolver(allowing("exact.test"))
	for range 2 {
		outcome(t, r, "other.test", dnsmessage.TypeA)
		outcome(t, r, "other.test", dnsmessage.TypeAAAA)
	}
	w.wantEvents("net.blocked other.test: not on the allow list", "net.blocked other.test: not on the allow list")
}

func TestWithNoNetworkALookupIsOnlyAHint(t *testing.T) {
	w := newWorld(t)
	r := w.newResolver(policy.Network{Mode: policy.NoNetwork})
	w.wantText(outcome(t, r, "updates.test", dnsmessage.TypeA), "NameError")
	w.wantEvents("net.blocked updates.test: not on the allow list (noise)")
	for i := range 2 * maxHints {
		outcome(t, r, fmt.Sprint(i, ".test"), dnsmessage.TypeA)
	}
	if hints := r.Hints(); len(hints) != maxHints || !strings.Contains(hints[0], "--allow-host updates.test") {
		t.Errorf("got the hints %q", hints)
	}
}

func TestNoAddressIsGivenTwice(t *testing.T) {
	w := newWorld(t)
	r := w.newResolver(allowing("*.wild.test"))
	r.names.addListed(netip.MustParseAddr("127.53.0.2"))
	w.wantText(outcome(t, r, "first.wild.test", dnsmessage.TypeA), "127.53.0.3")
	for i := range 1 << 16 {
		r.names.addressOf(fmt.Sprint(i, ".wild.test"))
	}
	w.wantText(outcome(t, r, "late.wild.test", dnsmessage.TypeA), "ServerFailure")
	w.wantEvents("net.blocked late.wild.test: too many names")
	w.wantText(outcome(t, r, "First.wild.test", dnsmessage.TypeA), "127.53.0.3")
	w.wantText(r.names.hostAt(netip.MustParseAddrPort("127.53.0.3:1")).Host, "first.wild.test:1")
}

func FuzzTheResolverAnswersOnlyListedNames(f *testing.F) {
	long := strings.Repeat(strings.Repeat("a", 60)+".", 4) + "wild.test"
	for _, name := range []string{"exact.test", "A.wild.test", "other.test", "unit", "_a._b.exact.test", long} {
		f.Add(query(f, name, dnsmessage.TypeA))
	}
	// A name that points to itself.
	f.Add([]byte("\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c\x00\x01\x00\x01"))
	w := newWorld(f)
	r := w.newResolver(allowing("exact.test", "*.wild.test"))
	f.Fuzz(func(t *testing.T, query []byte) {
		w.events, w.leaks, r.names = nil, nil, newAddressMap()
		packed := r.answer(query)
		if len(w.resolved)+len(w.dialled) > 0 {
			t.Fatalf("the host looked up %q and dialled %q", w.resolved, w.dialled)
		}
		if packed == nil {
			return
		}
		var reply dnsmessage.Message
		if err := reply.Unpack(packed); err != nil || len(packed) > 512 || string(packed[:2]) != string(query[:2]) || r.answer(packed) != nil {
			t.Fatalf("got the reply %q: %v", packed, err)
		}
		for _, answer := range reply.Answers {
			name, address := strings.ToLower(answer.Header.Name.String()), netip.AddrFrom4(answer.Body.(*dnsmessage.AResource).A)
			if address == loopback.Localhost() {
				continue
			}
			host := r.names.hostAt(netip.AddrPortFrom(address, 443))
			if name != "exact.test." && !strings.HasSuffix(name, ".wild.test.") || host == nil || !strings.EqualFold(host.Hostname()+".", name) {
				t.Errorf("%q got %s, which leads to %v", name, address, host)
			}
		}
	})
}
