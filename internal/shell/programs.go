package shell

import (
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// interpreter says how a program is told which code to run.
type interpreter struct {
	inline   []string // options after which the code is in the line, and the rest is data
	loads    []string // options that name a file of code
	valued   []string // other options that take the next word
	verbs    []string // words that come before the script
	suffixes []string // what it adds to a name that has no extension
	// byOption says that the first plain word is no script.
	byOption bool
}

var (
	posix = &interpreter{loads: []string{"--rcfile", "--init-file"}, valued: []string{"-o", "-O", "-eo", "-euo"}}
	node  = &interpreter{
		inline:   []string{"-e", "--eval", "-p", "--print", "--run", "--test", "--check", "x", "fmt", "lint", "check", "test", "task", "install"},
		loads:    []string{"-r", "--require", "--import", "--loader", "--experimental-loader", "--preload"},
		valued:   []string{"--conditions", "--tsconfig", "--project", "--config", "-c", "--env-file"},
		verbs:    []string{"run", "watch", "serve"},
		suffixes: []string{".js", ".ts", "/index.js", "/index.ts"},
	}
	python = &interpreter{inline: []string{"-c"}, valued: []string{"-W", "-X"}, suffixes: []string{"/__main__.py"}}
	plain  = &interpreter{inline: []string{"-e", "-E", "-pe", "-ne", "-S", "-Command"}, loads: []string{"-r"}, valued: []string{"-I", "-d", "-ExecutionPolicy"}}
	filter = &interpreter{loads: []string{"-f", "--file", "--from-file"}, byOption: true}

	interpreters = map[string]*interpreter{
		"sh": posix, "bash": posix, "dash": posix, "zsh": posix, "ksh": posix, "ash": posix, "fish": posix,
		"node": node, "nodejs": node, "tsx": node, "ts-node": node, "bun": node, "deno": node, "zx": node, "vite-node": node, "jiti": node,
		"python": python, "pypy": python,
		"ruby": plain, "perl": plain, "php": plain, "lua": plain, "luajit": plain, "Rscript": plain, "pwsh": plain, "nu": plain,
		"julia": plain, "elixir": plain, "tclsh": plain, "expect": plain, "groovy": plain, "bb": plain, "jbang": plain, "rust-script": plain,
		"awk": filter, "gawk": filter, "mawk": filter, "sed": filter, "jq": filter,
		"java": {loads: []string{"-jar"}, byOption: true},
	}
)

// launchers run the command that follows their own words.
var launchers = []string{
	"exec", "env", "command", "builtin", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout", "sudo", "xargs", "busybox",
	"uv", "uvx", "pipx", "poetry", "pipenv", "pdm", "hatch", "rye", "pixi", "conda", "mamba", "micromamba", "mcp", "fastmcp",
	"npx", "bunx", "npm", "pnpm", "yarn", "cross-env", "dotenv", "dotenvx", "bundle", "mise", "asdf", "direnv", "go", "dotnet", "dart", "swift",
}

// The launchers' own words.
var (
	launcherVerbs = []string{"run", "exec", "x", "dlx", "tool", "dev", "."}
	dirOptions    = []string{"-C", "--chdir", "--directory", "--dir", "--cwd", "--prefix"}
	valuedOptions = []string{
		"-u", "-n", "-k", "-s", "-I", "-p", "-e", "-f", "--name", "--with", "--with-editable", "--with-requirements", "--from",
		"--project", "--python", "--package", "--extra", "--group", "--env-file", "--filter", "--transport",
	}
)

// sourcing are the shell's commands that read a script, and direnv's.
var sourcing = []string{".", "source", "source_env", "source_env_if_exists"}

var extensions = []string{
	".sh", ".bash", ".zsh", ".fish", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".rb", ".pl", ".php", ".lua",
	".ps1", ".go", ".dart", ".swift", ".dll",
}

func looksLikeScript(word string) bool { return slices.Contains(extensions, filepath.Ext(word)) }

// programName drops the directory and the version, as in /usr/bin/python3.12.
func programName(word string) string {
	name, _, _ := strings.Cut(filepath.Base(word), "@")
	return strings.TrimRight(name, "0123456789.")
}

func isInterpreter(word string) bool { return interpreters[programName(word)] != nil }

func (r *reader) command(words []string) {
	if len(words) == 0 || r.spent() {
		return
	}
	program, args := words[0], words[1:]
	r.program(program)
	switch name := programName(program); {
	case program == "cd" && len(args) > 0:
		r.enter(args[len(args)-1])
	case slices.Contains(sourcing, program) && len(args) > 0:
		for _, path := range r.paths(args[0]) {
			r.keep(path, true)
		}
	case program == "eval":
		r.child().line(strings.Join(args, " "))
	case strings.HasSuffix(program, ":") && len(args) > 0: // aider's "LANGUAGE: COMMAND"
		r.command(args)
	case interpreters[name] != nil:
		r.interpret(interpreters[name], args)
	case slices.Contains(launchers, name):
		r.child().launch(args)
	default:
		r.wrapped(args)
	}
}

func (r *reader) program(word string) {
	if strings.Contains(word, "/") {
		r.add(word)
		return
	}
	for _, dir := range filepath.SplitList(r.vars["PATH"]) {
		if dir != unknown && (!filepath.IsAbs(dir) || strings.HasPrefix(dir, r.top+"/")) {
			r.add(filepath.Join(dir, word))
		}
	}
}

// wrapped looks for an interpreter and its script among the arguments of a program that we do not know.
func (r *reader) wrapped(args []string) {
	i := slices.IndexFunc(args, isInterpreter)
	if i >= 0 && slices.ContainsFunc(args[i:], func(word string) bool { return looksLikeScript(word) || word == "-c" }) {
		r.command(args[i:])
	} else if i = slices.Index(args, "--"); i >= 0 && i+1 < len(args) && strings.HasPrefix(args[i+1], "./") && looksLikeScript(args[i+1]) {
		r.command(args[i+1:])
	}
}

// option splits off the first word, and the value that it has if it takes one.
func option(args []string, valued ...[]string) (name, value string, rest []string) {
	name, value, joined := strings.Cut(args[0], "=")
	switch {
	case !strings.HasPrefix(name, "-"):
		return args[0], "", args[1:]
	case !joined && len(args) > 1 && slices.Contains(slices.Concat(valued...), name):
		return name, args[1], args[2:]
	}
	return name, value, args[1:]
}

func (r *reader) launch(args []string) {
	for len(args) > 0 {
		word, value, rest := option(args, dirOptions, valuedOptions)
		name, assigned, assigns := strings.Cut(word, "=")
		switch {
		case slices.Contains(dirOptions, word):
			r.enter(value)
		case word == "-c", word == "-S":
			r.line(strings.Join(rest, " "))
			return
		case word == "-m" && len(rest) > 0:
			r.module(rest[0])
			return
		case assigns && syntax.ValidName(name):
			r.set(name, assigned)
		case word == "", strings.ContainsAny(word[:1], "-0123456789"), slices.Contains(launcherVerbs, word):
		case word[0] == '@', strings.HasSuffix(word, "..."): // packages
			return
		default:
			if file, _, _ := strings.Cut(word, ":"); looksLikeScript(file) {
				r.add(file)
			} else {
				r.command(args)
			}
			return
		}
		args = rest
	}
}

func (r *reader) interpret(in *interpreter, args []string) {
	for len(args) > 0 {
		word, value, rest := option(args, in.loads, in.valued)
		isOption := strings.HasPrefix(word, "-")
		switch {
		case in == posix && isOption && !strings.HasPrefix(word, "--") && strings.Contains(word, "c"):
			r.inline(rest)
			return
		case in == python && word == "-m" && len(rest) > 0:
			r.module(rest[0])
			return
		case slices.Contains(in.inline, word):
			return
		case slices.Contains(in.loads, word):
			if in.byOption || strings.HasPrefix(value, ".") || filepath.IsAbs(value) || looksLikeScript(value) {
				r.add(value) // any other is a package
			}
		case isOption, in.byOption, slices.Contains(in.verbs, word):
		default:
			r.script(in, word)
			return
		}
		args = rest
	}
}

// inline reads the words after a shell's "-c".
func (r *reader) inline(args []string) {
	if len(args) == 0 {
		return
	}
	shell := r.child()
	for i, arg := range args[1:min(len(args), 10)] {
		shell.vars[string(rune('0'+i))] = arg
	}
	shell.line(strings.ReplaceAll(args[0], unknown, "$unknown"))
}

func (r *reader) script(in *interpreter, name string) {
	if in == node && (strings.Contains(name, ":") || !strings.ContainsAny(name, "./")) {
		r.add(name + ".js") // or a package, or a task of package.json
		return
	}
	r.add(name)
	for _, suffix := range in.suffixes {
		for _, path := range r.paths(name) {
			if !looksLikeScript(name) && isDir(path) == strings.HasPrefix(suffix, "/") {
				r.add(path + suffix)
			}
		}
	}
}

// module is for "python -m", which looks in the current directory first.
func (r *reader) module(name string) {
	path := strings.ReplaceAll(name, ".", "/")
	r.add(path + ".py")
	r.add(path + "/__main__.py")
}
