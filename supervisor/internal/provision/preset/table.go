package preset

import (
	"bytes"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
)

type table = agents.Table

// merge lays over on t as agents lay one settings file on another: tables are merged, and lists are joined.
func merge(t, over table) {
	for name, value := range over {
		switch value := value.(type) {
		case table:
			inner, ok := t[name].(table)
			if !ok {
				inner = table{}
			}
			merge(inner, value)
			t[name] = inner
		case []any:
			list, _ := t[name].([]any)
			if isCommandLine(name) {
				list = nil
			}
			t[name] = append(append([]any{}, list...), without(value, list)...)
		default:
			t[name] = value
		}
	}
}

func isCommandLine(key string) bool { return key == "args" || key == "command" || key == "notify" }

func without(list, others []any) []any {
	return slices.DeleteFunc(slices.Clone(list), func(item any) bool {
		return slices.ContainsFunc(others, func(other any) bool { return same(item, other) })
	})
}

// same compares values that may have been read from different formats.
func same(a, b any) bool {
	first, errFirst := json.Marshal(a)
	second, errSecond := json.Marshal(b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

// find lists the paths of the values that any of the keys match.
func find(t table, keys []string) [][]string {
	var paths [][]string
	for _, key := range keys {
		first, rest, deeper := strings.Cut(key, ".")
		for _, name := range slices.Sorted(maps.Keys(t)) {
			if matched, _ := path.Match(first, name); !matched && first != "*" {
				continue
			}
			if !deeper {
				paths = append(paths, []string{name})
			} else if inner, ok := t[name].(table); ok {
				for _, below := range find(inner, []string{rest}) {
					paths = append(paths, append([]string{name}, below...))
				}
			}
		}
	}
	return paths
}

func get(t table, path ...string) any {
	if len(path) == 1 {
		return t[path[0]]
	}
	inner, _ := t[path[0]].(table)
	return get(inner, path[1:]...)
}

// set removes the value if it is nil.
func set(t table, path []string, value any) {
	inner, ok := t[path[0]].(table)
	switch {
	case len(path) == 1 && value == nil:
		delete(t, path[0])
	case len(path) == 1:
		t[path[0]] = value
	case ok:
		set(inner, path[1:], value)
	case value != nil:
		t[path[0]] = table{}
		set(t, path, value)
	}
}

// texts returns a string, or the strings of a list.
func texts(value any) []string {
	list, ok := value.([]any)
	if !ok {
		list = []any{value}
	}
	var found []string
	for _, item := range list {
		if s, ok := item.(string); ok {
			found = append(found, s)
		}
	}
	return found
}

// pick returns the part of t that the keys match.
func pick(t table, keys []string) table {
	picked := table{}
	for _, path := range find(t, keys) {
		set(picked, path, get(t, path...))
	}
	return picked
}

// prune takes out the tables and lists that are empty.
func prune(t table) table {
	maps.DeleteFunc(t, func(_ string, value any) bool {
		inner, isTable := value.(table)
		list, isList := value.([]any)
		return isTable && len(prune(inner)) == 0 || isList && len(list) == 0
	})
	return t
}
