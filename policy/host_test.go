package policy

import (
	"slices"
	"testing"
)

func TestHosts(t *testing.T) {
	for text, want := range map[hostPort]Host{
		"Example.COM.": {Name: "example.com"}, "*.example.com:8080": {Name: "*.example.com", Port: 8080},
		"::1": {Name: "::1"}, "[::1]": {Name: "::1"}, "[0::1]:80": {Name: "::1", Port: 80}, "::ffff:10.0.0.1": {Name: "10.0.0.1"},
	} {
		got, err := text.parse()
		must(t, err)
		same(t, got, want)
	}
}

func TestBadHostsAreRefused(t *testing.T) {
	for text, words := range map[string]string{
		"[::1": "not a host", "::1]": "not a host", "[10.0.0.1": "not a host", "[::1:80": "not a host", "::1]:80": "not a host",
		"*": "not a host", "*.": "not a host", "a.*.example": "not a host", "": "not a host", "a.example:": "a port is",
		"@nmp": `did you mean "@npm"`, "@": "choose from @crates, @github", "@npm:443": "no group", "me@a.example": "no scheme, user",
	} {
		refused(t, new(hostPort).UnmarshalText([]byte(text)), words)
	}
}

func allowed(p *Policy) (names []string) {
	for _, host := range p.Network.Allow {
		names = append(names, host.Name)
	}
	return names
}

func TestAGroupStandsForItsHosts(t *testing.T) {
	d := newDesk(t)
	p := d.load(Request{Command: []string{"true"}, AllowHosts: []string{"@PyPI"}})
	same(t, allowed(p), []string{"pypi.org", "files.pythonhosted.org"})
	same(t, p.Network.Mode, ProxyNetwork)
	same(t, p.Network.Allow[1].Origin.Source, allowFlag)

	p = d.load(d.workloads("a:", "  command: [c]", `  network: {allow: ["@go", "@npm", "@pypi"], disallow: ["@npm", pypi.org]}`))
	same(t, allowed(p), []string{"proxy.golang.org", "sum.golang.org", "files.pythonhosted.org"})

	for setting, words := range map[string]string{
		`{allow: ["@go"], disallow: ["@npm"]}`: "not an entry of the allow list",
		`{allow: [@go]}`:                       "in quotes",
	} {
		_, err := Load(d.workloads("a:", "  command: [c]", "  network: "+setting), d.Caller)
		refused(t, err, words)
	}
	for _, group := range hostGroups {
		for _, name := range group.hosts {
			host, err := hostPort(name).parse()
			must(t, err)
			same(t, host, Host{Name: name})
		}
	}
}

func TestAGroupsDownloadsComeAndGoWithIt(t *testing.T) {
	const modules = "storage.googleapis.com"
	for setting, want := range map[string][]string{
		`{allow: ["@go"]}`:                                 {modules},
		`{allow: ["@go"], mode: none}`:                     nil,
		`{allow: ["@go"], disallow: [` + modules + `]}`:    nil,
		`{allow: ["@go", "@maven"], disallow: ["@maven"]}`: {modules},
		`{allow: ["@maven"], disallow: [github.com]}`:      {"release-assets.githubusercontent.com"},
	} {
		d := newDesk(t)
		p := d.load(d.workloads("a:", "  command: [c]", "  network: "+setting))
		var got []string
		for _, download := range p.Network.Downloads {
			got = append(got, download.Host)
			same(t, slices.Contains(allowed(p), download.Host), false)
		}
		same(t, got, want)
	}
}

func TestAWildcardThatAnyoneCanGetUnderIsWarnedOf(t *testing.T) {
	d := newDesk(t)
	for entry, warnings := range map[string]int{
		"*.com": 1, "*.co.uk:443": 1, "*.github.io": 1, "*.compute.amazonaws.com": 1,
		"*.example.com": 0, "*.me.github.io": 0, "*.internal": 0, "*.corp.internal": 0, "github.io": 0,
	} {
		if p := d.load(Request{Command: []string{"true"}, AllowHosts: []string{entry}}); len(p.Warnings) != warnings {
			t.Errorf("%s: got the warnings %q", entry, p.Warnings)
		}
	}
}
