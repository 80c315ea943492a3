package loopback

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	table = "supervisor"
	chain = "output"
	// natPriority is the usual place of a chain that changes destinations.
	natPriority = -100
)

// redirect is the rule "ip daddr FROM PROTOCOL dport FROMPORT redirect to :TO".
type redirect struct {
	protocol byte
	// from is a whole number of bytes long.
	from netip.Prefix
	// fromPort is 0 for any.
	fromPort, to uint16
}

// ruleset is one transaction that adds the rules, and their table if need be.
func ruleset(rules []redirect) []byte {
	batch := func(kind uint16) []byte {
		return message(kind, 0, []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES})
	}
	add := func(kind uint16, attributes ...[]byte) []byte {
		return message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_CREATE|unix.NLM_F_APPEND,
			[]byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}, slices.Concat(attributes...))
	}
	messages := [][]byte{
		batch(unix.NFNL_MSG_BATCH_BEGIN),
		add(unix.NFT_MSG_NEWTABLE, text(unix.NFTA_TABLE_NAME, table)),
		add(unix.NFT_MSG_NEWCHAIN, text(unix.NFTA_CHAIN_TABLE, table), text(unix.NFTA_CHAIN_NAME, chain), text(unix.NFTA_CHAIN_TYPE, "nat"),
			nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_LOCAL_OUT), number(unix.NFTA_HOOK_PRIORITY, natPriority))),
	}
	for _, rule := range rules {
		messages = append(messages, add(unix.NFT_MSG_NEWRULE, text(unix.NFTA_RULE_TABLE, table), text(unix.NFTA_RULE_CHAIN, chain),
			nested(unix.NFTA_RULE_EXPRESSIONS, rule.expressions()...)))
	}
	return slices.Concat(append(messages, batch(unix.NFNL_MSG_BATCH_END))...)
}

func (r redirect) expressions() [][]byte {
	// Where the headers keep the destination.
	const addressInIPv4, addressInIPv6, portInTransport = 16, 24, 2
	family, offset := byte(unix.NFPROTO_IPV4), addressInIPv4
	if r.from.Addr().Is6() {
		family, offset = unix.NFPROTO_IPV6, addressInIPv6
	}
	steps := [][]byte{
		metaIs(unix.NFT_META_NFPROTO, family),
		metaIs(unix.NFT_META_L4PROTO, r.protocol),
		headerHas(unix.NFT_PAYLOAD_NETWORK_HEADER, offset, r.from.Addr().AsSlice()[:r.from.Bits()/8]),
	}
	if r.fromPort != 0 {
		steps = append(steps, headerHas(unix.NFT_PAYLOAD_TRANSPORT_HEADER, portInTransport, binary.BigEndian.AppendUint16(nil, r.fromPort)))
	}
	return append(steps,
		expression("immediate", number(unix.NFTA_IMMEDIATE_DREG, unix.NFT_REG_1), data(unix.NFTA_IMMEDIATE_DATA, binary.BigEndian.AppendUint16(nil, r.to))),
		expression("redir", number(unix.NFTA_REDIR_REG_PROTO_MIN, unix.NFT_REG_1)))
}

func metaIs(key int, value byte) []byte {
	load := expression("meta", number(unix.NFTA_META_DREG, unix.NFT_REG_1), number(unix.NFTA_META_KEY, key))
	return append(load, equals([]byte{value})...)
}

func headerHas(header, offset int, value []byte) []byte {
	load := expression("payload", number(unix.NFTA_PAYLOAD_DREG, unix.NFT_REG_1), number(unix.NFTA_PAYLOAD_BASE, header),
		number(unix.NFTA_PAYLOAD_OFFSET, offset), number(unix.NFTA_PAYLOAD_LEN, len(value)))
	return append(load, equals(value)...)
}

func equals(value []byte) []byte {
	return expression("cmp", number(unix.NFTA_CMP_SREG, unix.NFT_REG_1), number(unix.NFTA_CMP_OP, unix.NFT_CMP_EQ), data(unix.NFTA_CMP_DATA, value))
}

func expression(name string, attributes ...[]byte) []byte {
	return nested(unix.NFTA_LIST_ELEM, text(unix.NFTA_EXPR_NAME, name), nested(unix.NFTA_EXPR_DATA, attributes...))
}

func nested(kind uint16, attributes ...[]byte) []byte {
	return attribute(unix.NLA_F_NESTED|kind, slices.Concat(attributes...))
}

func data(kind uint16, value []byte) []byte {
	return nested(kind, attribute(unix.NFTA_DATA_VALUE, value))
}

func text(kind uint16, value string) []byte { return attribute(kind, append([]byte(value), 0)) }

func number(kind uint16, value int) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, uint32(value)))
}
