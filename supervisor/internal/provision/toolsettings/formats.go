package toolsettings

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/pelletier/go-toml/v2"

	"agent-supervisor/supervisor/internal/provision/ini"
)

// format reads a file and writes it anew, so that nothing reaches a unit that was not judged.
type format struct {
	parse func(content string) (settings, error)
	write func(settings) ([]byte, error)
}

var (
	tomlFile = decoded(toml.Unmarshal, toml.Marshal)
	yamlFile = decoded(yaml.Unmarshal, yaml.Marshal)
	jsonFile = decoded(json.Unmarshal, json.Marshal)

	npmrc       = lines(parseNPMRC, writeNPMRC)
	yarnrc      = lines(parseYarnrc, writeYarnrc)
	pythonINI   = lines(parsePythonINI, writePythonINI)
	properties  = lines(parseProperties, writeAssignment)
	assignments = lines(parseAssignments, writeAssignment)
)

var errMalformed = errors.New("a line is malformed")

func decoded(unmarshal func([]byte, any) error, marshal func(any) ([]byte, error)) format {
	return format{
		parse: func(content string) (settings, error) {
			var top map[string]any
			err := unmarshal([]byte(content), &top)
			return tree(top), err
		},
		write: func(s settings) ([]byte, error) { return marshal(s) },
	}
}

// lines is a format in which each key is written by itself.
func lines(parse func(content string) (tree, error), write func(key string, value any) string) format {
	return format{
		parse: func(content string) (settings, error) {
			return parse(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content))
		},
		write: func(s settings) (content []byte, _ error) {
			t, _ := s.(tree)
			for _, key := range slices.Sorted(maps.Keys(t)) {
				content = append(content, write(key, t[key])+"\n"...)
			}
			return content, nil
		},
	}
}

func parseNPMRC(content string) (tree, error) {
	t := tree{}
	for key, value := range ini.NPM(content) {
		if name, isList := strings.CutSuffix(key, "[]"); isList {
			t[name] = append(listIn(t[name]), value)
		} else {
			t[key] = value
		}
	}
	return t, nil
}

func writeNPMRC(key string, value any) string {
	if list := listIn(value); list != nil {
		var all []string
		for _, item := range list {
			all = append(all, writeNPMRC(key+"[]", item))
		}
		return strings.Join(all, "\n")
	}
	return npmWord(key) + "=" + npmWord(fmt.Sprint(value))
}

func npmWord(word string) string {
	if strings.ContainsAny(word, "\n\r;#\\\"'") || word != strings.TrimSpace(word) {
		quoted, _ := json.Marshal(word) // Any string can be.
		return string(quoted)
	}
	return word
}

// parseYarnrc reads Yarn 1's lines of a key and a value, each of which may be in quotes.
func parseYarnrc(content string) (tree, error) {
	t := tree{}
	for line := range strings.Lines(content) {
		if strings.TrimSpace(line) == "" || strings.TrimSpace(line)[0] == '#' {
			continue
		}
		key, rest := yarnWord(line)
		value, rest := yarnWord(strings.TrimLeft(rest, ": \t"))
		if rest = strings.TrimSpace(rest); key == "" || rest != "" && rest[0] != '#' {
			return nil, errMalformed
		}
		t[strings.TrimSuffix(key, ":")] = value
	}
	return t, nil
}

func yarnWord(line string) (word, rest string) {
	if quoted, err := strconv.QuotedPrefix(line); err == nil {
		word, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it.
		return word, line[len(quoted):]
	}
	end := strings.IndexAny(line+" ", " \t\n")
	return line[:end], line[end:]
}

func writeYarnrc(key string, value any) string {
	word := fmt.Sprint(value)
	if _, err := strconv.Atoi(word); err != nil && word != "true" && word != "false" {
		word = strconv.Quote(word)
	}
	return strconv.Quote(key) + " " + word
}

func parsePythonINI(content string) (tree, error) {
	sections, t := map[string]map[string]string{}, tree{}
	if ini.Python(content, sections) > 0 {
		return nil, errMalformed
	}
	for name, section := range sections {
		table := map[string]any{}
		for key, value := range section {
			table[key] = strings.TrimSpace(value)
		}
		t[name] = table
	}
	return t, nil
}

func writePythonINI(name string, section any) string {
	table, _ := section.(map[string]any)
	all := []string{"[" + name + "]"}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		all = append(all, key+" = "+strings.ReplaceAll(fmt.Sprint(table[key]), "\n", "\n    "))
	}
	return strings.Join(all, "\n")
}

func parseAssignments(content string) (tree, error) {
	t := tree{}
	for line := range strings.Lines(content) {
		if key, value, assigns := strings.Cut(strings.TrimSpace(line), "="); assigns && !strings.HasPrefix(key, "#") {
			t[key] = value
		}
	}
	return t, nil
}

// parseProperties reads Java's form. It leaves escapes as they are, but for those that hide a URL.
func parseProperties(content string) (tree, error) {
	t, pending := tree{}, ""
	for line := range strings.Lines(content + "\n\n") {
		line = strings.TrimLeft(strings.TrimSuffix(line, "\n"), " \t")
		if pending == "" && (line == "" || line[0] == '#' || line[0] == '!') {
			continue
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			pending += line[:len(line)-1]
			continue
		}
		line, pending = pending+line, ""
		end := strings.IndexAny(line+" ", "=: \t")
		value := strings.TrimLeft(line[end:], " \t")
		if value != "" && (value[0] == '=' || value[0] == ':') {
			value = value[1:]
		} else if value == "" {
			continue // A lone word may be a stray password.
		}
		t[line[:end]] = strings.NewReplacer(`\\`, `\\`, `\:`, ":", `\=`, "=", `\/`, "/").Replace(strings.TrimSpace(value))
	}
	return t, nil
}

func writeAssignment(key string, value any) string { return fmt.Sprint(key, "=", value) }
