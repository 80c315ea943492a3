package policy

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"path"
	"reflect"
	"strings"

	"agent-supervisor/internal/safefs"
)

// portRange reads PORT, or FIRST-LAST.
func portRange(entry string) (first, last port, err error) {
	from, to, isRange := strings.Cut(entry, "-")
	if !isRange {
		to = from
	}
	if first.UnmarshalText([]byte(from)) != nil || last.UnmarshalText([]byte(to)) != nil || first > last {
		err = errors.New("give a port of the host, or a range such as 3000-3999")
	}
	return first, last, err
}

func checkPorts(entry string) error {
	_, _, err := portRange(entry)
	return err
}

func coversPort(entry, value string) bool {
	first, last, _ := portRange(entry) // It was checked as it was read.
	host, _ := portPair(value).ports()
	return first <= port(host) && port(host) <= last
}

// readHosts spells out a group, with its downloads.
func readHosts(item *node, key specKey) (entries []string, err error) {
	if _, err := readValue(item, key); err != nil {
		return nil, err
	}
	hosts, _ := ParseHosts(item.at, item.text)
	for _, host := range hosts {
		entries = append(entries, host.String())
	}
	for _, d := range DownloadsOf(item.at, item.text) {
		entries = append(entries, d.String())
	}
	return entries, nil
}

// coversHost takes a host, or a download. A host on any port is written HOST:*.
func coversHost(entry, value string) bool {
	if entry == value {
		return true
	}
	if host, _, isDownload := strings.Cut(value, "/"); isDownload {
		value = host + ":443"
	}
	value, anyPort := strings.CutSuffix(value, ":*")
	permitted, entryErr := hostPort(entry).parse()
	host, valueErr := hostPort(value).parse()
	suffix, wild := strings.CutPrefix(permitted.Name, "*")
	return entryErr == nil && valueErr == nil && (host.Name == permitted.Name || wild && strings.HasSuffix(host.Name, suffix)) &&
		(anyPort && host.Port == 0 || host.Port == permitted.Port || permitted.Port == 0 && (host.Port == 80 || host.Port == 443))
}

func isURL(text string) bool { return strings.Contains(text, "://") }

func readRoute(item *node, key specKey) ([]string, error) {
	if isURL(item.text) {
		return readAs[webURL](item, key)
	}
	return readValue(item, key)
}

// readURL also takes a host, for any URL there.
func readURL(item *node, key specKey) ([]string, error) {
	if isURL(item.text) {
		return readValue(item, key)
	}
	key.holds = reflect.TypeFor[hostPort]()
	return readHosts(item, key)
}

func hostOfURL(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return anything
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

func coversURL(entry, value string) bool {
	if !isURL(entry) {
		return coversHost(entry, hostOfURL(value))
	}
	permitted, _ := url.Parse(entry) // It was checked as it was read.
	u, err := url.Parse(value)
	return err == nil && u.Scheme == permitted.Scheme && coversHost(hostOfURL(entry), hostOfURL(value)) &&
		safefs.Within(path.Clean("/"+strings.TrimRight(permitted.Path, "*")), path.Clean("/"+u.Path))
}
