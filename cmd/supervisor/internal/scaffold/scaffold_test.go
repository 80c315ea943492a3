package scaffold

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"agent-supervisor/policy"
)

// draft takes files as "NAME" or "NAME=CONTENT".
func draft(files ...string) (file string, notes []string) {
	tree := fstest.MapFS{}
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return Draft(tree)
}

// load reads a draft as a file that is found and not trusted, or else as one that is named.
func load(t *testing.T, file string, named bool) *policy.Policy {
	t.Helper()
	dir := t.TempDir()
	request := policy.Request{}
	if named {
		request.File = dir + "/" + policy.FileName
	}
	if err := os.WriteFile(dir+"/"+policy.FileName, []byte(file), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(request, policy.Caller{Dir: dir, LookupEnv: func(string) (string, bool) { return "mine", true }})
	if err != nil {
		t.Fatalf("%v\n%s", err, file)
	}
	return p
}

func drafted(t *testing.T, files ...string) (command string, protect, hide []string) {
	t.Helper()
	file, _ := draft(files...)
	p := load(t, file, false)
	for _, rule := range p.Protect {
		if rule.Origin.Line > 0 {
			protect = append(protect, rule.Pattern)
		}
	}
	for _, rule := range p.Hide {
		hide = append(hide, rule.Pattern)
	}
	return strings.Join(p.Command, " "), protect, hide
}

func TestDraftFollowsTheRepository(t *testing.T) {
	command, protect, hide := drafted(t, "go.mod", "Makefile", "tests/golden/a.snap", "ui/a.snap", "ui/b.snap", ".circleci/config.yml",
		".env", ".env.example", "api/.env.local", "node_modules/x/.env", "py/.env/bin/python")
	if got, want := fmt.Sprint(command, protect, hide), "go test ./...[**/*.snap .circleci tests/golden] [.env api/.env.local]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if command, protect, hide = drafted(t); command != "sh" || protect != nil || hide != nil {
		t.Errorf("an empty directory: %s %v %v", command, protect, hide)
	}
}

func TestFileNamesStayText(t *testing.T) {
	_, _, hide := drafted(t, "a\"\n    network: {mode: host}\n#/.env", "[id] #'é\"/.env", "!x/.netrc")
	if want := []string{"**/.env", "**/.netrc", `\[id\] #'é"/.env`}; !slices.Equal(hide, want) {
		t.Errorf("got %q, want %q", hide, want)
	}
}

func TestDraftStaysShort(t *testing.T) {
	var names []string
	for i := range 500 {
		names = append(names, fmt.Sprintf("p%d/golden/x", i))
	}
	if _, protect, _ := drafted(t, names...); len(protect) > maxEntries+1 || protect[0] != "**/golden" {
		t.Errorf("got %q", protect)
	}
}

func TestTheCommandAndTheHostsFitTheProject(t *testing.T) {
	const scripts = `package.json={"scripts": {"test": "vitest", "build": "vite build"}}`
	for _, c := range []struct {
		files          []string
		command, hosts string
	}{
		{[]string{"go.mod", "go.sum", "web/package.json"}, "go test ./...", `["@go", "@npm"]`},
		{[]string{"Cargo.toml", `Cargo.lock=source = "git+https://github.com/a/b"`}, "cargo test", `["@crates", "@github"]`},
		{[]string{scripts}, "npm test", `["@npm"]`},
		{[]string{scripts, "pnpm-lock.yaml"}, "pnpm test", `["@npm"]`},
		{[]string{"package.json=\ufeff" + `{"scripts": {"test": "echo no test specified", "build": "tsc"}}`}, "npm run build", `["@npm"]`},
		{[]string{"package.json={}", "requirements.txt=pytest", "venv/pyvenv.cfg"}, "venv/bin/python -m pytest", `["@npm", "@pypi"]`},
		{[]string{"pyproject.toml", "uv.lock", "tests/test_a.py"}, "uv run python -m unittest discover -s tests", `["@pypi"]`},
		{[]string{"Gemfile", ".rspec", scripts}, "bundle exec rspec", `["@npm", "@rubygems"]`},
		{[]string{"app.sln", "App.Tests/App.Tests.csproj"}, "dotnet test", `["@nuget"]`},
		{[]string{"pom.xml"}, "mvn test", `["@maven"]`},
		{[]string{"Makefile=all:\r\ntest := x\r\ncheck: all\r\n"}, "make check", `["*.example.com"]`},
	} {
		file, _ := draft(c.files...)
		if p := load(t, file, false); strings.Join(p.Command, " ") != c.command || !p.Cache || !strings.Contains(file, "# network: {allow: "+c.hosts+"}") {
			t.Errorf("%q: want %s and %s in\n%s", c.files, c.command, c.hosts, file)
		}
	}
}

func TestTheSetupFitsTheProject(t *testing.T) {
	const manifest = "package.json={}"
	for want, files := range map[string][]string{
		"":                               {"Makefile=test:"},
		"npm ci":                         {manifest, "package-lock.json"},
		"npm install":                    {manifest},
		"yarn install --frozen-lockfile": {manifest, "yarn.lock"},
		"yarn install --immutable":       {manifest, "yarn.lock=__metadata:"},
		"bun install --frozen-lockfile":  {manifest, "bun.lockb"},
		"uv sync --locked":               {"pyproject.toml", "uv.lock"},
		"cargo fetch":                    {"Cargo.toml"},
		"sh gradlew testClasses":         {"gradlew", "build.gradle"},
		"dotnet restore":                 {"app.csproj"},
		"bundle install":                 {"Gemfile", ".bundle/config=BUNDLE_PATH: gems"},
		"make setup":                     {manifest, "Makefile=setup: tools\r\n"},
		"go mod download":                {"go.mod", "a\" b;c/package.json={}", "a\" b;c/yarn.lock", "docs/package.json={}"},

		"env CI=true pnpm install --frozen-lockfile":                             {manifest, "pnpm-lock.yaml"},
		"sh -c go mod download && (cd web && npm ci)":                            {"go.mod", "web/package.json={}", "web/package-lock.json"},
		"sh -c python3 -m venv venv && venv/bin/pip install -r requirements.txt": {"requirements.txt", "venv/pyvenv.cfg"},
		"sh -c bundle config set --local path vendor/bundle && bundle install":   {"Gemfile"},
	} {
		file, _ := draft(files...)
		if p := load(t, file, false); p.Setup != nil {
			t.Errorf("%q: a draft with no network has the setup %q", files, p.Setup)
		}
		if got := strings.Join(load(t, strings.Replace(file, "# setup:", "setup:", 1), false).Setup, " "); got != want {
			t.Errorf("%q: got %q, want %q", files, got, want)
		}
	}
}

func TestADevContainerGivesImagePortsAndVariables(t *testing.T) {
	file, notes := draft(".devcontainer/devcontainer.json=\ufeff" + strings.ReplaceAll(`// a comment
	{"image": "tools:1", "forwardPorts": [3000, "db:5432", "localhost:80", 70000,], "appPort": "8000:8010",
	"containerEnv": {"MODE": "a", "N": 1.10, "GOPATH": "/go", "DEPLOY_TOKEN": "x", "TEXT": "a\"\n    image: é\u001b #", "a\nb": "c"},
	"remoteEnv": {"MODE": "b", "KEY": "${localEnv:KEY}", "PATH": "${containerEnv:PATH}:/x", "GONE": null}} // the end`, "\n", "\r\n"))
	const plain = "MODE:b N:1.10 TEXT:a\"\n    image: é\x1b #"
	if p := load(t, file, false); fmt.Sprint(p.Env) != "map["+plain+"]" || p.Image != policy.HostImage {
		t.Errorf("as written, it gives %q in %s", p.Env, p.Image)
	}
	p := load(t, strings.NewReplacer("# image:", "image:", "# network:", "network:", `      # "`, `      "`).Replace(file), true)
	if got, want := fmt.Sprint(p.Image, p.Network.Publish, p.Env), "tools:1[3000 80 8010] map[GOPATH:/go KEY:mine "+plain+"]"; got != want {
		t.Errorf("uncommented, it gives %q, want %q", got, want)
	}
	if said := strings.Join(notes, "\n"); !strings.Contains(said, "image pull tools:1") || !strings.Contains(said, "left out: DEPLOY_TOKEN, PATH") {
		t.Errorf("notes: %s", said)
	}
}

func TestABrokenDevContainerIsNamed(t *testing.T) {
	file, notes := draft(`.devcontainer.json={"image": `)
	if load(t, file, false); len(notes) != 1 || !strings.Contains(notes[0], ".devcontainer.json was not used") {
		t.Errorf("notes: %q", notes)
	}
}
