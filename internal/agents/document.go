package agents

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/tailscale/hujson"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// The limits of a settings file, which may come from a stranger's repository.
const (
	maxFileSize = 1 << 20
	maxBrackets = 20_000 // the parsers recurse for each
	maxDepth    = 64
)

// entry is a single value of a settings file. The items of a list have the list's keys.
type entry struct {
	Place
	keys     []string
	text     string
	isString bool
}

// document is a settings file as a flat list of its values, in their order.
type document struct {
	file     string
	lineEnds []int
	entries  []entry
}

// read returns an empty document for a file that does not exist.
func (r *reader) read(file string) (*document, error) {
	d := &document{file: file}
	if slices.Contains(r.Files, file) {
		return d, nil
	}
	r.Files = append(r.Files, file)
	content, err := r.readFile(file, maxFileSize)
	if absent(err) {
		return d, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", file, safefs.Cause(err))
	}
	r.Found = true
	return d, d.parse(content)
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (h Host) readFile(file string, limit int64) ([]byte, error) {
	if version, known := h.Held.File(file); known && version.Exists {
		return safefs.ReadAll(text.WithoutBOM(bytes.NewReader(version.Content)), limit)
	} else if known {
		return nil, fs.ErrNotExist
	}
	return readBounded(h.FS, file[1:], limit)
}

func readBounded(root fs.FS, name string, limit int64) ([]byte, error) {
	switch info, err := fs.Stat(root, name); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("not a regular file")
	case info.Size() > limit:
		return nil, fmt.Errorf("larger than the limit of %d KiB", limit>>10)
	case info.Size() == 0: // as are the files of /proc, where a read may wait for ever
		return nil, nil
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return safefs.ReadAll(text.WithoutBOM(file), 2*limit)
}

func tooManyBrackets(content []byte) bool {
	return bytes.Count(content, []byte("["))+bytes.Count(content, []byte("{")) > maxBrackets
}

func (d *document) parse(content []byte) error {
	if tooManyBrackets(content) {
		return fmt.Errorf("%s: more than the limit of %d brackets", d.file, maxBrackets)
	}
	for i, c := range content {
		if c == '\n' {
			d.lineEnds = append(d.lineEnds, i)
		}
	}
	switch {
	case len(bytes.TrimSpace(content)) == 0:
		return nil
	case path.Ext(d.file) == ".toml":
		return d.parseTOML(content)
	}
	// The line end closes a comment on the last line.
	root, err := hujson.Parse(append(content, '\n'))
	if err != nil {
		return fmt.Errorf("%s: not valid JSON: %.200s", d.file, strings.TrimPrefix(err.Error(), "hujson: "))
	}
	if root.Value.Kind() != '{' {
		return d.at(root.StartOffset).errorf("the settings are not a JSON object")
	}
	return d.addJSON(nil, root)
}

func (d *document) at(offset int) Place {
	before, _ := slices.BinarySearch(d.lineEnds, offset)
	return Place{d.file, before + 1}
}

func (d *document) below(keys []string, key string, offset int) ([]string, error) {
	if len(keys) == maxDepth {
		return nil, d.at(offset).errorf("nested deeper than the limit of %d levels", maxDepth)
	}
	return append(slices.Clip(keys), key), nil
}

func (d *document) addJSON(keys []string, v hujson.Value) error {
	switch value := v.Value.(type) {
	case *hujson.Object:
		for _, member := range value.Members {
			name, _ := member.Name.Value.(hujson.Literal)
			keys, err := d.below(keys, name.String(), member.Name.StartOffset)
			if err == nil {
				err = d.addJSON(keys, member.Value)
			}
			if err != nil {
				return err
			}
		}
	case *hujson.Array:
		for _, item := range value.Elements {
			if err := d.addJSON(keys, item); err != nil {
				return err
			}
		}
	case hujson.Literal:
		if value.Kind() != 'n' {
			d.entries = append(d.entries, entry{d.at(v.StartOffset), keys, value.String(), value.Kind() == '"'})
		}
	}
	return nil
}

// parseTOML uses the library's parser and not its decoder, which tells no lines.
func (d *document) parseTOML(content []byte) (err error) {
	var parser unstable.Parser
	var table []string
	for parser.Reset(content); err == nil && parser.NextExpression(); {
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			err = d.addTOML(table, node, 0)
		} else {
			table, _, err = d.keysOf(nil, node)
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		return d.at(int(parser.Range(syntax.Highlight).Offset)).errorf("not valid TOML: %s", syntax.Message)
	}
	return errors.Join(err, parser.Error())
}

func (d *document) keysOf(keys []string, node *unstable.Node) (_ []string, offset int, err error) {
	for parts := node.Key(); err == nil && parts.Next(); {
		offset = int(parts.Node().Raw.Offset)
		keys, err = d.below(keys, string(parts.Node().Data), offset)
	}
	return keys, offset, err
}

// addTOML takes the offset of the value's key, since not every node knows its own.
func (d *document) addTOML(keys []string, node *unstable.Node, offset int) (err error) {
	switch node.Kind {
	case unstable.KeyValue:
		if keys, offset, err = d.keysOf(keys, node); err == nil {
			err = d.addTOML(keys, node.Value(), offset)
		}
	case unstable.Array, unstable.InlineTable:
		for children := node.Children(); err == nil && children.Next(); {
			err = d.addTOML(keys, children.Node(), offset)
		}
	default:
		at := d.at(max(offset, int(node.Raw.Offset)))
		d.entries = append(d.entries, entry{at, keys, string(node.Data), node.Kind == unstable.String})
	}
	return err
}

// list returns the strings under a key. Any other shape there is an error,
// since it may be a rule that its writer believes in.
func (d *document) list(keys ...string) ([]entry, error) {
	var found []entry
	for _, e := range d.entries {
		switch shared := min(len(keys), len(e.keys)); {
		case !slices.Equal(keys[:shared], e.keys[:shared]):
		case len(keys) != len(e.keys) || !e.isString:
			return nil, e.errorf("%s must be a list of strings", strings.Join(keys, "."))
		case len(found) == maxRules:
			return nil, tooManyRules(e.Place)
		default:
			e.text = strings.TrimSpace(e.text)
			if e.text != "" {
				found = append(found, e)
			}
		}
	}
	return found, nil
}
