package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// hostPort is an entry of the allow list, as it was written.
type hostPort string

func (h *hostPort) UnmarshalText(text []byte) error {
	*h = hostPort(text)
	_, err := h.parse()
	return err
}

func (h hostPort) parse() (Host, error) {
	s := strings.ToLower(string(h))
	if strings.ContainsAny(s, "/@") {
		return Host{}, errors.New("give HOST or HOST:PORT, with no scheme, user, path or prefix length")
	}
	var number port
	if name, after, err := net.SplitHostPort(s); err == nil {
		if err := number.UnmarshalText([]byte(after)); err != nil {
			return Host{}, err
		}
		s = name
	}
	if address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]")); err == nil && address.Zone() == "" {
		return Host{Name: address.Unmap().String(), Port: uint16(number)}, nil
	}
	s = strings.TrimSuffix(s, ".")
	labels := strings.Split(strings.TrimPrefix(s, "*."), ".")
	bad := func(label string) bool { return !madeOf(label, letters+digits+"-_") || len(label) > 63 }
	if slices.ContainsFunc(labels, bad) || madeOf(labels[len(labels)-1], digits) || len(s) > 253 {
		return Host{}, fmt.Errorf("%q is not a host; write example.com, *.example.com or an IP address, in ASCII, with an optional :PORT", h)
	}
	return Host{Name: s, Port: uint16(number)}, nil
}
