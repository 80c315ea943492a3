package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"

	"agent-supervisor/internal/text"
)

// Variable is what the project got when it asked for one.
type Variable struct {
	Value string
	Set   bool
	// Blank says that it is not set, and was used with no default.
	Blank bool
	// Withheld are the .env files that might have set it.
	Withheld []string
	// defaults are what stood in for it.
	defaults []string
}

// Gave says whether each use of the variable came out as this value.
func (v Variable) Gave(value string) bool {
	if v.Set {
		return v.Value == value
	}
	return slices.Equal(v.defaults, []string{value})
}

// scope is where the variables of a file come from. An included file has one of its own, which only adds.
type scope struct {
	project *Project
	outer   *scope
	dir     string
	files   []*envFile
}

// envFile is read when it is first needed, and has a say only if it holds a variable that is.
type envFile struct {
	path     string
	read     bool
	content  []byte
	values   map[string]string
	withheld bool
}

func (p *Project) newScope(outer *scope, dir string, envFiles []string) *scope {
	if len(envFiles) == 0 {
		envFiles = []string{filepath.Join(dir, ".env")}
	}
	s := &scope{project: p, outer: outer, dir: dir}
	for _, path := range envFiles {
		s.files = append([]*envFile{{path: path}}, s.files...)
	}
	return s
}

func (s *scope) lookup(name string) (value string, set bool, err error) {
	p := s.project
	v, err := s.find(name)
	if err != nil {
		return "", false, err
	}
	// Docker Compose has these two even where nobody sets them.
	switch {
	case v.Set:
	case name == "PWD":
		return p.top.dir, true, nil
	case name == "COMPOSE_PROJECT_NAME":
		return p.name(), true, nil
	}
	v.Blank, v.defaults = p.Variables[name].Blank, p.Variables[name].defaults
	p.Variables[name] = v
	return v.Value, v.Set, p.spend(len(v.Value))
}

func (p *Project) name() string {
	name := strings.ToLower(filepath.Base(p.top.dir))
	for _, d := range p.documents {
		if own, _ := d.top["name"].(string); d.scope == p.top && own != "" && !strings.Contains(own, "$") {
			name = own
		}
	}
	return name
}

func (s *scope) find(name string) (v Variable, err error) {
	if s.outer == nil {
		v.Value, v.Set = s.project.host.Env[name]
	} else if v, err = s.outer.find(name); err != nil {
		return v, err
	}
	for _, f := range s.files {
		if v.Set {
			break
		}
		if err := s.load(f); err != nil {
			return v, err
		}
		if f.withheld {
			v.Withheld = append(v.Withheld, f.path)
		}
		if v.Value, v.Set = f.values[name]; v.Set {
			s.project.Files[f.path] = f.content
		}
	}
	return v, nil
}

func (s *scope) load(f *envFile) (err error) {
	if f.read {
		return nil
	}
	f.read = true
	f.content, err = s.project.read(f.path, s.project.host.ReadEnv)
	if _, f.withheld = errors.AsType[Withheld](err); f.withheld || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read %s: %w", f.path, err)
	}
	// It has no values while it is being parsed, so it does not find itself.
	values := map[string]string{}
	err = s.project.parseEnv(f.path, f.content, values, func(name string) (string, bool, error) {
		v, err := s.find(name)
		return v.Value, v.Set, err
	})
	f.values = values
	return err
}

// parseEnv adds a file's variables to values.
func (p *Project) parseEnv(path string, content []byte, values map[string]string, lookup func(string) (string, bool, error)) (err error) {
	lines := plainLines(content)
	if strings.ContainsRune(lines, 0) {
		return fmt.Errorf("%s: a process cannot be given a NUL; remove it", path)
	}
	if err := p.spend(templateWork(lines)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	syntax := dotenv.ParseWithFormat(strings.NewReader(lines), path, values, func(name string) (value string, set bool) {
		if err == nil {
			value, set, err = lookup(name)
		}
		err = cmp.Or(err, p.spend(len(value)+len(values[name])))
		if err != nil {
			return "", true
		}
		return value, set
	}, dotenv.DotEnv)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if syntax != nil {
		// The parser's own words would quote a line, which may hold a secret.
		return fmt.Errorf("%s: %s is not NAME=VALUE, or has an open quote or a required variable; correct it", path, cmp.Or(lineNumber().FindString(syntax.Error()), "a line"))
	}
	return nil
}

func plainLines(content []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text.Decode(content)))
}

var lineNumber = text.Regexp(`\bline \d+`)

// ParseEnv returns what it can of a .env file.
func ParseEnv(content []byte) map[string]string {
	values := map[string]string{}
	_ = new(Project).parseEnv("", content, values, func(string) (string, bool, error) { return "", false, nil }) // The lines before a fault count.
	return values
}

// templateWork counts the rest of a line again for each variable in it, as compose-go reads it.
func templateWork(s string) (work int) {
	for line := range strings.Lines(s) {
		work += len(line) * (1 + strings.Count(line, "${"))
	}
	return work
}

// plainVariable finds the variables that have no default, or one of plain text.
var plainVariable = text.Regexp(`\$\$|\$(\w+)|\$\{(\w+)(?:(:?-)([^${}]*))?\}`)

func (s *scope) substitute(original string) (string, error) {
	p := s.project
	failure := p.spend(valueWork + templateWork(original))
	if failure != nil || !strings.Contains(original, "$") {
		return original, failure
	}
	filled, err := template.SubstituteWithOptions(original, func(name string) (value string, set bool) {
		if failure == nil {
			value, set, failure = s.lookup(name)
		}
		return value, set
	}, template.WithoutLogging)
	if failure != nil {
		return "", failure
	}
	if missing, ok := errors.AsType[*template.MissingRequiredError](err); ok {
		return "", fmt.Errorf("the variable %s is required; set it under \"env\" in the workload, since your own environment and a hidden .env do not count", missing.Variable)
	} else if err != nil {
		return "", errors.New("a $ does not start a variable; write $$ for the sign itself")
	}
	for _, match := range plainVariable().FindAllStringSubmatch(original, -1) {
		name := match[1] + match[2]
		if v, asked := p.Variables[name]; asked && !v.Set {
			v.Blank = v.Blank || match[3] == ""
			if len(v.defaults) < 2 && !slices.Contains(v.defaults, match[4]) {
				v.defaults = append(v.defaults, match[4])
			}
			p.Variables[name] = v
		}
	}
	return filled, nil
}

// Environment returns a service's variables, from its env_file and its environment.
func (p *Project) Environment(s Service) (map[string]string, error) {
	env := map[string]string{}
	for _, file := range s.EnvFile {
		if err := p.addEnvFile(env, file, s); err != nil {
			return nil, err
		}
	}
	for name, value := range s.Environment {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return nil, fmt.Errorf("%s:%d: services.%s.environment: a variable has no name, or one with =", s.Path, s.Line, s.Name)
		}
		if value != nil {
			env[name] = *value
			continue
		}
		inherited, set, err := s.scope.lookup(name)
		if err != nil {
			return nil, err
		}
		delete(env, name)
		if set {
			env[name] = inherited
		}
	}
	return env, nil
}

func (p *Project) addEnvFile(env map[string]string, file EnvFile, s Service) error {
	content, err := p.read(file.Path, p.host.ReadEnv)
	reason, withheld := errors.AsType[Withheld](err)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && !file.Required:
		return nil
	case missing || withheld:
		// Docker Compose would stop at a missing one, but a new worktree lacks every file that git ignores.
		p.skip(file.Path, string(cmp.Or(reason, "it does not exist"))+` (the workload's "env" stands in for it)`)
		maps.Copy(env, p.host.StandIn)
		return nil
	case err != nil:
		return fmt.Errorf("cannot read %s: %w", file.Path, err)
	}
	p.Files[file.Path] = content
	if file.Format != "raw" {
		return p.parseEnv(file.Path, content, env, func(name string) (string, bool, error) {
			value, set, err := s.scope.lookup(name)
			if own := s.Environment[name]; own != nil && !set {
				return *own, true, err
			}
			return value, set, err
		})
	}
	for line := range strings.SplitSeq(plainLines(content), "\n") {
		name, value, ok := strings.Cut(strings.TrimLeft(line, " \t"), "=")
		if ok && name != "" && name[0] != '#' {
			env[name] = value
		}
	}
	return p.spend(len(content))
}
