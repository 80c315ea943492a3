package preset

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/toolchains"
)

// need says how much of what a command names the unit must have.
type need int

const (
	skipPaths need = iota // nothing, since it is turned off
	lenient               // its programs and their settings; a hook may name other paths only to forbid them
	guarding              // the same, and it may not fail to start
	strict                // every path
)

var (
	scriptTypes   = strings.Fields(`.sh .bash .zsh .py .js .mjs .cjs .ts .mts .rb .pl .lua .awk .jq`)
	settingsTypes = strings.Fields(`.json .yaml .yml .toml .txt .conf .cfg .ini .rules`)
	interpreters  = strings.Fields(`sh bash zsh python python3 node bun ruby perl`)
)

// fetchers run a package that they first download.
var fetchers = map[string]struct{ host, group string }{
	"npx": {"registry.npmjs.org", "@npm"}, "bunx": {"registry.npmjs.org", "@npm"}, "uvx": {"pypi.org", "@pypi"}, "pipx": {"pypi.org", "@pypi"},
}

// addCommand gives the unit the programs and scripts that a command names.
func (v *vetter) addCommand(words []string, need need) error {
	if err := v.checkFetcher(words); err != nil {
		return err
	}
	for i, word := range words {
		if strings.HasPrefix(word, "-") {
			_, word, _ = strings.Cut(word, "=")
		}
		runs := i == 0 || i == 1 && slices.Contains(interpreters, filepath.Base(words[0])) && slices.Contains(scriptTypes, filepath.Ext(word))
		host, unit := v.expand(word)
		var err error
		switch {
		case words[i] == "":
		case i == 0 && !strings.Contains(word, "/"):
			v.addNamed(word, need)
		case host != "":
			isDirectory := i > 0 && slices.Contains([]string{"--directory", "--project", "-C", "cd"}, words[i-1])
			err = v.addPath(host, unit, use{runs: runs, direct: i == 0, needed: need == strict || isDirectory}, need)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) checkFetcher(words []string) error {
	if len(words) < 2 {
		return nil
	}
	name := filepath.Base(words[0])
	if name == "docker" || name == "podman" {
		return errors.New("a unit cannot start containers; run it on the host, and reach it over HTTP with --allow-host localhost:PORT")
	}
	fetcher, fetches := fetchers[name]
	// Another machine is not sent the packages that git ignores.
	installed := v.move == nil && isRegular(filepath.Join(v.site.Policy.Workspace, "node_modules/.bin", words[1]))
	if _, reached := v.reaches("https://" + fetcher.host); fetches && !installed && !reached {
		return fmt.Errorf("%s downloads what it runs; add --allow-host %s, or install that and name it directly", name, fetcher.group)
	}
	return nil
}

// expand gives the path that a word stands for, on the host and in the unit. Both are empty if it is none, or cannot be told.
func (v *vetter) expand(word string) (host, unit string) {
	start, rest, isPath := strings.Cut(word, "/")
	switch name := strings.Trim(start, "${}"); {
	case !isPath || strings.ContainsAny(rest, "$*`") || strings.Contains(start, ":"):
		return "", ""
	case start == "":
		return v.place(word)
	case start == "~" || start != name && name == "HOME":
		return v.place("~/" + rest)
	case start != name && name == v.agent.HomeEnv:
		return v.place(rest)
	case start != name && strings.HasSuffix(name, "_PROJECT_DIR"):
		word = rest
	case start != name:
		return "", ""
	}
	return v.place(filepath.Join(v.site.Policy.Workspace, word))
}

// addNamed gives the unit a program that is looked for on PATH.
func (v *vetter) addNamed(name string, need need) {
	if need == guarding && !strings.ContainsAny(name, "$`{!") {
		v.require(name, true)
	}
	if !v.own || v.site.Policy.Image != policy.HostImage || name == v.agent.Program || name == "supervisor" {
		return
	}
	// An interpreter is left to the user's toolchains, which keep a virtual environment whole.
	if slices.Contains(interpreters, name) {
		return
	}
	if path, found := v.addInstallation(name); found && !hostimage.Has(path) {
		v.files[filepath.Join(agents.BinDir, name)] = shellScript("exec " + text.Quote(path) + ` "$@"`)
	}
}

// require has the launcher look for what a guard hook runs.
func (v *vetter) require(name string, isProgram bool) {
	list := &v.scripts
	if isProgram {
		list = &v.required
	}
	if !slices.Contains(*list, name) {
		*list = append(*list, name)
	}
}

// requireInterpreter does so for what the kernel needs to start a file of the host's in an image.
func (v *vetter) requireInterpreter(path string) {
	if program := (unitFS{}).readLinked(path); program != nil && program.loader != "" {
		v.require(program.loader, true)
	}
	words := slices.DeleteFunc(strings.Fields(toolchains.Interpreter(path)), func(word string) bool { return word == "-S" })
	if len(words) > 1 && filepath.Base(words[0]) == "env" && !strings.ContainsAny(words[1], "=-") {
		v.require(words[1], true)
	}
	if len(words) > 0 {
		v.require(words[0], true)
	}
}

// use says what a command does with a path.
type use struct {
	runs   bool // it is the program, or an interpreter's script
	direct bool // it is the program
	needed bool // the command cannot do without it, whatever it is
}

func (v *vetter) addPath(host, unit string, u use, need need) error {
	info, _ := os.Stat(host) // What the user cannot see is as good as absent.
	isScript := info != nil && info.Mode().IsRegular() && (u.runs || slices.Contains(scriptTypes, filepath.Ext(host)))
	inImage, guards := v.site.Policy.Image != policy.HostImage, u.runs && need == guarding
	ofImage := inImage && hostimage.Has(host)
	if guards && (ofImage || v.move != nil && v.site.InWorkspace(host)) {
		v.require(unit, u.direct)
	}
	if guards && u.direct && inImage && isScript && !ofImage {
		v.requireInterpreter(host)
	}
	switch {
	case ofImage || v.imported != nil && v.has(unit):
		return nil
	case kit.Covered(v.site.Policy.Mounts, unit) || slices.ContainsFunc([]string{"/dev", "/proc", "/sys"}, func(dir string) bool { return safefs.Within(dir, host) }):
		return nil
	case info == nil && u.runs && need != lenient:
		return fmt.Errorf("%s does not exist; restore it, or take the entry out", v.short(host))
	case info == nil || host == "/tmp" || host == "/":
		return nil
	case u.direct && need == guarding && info.Mode()&0o111 == 0:
		return fmt.Errorf("%s is not executable; run \"chmod +x\" on it", v.short(host))
	case hostimage.Has(host):
		if u.direct && need == guarding {
			v.require(host, true)
		}
		return nil
	case safefs.Within(v.site.Policy.Workspace, host):
		if isScript {
			v.noteUnprotected(host)
		}
		return nil
	case isScript && v.own:
		return v.addScript(host, unit, u.direct, need)
	case !v.has(unit) && (isScript || u.needed || slices.Contains(settingsTypes, filepath.Ext(host))):
		return v.needs(host, unit)
	}
	return nil
}

// has says whether the unit gets a path already.
func (v *vetter) has(unit string) bool {
	if inside, ok := v.inUnit(unit); ok {
		f, planned := v.files[inside]
		return planned && f.link == "" || v.belowLink(inside) || kit.Covered(v.site.Policy.Mounts, unit)
	}
	return kit.Covered(v.Mounts, unit) || kit.Covered(v.site.Policy.Mounts, unit)
}

func (v *vetter) needs(host, unit string) error {
	return fmt.Errorf("it needs %s; %s", v.short(host), v.remedy(host, unit))
}

// addScript gives the unit a program that the user's own settings name by its path.
func (v *vetter) addScript(host, unit string, direct bool, need need) error {
	source, trusted := v.site.Resolve(host)
	if !trusted {
		if v.has(unit) {
			return nil
		}
		return v.needs(host, unit)
	}
	if line, ok := strings.CutPrefix(toolchains.Interpreter(source), "/usr/bin/env "); ok && direct {
		if words := strings.Fields(strings.TrimPrefix(line, "-S")); len(words) > 0 {
			v.addNamed(words[0], need)
		}
	}
	if v.has(unit) {
		return nil
	}
	if _, inside := v.inUnit(unit); !inside && v.site.Policy.Image == policy.HostImage {
		// A program of a virtual environment or a package runs only in its place.
		if _, found := v.addInstallation(host); found && !slices.ContainsFunc(v.Mounts, func(m policy.Mount) bool { return m.Target == source }) {
			if !v.has(unit) {
				path := source
				if v.has(host) {
					path = host
				}
				v.files[unit] = shellScript("exec " + text.Quote(path) + ` "$@"`)
			}
			return nil
		}
	}
	v.show(source, unit)
	return v.addNeighbours(source, filepath.Dir(unit))
}

// addNeighbours gives the unit the scripts beside one that it names. Anything else there is the user's to mount.
func (v *vetter) addNeighbours(script, unitDir string) error {
	content, err := readFile(script)
	if err != nil || slices.Contains(content[:min(len(content), 512)], 0) {
		return nil //nolint:nilerr // A compiled program names no scripts.
	}
	dir := filepath.Dir(script)
	if project := nodeProject(dir, v.site.Caller.Home); project != "" && slices.Contains([]string{".js", ".mjs", ".cjs", ".ts", ".mts"}, filepath.Ext(script)) {
		return v.needs(project, project)
	}
	entries, _ := os.ReadDir(dir) // What cannot be listed cannot be known to be needed.
	for _, entry := range entries {
		name := entry.Name()
		host, unit, kind := filepath.Join(dir, name), filepath.Join(unitDir, name), filepath.Ext(name)
		if strings.HasPrefix(name, ".") || host == script || v.has(unit) || !mentions(string(content), name, entry.IsDir()) {
			continue
		}
		source, trusted := v.site.Resolve(host)
		if trusted && slices.Contains(scriptTypes, kind) && isRegular(source) {
			v.show(source, unit)
			if err := v.addNeighbours(source, unitDir); err != nil {
				return err
			}
		} else if entry.IsDir() || slices.Contains(settingsTypes, kind) {
			return v.needs(host, unit)
		}
	}
	return nil
}

// mentions says whether a script imports or opens something that lies beside it.
func mentions(script, name string, isDir bool) bool {
	stem := strings.TrimSuffix(name, filepath.Ext(name))
	if !strings.Contains(script, stem) {
		return false
	}
	expression := `(?m)(^\s*(import|from) \.?|['"]\./)` + regexp.QuoteMeta(stem) + `\b`
	if isDir {
		expression += `|[)"]/` + regexp.QuoteMeta(name) + `/`
	} else {
		expression += `|[/"' ]` + regexp.QuoteMeta(name) + `\b`
	}
	matched, _ := regexp.MatchString(expression, script) // A name that is not UTF-8 is not mentioned.
	return matched
}

// nodeProject is the directory whose packages a script in dir would import.
func nodeProject(dir, home string) string {
	for ; dir != home && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir + "/node_modules"); err == nil {
			return dir
		}
	}
	return ""
}

// noteUnprotected speaks of a file in the workspace that the agent on the host runs or obeys, if a unit can change it.
func (p *planner) noteUnprotected(path string) {
	rel, inside := safefs.Rel(p.site.Policy.Workspace, path)
	var patterns []string
	for _, rule := range p.site.Policy.Protect {
		if !filepath.IsAbs(rule.Pattern) {
			patterns = append(patterns, rule.Pattern)
		}
	}
	cursor, err := pattern.Compile(patterns)
	if !inside || err != nil {
		return
	}
	if _, protected := cursor.Covers(rel); !protected {
		p.notef("%s also uses %s on the host, and the unit can change it; add --protect %[2]s", p.agent.Program, rel)
	}
}
