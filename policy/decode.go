package policy

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// setting is a value and the place that set it. Merging replaces it whole.
type setting[T any] struct {
	value T
	at    Origin
}

func (s setting[T]) isSet() bool { return s.at.Source != "" }

// slot marks the setting as set, and returns its value for decoding into.
func (s *setting[T]) slot(at Origin) reflect.Value {
	s.at = at
	return reflect.ValueOf(&s.value).Elem()
}

// leaf is any kind of setting.
type leaf interface{ slot(Origin) reflect.Value }

// envValue is a variable's value, or stands for the caller's.
type envValue struct {
	setting[literal]
	inherit bool
}

// decoder fills the spec types from a tree.
type decoder struct{ grants []Grant }

// decode stores n, found under the dotted key, in v. While guarded, it notes
// the keys that need trust.
func (d *decoder) decode(n *node, v reflect.Value, key string, guarded bool) error {
	switch target := v.Addr().Interface().(type) {
	case *envValue:
		target.inherit = n.kind == nothing
		if target.inherit {
			target.at = n.at
			d.grants = append(d.grants, Grant{key, n.at.Line, "(the value of your own variable)"})
			return nil
		}
		return d.decode(n, target.slot(n.at), key, false)
	case *agentNames:
		if n.kind == scalar {
			n = &node{kind: list, at: n.at, items: []*node{n}}
		}
	case leaf:
		return d.decode(n, target.slot(n.at), key, false)
	}
	want := kindOf(v.Type())
	switch {
	case n.kind == nothing && want != scalar:
		n = &node{kind: want, at: n.at}
	case n.kind != want:
		return n.at.errorf("%s takes %s, not %s; %s", key, want, n.kind, example(v.Type()))
	}
	switch v.Kind() {
	case reflect.Struct:
		return d.decodeStruct(n, v, key, guarded)
	case reflect.Map:
		return d.decodeMap(n, v, key, guarded)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), len(n.items), len(n.items)))
		for i, item := range n.items {
			if err := d.decode(item, v.Index(i), entryOf+key, guarded); err != nil {
				return err
			}
		}
		return nil
	}
	return decodeScalar(n, v, key)
}

func decodeScalar(n *node, v reflect.Value, key string) error {
	switch target := v.Addr().Interface().(type) {
	case enum, encoding.TextUnmarshaler:
		if err := parseValue(target, n.text); err != nil {
			return n.at.errorf("%s: %w", key, err)
		}
	case *bool:
		*target = strings.EqualFold(n.text, "true")
		if !*target && !strings.EqualFold(n.text, "false") {
			return n.at.errorf("%s: write true or false", key)
		}
	case *string:
		*target = n.text
		if n.text == "" || strings.ContainsRune(n.text, 0) {
			return n.at.errorf("%s is empty or holds a NUL; give it a value or remove it", key)
		}
	}
	return nil
}

func (d *decoder) decodeMap(n *node, v reflect.Value, key string, guarded bool) error {
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range n.pairs {
		name, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := d.decode(p.key, name, "a key of "+key, false); err != nil {
			return err
		}
		if err := d.decode(p.value, value, key+"."+p.key.text, guarded); err != nil {
			return err
		}
		v.SetMapIndex(name, value)
	}
	return nil
}

func (d *decoder) decodeStruct(n *node, v reflect.Value, key string, guarded bool) error {
	keys := keysOf(v.Type())
	for _, p := range n.pairs {
		i := slices.Index(keys, p.key.text)
		if i < 0 {
			return p.key.at.errorf("unknown key %q in %s; %s", p.key.text, key, suggest(p.key.text, keys))
		}
		below := strings.TrimPrefix(key+"."+keys[i], wholeFile+".")
		found := v.Type().Field(i).Tag.Get("found")
		if guarded && found != "ok" && found != "some" && !slices.Contains(safeValues(v.Type().Field(i)), p.value.flow()) {
			d.grants = append(d.grants, Grant{below, p.key.at.Line, p.value.flow()})
		}
		if err := d.decode(p.value, v.Field(i), below, guarded && found == "some"); err != nil {
			return err
		}
	}
	for i, name := range keys {
		if v.Type().Field(i).Tag.Get("required") == "yes" && v.Field(i).IsZero() {
			return n.at.errorf("%s lacks %q; add it", key, name)
		}
	}
	if len(n.pairs) == 0 && strings.HasPrefix(key, entryOf) {
		return n.at.errorf("%s is empty; %s", key, example(v.Type()))
	}
	return nil
}

func safeValues(field reflect.StructField) []string {
	return strings.FieldsFunc(field.Tag.Get("safe"), func(r rune) bool { return r == '|' })
}

// What messages call the places that have no key.
const (
	wholeFile = "the file"
	entryOf   = "an entry of "
)

// knownKeys spares each start from reading the same tags many times.
var knownKeys sync.Map

// keysOf returns a list that its callers share.
func keysOf(t reflect.Type) []string {
	if keys, known := knownKeys.Load(t); known {
		return keys.([]string)
	}
	var keys []string
	for field := range t.Fields() {
		keys = append(keys, field.Tag.Get("key"))
	}
	knownKeys.Store(t, keys)
	return keys
}

func kindOf(t reflect.Type) kind {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return mapping
	case reflect.Slice:
		return list
	}
	return scalar
}

// example says how to write a value of this type.
func example(t reflect.Type) string {
	switch {
	case t == reflect.TypeFor[argv]():
		return `write it as [make, test], or as [sh, -c, "make && make test"] for a shell`
	case t.Kind() == reflect.Slice:
		return "write it in brackets, as [a, b]"
	case t.Kind() == reflect.Map:
		return "write it as {NAME: ...}"
	case t.Kind() == reflect.Struct:
		keys := slices.DeleteFunc(slices.Clone(keysOf(t)), func(key string) bool { return key[0] == '$' })
		return "write it as {" + keys[0] + ": ...}"
	}
	return `write one value, in quotes if it is ~ or holds ": " or brackets`
}

// flow spells the node on one line.
func (n *node) flow() string {
	var parts []string
	for _, item := range n.items {
		parts = append(parts, item.flow())
	}
	for _, p := range n.pairs {
		parts = append(parts, p.key.text+": "+p.value.flow())
	}
	switch n.kind {
	case list:
		return "[" + strings.Join(parts, ", ") + "]"
	case mapping:
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return n.text
}

// overlay lays one spec over another: lists append, maps merge and settings replace.
func overlay(base, over reflect.Value) {
	if _, ok := base.Addr().Interface().(leaf); ok {
		if !over.IsZero() {
			base.Set(over)
		}
		return
	}
	switch base.Kind() {
	case reflect.Slice:
		base.Set(reflect.AppendSlice(base, over))
	case reflect.Struct:
		for i := range base.NumField() {
			overlay(base.Field(i), over.Field(i))
		}
	case reflect.Map:
		for key, value := range over.Seq2() {
			if base.IsNil() {
				base.Set(reflect.MakeMap(base.Type()))
			}
			merged := reflect.New(value.Type()).Elem()
			if old := base.MapIndex(key); old.IsValid() {
				merged.Set(old)
			}
			overlay(merged, value)
			base.SetMapIndex(key, merged)
		}
	}
}

// merge lays each spec over those before it, and changes none of them.
func merge(specs ...workloadSpec) workloadSpec {
	var merged workloadSpec
	for _, spec := range specs {
		overlay(reflect.ValueOf(&merged).Elem(), reflect.ValueOf(spec))
	}
	return merged
}

// suggest names the choice that word most likely misspells, or else all of them.
func suggest(word string, choices []string) string {
	best, least := "", min(len(word)/3+1, 3)+1
	for _, choice := range choices {
		if d := distance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "choose from " + strings.Join(choices, ", ")
}

// distance counts the insertions, deletions and replacements from a to b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
