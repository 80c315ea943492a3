package policy

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/held"
)

// unitWrites changes a file as a unit would. With no content it removes it.
func (d *desk) unitWrites(unit, name, content string) {
	d.t.Helper()
	store, paths := held.In(d.StateDir), []string{d.Dir + "/" + name}
	must(d.t, store.Change(unit, paths, func() error {
		err := os.RemoveAll(paths[0])
		if content != "" {
			d.write(name, content)
		}
		return err
	}))
	must(d.t, store.End(unit, paths))
}

func (d *desk) trustFile() {
	d.t.Helper()
	file, err := Open("", d.Dir)
	must(d.t, err)
	must(d.t, file.Trust(d.Caller))
}

func workload(keys string) string { return "version: 1\nworkloads:\n  a: {" + keys + "}\n" }

// effect is a policy without what only explains it.
func effect(p *Policy) Policy {
	e := *p
	e.Warnings, e.Identity.Image = nil, ""
	for _, rules := range []*[]Rule{&e.Protect, &e.Hide, &e.Expect, &e.Except} {
		var keys []Rule
		for _, rule := range *rules {
			keys = append(keys, protectKey(rule))
		}
		slices.SortFunc(keys, func(a, b Rule) int { return strings.Compare(a.Pattern+a.Origin.Source, b.Pattern+b.Origin.Source) })
		*rules = slices.Compact(keys)
	}
	e.Files, e.Origins = nil, nil
	for _, part := range []reflect.Value{reflect.ValueOf(&e).Elem(), reflect.ValueOf(&e.Network).Elem(), reflect.ValueOf(&e.Seccomp).Elem()} {
		for _, field := range part.Fields() {
			if field.Kind() == reflect.Slice && field.Len() == 0 {
				field.SetZero()
			}
		}
	}
	e.spec = nil
	return e
}

func TestAUnitLoosensNothing(t *testing.T) {
	for _, keys := range [][2]string{
		{"hide: [.env], protect: [tests], canaries: [{env: A}], seccomp: {deny: [ptrace]}", ""},
		{"mode: staged, stop_on_leak: true, git: {follow: none}, limits: {memory: 1g, cpus: 1, pids: 9, timeout: 1h}", "limits: {pids: 10}"},
		{"identity: {values: [VALUES.md], on_altering: halt}", ""},
		{"image: alpine", ""},
		{"", "unprotect: [.claude, .git, .vscode], expect: [x], guard: mounts, git: {follow: all}, undo: {disabled: true}"},
		{"", "mounts: [{source: ~/cache}], devices: [/dev/null], secrets: [{env: A}], env: {EDITOR: }, seccomp: {allow: [bpf]}"},
		{"", "extends: gemini, command: [], cache: false, network: {ask: true, publish: [80]}"},
		{"network: {allow: [a.invalid]}", "network: {allow: [a.invalid, b.invalid]}"},
		{"network: {allow: [a.invalid]}", "network: {mode: host}"},
		{`network: {allow: ["@go"]}`, `network: {allow: ["@go", "@maven", storage.googleapis.com]}`},
		{"rules_from: claude-code", "rules_from: claude-code, unprotect: [dist]"},
	} {
		d := newDesk(t)
		d.write(".claude/settings.json", `{"permissions": {"deny": ["Read(dist)"]}}`)
		d.write(FileName, workload(keys[1]))
		d.trustFile()
		loose := effect(d.load(Request{}))
		d.write(FileName, workload(keys[0]))
		d.trustFile()
		strict := effect(d.load(Request{}))

		d.unitWrites("u", FileName, workload(keys[1]))
		p := d.load(Request{})
		same(t, effect(p), strict)
		same(t, strings.Contains(strings.Join(p.Warnings, ""), `run "supervisor trust"`), true)

		_, err := held.In(d.StateDir).Accept(d.Dir, func(string) bool { return true })
		must(t, err)
		same(t, effect(d.load(Request{})), loose)
	}
}

func TestWhatIsHeld(t *testing.T) {
	hides := func(names string) string { return workload("hide: [" + names + "]") }
	for name, c := range map[string]struct {
		steps func(d *desk)
		want  string
	}{
		"a stricter file": {func(d *desk) { d.unitWrites("u", FileName, hides("a, b, c")) }, "a b c"},
		"no file":         {func(d *desk) { d.unitWrites("u", FileName, "") }, "a b!"},
		"another name": {func(d *desk) {
			d.unitWrites("u", FileName, "")
			d.unitWrites("u", "supervisor.yml", hides("c"))
		}, "a b c!"},
		"a chain": {func(d *desk) {
			d.unitWrites("u", FileName, hides("a, b, c"))
			d.unitWrites("v", FileName, hides("a"))
			d.unitWrites("w", FileName, "")
		}, "a b c!"},
		"there and back": {func(d *desk) {
			d.unitWrites("u", FileName, "")
			d.unitWrites("v", FileName, hides("a, b"))
		}, "a b"},
		"an edit on top": {func(d *desk) {
			d.unitWrites("u", FileName, hides("a"))
			d.write(FileName, hides("c"))
		}, "b c!"},
		"put back, then edited": {func(d *desk) {
			d.unitWrites("u", FileName, "")
			d.write(FileName, hides("a, b"))
			d.load(Request{})
			d.write(FileName, hides("c"))
		}, "c"},
		"two files at once": {func(d *desk) {
			d.write(FileName, workload("rules_from: srt"))
			d.write(".srt-settings.json", `{"filesystem": {"denyRead": ["c"]}}`)
			d.unitWrites("u", FileName, "")
			d.unitWrites("u", ".srt-settings.json", "")
		}, "c!"},
	} {
		d := newDesk(t)
		d.write(FileName, hides("a, b"))
		c.steps(d)
		p := d.load(Request{})
		got := strings.Join(slices.Sorted(slices.Values(patternsOf(p.Hide))), " ") + strings.Repeat("!", len(p.Warnings))
		if got != c.want {
			t.Errorf("%s: got %q, want %q: %s", name, got, c.want, p.Warnings)
		}
	}
}

func TestImportsAndScriptsAreHeld(t *testing.T) {
	d := newDesk(t)
	d.write("CLAUDE.md", "@docs/a.md\n")
	d.write("docs/a.md", "@b.md\n")
	d.write(".github/hooks/a.json", `{"hooks": {"x": [{"bash": "./check"}]}}`)
	for _, name := range []string{"CLAUDE.md", "docs/a.md", ".github/hooks/a.json"} {
		d.unitWrites("u", name, "")
	}
	got := d.fromAgents(d.load(Request{}).Protect)
	same(t, got, []string{"docs/a.md", "docs/b.md", "check"})
}
