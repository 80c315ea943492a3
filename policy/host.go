package policy

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// hostPort is an entry of the allow list, as it was written: a host or a group.
type hostPort string

// hostGroup is where one service's usual tools download from.
type hostGroup struct {
	hosts []string
	// downloads are on hosts that the tools are sent on to, and that would take anyone's uploads.
	downloads []Download
}

var hostGroups = map[string]hostGroup{
	"@npm":      {hosts: []string{"registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"}},
	"@pypi":     {hosts: []string{"pypi.org", "files.pythonhosted.org"}},
	"@crates":   {hosts: []string{"crates.io", "index.crates.io", "static.crates.io"}},
	"@rubygems": {hosts: []string{"rubygems.org", "index.rubygems.org", "api.rubygems.org"}},
	"@nuget":    {hosts: []string{"api.nuget.org", "globalcdn.nuget.org", "www.nuget.org"}},
	"@go": {
		hosts:     []string{"proxy.golang.org", "sum.golang.org"},
		downloads: []Download{{Host: "storage.googleapis.com", Path: "/proxy-golang-org-prod/**"}}, // large modules
	},
	"@maven": {
		hosts: []string{
			"repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org", "downloads.gradle.org",
		},
		// Gradle itself, for its wrapper.
		downloads: []Download{
			{Host: "github.com", Path: "/gradle/gradle-distributions/releases/download/**"},
			{Host: "release-assets.githubusercontent.com", Path: "/github-production-release-asset/**"},
		},
	},
	"@github": {
		hosts: []string{
			"github.com", "api.github.com", "codeload.github.com", "lfs.github.com",
			"raw.githubusercontent.com", "media.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com",
		},
		// Git LFS.
		downloads: []Download{{Host: "github-cloud.githubusercontent.com", Path: "/**"}, {Host: "github-cloud.s3.amazonaws.com", Path: "/**"}},
	},
}

// String gives the entry as an allow list has it.
func (h Host) String() string {
	if h.Port == 0 {
		return strings.TrimSuffix(net.JoinHostPort(h.Name, ""), ":")
	}
	return net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port)))
}

// String is the download as a URL without its scheme.
func (d Download) String() string { return d.Host + d.Path }

// DownloadsOf returns the downloads of the groups among some entries of an allow list.
func DownloadsOf(origin Origin, entries ...string) (downloads []Download) {
	for _, entry := range entries {
		for _, d := range hostGroups[strings.ToLower(entry)].downloads {
			d.Origin = origin
			downloads = append(downloads, d)
		}
	}
	return downloads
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
	if hostGroups[group].hosts == nil {
		return nil, fmt.Errorf("there is no group of hosts %.40q; %s", h, suggest(group, slices.Sorted(maps.Keys(hostGroups))))
	}
	var hosts []Host
	for _, name := range hostGroups[group].hosts {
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
