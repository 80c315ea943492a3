package compose

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/interpolation"
	"github.com/compose-spec/compose-go/v2/paths"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v4"

	"agent-supervisor/internal/text"
)

// The limits of a project, which may come from a stranger's repository.
const (
	// MaxFileSize is for the Host to keep.
	MaxFileSize = 256 << 10
	maxFiles    = 64
	maxServices = 256
	maxEntries  = 1000 // in one list
	maxDepth    = 32
	maxExtends  = 16
	// maxWork counts bytes of text, and valueWork for each value, as often as aliases, variables and "extends" repeat them.
	maxWork   = 16 << 20
	valueWork = 128
)

var errTooLarge = errors.New("too large, with its aliases, variables and ranges expanded")

func (p *Project) spend(work int) error {
	p.spent += work
	if p.spent > maxWork {
		return errTooLarge
	}
	return nil
}

// document is YAML in the form that compose-go works on: maps, lists, strings and nil.
type document struct {
	source
	project  *Project
	top      map[string]any
	services map[string]any
	// lines has the line of each service.
	lines map[string]int
	// replaced are the paths at which "!reset" or "!override" drops what earlier files said.
	replaced [][]string
}

func (p *Project) parse(s source, content []byte) (documents []*document, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text.Decode(content)))
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: not valid YAML: %w", s.path, err)
		}
		if len(documents) == maxFiles {
			return nil, fmt.Errorf("%s: more than the limit of %d YAML documents", s.path, maxFiles)
		}
		d := &document{source: s, project: p, lines: map[string]int{}}
		if err := d.read(root.Content[0]); err != nil {
			return nil, err
		}
		documents = append(documents, d)
	}
}

func (d *document) read(root *yaml.Node) error {
	top, err := d.value(root, nil, 0)
	if err != nil {
		return err
	}
	if d.top, err = asMapping(top); err != nil {
		return d.errorAt(root, "the file %w, such as \"services:\"", err)
	}
	if d.services, err = asMapping(d.top["services"]); err != nil {
		return d.errorAt(root, "\"services\" %w", err)
	}
	return nil
}

func asMapping(value any) (map[string]any, error) {
	mapping, ok := value.(map[string]any)
	if !ok && value != nil {
		return nil, errors.New("takes keys and values")
	}
	return mapping, nil
}

func (d *document) errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", d.path, n.Line, fmt.Errorf(format, args...))
}

func (d *document) value(n *yaml.Node, path []string, depth int) (any, error) {
	if err := d.project.spend(valueWork + len(n.Value)); err != nil {
		return nil, d.errorAt(n, "%w", err)
	}
	if depth > maxDepth {
		return nil, d.errorAt(n, "nested deeper than the limit of %d levels", maxDepth)
	}
	switch n.Kind {
	case yaml.AliasNode:
		return d.value(n.Alias, path, depth+1)
	case yaml.MappingNode:
		return d.mapping(n, path, depth+1)
	case yaml.SequenceNode:
		return d.list(n, path, depth+1)
	}
	if strings.ContainsRune(n.Value, 0) {
		return nil, d.errorAt(n, "a process cannot be given a NUL; remove it")
	}
	switch n.ShortTag() {
	case "!!null":
		return nil, nil
	case "!!int", "!!float", "!!bool":
		// Docker Compose gives a service 1.1 for 1.10.
		var value any
		if err := n.Decode(&value); err != nil {
			return nil, d.errorAt(n, "%w", err)
		}
		return fmt.Sprint(value), nil
	}
	return n.Value, nil
}

func (d *document) list(n *yaml.Node, path []string, depth int) ([]any, error) {
	if len(n.Content) > maxEntries {
		return nil, d.errorAt(n, "a list has more than the limit of %d entries", maxEntries)
	}
	list := []any{}
	for _, item := range n.Content {
		if tagOf(item) == resetTag {
			continue
		}
		value, err := d.value(item, path, depth)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	return list, nil
}

const resetTag, overrideTag = "!reset", "!override"

func tagOf(n *yaml.Node) string {
	if n.Kind == yaml.AliasNode {
		return n.Alias.Tag
	}
	return n.Tag
}

func (d *document) mapping(n *yaml.Node, path []string, depth int) (map[string]any, error) {
	mapping, lines := map[string]any{}, map[string]int{}
	var merged any
	for pair := range slices.Chunk(n.Content, 2) {
		key, below := pair[0], append(slices.Clip(path), pair[0].Value)
		if key.Kind != yaml.ScalarNode {
			return nil, d.errorAt(key, "a key must be plain text")
		}
		if line, seen := lines[key.Value]; seen {
			return nil, d.errorAt(key, "%q is already set on line %d; keep one", key.Value, line)
		}
		lines[key.Value] = key.Line
		if key.ShortTag() == "!!merge" {
			below = path
		}
		value, err := d.value(pair[1], below, depth)
		if err != nil {
			return nil, err
		}
		tag := tagOf(pair[1])
		if tag == resetTag || tag == overrideTag {
			d.replaced = append(d.replaced, below)
		}
		switch {
		case tag == resetTag:
		case key.ShortTag() == "!!merge":
			merged = value
		default:
			mapping[key.Value] = value
		}
		d.project.spent += len(key.Value)
	}
	if slices.Equal(path, []string{"services"}) {
		d.lines = lines
	}
	if err := mergeInto(mapping, merged); err != nil {
		return nil, d.errorAt(n, "\"<<\" %w", err)
	}
	return mapping, nil
}

// mergeInto adds the keys that a mapping lacks, from one other or from a list of them.
func mergeInto(mapping map[string]any, merged any) error {
	others, isList := merged.([]any)
	if !isList {
		others = []any{merged}
	}
	for _, other := range others {
		entries, err := asMapping(other)
		if err != nil {
			return err
		}
		for key, value := range entries {
			if _, set := mapping[key]; !set {
				mapping[key] = value
			}
		}
	}
	return nil
}

// replaces says whether the document drops all that earlier ones said at a path.
func (d *document) replaces(path ...string) bool {
	return slices.ContainsFunc(d.replaced, func(above []string) bool {
		return len(above) <= len(path) && slices.Equal(above, path[:len(above)])
	})
}

// locate makes a path absolute, unless it is remote.
func (d *document) locate(name string) string {
	name = paths.ExpandUser(name)
	switch {
	case isRemote(name):
		return name
	case filepath.IsAbs(name):
		return filepath.Clean(name)
	}
	return filepath.Join(d.dir, name)
}

// interpolate returns a copy of a value, with its variables filled in.
func (d *document) interpolate(value any) (any, error) {
	var first error
	filled, err := interpolation.Interpolate(map[string]any{"": value}, interpolation.Options{
		Substitute: func(s string, _ template.Mapping) (filled string, _ error) {
			if first == nil {
				filled, first = d.scope.substitute(s)
			}
			return filled, nil
		},
	})
	return filled[""], errors.Join(first, err)
}

func (d *document) decode(value, into any) error {
	filled, err := d.interpolate(value)
	if err != nil {
		return err
	}
	return decode(filled, into)
}

// decode fills one of compose-go's types, or a struct of them.
func decode(value, into any) (err error) {
	defer recoverForm(&err)
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: into, TagName: "yaml", WeaklyTypedInput: true, DecodeHook: decodeOwnForms})
	if err != nil {
		return err
	}
	err = decoder.Decode(value)
	if cause, ok := errors.AsType[*mapstructure.DecodeError](err); ok {
		return cause
	}
	return err
}

// decodeOwnForms is for the types that can be written in several ways, such as a command.
func decodeOwnForms(from, to reflect.Value) (any, error) {
	target := reflect.New(to.Type())
	own, ok := target.Interface().(interface{ DecodeMapstructure(any) error })
	if !ok {
		return from.Interface(), nil
	}
	err := own.DecodeMapstructure(from.Interface())
	return target.Elem().Interface(), err
}

// recoverForm is deferred around compose-go, which takes it for granted that a value has the form that its schema asks for.
func recoverForm(err *error) {
	if recover() != nil {
		*err = errors.New("this is not a form that Compose takes; check it with \"docker compose config\"")
	}
}
