package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// specKey is a key of a workload. Its dotted name leaves out the names in a map, as in services.image.
type specKey struct {
	name string
	// holds is the type of its value, of each entry of its list, or of each name in its map.
	holds reflect.Type
	// safe are the values that need no trust.
	safe []string
	// needsTrust says that it does, or that some key below it does.
	needsTrust bool
	// section says that it has nothing but the keys below it.
	section bool
}

// specKeys lists every key, from the tags, parents first.
var specKeys = sync.OnceValue(func() []specKey { return keysBelow(reflect.TypeFor[workloadSpec](), "", "some") })

func keysBelow(t reflect.Type, prefix, above string) (keys []specKey) {
	for field := range t.Fields() {
		found := above
		if above == "some" {
			found = field.Tag.Get("found")
		}
		key := specKey{name: prefix + field.Tag.Get("key"), holds: field.Type, safe: safeValues(field), needsTrust: found != "ok"}
		inner := field.Type
		if kind := inner.Kind(); kind == reflect.Slice || kind == reflect.Map {
			inner = inner.Elem()
		}
		var below []specKey
		if setting, isLeaf := reflect.New(inner).Interface().(leaf); isLeaf {
			key.holds = setting.slot(Origin{}).Type()
		} else {
			key.holds, key.section, below = inner, inner == field.Type, keysBelow(inner, key.name+".", found)
		}
		if field.Type.Kind() == reflect.Map {
			key.holds = field.Type.Key()
		}
		keys = append(append(keys, key), below...)
	}
	return keys
}

func keyNamed(name string) (specKey, bool) {
	i := slices.IndexFunc(specKeys(), func(key specKey) bool { return key.name == name })
	if i < 0 {
		return specKey{}, false
	}
	return specKeys()[i], true
}

// written is a value as a file or a flag gave it.
type written struct {
	text string
	at   Origin
}

// written lists the values that a spec has under a dotted key. The spec may be nil.
func (s *workloadSpec) written(key string) []written {
	if s == nil {
		return nil
	}
	return writtenIn(reflect.ValueOf(s).Elem(), key)
}

// spelt is any kind of setting.
type spelt interface{ written() written }

func (s setting[T]) written() written { return written{fmt.Sprint(s.value), s.at} }

func writtenIn(v reflect.Value, key string) (all []written) {
	if v.IsZero() {
		return nil
	}
	if v.Kind() != reflect.Struct {
		for _, entry := range v.Seq2() {
			all = append(all, writtenIn(entry, key)...)
		}
		return all
	}
	if v.Type().Implements(reflect.TypeFor[spelt]()) {
		return []written{v.Interface().(spelt).written()}
	}
	name, rest, _ := strings.Cut(key, ".")
	for i, own := range keysOf(v.Type()) {
		if name == "" || own == name {
			all = append(all, writtenIn(v.Field(i), rest)...)
		}
	}
	return all
}
