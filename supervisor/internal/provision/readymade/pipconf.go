package readymade

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"agent-supervisor/supervisor/internal/provision/ini"
)

// readPip returns the settings with which the user's pip installs, by their keys.
func (p *planner) readPip() (map[string]string, error) {
	var files []string
	for _, dir := range filepath.SplitList(cmp.Or(p.site.Getenv("XDG_CONFIG_DIRS"), p.etc+"/xdg")) {
		files = append(files, dir+"/pip/pip.conf")
	}
	files = append(files, p.etc+"/pip.conf")
	named := p.site.Getenv("PIP_CONFIG_FILE")
	switch _, err := os.Stat(named); {
	case named == os.DevNull:
		files = nil
	case err == nil:
		files = append(files, named)
	default:
		files = append(files, p.inHome(".pip/pip.conf"), p.inConfig("pip/pip.conf"))
	}
	sections := map[string]map[string]string{"global": {}, "install": {}}
	for _, file := range files {
		content, err := p.read(file)
		if err != nil {
			return nil, err
		}
		if line := ini.Python(content, sections); line > 0 {
			return nil, fmt.Errorf("%s:%d: this is neither a [section], nor a setting in one", file, line)
		}
	}
	settings := sections["global"]
	maps.Copy(settings, sections["install"])
	for _, key := range []string{"index-url", "extra-index-url", "find-links"} {
		settings[key] = cmp.Or(p.site.Getenv("PIP_"+strings.ToUpper(strings.ReplaceAll(key, "-", "_"))), settings[key])
	}
	return settings, p.trust(strings.TrimSpace(settings["cert"]))
}

// uvIndex is an entry of uv's list.
type uvIndex struct {
	Name     string `toml:"name,omitempty"`
	URL      string `toml:"url"`
	Default  bool   `toml:"default,omitempty"`
	Explicit bool   `toml:"explicit,omitempty"`
	Format   string `toml:"format,omitempty"`
}

// uvAddresses are uv's older settings, which it has at the top and for "uv pip".
type uvAddresses struct {
	Default string   `toml:"index-url"`
	Extra   []string `toml:"extra-index-url"`
}

func (a uvAddresses) indexes() (indexes []uvIndex) {
	for _, address := range a.Extra {
		indexes = append(indexes, uvIndex{URL: address})
	}
	if a.Default != "" {
		indexes = append(indexes, uvIndex{URL: a.Default, Default: true})
	}
	return indexes
}

// uvSettings are those that say where packages come from.
type uvSettings struct {
	Strategy string    `toml:"index-strategy,omitempty"`
	Indexes  []uvIndex `toml:"index,omitempty"`
}

// readUV returns the settings of the user's uv. The first index is the strongest.
func (p *planner) readUV() (settings uvSettings, err error) {
	settings.Strategy = p.site.Getenv("UV_INDEX_STRATEGY")
	for _, variable := range []string{"UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"} {
		for address := range strings.FieldsSeq(p.site.Getenv(variable)) {
			index := uvIndex{URL: address, Default: variable == "UV_DEFAULT_INDEX" || variable == "UV_INDEX_URL"}
			if name, rest, named := strings.Cut(address, "="); named && isPlain(name) {
				index.Name, index.URL = name, rest
			}
			settings.Indexes = append(settings.Indexes, index)
		}
	}
	files := []string{p.inConfig("uv/uv.toml"), p.etc + "/uv/uv.toml"}
	if named := p.site.Getenv("UV_CONFIG_FILE"); named != "" {
		files = []string{named}
	}
	for _, file := range files {
		content, err := p.read(file)
		if err != nil {
			return settings, err
		}
		var written struct {
			uvSettings
			uvAddresses
			Pip uvAddresses `toml:"pip"`
		}
		if err := toml.Unmarshal([]byte(content), &written); err != nil {
			// The error may quote a password.
			if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
				line, _ := fault.Position()
				file += ":" + strconv.Itoa(line)
			}
			return settings, fmt.Errorf("%s: this is not valid TOML, or not in uv's form", file)
		}
		settings.Strategy = cmp.Or(settings.Strategy, written.Strategy)
		settings.Indexes = slices.Concat(settings.Indexes, written.Indexes, written.indexes(), written.Pip.indexes())
	}
	return settings, nil
}

// netrcLogin returns a machine's entry. The one for any machine is left out, as it would go to the public registry too.
func netrcLogin(content, machine string) (user, password string) {
	words, inEntry := netrcWords(content), false
	for i := 0; i < len(words); i++ {
		keyword, value := words[i], ""
		if slices.Contains([]string{"machine", "login", "user", "account", "password"}, keyword) && i+1 < len(words) {
			i++
			value = words[i]
		}
		switch {
		case keyword == "machine" || keyword == "default":
			if inEntry {
				return user, password
			}
			inEntry = strings.EqualFold(value, machine)
		case inEntry && (keyword == "login" || keyword == "user"):
			user = value
		case inEntry && keyword == "password":
			password = value
		}
	}
	return user, password
}

// netrcWords drops comments and macros, and takes off quotes.
func netrcWords(content string) (words []string) {
	inMacro := false
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content)) {
		line = strings.TrimSpace(line)
		inMacro = line != "" && (inMacro || strings.HasPrefix(line, "macdef"))
		// A password may begin with #.
		for !inMacro && line != "" && (line[0] != '#' || len(words) > 0 && words[len(words)-1] == "password") {
			var word string
			word, line = netrcWord(line)
			words = append(words, word)
		}
	}
	return words
}

func netrcWord(line string) (word, rest string) {
	ends := " \t"
	if line[0] == '"' {
		ends, line = `"`, line[1:]
	}
	var kept []byte
	i := 0
	for ; i < len(line) && strings.IndexByte(ends, line[i]) < 0; i++ {
		if line[i] == '\\' && i+1 < len(line) {
			i++
		}
		kept = append(kept, line[i])
	}
	return string(kept), strings.TrimSpace(line[min(i+1, len(line)):])
}
