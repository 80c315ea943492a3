package egress

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"agent-supervisor/audit"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
)

const (
	// answerTTL, in seconds, can be anything: an answer holds for the unit's life.
	answerTTL = 300
	// maxQuery has room for any question, and for padding after it.
	maxQuery = 1500
)

// resolver answers one series of lookups. It never asks another server: a
// listed name is looked up on the host only when the unit connects to it.
type resolver struct {
	*Gateway
	// refused is the last question that was refused.
	refused dnsmessage.Question
}

func (g *Gateway) serveQueries(socket net.PacketConn) {
	g.work.own(socket)
	g.work.spawn(func() {
		r, query := resolver{Gateway: g}, make([]byte, maxQuery)
		for {
			n, client, err := socket.ReadFrom(query)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if reply := r.answer(query[:n]); reply != nil {
				_, _ = socket.WriteTo(reply, client) // The client asks again.
			}
		}
	})
}

// answerStream serves lookups over TCP, where each message follows its length.
func (g *Gateway) answerStream(conn net.Conn) {
	r := resolver{Gateway: g}
	for conn.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		reply := r.answer(query)
		if reply == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// answer returns nil for what is no query. A reply always fits in 512 bytes.
func (r *resolver) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	asked, err := parser.Start(query)
	if err != nil || asked.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: asked.ID, OpCode: asked.OpCode, RecursionDesired: asked.RecursionDesired,
		Response: true, Authoritative: true, RecursionAvailable: true,
	}}
	switch questions, err := parser.AllQuestions(); {
	case asked.OpCode != 0:
		reply.RCode = dnsmessage.RCodeNotImplemented
	case err != nil || len(questions) != 1:
		reply.RCode = dnsmessage.RCodeFormatError
	default:
		var address netip.Addr
		reply.Questions = questions
		address, reply.RCode = r.resolve(questions[0])
		if address.IsValid() {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: questions[0].Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
				Body:   &dnsmessage.AResource{A: address.As4()},
			}}
		}
	}
	packed, _ := reply.Pack() // What cannot be packed gets no reply.
	return packed
}

// resolve refuses with "no such name", the one failure that no client retries.
// A name that exists has an IPv4 address, and no record of any other type.
func (r *resolver) resolve(q dnsmessage.Question) (netip.Addr, dnsmessage.RCode) {
	// Clients ask for both kinds of address, which is one attempt.
	if q.Name == r.refused.Name && q.Type != r.refused.Type {
		r.refused = dnsmessage.Question{}
		return netip.Addr{}, dnsmessage.RCodeNameError
	}
	spelled := strings.TrimSuffix(q.Name.String(), ".")
	shown, err := r.screen(spelled)
	name, wellFormed := canonicalName(spelled)
	neighbour := r.options.Neighbours[name]
	listed := wellFormed && name != "localhost" && (r.reach().has(target{name: name}) || r.worthAsking(name, q.Type))
	switch {
	case err != nil || spelled == "":
	case !wellFormed:
		_ = r.denyMalformed(shown)
	case !listed && !neighbour.IsValid() && name != loopback.Hostname && !isLocalhost(name):
		if shown == spelled {
			shown = name
		}
		r.refuse(withoutService(name), withoutService(shown))
	case q.Type != dnsmessage.TypeA || q.Class != dnsmessage.ClassINET:
		return netip.Addr{}, dnsmessage.RCodeSuccess
	case neighbour.IsValid():
		return neighbour, dnsmessage.RCodeSuccess
	case !listed:
		return loopback.Localhost(), dnsmessage.RCodeSuccess
	default:
		if shown == spelled {
			spelled = name
		}
		if address, ok := r.names.addressOf(spelled); ok {
			return address, dnsmessage.RCodeSuccess
		}
		_ = r.deny(shown, ruleTooMany, "the unit has used up the addresses for the names that it looks up")
		return netip.Addr{}, dnsmessage.RCodeServerFailure
	}
	r.refused = q
	return netip.Addr{}, dnsmessage.RCodeNameError
}

// refuse records the lookup of a name that is not listed, unless programs make
// such lookups unasked.
func (r *resolver) refuse(name, shown string) {
	if _, err := netip.ParseAddr(name); err == nil || strings.HasSuffix(name, ".arpa") || r.reach().has(target{name: name}) || mayBeTheUnit(name) {
		// A reverse lookup, or one for a service of a host that the unit may reach.
		return
	}
	event := audit.Event{Host: shown}
	event.Rule, event.Detail = r.unlisted(shown, ", and add :PORT unless that is 80 or 443")
	// Tools that work offline look for updates, and for neighbours on the local
	// network. That matters only if the command then fails.
	if isNeighbour(name) || r.network.Mode == policy.NoNetwork && len(r.reach()) == 0 {
		event.Severity = audit.Info
		r.hints.add(name, "the unit looked up "+shown+", which it may not reach; "+event.Detail)
	}
	r.record(audit.NetBlocked, event)
}

// worthAsking says whether a name that is not listed gets an address all the
// same. A lookup cannot wait for the operator, as clients give up within
// seconds. The connection can, and has a port to ask for.
func (r *resolver) worthAsking(name string, kind dnsmessage.Type) bool {
	return r.options.Asker != nil && (kind == dnsmessage.TypeA || kind == dnsmessage.TypeAAAA) && !isNeighbour(name) && !isLocalhost(name)
}

func isNeighbour(name string) bool {
	return !strings.Contains(name, ".") || strings.HasSuffix(name, ".local") || strings.HasSuffix(name, ".localdomain")
}

// withoutService turns _http._tcp.example.com into example.com.
func withoutService(name string) string {
	for {
		label, rest, more := strings.Cut(name, ".")
		if !more || !strings.HasPrefix(label, "_") {
			return name
		}
		name = rest
	}
}
