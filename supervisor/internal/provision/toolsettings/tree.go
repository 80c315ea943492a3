package toolsettings

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// settings are the parsed content of a file.
type settings interface {
	// clean returns what the judge lets through, or nil if that is nothing.
	clean(j *judge) settings
	// over returns them with weaker settings of the same format beneath.
	over(weaker settings) settings
}

// tree holds the settings of most formats. Its values are as a decoder gives them: trees, lists and scalars.
type tree map[string]any

func (t tree) clean(j *judge) settings {
	if kept := cleanTable(j, nil, t); len(kept) > 0 {
		return tree(kept)
	}
	return nil
}

func cleanTable(j *judge, above []string, table map[string]any) map[string]any {
	kept := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(table)) {
		key := append(slices.Clip(above), name)
		if value, keep := cleanValue(j, key, table[name]); keep {
			kept[name] = value
		}
	}
	return kept
}

func cleanValue(j *judge, key []string, value any) (_ any, keep bool) {
	if holdsLogin(key) {
		return nil, j.expect(key)
	}
	switch value := value.(type) {
	case nil:
		return nil, false
	case map[string]any:
		kept := cleanTable(j, key, value)
		return kept, len(kept) > 0
	case []any:
		return cleanList(j, key, value)
	case string:
		return j.value(key, value)
	}
	_, keep = j.value(key, fmt.Sprint(value))
	return value, keep
}

// cleanList keeps a list of words whole or not at all, since it may be a command.
func cleanList(j *judge, key []string, list []any) (_ any, keep bool) {
	kept, words := []any{}, []string{}
	for _, item := range list {
		clean, keep := cleanValue(j, key, item)
		if _, isTable := item.(map[string]any); !keep && !isTable {
			return nil, false
		} else if keep {
			kept = append(kept, clean)
		}
		if word, isWord := clean.(string); isWord && !isAddress(word) {
			words = append(words, word)
		}
	}
	if len(words) > 1 && j.mayLeak(strings.Join(words, " "), j.rules.on(key)) {
		return nil, j.miss(key, "is left out, since it may hold a credential")
	}
	return kept, len(kept) > 0 || len(list) == 0 && j.rules.on(key) == known
}

func (t tree) over(weaker settings) settings {
	below, _ := weaker.(tree) // It is nil for the first.
	return tree(merge(t, below))
}

func merge(stronger, weaker map[string]any) map[string]any {
	all := map[string]any{}
	maps.Copy(all, weaker)
	for name, value := range stronger {
		table, isTable := value.(map[string]any)
		if below, isAlso := all[name].(map[string]any); isTable && isAlso {
			value = merge(table, below)
		}
		if list, below := listIn(value), listIn(all[name]); list != nil && below != nil && strings.HasPrefix(name, "--") {
			value = slices.Concat(below, list) // Each of jj's files has scopes of its own.
		}
		all[name] = value
	}
	return all
}

func listIn(value any) []any {
	list, _ := value.([]any)
	return list
}
