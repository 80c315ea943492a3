package policy

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/goccy/go-yaml"
	"golang.org/x/text/encoding/unicode"
)

func TestMistakesAreNamedWithLineAndRemedy(t *testing.T) {
	d := newDesk(t)
	for setting, words := range map[string]string{
		"protcet: [x]":                  `unknown key "protcet" in workloads.a; did you mean "protect"?`,
		"Protect: [x]":                  `did you mean "protect"?`,
		"limits: {ram: 1g}":             "choose from memory, cpus, pids, timeout, tokens",
		"protect: x":                    "workloads.a.protect takes a list, not a single value; write it in brackets",
		"command: make test":            "[make, test]",
		"env: [A=1]":                    "workloads.a.env takes keys and values, not a list",
		"env: {A-B: 1}":                 "variable's name",
		"mounts: [/tmp]":                "write it as {source: ...}",
		"mounts: [{target: /x}]":        `lacks "source"`,
		"mounts: [{source: ~}]":         "in quotes if it is ~",
		"secrets: [{}]":                 "is empty",
		"mode:":                         "not nothing",
		"mode: stage":                   `did you mean "staged"?`,
		"stop_on_leak: maybe":           "true or false",
		"protect: [*.snap]":             "in quotes",
		"protect: [**/x]":               "in quotes",
		"protect: [!x]":                 "quotes",
		"protect: ['!x']":               "cannot be negated",
		"protect: ['a[']":               "not a valid pattern",
		"protect: [a,\u00a0b]":          "no-break space",
		"protect: ['']":                 "empty",
		"limits: {memory: 512}":         "with its unit",
		"limits: {memory: '1,5G'}":      "with its unit",
		"limits: {timeout: 30}":         "with its unit",
		"limits: {cpus: .nan}":          "number of cores",
		"limits: {pids: -1}":            "whole number",
		"network: {publish: [70000]}":   "1 to 65535",
		"network: {allow: ['*']}":       "is not a host",
		"network: {allow: ['a.*.com']}": "is not a host",
		"network: {allow: [127.1]}":     "is not a host",
		"network: {allow: ['a:0']}":     "1 to 65535",
		"hide: [a]":                     "already set on line 4",

		"network: {mode: host, allow: [a.example]}":                         "not enforced",
		"network: {allow: ['*.a.example'], disallow: [b.a.example]}":        "cannot cut a hole",
		"network: {routes: {r: {url_env: U}}}":                              `needs both "upstream"`,
		"identity: {parties: [{name: a, key: nonsense}]}":                   "not an SSH public key",
		"identity: {parties: [{name: a}, {name: a}]}":                       "two parties",
		"identity: {parties: [{name: a, notify: {file: f, command: [c]}}]}": "keep one",
	} {
		_, err := Load(d.workloads("a:", "  hide: [b]", "  "+setting), d.Caller)
		refused(t, err, FileName+":5: ")
		refused(t, err, words)
	}
}

func TestBadFiles(t *testing.T) {
	for content, words := range map[string]string{
		"":                                     "empty",
		"# nothing\n":                          "empty",
		"just words":                           "takes keys and values",
		"workloads: {a: {}}":                   `add "version: 1"`,
		"future: 1\nversion: 2":                ":2: version: this supervisor reads version 1",
		"version: 1\nworkloads:":               "no workloads",
		"version: 1\nworkloads: {a: [}":        ":2: not valid YAML",
		"version: 1\nworkloads:\n\ta: {}":      "not valid YAML",
		"version: 1\n---\nworkloads: {a: {}}":  "second YAML document",
		"version: 1\nworkloads: &w {<<: *w}":   "alias of no anchor",
		"version: 1\nworkloads: {'a b': {}}":   "is not a name",
		"version: 1\nworkloads: {caf\xe9: {}}": "save it as UTF-8",
	} {
		_, err := Parse("f", []byte(content))
		refused(t, err, words)
	}
}

func TestLimits(t *testing.T) {
	d := newDesk(t)
	bomb, chain := "a0: &a0 [x, x, x, x, x, x, x, x]\n", "version: 1\nworkloads:\n  w0: {}\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
		chain += fmt.Sprintf("  w%d: {extends: w%d}\n", i, i-1)
	}
	many := chain
	for i := range maxWorkloads {
		many += fmt.Sprintf("  more%d: {}\n", i)
	}
	long := strings.Repeat("x", 100_000)
	for content, words := range map[string]string{
		strings.Repeat("#", maxFileSize+1): "limit of 256 KiB",
		bomb:                               "limit of 10000 values",
		strings.Repeat("- x\n", 20_000):    "limit of 10000 values",
		strings.Repeat("[", 100_000):       "limit of 16 levels",
		strings.Repeat("- ", 100_000):      "limit of 16 levels",
		long + ": 1":                       "limit of 256 bytes",
		many:                               "limit of 128 workloads",
		chain:                              "limit of 16 workloads",

		"a: &a " + long + "\nb: [" + strings.Repeat("*a, ", 5000) + "]":               "aliases expanded",
		"version: 1\nworkloads: {a: {hide: ['" + strings.Repeat("{a,b}", 40) + "']}}": "256 combinations",
	} {
		d.refuses(Request{File: d.write("big.yaml", content), Workload: "w29"}, words)
	}
	d.refuses(Request{File: "/dev/zero"}, "limit of 256 KiB")
	must(t, syscall.Mkfifo(d.Dir+"/"+FileName, 0o600))
	d.refuses(Request{}, "not a regular file")
}

func TestSavedDifferentlyMeansTheSame(t *testing.T) {
	d, clean := newDesk(t), sample(t)
	load := func(content string) *Policy {
		p := d.load(Request{File: d.write(FileName, content), Workload: "coder"})
		p.Files = nil
		return p
	}
	want := load(clean)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for _, content := range []string{
		"\uFEFF" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "  \n"), strings.TrimSpace(clean),
		strings.NewReplacer("[tests/golden]", "[./tests//golden/]", "4GiB", "4 GB", "version: 1\n", "version: '1'\n", "true", "True", "2048", "2048.0").Replace(clean),
		strings.Replace(clean, "# Every key of version 1.", "---", 1) + "...\n",
	} {
		same(t, load(content), want)
	}
	json, err := yaml.YAMLToJSON([]byte(clean))
	must(t, err)
	got := load("{\n\t" + string(json[1:]))
	same(t, []any{got.Env, got.Limits, got.Identity, asked(got.Protect)}, []any{want.Env, want.Limits, want.Identity, asked(want.Protect)})
}

func TestValuesKeepTheirSpelling(t *testing.T) {
	d := newDesk(t)
	r := d.workloads("a: &a", "  command: [true, 1.10, 010, 1e3, no, '$HOME', \"\\u00e9\\n\"]", "b:", "  <<: *a", "  env:", "    TEXT: |", "      one # two", "      three")
	r.Workload = "b"
	p := d.load(r)
	same(t, p.Command, []string{"true", "1.10", "010", "1e3", "no", "$HOME", "é\n"})
	same(t, p.Env["TEXT"], "one # two\nthree\n")
}

func TestSchemaIsCurrent(t *testing.T) {
	want, err := Schema()
	must(t, err)
	got, err := os.ReadFile("../docs/supervisor.schema.json")
	must(t, err)
	if string(got) != string(want) {
		t.Error("the schema is stale; run: go run ./cmd/supervisor check --schema > docs/supervisor.schema.json")
	}
}

func FuzzWorkloadFile(f *testing.F) {
	f.Add(sample(f))
	f.Add("version: 1\nworkloads:\n  a: &a {hide: [x]}\n  b: {<<: [*a], command: [!!str 1]}\n")
	c := Caller{Dir: f.TempDir(), LookupEnv: func(string) (string, bool) { return "", false }}
	f.Fuzz(func(t *testing.T, content string) {
		file, err := Parse(c.Dir+"/f", []byte(content))
		if err != nil {
			return
		}
		for _, name := range file.Workloads() {
			p, err := file.Check(Request{Workload: name}, c)
			if err == nil && len(file.Grants) == 0 && (p.Workspace != c.Dir || p.Network.Mode != NoNetwork || len(p.Mounts)+len(p.Secrets) > 0 || !p.Git ||
				p.Guard != BrokerGuard || p.Follow == FollowAll || len(p.Devices) > 0) {
				t.Errorf("wider than the default with no trust: %+v", p)
			}
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	dir := b.TempDir()
	c := Caller{Dir: dir, Home: "/nonexistent", LookupEnv: os.LookupEnv}
	must(b, os.WriteFile(dir+"/sample.yaml", []byte(sample(b)), 0o644))
	for name, r := range map[string]Request{"bare": {}, "preset": {Workload: "codex"}, "file": {File: "sample.yaml", Workload: "base"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := Load(r, c)
				must(b, err)
			}
		})
	}
}
