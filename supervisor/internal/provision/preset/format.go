package preset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/goccy/go-yaml"
	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	maxSettingsSize = 64 << 20
	// maxBrackets is for the lenient parser, which recurses for each.
	maxBrackets = 20_000
)

func readFile(path string) ([]byte, error) { return safefs.ReadFile(path, maxSettingsSize) }

// readWritten reads a file in a directory that a unit has written to.
func readWritten(dir, name string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, _, err := safefs.ReadOpen(file, maxSettingsSize)
	return content, err
}

// parseTable goes by the file's extension. Its errors do not quote the file, which may hold credentials.
func parseTable(name string, content []byte) (table, error) {
	t := table{}
	content = text.Decode(content)
	if len(bytes.TrimSpace(content)) == 0 {
		return t, nil
	}
	switch filepath.Ext(name) {
	case ".toml":
		err := toml.Unmarshal(content, &t)
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := at.Position()
			err = fmt.Errorf("line %d is not valid TOML", line)
		}
		return t, err
	case ".yml":
		if yaml.Unmarshal(content, &t) != nil || t == nil {
			return nil, errors.New("it is not a valid YAML mapping")
		}
		return t, nil
	}
	var err error
	if !json.Valid(content) {
		if bytes.Count(content, []byte("["))+bytes.Count(content, []byte("{")) > maxBrackets {
			return nil, fmt.Errorf("it is not plain JSON, and has more than %d brackets", maxBrackets)
		}
		if content, err = hujson.Standardize(append(content, '\n')); err != nil {
			where, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "hujson: "), ":")
			return nil, fmt.Errorf("it is not valid JSON at %s", where)
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	if decoder.Decode(&t) != nil || t == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return t, nil
}

// keyOrder ranks the keys of JSON files by where they first appear. A key's path is joined by NULs.
type keyOrder map[string]int

// learn takes note of one file's keys.
func (o keyOrder) learn(content []byte) {
	var walk func(value hujson.ValueTrimmed, path string)
	walk = func(value hujson.ValueTrimmed, path string) {
		object, ok := value.(*hujson.Object)
		if !ok {
			return
		}
		for _, member := range object.Members {
			name, _ := member.Name.Value.(hujson.Literal)
			path := path + "\x00" + name.String()
			if _, known := o[path]; !known {
				o[path] = len(o) + 1
			}
			walk(member.Value.Value, path)
		}
	}
	if root, err := hujson.Parse(append(text.Decode(content), '\n')); err == nil {
		walk(root.Value, "")
	}
}

// formatTable keeps JSON's keys in the user's order, since among opencode's rules the last match wins.
func formatTable(name string, t table, order keyOrder) ([]byte, error) {
	var b bytes.Buffer
	switch filepath.Ext(name) {
	case ".toml":
		err := toml.NewEncoder(&b).SetMarshalJSONNumbers(true).Encode(t)
		return b.Bytes(), err
	case ".yml":
		return yaml.Marshal(t)
	}
	compact, err := order.format(t, "")
	if err == nil {
		err = json.Indent(&b, append(compact, '\n'), "", "  ")
	}
	return b.Bytes(), err
}

func (o keyOrder) format(value any, path string) ([]byte, error) {
	t, ok := value.(table)
	if !ok {
		return json.Marshal(value)
	}
	names := slices.Sorted(maps.Keys(t))
	slices.SortStableFunc(names, func(a, b string) int { return o[path+"\x00"+a] - o[path+"\x00"+b] })
	var members [][]byte
	for _, name := range names {
		key, _ := json.Marshal(name) // A string always can be.
		inner, err := o.format(t[name], path+"\x00"+name)
		if err != nil {
			return nil, err
		}
		members = append(members, slices.Concat(key, []byte(":"), inner))
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }
