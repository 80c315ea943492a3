package scaffold

import (
	"cmp"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// setup returns the draft's line for what installs the project's dependencies, and notes, if it has any.
// The line is a comment, since it would fail until the user has opened the network.
func (p project) setup() (line string, notes []string) {
	steps := p.makeSetup()
	if steps == nil {
		steps = slices.Concat(p.installs(), p.innerInstalls())
	}
	if len(steps) == 0 {
		return "", nil
	}
	script := strings.Join(steps, " && ")
	words := strings.ReplaceAll(script, " ", ", ")
	if strings.Contains(script, "&&") {
		words = fmt.Sprintf("sh, -c, %q", script)
	}
	note := `to prepare each new worktree with "` + script + `", uncomment "setup"`
	if p.pythonInstall() != "" && strings.HasPrefix(p.command(), "[python3") {
		note += `, and begin "command" with .venv/bin/python`
	}
	return "    # Runs once in each worktree, and again when a lock file changes. Downloads need \"network\".\n    # setup: [" + words + "]\n", []string{note}
}

// makeSetup is the project's own way, which knows better than any guess.
func (p project) makeSetup() []string {
	for _, target := range []string{"setup", "bootstrap", "deps"} {
		if slices.ContainsFunc(makefiles, func(name string) bool { return p.hasTarget(name, target) }) {
			return []string{"make " + target}
		}
	}
	return nil
}

func (p project) installs() []string {
	return slices.DeleteFunc([]string{p.compiledInstall(), p.rubyInstall(), p.nodeInstall(), p.pythonInstall()}, func(step string) bool { return step == "" })
}

// innerInstalls covers the parts that have a lock file of their own, such as a front end.
func (p project) innerInstalls() (steps []string) {
	plain := regexp.MustCompile(`^\w[\w.-]*$`)
	entries, _ := fs.ReadDir(p.tree, ".")
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() || !plain.MatchString(name) || slices.Contains(skipped, name) || len(steps) == maxEntries {
			continue
		}
		tree, _ := fs.Sub(p.tree, name) // The name is valid.
		inner := project{tree}
		if !inner.has("*.lock", "*-lock.*", "go.sum") {
			continue
		}
		if installs := inner.installs(); len(installs) > 0 {
			steps = append(steps, "(cd "+name+" && "+strings.Join(installs, " && ")+")")
		}
	}
	return steps
}

func (p project) compiledInstall() string {
	switch install := p.buildTool().install; {
	case install != "":
		return install
	case p.dotnet() != "":
		return "dotnet restore"
	case p.has("CMakeLists.txt"):
		return "cmake -B build"
	}
	return ""
}

// rubyInstall puts the gems in the worktree, since a unit's home does not last.
func (p project) rubyInstall() string {
	switch {
	case !p.has("Gemfile"):
		return ""
	case p.mentions("BUNDLE_PATH", ".bundle/config"):
		return "bundle install"
	}
	return "bundle config set --local path vendor/bundle && bundle install"
}

func (p project) nodeInstall() string {
	manifest, ok := p.manifest()
	if !ok {
		return ""
	}
	switch manager := p.nodeManager(manifest); {
	case manager == "npm" && p.has("package-lock.json", "npm-shrinkwrap.json"):
		return "npm ci"
	case manager == "npm" || !p.has("pnpm-lock.yaml", "yarn.lock", "bun.lock*"):
		return manager + " install"
	case manager == "yarn" && p.mentions("__metadata:", "yarn.lock"): // Yarn 2 and later
		return "yarn install --immutable"
	case manager == "pnpm": // Without CI, it would ask before it replaces node_modules.
		return "env CI=true pnpm install --frozen-lockfile"
	default:
		return manager + " install --frozen-lockfile"
	}
}

// pythonInstall puts the environment in the worktree, for the same reason.
func (p project) pythonInstall() string {
	switch {
	case p.has("uv.lock"):
		return "uv sync --locked"
	case p.has("poetry.lock"):
		return "env POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"
	case p.has("pdm.lock"):
		return "pdm sync"
	case p.has("Pipfile.lock"):
		return "env PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev"
	}
	var wanted []string
	for _, name := range []string{"requirements.txt", "requirements-dev.txt"} {
		if p.has(name) {
			wanted = append(wanted, "-r "+name)
		}
	}
	if wanted == nil && (p.has("setup.py") || p.mentions("[project]", "pyproject.toml")) {
		wanted = []string{"-e ."}
	}
	if wanted == nil {
		return ""
	}
	dir := cmp.Or(p.venv(), ".venv")
	return fmt.Sprintf("python3 -m venv %s && %[1]s/bin/pip install %s", dir, strings.Join(wanted, " "))
}
