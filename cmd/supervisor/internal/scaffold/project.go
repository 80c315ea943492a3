package scaffold

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// maxFile bounds a file that is read for a hint, such as a lock file.
const maxFile = 16 << 20

// project is the top of a repository. What cannot be read in it counts as absent.
type project struct{ tree fs.FS }

func (p project) has(patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := fs.Glob(p.tree, pattern)
		return len(matches) > 0
	})
}

// read follows no link at the end of the name, which a clone could aim at a private file.
func (p project) read(name string) []byte {
	if info, err := fs.Lstat(p.tree, name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := p.tree.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := safefs.ReadAll(text.WithoutBOM(file), maxFile)
	return content
}

func (p project) mentions(word string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return bytes.Contains(p.read(name), []byte(word)) })
}

var pythonFiles = []string{"pyproject.toml", "requirements.txt", "requirements-dev.txt", "setup.py", "setup.cfg", "tox.ini", "Pipfile"}

// command is the project's test command, as a list in YAML.
func (p project) command() string {
	for _, guess := range []func() string{p.compiled, p.dotnet, p.ruby, p.node, p.python, p.make} {
		if words := guess(); words != "" {
			return "[" + words + "]"
		}
	}
	return "[sh]"
}

// buildTool is known by its files. Its test command is a list in YAML, and its install is for a shell.
type buildTool struct {
	files         []string
	test, install string
}

// buildTool returns the first that the project has, or an empty one.
func (p project) buildTool() buildTool {
	for _, tool := range []buildTool{
		{[]string{"go.mod"}, "go, test, ./...", "go mod download"},
		{[]string{"Cargo.toml"}, "cargo, test", "cargo fetch"},
		{[]string{"mvnw"}, "sh, mvnw, test", "sh mvnw -B test-compile"},
		{[]string{"pom.xml"}, "mvn, test", "mvn -B test-compile"},
		{[]string{"gradlew"}, "sh, gradlew, test", "sh gradlew testClasses"},
		{[]string{"build.gradle*", "settings.gradle*"}, "gradle, test", "gradle testClasses"},
	} {
		if p.has(tool.files...) {
			return tool
		}
	}
	return buildTool{}
}

func (p project) compiled() string { return p.buildTool().test }

// manifest is a package.json.
type manifest struct {
	PackageManager string
	Scripts        struct{ Test, Build string }
}

func (p project) manifest() (m manifest, ok bool) {
	err := json.Unmarshal(p.read("package.json"), &m)
	return m, err == nil
}

func (p project) nodeManager(manifest manifest) string {
	manager := "npm"
	for _, other := range []struct{ file, setting string }{{"pnpm-lock.yaml", "pnpm"}, {"yarn.lock", "yarn"}, {"bun.lock*", "bun"}} {
		if p.has(other.file) || strings.HasPrefix(manifest.PackageManager, other.setting+"@") {
			manager = other.setting
		}
	}
	return manager
}

func (p project) node() string {
	manifest, ok := p.manifest()
	if !ok {
		return ""
	}
	manager := p.nodeManager(manifest)
	hasTest := manifest.Scripts.Test != "" && !strings.Contains(manifest.Scripts.Test, "no test specified")
	switch {
	case hasTest && manager == "bun": // whose "test" is a runner of its own
		return "bun, run, test"
	case hasTest:
		return manager + ", test"
	case manifest.Scripts.Build != "":
		return manager + ", run, build"
	}
	return ""
}

// venv is the directory of the project's Python environment, if it has one.
func (p project) venv() string {
	for _, dir := range []string{".venv", "venv", "env"} {
		if p.has(dir + "/pyvenv.cfg") {
			return dir
		}
	}
	return ""
}

func (p project) python() string {
	if !p.has(pythonFiles...) && !p.has("pytest.ini", "test_*.py", "test*/test_*.py") {
		return ""
	}
	python := "python3"
	if dir := p.venv(); dir != "" {
		python = dir + "/bin/python"
	}
	usesPytest := p.has("pytest.ini", "conftest.py", "*/conftest.py", "*env/bin/pytest") || p.mentions("pytest", pythonFiles...)
	if python == "python3" && p.has("uv.lock") {
		python = "uv, run, python"
	}
	if usesPytest {
		return python + ", -m, pytest"
	}
	for _, dir := range []string{"tests", "test"} {
		if p.has(dir+"/*.py") && !p.has(dir+"/__init__.py") {
			return python + ", -m, unittest, discover, -s, " + dir
		}
	}
	return python + ", -m, unittest"
}

var makefiles = []string{"GNUmakefile", "makefile", "Makefile"}

func (p project) hasTarget(makefile, target string) bool {
	return regexp.MustCompile(`(?m)^` + target + `[ \t]*:([^=]|$)`).Match(p.read(makefile))
}

func (p project) make() string {
	for _, name := range makefiles {
		for _, target := range []string{"test", "check"} {
			if p.hasTarget(name, target) {
				return "make, " + target
			}
		}
		if p.has(name) {
			return "make"
		}
	}
	if p.has("CMakeLists.txt") {
		return `sh, -c, "cmake -B build && cmake --build build && ctest --test-dir build"`
	}
	return ""
}

// hosts lists where the project's dependencies come from, as entries of network.allow.
func (p project) hosts() (hosts []string) {
	for _, source := range []struct {
		group string
		files []string
	}{
		{"@go", []string{"go.sum"}},
		{"@crates", []string{"Cargo.toml"}},
		{"@npm", []string{"package.json"}},
		{"@pypi", pythonFiles},
		{"@maven", []string{"pom.xml", "build.gradle*", "settings.gradle*"}},
		{"@rubygems", []string{"Gemfile"}},
		{"@nuget", []string{"*.[cf]sproj", "*.vbproj", "*.sln", "*.slnx"}},
	} {
		if slices.ContainsFunc(source.files, func(file string) bool { return p.has(file, "*/"+file) }) {
			hosts = append(hosts, source.group)
		}
	}
	fromGit := func(word string) bool {
		return p.mentions(word, slices.Concat(pythonFiles, []string{"Cargo.lock", "package-lock.json", "Gemfile.lock", ".gitmodules"})...)
	}
	if slices.ContainsFunc([]string{"git+https://github.com", "git+ssh://git@github.com", "url = https://github.com", "remote: https://github.com"}, fromGit) {
		hosts = append(hosts, "@github")
	}
	return hosts
}
