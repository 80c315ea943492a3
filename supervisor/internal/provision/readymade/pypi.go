package readymade

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/certificates"
)

const publicPyPI = "https://pypi.org/simple"

// pipKeys are the settings that name indexes.
const pipKeys = "index-url extra-index-url find-links"

// pypiSetup is what the user's settings come to. pip and uv each keep their own, as on the host.
type pypiSetup struct {
	pip map[string][]*registry
	uv  uvSettings
	// all begins with one registry for each of uv's indexes.
	all []*registry
}

func isPublicPyPI(r *registry) bool { return r.site() == public(publicPyPI).site() }

func (p *planner) planPyPI() error {
	setup, err := p.findPyPI()
	if err != nil {
		return err
	}
	if err := p.useSource(setup.all, isPublicPyPI); err != nil {
		return err
	}
	// Mirrors link to PyPI's files too.
	p.addDownloads("files.pythonhosted.org")
	p.addDownloadsFor(setup.all)
	p.addRegistries(setup.all, pypiCalls, func(key *keys.Key) egress.Key { return key })
	return p.writePyPI(setup)
}

func (p *planner) findPyPI() (setup pypiSetup, err error) {
	if setup.uv, err = p.readUV(); err != nil {
		return setup, err
	}
	// A directory of the host's is no registry.
	isLocal := func(address string) bool {
		return !strings.Contains(address, "://") || strings.HasPrefix(address, "file:")
	}
	setup.uv.Indexes = slices.DeleteFunc(setup.uv.Indexes, func(index uvIndex) bool { return isLocal(index.URL) })
	for _, index := range setup.uv.Indexes {
		r, err := p.parseRegistry("index of uv", index.URL)
		if err != nil {
			return setup, err
		}
		prefix := "UV_INDEX_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(index.Name))
		if password := p.site.Getenv(prefix + "_PASSWORD"); index.Name != "" && password != "" {
			r.login = p.basicLogin(p.site.Getenv(prefix+"_USERNAME"), password)
		}
		setup.all = append(setup.all, r)
	}
	settings, err := p.readPip()
	if err != nil {
		return setup, err
	}
	setup.pip = map[string][]*registry{}
	for key := range strings.FieldsSeq(pipKeys) {
		addresses := strings.Fields(settings[key])
		if key == "index-url" && len(addresses) > 1 {
			return setup, fmt.Errorf("the setting %s has several words; pip takes no comment after a value", key)
		}
		for _, address := range addresses {
			if isLocal(address) {
				p.Notes = append(p.Notes, fmt.Sprintf("pip's setting %s has an entry that is no https:// or http:// URL; the unit goes without it", key))
				continue
			}
			r, err := p.parseRegistry(key, address)
			if err != nil {
				return setup, err
			}
			setup.pip[key], setup.all = append(setup.pip[key], r), append(setup.all, r)
		}
	}
	if p.usesPyPI(setup) {
		setup.all = append(setup.all, public(publicPyPI))
	}
	return setup, p.addNetrc(setup.all)
}

// usesPyPI says whether the user's tools would go to the public index.
func (p *planner) usesPyPI(setup pypiSetup) bool {
	uvHasDefault := slices.ContainsFunc(setup.uv.Indexes, func(index uvIndex) bool { return index.Default })
	// GitLab sends a client there for what it lacks.
	forwards := slices.ContainsFunc(setup.all, func(r *registry) bool { return strings.HasSuffix(r.base(), "/packages/pypi/simple") })
	return forwards || !uvHasDefault && (setup.pip["index-url"] == nil || p.program("uv") != "")
}

// addNetrc gives logins to the registries that lack one. The public index has nothing to read that needs one.
func (p *planner) addNetrc(registries []*registry) error {
	lacking := slices.DeleteFunc(slices.Clone(registries), func(r *registry) bool { return r.key != nil || isPublicPyPI(r) })
	if len(lacking) == 0 {
		return nil
	}
	content, err := p.read(cmp.Or(p.site.Getenv("NETRC"), p.inHome(".netrc")))
	for _, r := range lacking {
		if user, password := netrcLogin(content, r.address.Hostname()); user != "" || password != "" {
			r.login = p.basicLogin(user, password)
		}
		if r.key == nil && r.user != "" && !p.credential.From.IsSet() {
			p.Notes = append(p.Notes, text.Line("your settings have no password for "+r.address.Host+`; if a keyring has it, give the credential a "from"`))
		}
	}
	return err
}

// pypiCalls allows an index's pages, and files of packages beside it. The host may serve much else with the same key.
func pypiCalls(r *registry) []policy.Call {
	const files = "/**/*.whl /**/*.tar.gz /**/*.tar.bz2 /**/*.tgz /**/*.zip /**/*.egg /**/*.metadata"
	base := r.base()
	beside := strings.TrimSuffix(strings.TrimSuffix(base, "/simple"), "/+simple")
	calls := slices.Concat(below("GET", []string{base}, "/ /* /*/"), below("GET", []string{beside}, files+" /pypi/*/json /pypi/*/*/json"))
	if base != "" {
		calls = append(calls, policy.Call{Method: "GET", Path: base})
	}
	var elsewhere []string
	switch root, _, isGitLab := strings.Cut(base, "/api/v4/"); {
	case r.key == nil && !isGitLab:
		return append(calls, below("GET", []string{""}, "/**/*.whl /**/*.whl.metadata")...)
	case isGitLab:
		elsewhere = []string{root + "/api/v4/projects/*/packages/pypi/files", root + "/api/v4/groups/*/-/packages/pypi/files"}
	case strings.Contains(base, "/_packaging/"):
		elsewhere = []string{"/**/_packaging/*/pypi/download"}
	case strings.HasSuffix(base, "/+simple"):
		elsewhere = []string{"/*/*/+f"}
	}
	return append(calls, below("GET", elsewhere, files)...)
}

// writePyPI keeps the dummies out of the addresses where it can, since tools copy those into lock files.
func (p *planner) writePyPI(setup pypiSetup) error {
	var netrc, plain []string
	inNetrc := map[string]*keys.Key{}
	addresses := map[*registry]string{}
	for _, r := range setup.all {
		address, host := *r.address, r.address.Hostname()
		if r.site().Plain {
			plain = append(plain, address.Host)
		}
		if r.key != nil {
			user, password := r.basic()
			user = cmp.Or(user, "__token__")
			// netrc has one login for a host, and no two programs agree on its quoting.
			fits := password != "" && !strings.ContainsAny(user, " \t\r\n\"'\\#") && !differs(setup.all, r)
			if !fits {
				address.User = url.UserPassword(user, password)
			} else if inNetrc[host] == nil {
				netrc, inNetrc[host] = append(netrc, "machine "+host+" login "+user+" password "+password), r.key
			}
		}
		addresses[r] = address.String()
	}
	pip := []string{"[global]", "cert = " + certificates.Bundle}
	for key := range strings.FieldsSeq(pipKeys) {
		var values []string
		for _, r := range setup.pip[key] {
			values = append(values, addresses[r])
		}
		if len(values) > 0 {
			pip = append(pip, key+" = "+strings.Join(values, " "))
		}
	}
	if len(plain) > 0 {
		pip = append(pip, "trusted-host = "+strings.Join(plain, " "))
	}
	p.write(".config/pip/pip.conf", pip...)
	if len(netrc) > 0 {
		p.write(".netrc", netrc...)
	}
	return p.writeUV(setup, addresses)
}

// differs says whether another registry on the same host has another login.
func differs(registries []*registry, r *registry) bool {
	return slices.ContainsFunc(registries, func(other *registry) bool {
		return other.address.Hostname() == r.address.Hostname() && other.key != nil && (other.login != r.login || other.site() != r.site())
	})
}

func (p *planner) writeUV(setup pypiSetup, addresses map[*registry]string) error {
	// A running unit cannot be given SSL_CERT_FILE, without which uv trusts only the authorities that it was built with.
	isLate := !slices.ContainsFunc(p.site.Policy.Credentials, func(c policy.Credential) bool { return c.Name == p.credential.Name })
	written := struct {
		NativeTLS bool `toml:"native-tls,omitempty"`
		uvSettings
	}{isLate, uvSettings{Strategy: setup.uv.Strategy}}
	for i, index := range setup.uv.Indexes {
		index.URL = addresses[setup.all[i]]
		// uv takes the first of a name and the first default, and refuses a file with two.
		if !slices.ContainsFunc(written.Indexes, func(earlier uvIndex) bool {
			return index.Name != "" && earlier.Name == index.Name || index.Default && earlier.Default
		}) {
			written.Indexes = append(written.Indexes, index)
		}
	}
	content, err := toml.Marshal(written)
	p.write(".config/uv/uv.toml", string(content))
	return err
}
