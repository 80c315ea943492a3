package policy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// hostPort is an entry of the allow list, as it was written: a host or a group.
type hostPort string

// hostGroups hold the hosts from which each service's usual tools download.
// A host where anyone can open a bucket is left out, since a unit could upload there.
var hostGroups = map[string][]string{
	"@npm":    {"registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"},
	"@pypi":   {"pypi.org", "files.pythonhosted.org"},
	"@go":     {"proxy.golang.org", "sum.golang.org"},
	"@crates": {"crates.io", "index.crates.io", "static.crates.io"},
	"@maven":  {"repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org"},
	"@github": {
		"github.com", "api.github.com", "codeload.github.com",
		"raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com",
	},
}

func (h *hostPort) UnmarshalText(text []byte) error {
	*h = hostPort(text)
	_, err := h.expand(Origin{})
	return err
}

// ParseHosts reads entries of an allow list as --allow-host takes them.
func ParseHosts(origin Origin, entries ...string) ([]Host, error) {
	var hosts []Host
	for _, entry := range entries {
		named, err := hostPort(entry).expand(origin)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, named...)
	}
	return hosts, nil
}

// expand returns the one host that h names, or those of its group.
func (h hostPort) expand(origin Origin) ([]Host, error) {
	group := strings.ToLower(string(h))
	if !strings.HasPrefix(group, "@") {
		host, err := h.parse()
		host.Origin = origin
		return []Host{host}, err
	}
	if hostGroups[group] == nil {
		return nil, fmt.Errorf("there is no group of hosts %.40q; %s", h, suggest(group, slices.Sorted(maps.Keys(hostGroups))))
	}
	var hosts []Host
	for _, name := range hostGroups[group] {
		hosts = append(hosts, Host{Name: name, Origin: origin})
	}
	return hosts, nil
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
	bare := s
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		bare = s[1 : len(s)-1]
	}
	if address, err := netip.ParseAddr(bare); err == nil && address.Zone() == "" {
		return Host{Name: address.Unmap().String(), Port: uint16(number)}, nil
	}
	s = strings.TrimSuffix(s, ".")
	labels := strings.Split(strings.TrimPrefix(s, "*."), ".")
	bad := func(label string) bool { return !madeOf(label, letters+digits+"-_") || len(label) > 63 }
	if strings.HasPrefix(s, "-") || slices.ContainsFunc(labels, bad) || madeOf(labels[len(labels)-1], digits) || len(s) > 253 {
		return Host{}, fmt.Errorf("%q is not a host; write example.com, *.example.com or an IP address, in ASCII, with an optional :PORT", h)
	}
	return Host{Name: s, Port: uint16(number)}, nil
}

// openToAnyone says whether the entry is a wildcard, such as *.com or
// *.github.io, under which a stranger can get a name.
func (h Host) openToAnyone() bool {
	parent, wild := strings.CutPrefix(h.Name, "*.")
	if !wild {
		return false
	}
	// A top-level name that nobody hands out, such as "internal", is a suffix too.
	suffix, registered := publicsuffix.PublicSuffix("any." + parent)
	return len(suffix) >= len(parent) && (registered || strings.Contains(suffix, "."))
}
