package agents

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/shell"
	"agent-supervisor/internal/text"
)

// maxStateSize bounds a JSON file of the user's, in which an agent may also keep its history.
const maxStateSize = 64 << 20

// Code says where an agent's settings name the files that it runs or obeys. A key is the end of a dotted path.
type Code struct {
	// InProject are patterns of settings files from a project's top. OfUser are named as in a Preset.
	InProject, OfUser []string
	// CommandKeys hold a command, as "command" does for every agent. FileKeys name files that it loads.
	CommandKeys, FileKeys []string
	// RootEnv are the variables that hold the project's top.
	RootEnv []string
}

// Script is a file that an agent's settings have it run or load. It need not exist.
type Script struct {
	Place
	Agent string
	// Pattern is absolute. Path is the one file that it matches, or empty if it has wildcards.
	Pattern, Path string
}

// Scripts lists what the agents run or load when they start in one of the projects,
// by those projects' settings and the user's. An agent runs nothing from a file that it cannot read.
func Scripts(h Host, projects ...string) []Script {
	var found []Script
	for _, a := range All() {
		for _, file := range a.userSettings(h) {
			found = append(found, a.scriptsIn(h, file, projects...)...)
		}
	}
	for _, project := range projects {
		found = append(found, ProjectScripts(h, project)...)
	}
	return found
}

// ProjectScripts is Scripts for one project's own settings.
func ProjectScripts(h Host, project string) []Script {
	var found []Script
	for _, a := range All() {
		for _, name := range a.InProject {
			for _, file := range h.matches(project, name) {
				found = append(found, a.scriptsIn(h, file, project)...)
			}
		}
	}
	return found
}

// SourceNames are the patterns, from a project's top, of the agents' files that rules come from.
func SourceNames() []string {
	return Collect(func(a Agent) []string { return slices.Concat(a.InProject, a.Importers) })
}

// UserSources lists the user's own files that rules come from, or would if they were there.
func UserSources(h Host) []string {
	return Collect(func(a Agent) []string { return a.userSettings(h) })
}

// ScriptsBy is ProjectScripts for the settings that a walk has found at a path: one file, or a directory of them.
func ScriptsBy(found, home string) []Script {
	h, project := Host{FS: os.DirFS("/"), Home: home}, path.Dir(found)
	var scripts []Script
	for _, a := range All() {
		for _, name := range a.InProject {
			if !safefs.Within(path.Base(found), name) {
				continue
			}
			for _, file := range h.matches(project, name) {
				scripts = append(scripts, a.scriptsIn(h, file, project)...)
			}
		}
	}
	return scripts
}

func (a Agent) userSettings(h Host) (files []string) {
	for _, name := range a.OfUser {
		rest, inHome := strings.CutPrefix(name, "~/")
		switch {
		case path.IsAbs(name):
			files = append(files, h.matches("/", name)...)
		case inHome:
			files = append(files, h.matches(h.Home, rest)...)
		default:
			files = append(files, h.matches(h.configDir(a.HomeEnv, a.Home), name)...)
		}
	}
	return files
}

// matches takes a name with no wildcard to exist.
func (h Host) matches(dir, pattern string) []string {
	if dir == "" {
		return nil
	}
	if !strings.Contains(pattern, "*") {
		return []string{path.Join(dir, pattern)}
	}
	names, _ := fs.Glob(h.FS, path.Join(glob.Escape(dir, `*?[\`), pattern)[1:]) // The patterns are ours.
	for i := range names {
		names[i] = "/" + names[i]
	}
	for _, file := range h.Held.Files(path.Join(dir, path.Dir(pattern))) {
		if ok, _ := path.Match(path.Base(pattern), path.Base(file)); ok && !slices.Contains(names, file) {
			names = append(names, file)
		}
	}
	return names
}

// search goes through one settings file for one project.
type search struct {
	Agent
	file    string
	content []byte
	scope   shell.Scope
	found   []Script
	visits  int
}

func (a Agent) scriptsIn(h Host, file string, projects ...string) []Script {
	content, err := h.readFile(file, maxStateSize)
	if err != nil || len(content) == 0 {
		return nil
	}
	s := search{Agent: a, file: file, content: content}
	settings := s.decode()
	for _, project := range projects {
		s.scope = shell.Scope{Dir: project, Vars: map[string]string{}}
		if h.Home != "" {
			s.scope.Vars["HOME"], s.scope.Vars["userHome"] = h.Home, h.Home
		}
		for _, name := range Collect(func(a Agent) []string { return a.RootEnv }) {
			s.scope.Vars[name] = project
		}
		s.table(settings, "", s.scope)
	}
	return s.found
}

// decode returns nothing for a file that is malformed, or that has none of the keys.
func (s *search) decode() (settings Table) {
	if path.Base(s.file) == direnvFile {
		return Table{"command": "source " + text.Quote(s.file)}
	}
	content := s.content
	mentions := func(key string) bool { return bytes.Contains(content, []byte(key[strings.LastIndex(key, ".")+1:])) }
	if len(content) > maxFileSize>>4 && path.Ext(s.file) == ".json" && !bytes.Contains(content, []byte(`"command"`)) && !slices.ContainsFunc(s.CommandKeys, mentions) {
		return nil // Most large files are an agent's state, which takes long to parse.
	}
	if json.Unmarshal(content, &settings) == nil {
		return settings
	}
	if path.Ext(s.file) == ".md" {
		content, _, _ = bytes.Cut(bytes.TrimPrefix(content, []byte("---")), []byte("\n---"))
		if !mentions("command:") {
			return nil
		}
	}
	if len(content) > maxFileSize || tooManyBrackets(content) {
		return nil
	}
	switch path.Ext(s.file) {
	case ".toml":
		_ = toml.Unmarshal(content, &settings)
	case ".yml", ".yaml", ".md":
		if len(content) <= maxYAMLSize {
			_ = yaml.Unmarshal(content, &settings)
		}
	default:
		standard, _ := hujson.Standardize(append(slices.Clone(content), '\n'))
		_ = json.Unmarshal(standard, &settings)
	}
	return settings
}

// maxYAMLSize keeps a slow parser quick, and maxVisits bounds what its aliases expand to.
const (
	maxYAMLSize = 64 << 10
	maxVisits   = 1 << 18
)

func (s *search) table(t Table, keys string, scope shell.Scope) {
	scope = withVariables(scope, t)
	for _, key := range slices.Sorted(maps.Keys(t)) {
		// The user's settings for another project.
		if path.IsAbs(key) && !safefs.Within(key, s.scope.Dir) {
			continue
		}
		keys := keys + "." + key
		is := func(end string) bool { return strings.HasSuffix(keys, "."+end) }
		if key == "command" || slices.ContainsFunc(s.CommandKeys, is) {
			s.command(t[key], texts(t["args"]), scope)
		}
		if slices.ContainsFunc(s.FileKeys, is) {
			s.files(texts(t[key]))
		}
		s.value(t[key], keys, scope)
	}
}

func (s *search) value(value any, keys string, scope shell.Scope) {
	s.visits++
	if s.visits > maxVisits {
		return
	}
	switch value := value.(type) {
	case Table:
		s.table(value, keys, scope)
	case []any:
		for _, item := range value {
			s.value(item, keys, scope)
		}
	case string:
		// opencode puts a file's content in the place of {file:NAME}.
		for _, rest := range strings.Split(value, "{file:")[1:] {
			name, _, _ := strings.Cut(rest, "}")
			s.files([]string{name})
		}
	}
}

// withVariables adds the variables and the directory that a table gives its commands.
func withVariables(scope shell.Scope, t Table) shell.Scope {
	for _, key := range []string{"env", "environment"} {
		variables, _ := t[key].(Table)
		if len(variables) > 0 {
			scope.Vars = maps.Clone(scope.Vars)
		}
		for name, value := range variables {
			if value, ok := value.(string); ok {
				scope.Vars[name] = value
			}
		}
	}
	for _, dir := range slices.Concat(texts(t["cwd"]), texts(t["working_directory"])) {
		if dir, ok := scope.Path(dir); ok {
			scope.Dir = dir
		}
	}
	return scope
}

// command takes a line, a program with arguments, or a list, which some agents mean as one command and others as several.
func (s *search) command(value any, args []string, scope shell.Scope) {
	words := texts(value)
	var paths []string
	areLines := len(words) == 1 || len(words) > 1 && strings.Contains(words[0], " ")
	if len(words) > 0 && (!areLines || len(args) > 0) {
		paths = scope.ScriptsOf(slices.Concat(words, args))
	}
	if areLines {
		for _, line := range words {
			paths = append(paths, scope.Scripts(line)...)
		}
	}
	for _, file := range paths {
		s.add(glob.Literal(file), file)
	}
}

// files tries a relative name from the project and from the settings file, since agents differ.
func (s *search) files(names []string) {
	for _, name := range names {
		name = strings.TrimPrefix(name, "file://")
		if strings.ContainsAny(name, "@:") || !strings.ContainsAny(name, "./") {
			continue // a package or an address
		}
		for _, dir := range []string{s.scope.Dir, path.Dir(s.file)} {
			file, ok := shell.Scope{Dir: dir, Vars: s.scope.Vars}.Path(name)
			pattern := path.Join(glob.Literal(dir), name)
			switch {
			case !ok || safefs.Within(file, s.scope.Dir):
			case !strings.Contains(name, "*"):
				s.add(glob.Literal(file), file)
			case file == path.Join(dir, name) && glob.Splits(pattern):
				s.add(pattern, "")
			}
		}
	}
}

func (s *search) add(pattern, file string) {
	if glob.CheckSize(pattern) != nil || file == s.file || len(s.found) == maxRules {
		return
	}
	before, _, named := bytes.Cut(s.content, []byte(path.Base(file)))
	at := Place{s.file, 1}
	if named {
		at.Line += bytes.Count(before, []byte("\n"))
	}
	s.found = append(s.found, Script{at, s.Name, pattern, file})
}

// texts returns a string, or the strings of a list.
func texts(value any) (all []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case []any:
		for _, item := range value {
			if item, ok := item.(string); ok {
				all = append(all, item)
			}
		}
	}
	return all
}
