package compose

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/override"
	"github.com/compose-spec/compose-go/v2/paths"
	"github.com/compose-spec/compose-go/v2/transform"
	"github.com/compose-spec/compose-go/v2/types"

	"agent-supervisor/internal/text"
)

// Service is a service with all its layers merged, its variables filled in and its paths made absolute.
type Service struct {
	Name, Path string `yaml:"-"`
	Line       int    `yaml:"-"`
	// Unread are the keys that it sets, that would make a difference, and that have no field here.
	Unread []string `yaml:"-"`
	// ScaledToZero is how a file turns a service off.
	ScaledToZero bool `yaml:"-"`

	Image         string
	Profiles      []string
	DependsOn     map[string]types.ServiceDependency `yaml:"depends_on"`
	Links         []string
	Entrypoint    types.ShellCommand
	Command       types.ShellCommand
	WorkingDir    string `yaml:"working_dir"`
	Environment   types.MappingWithEquals
	EnvFile       []EnvFile `yaml:"env_file"`
	Ports         []types.ServicePortConfig
	Expose        []string
	HealthCheck   *types.HealthCheckConfig
	Hostname      string
	ContainerName string `yaml:"container_name"`
	Networks      map[string]types.ServiceNetworkConfig
	Volumes       []types.ServiceVolumeConfig
	Tmpfs         types.StringList
	Configs       []FileUse
	Secrets       []FileUse

	scope *scope
}

// FileUse is an entry of "configs" or "secrets".
type FileUse struct{ Source, Target string }

// EnvFile is an entry of "env_file".
type EnvFile struct {
	Path, Format string
	Required     bool
}

// The keys of a service.
var (
	// readKeys are those of Service's fields.
	readKeys = strings.Fields(`image profiles depends_on links entrypoint command working_dir environment env_file ports expose
		healthcheck hostname container_name networks volumes tmpfs configs secrets`)
	// idleKeys make no difference to a service that lasts as long as one unit, and has no capabilities.
	idleKeys = strings.Fields(`extends restart labels label_file annotations logging init tty stdin_open attach develop
		pull_policy pull_refresh_after platform stop_signal stop_grace_period cap_drop`)
)

// Service works out a service. If keys are given, it leaves the other fields empty, and needs none of their variables.
func (p *Project) Service(name string, keys ...string) (Service, error) {
	layers, err := p.layers(name)
	if err != nil {
		return Service{}, err
	}
	s := Service{Name: name}
	for _, d := range slices.Backward(p.documents) {
		if _, defined := d.services[name]; defined {
			s.Path, s.Line, s.scope = d.path, d.lines[name], d.scope
		}
	}
	merged, unread := map[string]any{}, map[string]any{}
	for _, l := range layers {
		l.dropReplaced(merged)
		l.dropReplaced(unread)
		for _, key := range slices.Sorted(maps.Keys(l.keys)) {
			switch {
			case slices.Contains(idleKeys, key) || strings.HasPrefix(key, "x-"):
			case !slices.Contains(readKeys, key):
				unread[key] = l.keys[key]
			case len(keys) == 0 || slices.Contains(keys, key):
				if merged, err = l.layOver(merged, key, unread); err != nil {
					return s, l.errorAt(key, err)
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		if err := decode(map[string]any{key: merged[key]}, &s); err != nil {
			return s, fmt.Errorf("%s:%d: services.%s: %w", s.Path, s.Line, name, fmt.Errorf("%s: %w", key, err))
		}
	}
	deploy, _ := unread["deploy"].(map[string]any)
	s.ScaledToZero = unread["scale"] == "0" || deploy["replicas"] == "0"
	for _, key := range slices.Sorted(maps.Keys(unread)) {
		if isSet(unread[key]) && (key != "network_mode" || unread[key] != "bridge") {
			s.Unread = append(s.Unread, key)
		}
	}
	return s, nil
}

func isSet(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return value != nil && value != "false"
}

// layer is what one document says of a service, or of one that it extends.
type layer struct {
	*document
	name string
	keys map[string]any
}

func (l layer) errorAt(key string, err error) error {
	return fmt.Errorf("%s:%d: services.%s.%s: %w", l.path, l.lines[l.name], l.name, key, err)
}

// layers lists those of a service, from the lowest.
func (p *Project) layers(name string) ([]layer, error) {
	return p.layersIn(p.documents, name, 0)
}

func (p *Project) layersIn(documents []*document, name string, depth int) (layers []layer, err error) {
	for i, d := range documents {
		if d.replaces("services", name) {
			layers = nil
		}
		value, defined := d.services[name]
		if !defined {
			continue
		}
		l := layer{document: d, name: name}
		if l.keys, err = asMapping(value); err != nil {
			return nil, fmt.Errorf("%s:%d: services.%s %w", d.path, d.lines[name], name, err)
		}
		if err := p.spend(valueWork * (1 + len(l.keys) + len(d.replaced))); err != nil {
			return nil, fmt.Errorf("%s: %w", d.path, err)
		}
		bases, err := l.bases(documents[:i+1], depth)
		if err != nil && depth == 0 {
			err = l.errorAt("extends", err)
		}
		if err != nil {
			return nil, err
		}
		layers = append(append(layers, bases...), l)
	}
	return layers, nil
}

// bases returns the layers of the service that this one extends.
func (l layer) bases(documents []*document, depth int) (layers []layer, err error) {
	value := l.keys["extends"]
	if name, short := value.(string); short {
		value = map[string]any{"service": name}
	} else if value == nil {
		return nil, nil
	}
	if depth == maxExtends {
		return nil, fmt.Errorf("it goes in a circle, or deeper than the limit of %d services", maxExtends)
	}
	var base types.ExtendsConfig
	if err := l.decode(value, &base); err != nil {
		return nil, err
	}
	if base.File != "" {
		path := l.locate(base.File)
		if documents, err = l.project.open(source{path, filepath.Dir(path), l.scope}); err != nil {
			return nil, err
		}
	}
	if layers, err = l.project.layersIn(documents, base.Service, depth+1); err == nil && len(layers) == 0 {
		err = fmt.Errorf("there is no service %q", base.Service)
	}
	return layers, err
}

func (l layer) dropReplaced(service map[string]any) {
	for _, path := range l.replaced {
		if len(path) < 3 || path[0] != "services" || path[1] != l.name {
			continue
		}
		within, last := service, len(path)-1
		for _, key := range path[2:last] {
			within, _ = within[key].(map[string]any)
		}
		delete(within, path[last])
	}
}

// layOver merges one key into a service. What it leaves out of that key goes to unread.
func (l layer) layOver(service map[string]any, key string, unread map[string]any) (merged map[string]any, err error) {
	defer recoverForm(&err)
	value, err := l.interpolate(l.keys[key])
	if err != nil {
		return nil, err
	}
	if value == nil && key != "command" && key != "entrypoint" {
		return service, nil
	}
	if key == "ports" {
		if value, err = l.project.boundPorts(value, unread); err != nil {
			return nil, err
		}
	}
	whole := func(keys map[string]any) map[string]any {
		return map[string]any{"services": map[string]any{"x": keys}}
	}
	over, err := transform.Canonical(whole(map[string]any{key: value}), false)
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "services.x."))
	}
	if err := paths.ResolveRelativePaths(over, l.dir, nil); err != nil {
		return nil, err
	}
	if merged, err = override.Merge(whole(service), over); err != nil {
		return nil, err
	}
	if merged, err = override.EnforceUnicity(merged); err != nil {
		return nil, err
	}
	merged = merged["services"].(map[string]any)["x"].(map[string]any)
	if list, _ := merged[key].([]any); len(list) > maxEntries {
		return nil, fmt.Errorf("more than the limit of %d entries", maxEntries)
	}
	return merged, nil
}

// MaxRange is the longest range of ports that is taken.
const MaxRange = 100

var portRange = text.Regexp(`(\d+)-(\d+)`)

// boundPorts takes out the long ranges, before each of their ports becomes an entry.
func (p *Project) boundPorts(value any, unread map[string]any) ([]any, error) {
	entries, ok := value.([]any)
	if !ok {
		return nil, errors.New("it takes a list")
	}
	var kept []any
	for _, entry := range entries {
		short, _ := entry.(string)
		count := 1
		if ends := portRange().FindStringSubmatch(short[strings.LastIndex(short, ":")+1:]); ends != nil {
			first, _ := strconv.Atoi(ends[1]) // A number that is too large is taken as the largest.
			last, _ := strconv.Atoi(ends[2])
			count = max(last-first, 0) + 1
		}
		if count > MaxRange || count < 1 {
			unread["ports "+short] = short
			continue
		}
		if err := p.spend(8 * valueWork * count); err != nil {
			return nil, err
		}
		kept = append(kept, entry)
	}
	return kept, nil
}
