package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const managedFile = ManagedDir + "/policy.yaml"

// managedOf makes a file of each text, which begins on line 2.
func managedOf(texts ...string) (*Managed, error) {
	var files []ManagedFile
	for i, text := range texts {
		files = append(files, ManagedFile{fmt.Sprintf("%s/policy.d/%d.yaml", ManagedDir, i), []byte("version: 1\n" + text)})
	}
	files[0].Path = managedFile
	return ParseManaged(files...)
}

func (d *desk) manage(texts ...string) {
	d.t.Helper()
	d.use(managedOf(texts...))
}

func (d *desk) use(m *Managed, err error) {
	d.t.Helper()
	must(d.t, err)
	d.Caller.managed, d.managed = func() (*Managed, error) { return m, nil }, m
}

func TestManagedMistakesNameTheirLine(t *testing.T) {
	for text, words := range map[string]string{
		"requires: {}":                                          `:2: unknown key "requires" in the file; did you mean "require"?`,
		"require: [protect]":                                    ":2: require takes keys and values",
		"require:\n  protekt: [a]":                              `:3: unknown key "protekt" in require; did you mean "protect"?`,
		"require:\n  limits.memroy: 1g":                         `:3: unknown key "memroy"`,
		"require:\n  limits: {pids: 1}\n  limits.pids: 2":       `:4: "pids" is already set on line 3`,
		"require: {mode: stage}":                                `did you mean "staged"?`,
		"require: {command: [sh]}":                              ":2: command cannot be required",
		"require: {network.disallow: [a.example]}":              "network.disallow cannot be required",
		"require: {hide: [../x]}":                               ":2: an entry of require.hide",
		"require: {hide: ['{a/b,c}']}":                          "has a / in braces",
		"require: {mounts: [{source: certs}]}":                  "must start with / or ~/",
		"require: {network.routes.antropic.upstream: http://x}": `the route "antropic" is no preset's`,
		"permit: [mounts]":                                      ":2: permit takes keys and values",
		"permit:\n  network.alow: []":                           `:3: unknown key "network.alow" in permit; did you mean "network.allow"?`,
		"permit: {limits.memory: [1g]}":                         `needs no trust`,
		"permit: {network: [a.example]}":                        "network has keys of its own",
		"permit:\n  network: []\n  network.ask: [true]":         ":4: network.ask is already bounded on line 3",
		"permit: {network.allow: ['@nmp']}":                     `did you mean "@npm"?`,
		"permit: {network.allow: ['https://a.example']}":        "no scheme",
		"permit: {network.publish: [9-1]}":                      "or a range",
		"permit: {mounts: [data]}":                              "starts with / or ~/",
		"permit: {extends: [claude]}":                           `no preset "claude"`,
		"permit: {git.remote: [pull]}":                          `there is no "pull"`,
		"permit: {image: [Postgres]}":                           "is not an image's name",
		"permit: {secrets: [$TOKEN]}":                           "give a variable's name",
	} {
		_, err := managedOf(text)
		refused(t, err, words)
		refused(t, err, managedFile+":")
	}
	for text, words := range map[string]string{
		"": "lacks a version", "# later\n": "lacks a version", "require: {}": "lacks a version", "- a": "lacks a version",
		"forbid: {}\nversion: 2": ":2: version: this supervisor reads version 1",
	} {
		_, err := ParseManaged(ManagedFile{managedFile, []byte(text)})
		refused(t, err, words)
	}
	_, err := managedOf("require: {image: a}", "require: {image: b}")
	refused(t, err, "policy.d/1.yaml:2: image is required to be b here, and a at "+managedFile+":2")
}

// etc is a scratch directory with a managed policy, which is ours and not root's.
func etc(t testing.TB, files map[string]string) managedReader {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	r := managedReader{root + "/agent-supervisor", uint32(os.Getuid())}
	must(t, os.MkdirAll(r.dir+"/policy.d", 0o755))
	for name, content := range files {
		path := filepath.Join(r.dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return r
}

func TestManagedFilesAreThoseThatAnAdministratorMeans(t *testing.T) {
	const good = "version: 1"
	r := etc(t, map[string]string{
		"..2026/policy.yaml": good, "..data": "-> ..2026", "policy.yaml": "-> ..data/policy.yaml", "policy.yaml.dpkg-old": "?", "README": "?",
		"policy.d/b.yml": good, "policy.d/a.yaml": good, "policy.d/c.json": `{"version": 1}`, "policy.d/old/d.yaml": "?",
		"policy.d/a.yaml~": "?", "policy.d/.a.yaml.swp": "?", "policy.d/.#a.yaml": "-> me@host", "policy.d/#a.yaml#": "?", "policy.d/a.yaml.rpmnew": "?",
	})
	m, err := r.read()
	must(t, err)
	var names []string
	for _, file := range m.Files() {
		names = append(names, strings.TrimPrefix(file.Path, r.dir+"/"))
	}
	same(t, names, []string{"policy.yaml", "policy.d/a.yaml", "policy.d/b.yml", "policy.d/c.json"})

	for _, r := range []managedReader{etc(t, nil), {dir: r.dir + "/absent"}} {
		if m, err := r.read(); m != nil || err != nil {
			t.Errorf("with no files: %v, %v", m, err)
		}
	}
}

func TestManagedFilesThatCannotBeTrustedOrReadAreRefused(t *testing.T) {
	chmod := func(name string, mode os.FileMode) func(*managedReader) error {
		return func(r *managedReader) error { return os.Chmod(filepath.Join(r.dir, name), mode) }
	}
	for _, c := range []struct {
		spoil func(*managedReader) error
		words string
	}{
		{func(r *managedReader) error { r.owner++; return nil }, "agent-supervisor belongs to user"},
		{chmod(".", 0o775), "agent-supervisor can be written by others"},
		{chmod("policy.d", 0o777|os.ModeSticky), "policy.d can be written by others"},
		{chmod("policy.yaml", 0o646), "policy.yaml can be written by others"},
		{chmod("../store", 0o777), "store, on the way to"},
		{chmod("../store/a.yaml", 0o664), "a.yaml, on the way to"},
		{func(r *managedReader) error { return os.RemoveAll(r.dir + "/../store") }, "cannot follow"},
		{func(r *managedReader) error { return os.Mkdir(r.dir+"/policy.d/b.yaml", 0o755) }, "cannot read"},
		{func(r *managedReader) error { return os.Truncate(r.dir+"/policy.yaml", 1<<30) }, "at most 256 KiB"},
		{func(r *managedReader) error {
			must(t, os.RemoveAll(r.dir+"/policy.d"))
			return os.WriteFile(r.dir+"/policy.d", nil, 0o644)
		}, "cannot list"},
		{func(r *managedReader) error {
			must(t, os.RemoveAll(r.dir))
			return os.Symlink("gone", r.dir)
		}, "cannot follow"},
	} {
		r := etc(t, map[string]string{"policy.yaml": "version: 1", "policy.d/a.yaml": "-> ../../store/a.yaml", "../store/a.yaml": "version: 1"})
		_, err := r.read()
		must(t, err)
		must(t, c.spoil(&r))
		_, err = r.read()
		refused(t, err, c.words)
	}
}

// sampleManaged has the stored files, under the names that they would have on a machine.
func sampleManaged(t testing.TB) (files []ManagedFile) {
	for _, name := range []string{"policy.yaml", "policy.d/10-platform.yaml", "policy.d/20-security.yaml", "policy.d/30-team.yaml"} {
		content, err := os.ReadFile("testdata/v1/managed/" + name)
		must(t, err)
		files = append(files, ManagedFile{ManagedDir + "/" + name, content})
	}
	return files
}

func TestManagedVersion1(t *testing.T) {
	d := newDesk(t)
	d.use(ParseManaged(sampleManaged(t)...))
	p := d.load(Request{Workload: "claude-code", AllowHosts: []string{"@npm"}})
	same(t, p.Limits, Limits{Timeout: 8 * time.Hour, Tokens: 50_000_000})
	same(t, p.Env["CORP_SANDBOX"], "1")
	same(t, p.Protect[0], Rule{Pattern: ".github/workflows", Origin: Origin{Source: managedFile, Line: 4}})
	same(t, p.Origins["stop_on_leak"], []Origin{{Source: managedFile, Line: 7}})
	d.refuses(Request{AllowHosts: []string{"@go"}}, "30-team.yaml:5")

	again, err := d.managed.Apply(p, d.Caller)
	must(t, err)
	same(t, again, p)

	d.use(d.managed.Without("network.allow", "limits.timeout"))
	same(t, d.load(Request{AllowHosts: []string{"@go"}}).Limits.Timeout, 0)
}

func FuzzManaged(f *testing.F) {
	for _, file := range sampleManaged(f) {
		f.Add(file.Content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		m, err := ParseManaged(ManagedFile{managedFile, content})
		if err != nil {
			refused(t, err, managedFile)
			return
		}
		for _, key := range specKeys() {
			_ = m.Permits(key.name, "a.example", Origin{}) // It must only not panic.
		}
	})
}

// BenchmarkManaged is all that a start does for the stored sample: it reads four files, and applies them.
func BenchmarkManaged(b *testing.B) {
	files := map[string]string{}
	for _, file := range sampleManaged(b) {
		files[strings.TrimPrefix(file.Path, ManagedDir)] = string(file.Content)
	}
	r, c := etc(b, files), Caller{Dir: b.TempDir(), Home: b.TempDir(), StateDir: b.TempDir()}
	p, err := Load(Request{Workload: "claude-code", AllowHosts: []string{"@npm"}}, c)
	must(b, err)
	for b.Loop() {
		m, err := r.read()
		must(b, err)
		_, err = m.Apply(p, c)
		must(b, err)
	}
}
