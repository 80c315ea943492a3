package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/distribution/reference"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// entryKind says how the entries of a bound are written, and which values each covers.
type entryKind struct {
	// read returns the entries that an item stands for.
	read   func(item *node, key specKey) ([]string, error)
	covers func(entry, value string) bool
}

func kindOfKey(key specKey) entryKind {
	switch key.name {
	case "extends":
		return entryKind{readWith(checkPreset), starred}
	case "image", "services.image":
		return entryKind{readWith(checkImage), coversImage}
	case "mounts":
		return entryKind{readMount, coversMount}
	case "mounts.target":
		return entryKind{readWith(checkPath), func(entry, value string) bool { return glob.Covers(expandHome(entry, UnitHome), value) }}
	case "secrets":
		return entryKind{readSecret, func(entry, value string) bool { return coversPath(entry, value) || starred(entry, value) }}
	case "unprotect":
		return entryKind{readValue, func(entry, value string) bool { return liftsDefault(entry, value) || coversPattern(entry, value) }}
	case "network.routes":
		return entryKind{readRoute, starred}
	case "identity.parties":
		return entryKind{readAs[shortName], starred}
	}
	if slices.Contains(pathKeys, key.name) {
		return entryKind{readWith(checkPath), coversPath}
	}
	switch reflect.Zero(key.holds).Interface().(type) {
	case hostPort:
		return entryKind{readHosts, coversHost}
	case webURL:
		return entryKind{readURL, coversURL}
	case pattern:
		return entryKind{readValue, coversPattern}
	case branchPattern:
		return entryKind{readValue, matchesPattern}
	case callText:
		return entryKind{readValue, coversCall}
	case portPair:
		return entryKind{readWith(checkPorts), coversPort}
	case byteSize, duration:
		return entryKind{readValue, func(entry, value string) bool { return amount(value) <= amount(entry) }}
	case argv:
		return entryKind{readCommand, starred}
	case Remote:
		return entryKind{readValue, func(entry, value string) bool { return Remote(entry).Covers(Remote(value)) }}
	case Guard:
		return entryKind{readValue, func(entry, value string) bool { return entry == value || Guard(entry) == MountsGuard }}
	case NetworkMode:
		return entryKind{readValue, func(entry, value string) bool { return entry == value || NetworkMode(entry) == HostNetwork }}
	case header:
		return entryKind{readValue, strings.EqualFold}
	}
	return entryKind{readValue, starred}
}

// starred lets each * of an entry stand for any text.
func starred(entry, value string) bool {
	parts := strings.Split(entry, "*")
	rest, ok := strings.CutPrefix(value, parts[0])
	if len(parts) == 1 || !ok {
		return entry == value
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, parts[len(parts)-1])
}

// readValue checks an item as a workload's value would be checked. In a name, a * may stand for letters.
func readValue(item *node, key specKey) ([]string, error) {
	value, checked := reflect.New(key.holds), *item
	switch value.Elem().Interface().(type) {
	case envName, shortName, serviceName:
		checked.text = strings.ReplaceAll(item.text, "*", "x")
	}
	if err := decodeInto(&checked, value.Interface(), entryOf+key.name); err != nil {
		return nil, err
	}
	switch v := value.Elem().Interface().(type) {
	case byteSize:
		return []string{spellSize(int64(v))}, nil
	case envName, shortName, serviceName, duration:
		return []string{item.text}, nil
	default:
		return []string{fmt.Sprint(v)}, nil
	}
}

func readAs[T any](item *node, key specKey) ([]string, error) {
	key.holds = reflect.TypeFor[T]()
	return readValue(item, key)
}

func readWith(check func(string) error) func(*node, specKey) ([]string, error) {
	return func(item *node, key specKey) ([]string, error) {
		entries, err := readAs[string](item, key)
		if err != nil {
			return nil, err
		}
		if err := check(item.text); err != nil {
			return nil, item.at.errorf("%s: %w", key.name, err)
		}
		return entries, nil
	}
}

func spellSize(size int64) string { return fmt.Sprint(float64(size)/(1<<20), "MiB") }

// amount reads a size or a time that has been checked.
func amount(spelled string) int64 {
	var size byteSize
	var time duration
	if strings.HasSuffix(spelled, "MiB") {
		_ = size.UnmarshalText([]byte(spelled))
	} else {
		_ = time.UnmarshalText([]byte(spelled))
	}
	return int64(size) + int64(time)
}

func checkPreset(name string) error {
	if !slices.ContainsFunc(agents.Presets(), func(preset string) bool { return starred(name, preset) }) {
		return fmt.Errorf("there is no preset %q; %s", name, suggest(name, agents.Presets()))
	}
	return nil
}

func checkPath(entry string) error {
	if !isHostPath(entry) || !doublestar.ValidatePattern(entry) || !glob.Splits(entry) {
		return fmt.Errorf("%q is not a path or a pattern that starts with / or ~/", entry)
	}
	return glob.CheckSize(entry)
}

func expandHome(entry, home string) string {
	if rest, ok := fromHome(entry); ok {
		return path.Join(glob.Literal(home), rest)
	}
	return path.Clean(entry)
}

// coversPath compares where both really lead. In the entry it follows only root's links, since a user could point theirs anywhere.
func coversPath(entry, value string) bool {
	if !isHostPath(entry) || !path.IsAbs(value) {
		return false
	}
	if _, inHome := fromHome(entry); inHome {
		home := accountHome()
		if home == "" {
			return false
		}
		entry = expandHome(entry, home)
	}
	entry = path.Clean(entry)
	base := glob.Base(entry)
	if way := safefs.Trace(base); !slices.ContainsFunc(way.Links, func(link safefs.Hop) bool { return link.Info.UID != 0 }) {
		rest, _ := safefs.Rel(glob.Literal(base), entry)
		entry = path.Join(glob.Literal(way.Path), rest)
	}
	return entry == "/" || glob.Covers(entry, safefs.Trace(value).Path)
}

// readMount takes PATH, PATH:rw, or a workload's {source, writable}.
func readMount(item *node, key specKey) ([]string, error) {
	source, writable := strings.CutSuffix(strings.TrimSuffix(item.text, ":ro"), writableMark)
	if item.kind != scalar {
		var m mountSpec
		if err := decodeInto(item, &m, entryOf+key.name); err != nil {
			return nil, err
		} else if m.Target.isSet() {
			return nil, m.Target.at.errorf("list the targets that are permitted under mounts.target")
		}
		source, writable = m.Source.value, m.Writable.value
	}
	if err := checkPath(source); err != nil {
		return nil, item.at.errorf("%s: %w", key.name, err)
	}
	return []string{spellMount(source, writable)}, nil
}

const writableMark = ":rw"

// spellMount marks both kinds, since a path may itself end as a mark does.
func spellMount(source string, writable bool) string {
	if writable {
		return source + writableMark
	}
	return source + ":ro"
}

func coversMount(entry, value string) bool {
	path := func(mount string) string { return mount[:max(0, len(mount)-len(writableMark))] }
	return (strings.HasSuffix(entry, writableMark) || strings.HasSuffix(value, ":ro")) && coversPath(path(entry), path(value))
}

// readSecret takes a variable's name, a path, or a workload's {env} or {file}.
func readSecret(item *node, key specKey) ([]string, error) {
	if i := max(item.index("file"), item.index("env")); len(item.pairs) == 1 && i == 0 {
		item = item.pairs[0].value
	}
	if isHostPath(item.text) {
		return readWith(checkPath)(item, key)
	}
	return readAs[envName](item, key)
}

// matchesPattern says whether an entry matches all that a pattern does. It takes the pattern's wildcards for letters, and its ** for two names.
func matchesPattern(entry, value string) bool {
	return entry == value || doublestar.MatchUnvalidated(entry, strings.ReplaceAll(value, "**", "*/*/*/*"))
}

func coversPattern(entry, value string) bool {
	return entry == "." || matchesPattern(entry, value) || matchesPattern(entry+"/**", value)
}

func coversCall(entry, value string) bool {
	permitted, _ := callText(entry).parse() // It was checked as it was read.
	method, path, _ := strings.Cut(value, " ")
	return (permitted.Method == "*" || permitted.Method == method) && matchesPattern(permitted.Path, path)
}

func readCommand(item *node, key specKey) ([]string, error) {
	if item.kind == scalar {
		return readAs[string](item, key)
	}
	var words argv
	err := decodeInto(item, &words, entryOf+key.name)
	return []string{text.Command(words.strings())}, err
}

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

// splitImage reads an entry as Docker reads a name, though it may have a * in it.
func splitImage(entry string) (registry, name, version string) {
	registry, name, _ = strings.Cut(entry, "/")
	if name == "" || !strings.ContainsAny(registry, ".:") && registry != "localhost" && registry != "*" {
		registry, name = "docker.io", entry
	}
	if i := strings.IndexAny(name, ":@"); i >= 0 {
		name, version = name[:i], name[i:]
	}
	if i := strings.Index(version, "@"); i >= 0 {
		version = version[i:]
	}
	if registry == "docker.io" && !strings.Contains(name, "/") && strings.Trim(name, "*") != "" {
		name = "library/" + name
	}
	return registry, name, version
}

func checkImage(entry string) error {
	if _, err := reference.ParseDockerRef(strings.ReplaceAll(entry, "*", "x")); err != nil {
		return fmt.Errorf("%q is not an image's name; write [REGISTRY/]NAME[:TAG], where a * stands for any text", entry)
	}
	return nil
}

// coversImage takes an entry with no tag for all tags and digests.
func coversImage(entry, value string) bool {
	image, err := reference.ParseDockerRef(value)
	if err != nil || entry == "*" {
		return entry == "*"
	}
	registry, name, version := splitImage(entry)
	return starred(registry, reference.Domain(image)) && starred(name, reference.Path(image)) &&
		(version == "" || version == ":*" || starred(version, strings.TrimPrefix(image.String(), image.Name())))
}
