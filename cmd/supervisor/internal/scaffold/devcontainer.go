package scaffold

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/tailscale/hujson"
)

// maxVariables keeps the draft within what a workload file may hold.
const maxVariables = 100

// devcontainer is what the draft takes from devcontainer.json.
type devcontainer struct {
	image string
	ports []string
	// plain are the lines of variables that work anywhere. Those in tied name
	// paths of the image, or pass on a value of the user's.
	plain, tied []string
	notes       []string
}

// ports is one port, or a list of them. Each is 3000, "3000", "localhost:3000" or "8000:3000".
type ports []json.RawMessage

func (p *ports) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]json.RawMessage)(p))
}

func (p project) devcontainer() (d devcontainer) {
	var names []string
	for _, pattern := range []string{".devcontainer/devcontainer.json", ".devcontainer.json", ".devcontainer/*/devcontainer.json"} {
		matches, _ := fs.Glob(p.tree, pattern)
		names = append(names, matches...)
	}
	if len(names) == 0 {
		return d
	}
	var file struct {
		Image                   string
		ForwardPorts, AppPort   ports
		ContainerEnv, RemoteEnv map[string]json.RawMessage
	}
	// A comment on the last line must end, for the parser.
	content, err := hujson.Standardize(append(p.read(names[0]), '\n'))
	if err == nil {
		err = json.Unmarshal(content, &file)
	}
	if err != nil {
		return devcontainer{notes: []string{fmt.Sprintf("%s was not used: %v", names[0], err)}}
	}
	if _, err := reference.ParseDockerRef(file.Image); err == nil {
		d.image = file.Image
	} else {
		d.notes = append(d.notes, names[0]+` names no ready image; to use the one that it builds, see "supervisor image import --help"`)
	}
	d.addPorts(slices.Concat(file.ForwardPorts, file.AppPort))
	variables := map[string]json.RawMessage{}
	maps.Copy(variables, file.ContainerEnv)
	maps.Copy(variables, file.RemoteEnv)
	d.addVariables(variables)
	return d
}

func (d *devcontainer) addPorts(list ports) {
	// "db:5432" is a port of another container.
	own := regexp.MustCompile(`^(?:localhost:|[0-9.:]+:)?([1-9][0-9]*)$`)
	for _, raw := range list {
		p := strings.Trim(string(raw), `"`)
		number := own.ReplaceAllString(p, "$1")
		if _, err := strconv.ParseUint(number, 10, 16); err != nil || number[0] == '0' {
			d.notes = append(d.notes, fmt.Sprintf("the dev container's port %q was left out, as it is not a port of the unit", p))
		} else if !slices.Contains(d.ports, number) {
			d.ports = append(d.ports, number)
		}
	}
}

func (d *devcontainer) addVariables(variables map[string]json.RawMessage) {
	validName := regexp.MustCompile(`^[A-Za-z_]\w{0,200}$`)
	var skipped []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		value := string(variables[name]) // A number or a boolean keeps its spelling.
		if value == "null" {
			continue
		}
		_ = json.Unmarshal(variables[name], &value)
		key := strconv.Quote(name) + ":"
		switch {
		case !validName.MatchString(name) || name == canaryName || len(d.plain)+len(d.tied) == maxVariables || len(value) > 1024:
			skipped = append(skipped, name)
		case value == "${localEnv:"+name+"}":
			d.tied = append(d.tied, key)
		case strings.Contains(value, "${") || strings.Contains(value, "\x00"):
			skipped = append(skipped, name)
		case strings.HasPrefix(value, "/") || name == "PATH":
			d.tied = append(d.tied, key+" "+strconv.Quote(value))
		default:
			d.plain = append(d.plain, key+" "+strconv.Quote(value))
		}
	}
	if len(skipped) > 0 {
		d.notes = append(d.notes, "these variables of the dev container were left out: "+strings.Join(skipped, ", "))
	}
}
