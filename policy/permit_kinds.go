package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/pattern/glob"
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
