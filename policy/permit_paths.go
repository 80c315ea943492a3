package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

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
