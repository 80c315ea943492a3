package compose

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/rogpeppe/go-internal/txtar"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// summary is what both readers must agree on.
func summary(t *testing.T, s Service, env map[string]string) string {
	var facts []any
	for _, p := range s.Ports {
		facts = append(facts, p.Target, p.Published, p.Protocol == "udp")
	}
	for _, v := range s.Volumes {
		facts = append(facts, v.Type, v.Source, filepath.Clean(v.Target), v.ReadOnly)
	}
	for _, name := range slices.Sorted(maps.Keys(s.DependsOn)) {
		facts = append(facts, name, s.DependsOn[name].Condition, s.DependsOn[name].Required)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Networks)) {
		for _, alias := range s.Networks[name].Aliases {
			facts = append(facts, name, alias)
		}
	}
	for _, file := range slices.Concat(s.Configs, s.Secrets) {
		facts = append(facts, file.Source)
	}
	words := slices.Concat(s.Profiles, s.Expose, s.Tmpfs, []string{s.Image, s.WorkingDir, s.Hostname, s.ContainerName})
	text, err := json.Marshal([]any{words, s.Entrypoint, s.Command, s.HealthCheck, env, facts})
	must(t, err)
	return string(text)
}

func compareWithLoader(t *testing.T, path string) {
	dir := filepath.Dir(path)
	env, _ := dotenv.ReadFile(dir+"/.env", nil) // Not every project has one.
	details := types.ConfigDetails{WorkingDir: dir, ConfigFiles: []types.ConfigFile{{Filename: path}}, Environment: types.Mapping{"FROM_WORKLOAD": "w"}.Merge(env)}
	if _, err := os.Stat(dir + "/compose.override.yaml"); err == nil {
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: dir + "/compose.override.yaml"})
	}
	theirs, err := loader.LoadWithContext(t.Context(), details, loader.WithProfiles([]string{"*"}), func(o *loader.Options) { o.SetProjectName("shop", true) })
	must(t, err)
	ours, err := Load(path, Host{ReadYAML: os.ReadFile, ReadEnv: os.ReadFile, Env: map[string]string{"FROM_WORKLOAD": "w"}})
	must(t, err)
	if got, want := ours.Services(), theirs.ServiceNames(); !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	for name, their := range theirs.Services {
		s, err := ours.Service(name)
		must(t, err)
		env, err := ours.Environment(s)
		must(t, err)
		want := Service{
			Image: their.Image, Profiles: their.Profiles, DependsOn: their.DependsOn, Entrypoint: their.Entrypoint, Command: their.Command,
			WorkingDir: their.WorkingDir, Ports: their.Ports, Expose: their.Expose, HealthCheck: their.HealthCheck, Hostname: their.Hostname,
			ContainerName: their.ContainerName, Volumes: their.Volumes, Tmpfs: their.Tmpfs, Networks: map[string]types.ServiceNetworkConfig{},
		}
		for network, config := range their.Networks {
			if config != nil {
				want.Networks[network] = *config
			}
		}
		for _, config := range their.Configs {
			want.Configs = append(want.Configs, FileUse{Source: config.Source})
		}
		for _, secret := range their.Secrets {
			want.Secrets = append(want.Secrets, FileUse{Source: secret.Source})
		}
		if got, want := summary(t, s, env), summary(t, want, their.Environment.ToMapping()); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}

func samples(t testing.TB) map[string]*txtar.Archive {
	paths, err := filepath.Glob("testdata/*.txtar")
	must(t, err)
	archives := map[string]*txtar.Archive{}
	for _, path := range paths {
		archives[filepath.Base(path)], err = txtar.ParseFile(path)
		must(t, err)
	}
	return archives
}

func TestAgreesWithTheLoaderOfDockerCompose(t *testing.T) {
	for name, archive := range samples(t) {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, txtar.Write(archive, dir))
			compareWithLoader(t, dir+"/compose.yaml")
		})
	}
}

// readAll works out every service of a file, beside a .env file.
func readAll(content, env string) error {
	read := func(path string) ([]byte, error) {
		if content, ok := map[string]string{"/p/compose.yaml": content, "/p/.env": env}[path]; ok {
			return []byte(content), nil
		}
		return nil, fs.ErrNotExist
	}
	p, err := Load("/p/compose.yaml", Host{ReadYAML: read, ReadEnv: read})
	if err != nil {
		return err
	}
	for _, name := range p.Services() {
		s, err := p.Service(name)
		if err == nil {
			_, err = p.Environment(s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestBadFilesGetAnErrorThatNamesTheCause(t *testing.T) {
	const service = "services:\n  db:\n    "
	aliases, doubling := "x-a0: &a0 [a, a]\n", "A=0123456789\n"+strings.Repeat("A=$A$A$A$A\n", 40)
	for level := range byte(9) {
		aliases += "x-a" + string('1'+level) + ": &a" + string('1'+level) + " [" + strings.Repeat("*a"+string('0'+level)+",", 9) + "]\n"
	}
	for _, c := range []struct{ content, env, words string }{
		{"services: [", "", "compose.yaml: not valid YAML"},
		{"just text", "", "compose.yaml:1: the file takes keys and values"},
		{"services: [db]", "", `"services" takes keys and values`},
		{"services:\n  db: postgres", "", "compose.yaml:2: services.db takes keys and values"},
		{service + "image: a\n    image: b", "", `compose.yaml:4: "image" is already set on line 3`},
		{service + "image: [a]", "", "services.db: image"},
		{service + "ports: 5432", "", "services.db.ports: it takes a list"},
		{service + "ports: ['a:b']", "", "services.db.ports"},
		{service + "depends_on: [[a]]", "", "services.db.depends_on: this is not a form"},
		{service + "command: 'say \"half'", "", "command"},
		{service + "healthcheck: {interval: soon}", "", "healthcheck"},
		{service + `command: ["\0"]`, "", "NUL"},
		{service + "image: a:${TAG:?}", "", "the variable TAG is required"},
		{service + "image: a${", "", "write $$"},
		{service + "image: $A", "A=1\nnot a secret!\n", ".env: line 2 is not NAME=VALUE"},
		{service + "extends: db", "", "services.db.extends: it goes in a circle"},
		{service + "extends: other", "", `there is no service "other"`},
		{service + "extends: {file: 'https://example.com/c.yaml', service: a}", "", "it is remote"},
		{"include: [absent.yaml]", "", "cannot read /p/absent.yaml"},
		{"x: &a [*a]", "", "deeper than the limit"},
		{aliases, "", "too large"},
		{service + "image: $A", doubling, "too large"},
		{service + "image: " + strings.Repeat("${A:-b}", 20_000), "", "too large"},
		{service + "ports: [" + strings.Repeat("1-99,", 900) + "]", "", "too large"},
	} {
		err := readAll(c.content, c.env)
		if err == nil || !strings.Contains(err.Error(), c.words) || strings.Contains(err.Error(), "not a secret") {
			t.Errorf("%.60q: got %v, want %q", c.content, err, c.words)
		}
	}
}

func FuzzComposeFile(f *testing.F) {
	for _, archive := range samples(f) {
		for _, file := range archive.Files {
			f.Add(string(file.Data), "A=1\nB=${A}x\n")
		}
	}
	f.Fuzz(func(t *testing.T, content, env string) {
		if first, second := readAll(content, env), readAll(content, env); (first == nil) != (second == nil) {
			t.Errorf("first %v, then %v", first, second)
		}
	})
}
