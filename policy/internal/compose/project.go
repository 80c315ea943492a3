// Package compose reads a Compose file and those that it takes in, as Docker Compose does.
//
// The rules for variables, merging and short forms are compose-go's. Its loader is not used: that opens
// files by itself, hidden ones too, and imports a schema checker that adds 5 ms to every start of the program.
package compose

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
)

// Names are those under which Docker Compose finds a file, in its order.
var Names = []string{"compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"}

// OverrideNames are those of the file that it lays over the one that it found.
var OverrideNames = []string{"compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"}

// Host is all that a project learns of the machine.
type Host struct {
	// ReadYAML and ReadEnv return a Withheld for a file that no service may get.
	ReadYAML, ReadEnv func(path string) ([]byte, error)
	// Env comes before any .env file.
	Env map[string]string
	// StandIn takes the place of an env_file that cannot be had.
	StandIn map[string]string
}

// Withheld is the reason why a file is not read.
type Withheld string

func (w Withheld) Error() string { return string(w) }

// Skip is a file that the project does without.
type Skip struct{ Path, Reason string }

// Project is a file with its includes and its override. Services are worked out only when they
// are asked for, so that one which will not run needs no variables and no files.
type Project struct {
	// Files holds the content of each file that has had a say so far.
	Files map[string][]byte
	// Skipped are the files that Docker Compose would have read so far.
	Skipped []Skip
	// Variables holds those that were asked for so far.
	Variables map[string]Variable
	// Unread are the keys at the top of a file that mean nothing here.
	Unread []string

	host Host
	// documents are in the order in which they are laid over each other.
	documents []*document
	opened    map[source][]*document
	included  map[string]bool
	top       *scope
	spent     int
}

// source is a file, together with what its paths and variables mean.
type source struct {
	path, dir string
	scope     *scope
}

// Load reads the file at an absolute path.
func Load(path string, host Host) (*Project, error) {
	p := &Project{
		Files: map[string][]byte{}, Variables: map[string]Variable{},
		host: host, opened: map[source][]*document{}, included: map[string]bool{path: true},
	}
	dir := filepath.Dir(path)
	p.top = p.newScope(nil, dir, nil)
	if err := p.add(source{path, dir, p.top}); err != nil {
		return nil, err
	}
	if slices.Contains(Names, filepath.Base(path)) {
		if err := p.addOverride(dir); err != nil {
			return nil, err
		}
	}
	if len(p.Services()) > maxServices {
		return nil, fmt.Errorf("%s: more than the limit of %d services", path, maxServices)
	}
	return p, nil
}

func (p *Project) addOverride(dir string) error {
	for _, name := range OverrideNames {
		s := source{filepath.Join(dir, name), dir, p.top}
		if _, err := p.open(s); !errors.Is(err, fs.ErrNotExist) {
			return p.addIfAllowed(s)
		}
	}
	return nil
}

func (p *Project) addIfAllowed(s source) error {
	_, err := p.open(s)
	if reason, withheld := errors.AsType[Withheld](err); withheld {
		p.skip(s.path, string(reason))
		return nil
	}
	return p.add(s)
}

func (p *Project) skip(path, reason string) {
	if s := (Skip{path, reason}); !slices.Contains(p.Skipped, s) {
		p.Skipped = append(p.Skipped, s)
	}
}

func (p *Project) add(s source) error {
	documents, err := p.open(s)
	if err != nil {
		return err
	}
	for _, d := range documents {
		if err := p.include(d); err != nil {
			return fmt.Errorf("%s: include: %w", d.path, err)
		}
		for _, key := range slices.Sorted(maps.Keys(d.top)) {
			if !slices.Contains(topKeys, key) && !strings.HasPrefix(key, "x-") {
				p.Unread = append(p.Unread, key)
			}
		}
		p.documents = append(p.documents, d)
	}
	return nil
}

var topKeys = []string{"version", "name", "include", "services", "networks", "volumes", "configs", "secrets"}

func (p *Project) open(s source) ([]*document, error) {
	if documents, ok := p.opened[s]; ok {
		return documents, nil
	}
	if len(p.opened) == maxFiles {
		return nil, fmt.Errorf("%s: more than the limit of %d Compose files", s.path, maxFiles)
	}
	if isRemote(s.path) {
		return nil, fmt.Errorf("cannot read %s: %w", s.path, Withheld("it is remote"))
	}
	content, err := p.read(s.path, p.host.ReadYAML)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", s.path, err)
	}
	p.Files[s.path] = content
	documents, err := p.parse(s, content)
	if err != nil {
		return nil, err
	}
	p.opened[s] = documents
	return documents, nil
}

// read gives the same content each time, which is the one in Files.
func (p *Project) read(path string, from func(string) ([]byte, error)) ([]byte, error) {
	content, err := from(path)
	if first, ok := p.Files[path]; ok && err == nil {
		return first, nil
	}
	return content, err
}

func isRemote(name string) bool {
	return !filepath.IsAbs(name) && (strings.Contains(name, "://") || strings.HasPrefix(name, "git@"))
}

func (p *Project) include(d *document) error {
	var entries []any
	if err := d.decode(d.top["include"], &entries); err != nil {
		return err
	}
	for _, entry := range entries {
		if path, short := entry.(string); short {
			entry = map[string]any{"path": path}
		}
		var config types.IncludeConfig
		if err := decode(entry, &config); err != nil {
			return err
		}
		if len(config.Path) == 0 {
			return errors.New("an entry has no path")
		}
		if err := p.includeFiles(d, config); err != nil {
			return err
		}
	}
	return nil
}

func (p *Project) includeFiles(d *document, config types.IncludeConfig) error {
	dir := filepath.Dir(d.locate(config.Path[0]))
	if config.ProjectDirectory != "" {
		dir = d.locate(config.ProjectDirectory)
	}
	var envFiles []string
	for _, name := range config.EnvFile {
		envFiles = append(envFiles, d.locate(name))
	}
	inner := p.newScope(d.scope, dir, envFiles)
	for _, name := range config.Path {
		path := d.locate(name)
		if p.included[path] {
			continue
		}
		p.included[path] = true
		if err := p.addIfAllowed(source{path, dir, inner}); err != nil {
			return err
		}
	}
	return nil
}

// Services returns the names of all services, sorted.
func (p *Project) Services() []string {
	names := map[string]bool{}
	for _, d := range p.documents {
		maps.DeleteFunc(names, func(name string, _ bool) bool { return d.replaces("services", name) })
		for name := range d.services {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Profiles returns those that COMPOSE_PROFILES turns on.
func (p *Project) Profiles() ([]string, error) {
	list, err := p.top.substitute("${COMPOSE_PROFILES:-}")
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }), err
}

// Resource is an entry of "volumes", "configs" or "secrets" at the top of a file.
type Resource struct {
	// File is absolute.
	File, Content, Environment string
	// Set is false if Environment names a variable that has no value. Otherwise Content is that value.
	Set        bool `yaml:"-"`
	External   any
	Driver     string
	DriverOpts map[string]string `yaml:"driver_opts"`
}

// Foreign says that what it holds is in Docker's keeping.
func (r Resource) Foreign() bool {
	isTmpfs := r.DriverOpts["type"] == "tmpfs"
	return isSet(r.External) || r.Driver != "" && r.Driver != "local" || len(r.DriverOpts) > 0 && !isTmpfs
}

// Resource returns the last definition of a name in one of those sections.
func (p *Project) Resource(section, name string) (r Resource, err error) {
	for _, d := range slices.Backward(p.documents) {
		entries, _ := d.top[section].(map[string]any)
		if entries[name] == nil {
			continue
		}
		if err := d.decode(entries[name], &r); err != nil {
			return r, fmt.Errorf("%s: %s.%s: %w", d.path, section, name, err)
		}
		r.Set = r.Content != ""
		if r.File != "" {
			r.File = d.locate(r.File)
		}
		if r.Environment != "" {
			r.Content, r.Set, err = d.scope.lookup(r.Environment)
		}
		return r, err
	}
	return r, nil
}
