package agents

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
)

const maxSettingsSize = 8 << 20

// table is an agent's settings, whose shape is the agent's business.
type table = map[string]any

// resetSettings takes out of a settings file what an earlier unit could have
// left there to run in this one. It writes only if that changes something.
func (s *preparer) resetSettings(root *os.Root, file settingsFile) error {
	settings, err := readSettings(root, file.name)
	changed := err != nil
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			// The agent's parser may make sense of what ours cannot.
			aside := file.name + ".invalid"
			if err := errors.Join(root.RemoveAll(aside), root.Rename(file.name, aside)); err != nil {
				return err
			}
			s.notef("%s could not be read as settings, and is now %s", filepath.Join(root.Name(), file.name), aside)
		}
		settings = table{}
	}
	layers := []string{file.forced}
	if s.hasKey() {
		layers = append(layers, file.withKey)
	}
	for _, layer := range layers {
		forced, err := parseSettings(file.name, []byte(layer))
		if err != nil {
			return err
		}
		changed = force(settings, forced) || changed
	}
	for _, key := range file.dropped {
		if drop(settings, strings.Split(key, ".")) {
			changed = true
			s.notef("%q was taken out of the %s of %s: such settings last for one unit", key, file.name, s.policy.Preset)
		}
	}
	own := s.ownSettings(file)
	for _, key := range file.seeded {
		changed = changed || !reflect.DeepEqual(settings[key], own[key])
		if settings[key] = own[key]; own[key] == nil {
			delete(settings, key)
		}
	}
	if !changed {
		return nil
	}
	return writeSettings(root, file.name, settings)
}

// ownSettings are those of the agent on the host.
func (s *preparer) ownSettings(file settingsFile) table {
	if len(file.seeded) == 0 {
		return nil
	}
	path := filepath.Join(s.caller.Home, s.agent.home, file.name)
	content, err := os.ReadFile(path)
	var own table
	if err == nil {
		own, err = parseSettings(file.name, content)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.notef("the unit does not get the hooks of %s: %v", path, err)
	}
	return own
}

// force sets every value of forced, and says whether that changed any.
func force(settings, forced table) bool {
	changed := false
	for name, want := range forced {
		inner, haveTable := settings[name].(table)
		if wanted, wantTable := want.(table); haveTable && wantTable {
			changed = force(inner, wanted) || changed
		} else if !reflect.DeepEqual(settings[name], want) {
			settings[name], changed = want, true
		}
	}
	return changed
}

// drop removes a key, and says whether it held anything.
func drop(settings table, key []string) bool {
	dropped := false
	for name, value := range settings {
		if key[0] != name && key[0] != "*" {
			continue
		}
		inner, isTable := value.(table)
		switch {
		case len(key) > 1:
			dropped = drop(inner, key[1:]) || dropped
		case !isTable || len(inner) > 0:
			delete(settings, name)
			dropped = true
		}
	}
	return dropped
}

func readSettings(root *os.Root, name string) (table, error) {
	// A link would read differently in the unit.
	if info, err := root.Lstat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxSettingsSize {
		return nil, fs.ErrInvalid
	}
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSettingsSize))
	if err != nil {
		return nil, err
	}
	return parseSettings(name, content)
}

func parseSettings(name string, content []byte) (table, error) {
	settings := table{}
	content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\uFEFF")))
	var err error
	switch {
	case len(content) == 0:
	case filepath.Ext(name) == ".toml":
		err = toml.Unmarshal(content, &settings)
	default:
		if err = json.Unmarshal(content, &settings); settings == nil {
			err = errors.New("not a JSON object")
		}
	}
	return settings, err
}

func writeSettings(root *os.Root, name string, settings table) error {
	marshal := toml.Marshal
	if filepath.Ext(name) != ".toml" {
		marshal = func(v any) ([]byte, error) { return json.MarshalIndent(v, "", "  ") }
	}
	content, err := marshal(settings)
	if err != nil {
		return err
	}
	draft := name + "." + rand.Text()
	if err := root.WriteFile(draft, content, 0o600); err != nil {
		return err
	}
	return root.Rename(draft, name)
}
