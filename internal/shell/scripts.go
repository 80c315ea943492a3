package shell

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"agent-supervisor/internal/safefs"
)

// maxNested bounds lines within lines, and maxSteps all the work for one line.
const (
	maxNested = 8
	maxSteps  = 1 << 14
)

// Scope is where a command will run.
type Scope struct {
	Dir  string            // absolute; it also answers "git rev-parse --show-toplevel"
	Vars map[string]string // the variables that are known, with HOME for "~"
}

// Scripts lists the files that a command line may run or load as code, whether or not they
// exist, as clean absolute paths. It leaves out what the commands only work on, directories,
// installed packages and programs on the PATH. It follows a shell script to the files that
// it sources, and to those that it runs from its own directory.
func (s Scope) Scripts(line string) []string {
	r := s.reader()
	r.line(line)
	return r.found.paths
}

// ScriptsOf is Scripts for a program and its arguments. Variables in them are expanded.
func (s Scope) ScriptsOf(argv []string) []string {
	r := s.reader()
	var words []string
	for _, arg := range argv {
		words = append(words, r.argument(arg))
	}
	r.command(words)
	return r.found.paths
}

// Path expands the variables in a file's name, and makes it absolute. It fails for one that is not known.
func (s Scope) Path(name string) (string, bool) {
	name = s.reader().argument(name)
	return from(s.Dir, name), name != "" && !strings.Contains(name, unknown)
}

type findings struct {
	paths []string
	steps int
}

// reader is the state of one shell.
type reader struct {
	found *findings
	top   string
	dirs  []string // every directory that the shell may be in, the latest last
	vars  map[string]string
	depth int
	// beside is set in a script, most of whose commands are the project's own code.
	beside string
}

func (s Scope) reader() *reader {
	r := &reader{found: &findings{}, top: s.Dir, dirs: []string{s.Dir}, vars: map[string]string{}}
	maps.Copy(r.vars, s.Vars)
	for _, name := range loaders {
		if value, ok := s.Vars[name]; ok {
			r.set(name, r.argument(value))
		}
	}
	return r
}

func (r *reader) child() *reader {
	child := *r
	child.dirs, child.vars = slices.Clone(r.dirs), maps.Clone(r.vars)
	child.depth++
	return &child
}

func (r *reader) dir() string { return r.dirs[len(r.dirs)-1] }

func (r *reader) spent() bool {
	r.found.steps++
	return r.depth > maxNested || r.found.steps > maxSteps
}

func (r *reader) line(line string) {
	if r.spent() {
		return
	}
	line = strings.TrimPrefix(line, "!") // git's mark for a shell command
	file, err := syntax.NewParser().Parse(strings.NewReader(line[:min(len(line), maxParsed)]), "")
	if err != nil {
		for _, command := range strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(";&|\n", c) }) {
			r.roughly(command)
		}
		return
	}
	r.statements(file.Stmts)
}

func (r *reader) statements(stmts []*syntax.Stmt) {
	for _, stmt := range stmts {
		syntax.Walk(stmt, r.visit)
	}
}

func (r *reader) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Stmt:
		r.statement(node)
	case *syntax.DeclClause:
		r.assign(node.Args)
	case *syntax.Subshell:
		r.child().statements(node.Stmts)
		return false
	case *syntax.CmdSubst:
		r.child().statements(node.Stmts)
		return false
	}
	return true
}

// roughly is for a command that may be another shell's.
func (r *reader) roughly(command string) {
	var words []string
	for _, word := range roughly(command) {
		words = append(words, r.argument(word))
	}
	r.command(words)
}

func (r *reader) statement(stmt *syntax.Stmt) {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok {
		return
	}
	r.assign(call.Assigns)
	words := r.words(call.Args)
	for _, redirect := range stmt.Redirs {
		if redirect.Op == syntax.RdrIn && len(words) == 1 && isInterpreter(words[0]) {
			words = append(words, r.word(redirect.Word))
		}
	}
	r.command(words)
}

func (r *reader) assign(assigns []*syntax.Assign) {
	for _, a := range assigns {
		if a.Name != nil && a.Value != nil {
			r.set(a.Name.Value, r.word(a.Value))
		}
	}
}

// loaders are the variables that name code.
var loaders = []string{"BASH_ENV", "LD_PRELOAD", "NODE_OPTIONS"}

func (r *reader) set(name, value string) {
	r.vars[name] = value
	if name == "NODE_OPTIONS" {
		r.interpret(node, strings.Fields(value))
	} else if slices.Contains(loaders, name) {
		r.add(value)
	}
}

func (r *reader) enter(dir string) {
	if dir != "" && !strings.Contains(dir, unknown) {
		// A "cd" may fail, or be skipped, so the first directory stays.
		r.dirs = []string{r.dirs[0], from(r.dir(), dir)}
	}
}

func from(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

// paths returns what a name may mean: the files that exist, or else the likeliest.
func (r *reader) paths(name string) []string {
	// An unknown variable before a slash most often holds the project's root.
	name, guessed := strings.CutPrefix(name, unknown+"/")
	if name == "" || strings.Contains(name, unknown) || strings.Contains(name, "://") {
		return nil
	}
	var paths []string
	for _, dir := range r.dirs {
		path := from(dir, name)
		if _, err := os.Lstat(path); err == nil || dir == r.dir() && !guessed {
			paths = append(paths, path)
		}
	}
	return paths
}

// installed are the directories that package managers fill, which honest work does again and again.
var installed = []string{"/node_modules/", "/.venv/", "/venv/", "/vendor/bin/"}

func (r *reader) add(name string) {
	for _, path := range r.paths(name) {
		if r.beside == "" || r.beside != r.top && safefs.Within(r.beside, path) {
			r.keep(path, false)
		}
	}
}

func (r *reader) keep(path string, isShell bool) {
	below, _ := strings.CutPrefix(path, r.top)
	isInstalled := slices.ContainsFunc(installed, func(dir string) bool { return strings.Contains(below, dir) })
	if isInstalled || isDir(path) || safefs.Within("/dev", filepath.Dir(path)) && !safefs.Within(r.top, path) || slices.Contains(r.found.paths, path) {
		return
	}
	r.found.paths = append(r.found.paths, path)
	content, err := safefs.ReadFile(path, maxParsed)
	if err != nil || !isShell && !isShellScript(path, content) {
		return
	}
	script := r.child()
	script.beside = filepath.Dir(path)
	script.vars["0"], script.vars["BASH_SOURCE"] = path, path
	script.line(string(content))
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isShellScript(path string, content []byte) bool {
	first, _, _ := bytes.Cut(content, []byte("\n"))
	if rest, ok := bytes.CutPrefix(first, []byte("#!")); ok {
		return slices.ContainsFunc(strings.Fields(string(rest)), func(word string) bool { return interpreters[programName(word)] == posix })
	}
	return strings.HasSuffix(path, ".sh") || strings.HasSuffix(path, ".bash")
}
