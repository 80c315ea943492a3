package toolsettings

import (
	"bytes"
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/ini"
)

// certificateDir has the copies of files of authorities, each below its path on the host.
const certificateDir = policy.UnitHome + "/.host-certificates"

// placeEndings end the names of settings that say where a tool keeps its own files. It has others in a unit.
var placeEndings = strings.Fields(`dir dirs folder home root path prefix cache store config install bin tmp target environment`)

// addressWords are in the names of settings that say where to download from.
var addressWords = strings.Fields(`registry mirror index url repo source scope site host`)

// judge decides on the settings of one file, or on variables.
type judge struct {
	*planner
	rules   rules
	expands bool
	// from names the file or the variable, for the user.
	from string
	// expected are the keys that were left out with no need for a notice.
	expected []string
}

// value returns a setting as the unit is to have it.
func (j *judge) value(key []string, value string) (_ string, keep bool) {
	rule, last := j.rules.on(key), key[len(key)-1]
	if rule == known && slices.ContainsFunc(key[:len(key)-1], credential.NamesLogin) {
		rule = unknown
	}
	if j.expands {
		value = j.expand(value)
	}
	switch {
	case rule == outside || holdsLogin(key):
		return "", j.expect(key)
	case rule == unusable:
		return "", j.miss(key, "is left out, since it needs a key that stays on the host")
	case isSwitch(value) || value == "":
		return value, true
	case isAddress(value) && (rule != unknown || slices.ContainsFunc(addressWords, func(word string) bool { return strings.Contains(flat(key), word) })):
	case credential.NamesLogin(last) && rule != public:
		return "", j.expect(key)
	case rule == unknown:
		return "", j.miss(key, "is left out, since nothing shows that it is no credential")
	}
	clean, whole := credential.WithoutLogins(value)
	if !whole {
		j.miss(key, "has an address that may hold a token, so the unit gets only "+text.Cut(onlyIfBare(clean), 80))
	} else if clean != value {
		j.expect(append(slices.Clip(key), "login"))
	}
	if !isAddress(clean) && j.mayLeak(clean, rule) {
		return "", j.miss(key, "is left out, since it may hold a credential or name the host's proxy")
	}
	j.checkLocal(key, clean)
	return j.withPaths(key, clean, rule)
}

// checkLocal tells of a registry on the host's loopback. The unit has its own, so no refusal would name it.
func (j *judge) checkLocal(key []string, value string) {
	address, err := url.Parse(value)
	if err != nil || !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, address.Hostname()) {
		return
	}
	network := j.site.Policy.Network
	isServed := slices.ContainsFunc(j.given.APIs, func(api egress.API) bool {
		return slices.ContainsFunc(api.Sites, func(s egress.Site) bool { return s.Name == address.Hostname() })
	})
	isListed := slices.ContainsFunc(network.Allow, func(h policy.Host) bool { return strconv.Itoa(int(h.Port)) == address.Port() })
	if !isServed && !isListed && network.Mode != policy.HostNetwork {
		j.miss(key, "names a server on the host; the unit reaches it with "+text.Command([]string{"--allow-host", address.Host}))
	}
}

// onlyIfBare keeps the rest of a longer value out of a message.
func onlyIfBare(value string) string {
	if isAddress(value) {
		return value
	}
	return "its host"
}

// expand leaves a mark for a variable that is not set, or that holds a credential.
func (j *judge) expand(value string) string {
	expanded, missing := ini.Expand(value, func(name string) string {
		if found := j.site.Getenv(name); !credential.NamesLogin(name) {
			return found
		}
		return "${}"
	})
	if missing != "" && !isAddress(expanded) {
		return "${}"
	}
	return expanded
}

func (j *judge) mayLeak(value string, rule ruling) bool {
	if rule == public {
		return credential.HasPrivateKey([]byte(value))
	}
	return slices.ContainsFunc(strings.Fields(value), isTellingWord) || credential.InFile([]byte(value)) || credential.InScript("", value)
}

// isTellingWord finds an option that takes a login or a proxy, the mark that expand leaves, and what looks like a token.
func isTellingWord(word string) bool {
	name, _, _ := strings.Cut(word, "=")
	isOption := strings.HasPrefix(name, "-") && (credential.NamesLogin(name) || strings.HasSuffix(name, "proxyHost"))
	return isOption || strings.Contains(word, "${}") || credential.Of("", word) != "" && !filepath.IsAbs(word)
}

// holdsLogin judges a key itself, which may be an address.
func holdsLogin(key []string) bool {
	return slices.ContainsFunc(key, func(part string) bool {
		clean, _ := credential.WithoutLogins(part)
		return clean != part || credential.Of("", part) != ""
	})
}

func isSwitch(value string) bool {
	return slices.Contains([]string{"true", "false", "yes", "no", "on", "off", "0", "1"}, strings.ToLower(value))
}

// isAddress says that a value is URLs and no more, but for the words of a list of Go's proxies.
func isAddress(value string) bool {
	fields := strings.FieldsFunc(value, func(r rune) bool { return r <= ' ' || r == ',' || r == '|' })
	return strings.Contains(value, "://") && !slices.ContainsFunc(fields, func(field string) bool {
		scheme, _, _ := strings.Cut(field[strings.IndexByte(field[:max(strings.IndexByte(field, ':'), 0)], '+')+1:], "://")
		return !slices.Contains([]string{"http", "https", "direct", "off"}, scheme)
	})
}

// withPaths deals with a value that names files of the host. One that the unit lacks stays in
// the value, so that the tool fails rather than goes on without it, and so that a mount is enough.
func (j *judge) withPaths(key []string, value string, rule ruling) (_ string, keep bool) {
	if strings.HasPrefix(value, "~/") {
		value = j.site.Place("", value)
	}
	for field := range strings.FieldsSeq(value) {
		path := filepath.Clean(strings.TrimPrefix(field, "file://"))
		if !filepath.IsAbs(path) || j.site.InWorkspace(path) {
			continue
		}
		if field == value && !j.shows(path) && j.copyCertificates(path) {
			return filepath.Join(certificateDir, path), true
		}
		if rule != public && !safefs.Within(systemCertificates, path) && slices.ContainsFunc(placeEndings, func(ending string) bool { return strings.HasSuffix(flat(key), ending) }) {
			return "", j.expect(key)
		}
		if _, err := os.Stat(path); err == nil && !j.shows(path) {
			j.miss(key, fmt.Sprintf("names %s, which the unit lacks; %s would show it", j.site.Short(path), text.Command([]string{"--mount", path})))
		}
	}
	return value, true
}

// copyCertificates gives the unit the authorities in a file, and says whether it has any.
func (p *planner) copyCertificates(path string) bool {
	const begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
	content, _ := p.read(path, maxCertificates) // Most paths are no such file.
	var certificates []byte
	for _, block := range bytes.Split(content, []byte(begin))[1:] {
		// No other block fits into one, since base64 has no dashes.
		if body, _, _ := bytes.Cut(block, []byte("-")); bytes.HasPrefix(block[len(body):], []byte(end)) {
			certificates = fmt.Appendf(certificates, "%s%s%s\n", begin, body, end)
		}
	}
	if certificates != nil {
		p.Files[filepath.Join(certificateDir, path)] = certificates
	}
	return certificates != nil
}

// expect notes a setting that stays outside with no notice. Like miss it returns false, for "keep".
func (j *judge) expect(key []string) bool {
	if name := nameOf(key); !slices.Contains(j.expected, name) {
		j.expected = append(j.expected, name)
	}
	return false
}

// miss notes a setting that is not in the unit as it is on the host.
func (j *judge) miss(key []string, how string) bool {
	if j.isVariable() {
		j.Differ(j.from, "%s %s", j.from, how)
	} else {
		j.Differ(j.from, "in %s, %s %s", j.from, nameOf(key), how)
	}
	return false
}

func (j *judge) isVariable() bool { return !strings.Contains(j.from, "/") }

func (j *judge) finish() {
	const why = "logins, proxies and the tool's own places stay on the host"
	switch {
	case len(j.expected) == 0:
	case j.isVariable():
		j.Differ("", "%s is left out, or its login is: %s", j.from, why)
	default:
		j.Differ("", "%s is there without %s: %s", j.from, strings.Join(j.expected, ", "), why)
	}
}

// nameOf spells a key for the user, without any token that is in it.
func nameOf(key []string) string {
	last := key[len(key)-1]
	if strings.HasPrefix(last, "//") {
		return last[strings.LastIndexByte(last, ':')+1:]
	}
	if holdsLogin(key) {
		return "a key with a login in it"
	}
	return cmp.Or(text.Cut(strings.Join(key, "."), 80), "a key")
}
