package allowed

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// unlogged says why a field, and all below it, is not in the log.
var unlogged = map[string]string{
	"File":                    "Files has it",
	"Command":                 "unit.start has it, and the digest must not differ from task to task",
	"Workspace":               "unit.start has it",
	"WorkspaceLink":           "another name for the workspace",
	"Env.value":               "secret",
	"Unenforced":              "it does not bind the unit, and quotes an agent's settings",
	"Managed":                 "see TestManagedFilesAndTheirRulesAreNamed",
	"Warnings":                "they allow nothing",
	"Origins":                 "see TestSettingsHaveTheirOrigins",
	"Identity.Command":        "as declared, and not as run",
	"Identity.Image":          "as declared, and not as run",
	"Network.UnitPorts":       "see TestSettingsHaveTheirOrigins",
	"Network.Routes.OfPreset": "it follows from the origin",
	"Services.Dir":            "it allows nothing",
	"Services.Timeout":        "it allows nothing",
	"Services.Warmup":         "it allows nothing",
	"Services.After":          "it allows nothing",
	"Services.Once":           "it allows nothing",
	"Services.MayEnd":         "it allows nothing",
	"Services.Env.value":      "secret",
	"Services.Files.Content":  "secret",
	"Services.Command":        "see TestNoSecretIsTold",
	"Identity.Parties.Notify": "see TestNoSecretIsTold",
}

// filler makes a value in which every field is set, and one of them differently.
type filler struct {
	differs string
	leaves  []string
}

func (f *filler) fill(v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Struct:
		// One that shows nothing cannot be made to differ, and so needs a word in unlogged.
		if !slices.ContainsFunc(reflect.VisibleFields(v.Type()), reflect.StructField.IsExported) {
			f.leaves = append(f.leaves, path)
		}
		for field, value := range v.Fields() {
			// An origin's agent follows from its source.
			if field.IsExported() && (v.Type() != reflect.TypeFor[policy.Origin]() || field.Name != "Agent") {
				f.fill(value, strings.TrimPrefix(path+"."+field.Name, "."))
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem(), path)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		f.fill(v.Index(0), path)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key, path+".key")
		f.fill(value, path+".value")
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	default:
		f.leaves = append(f.leaves, path)
		n := 1
		if path == f.differs {
			n = 2
		}
		switch v.Kind() {
		case reflect.String:
			v.SetString(fmt.Sprint("https://h", n))
		case reflect.Bool:
			v.SetBool(n == 1)
		default:
			v.Set(reflect.ValueOf(n).Convert(v.Type()))
		}
	}
}

func TestNoFieldIsLeftOutSilently(t *testing.T) {
	sum := func(f *filler) string {
		var p policy.Policy
		f.fill(reflect.ValueOf(&p).Elem(), "")
		return By(&p).Sum()
	}
	var all filler
	plain, stale := sum(&all), maps.Clone(unlogged)
	for _, leaf := range all.leaves {
		excused := false
		for field := range unlogged {
			if leaf == field || strings.HasPrefix(leaf, field+".") {
				excused = true
				delete(stale, field)
			}
		}
		if !excused && sum(&filler{differs: leaf}) == plain {
			t.Errorf("Policy.%s is not in the log; add it to By, or say in unlogged why not", leaf)
		}
	}
	if len(stale) > 0 {
		t.Errorf("there are no such fields: %v", stale)
	}
}

func TestNoSecretIsTold(t *testing.T) {
	const secret, token = "hunter2", "123456:AAHk3vQ9mTz7LwB2nRc8YdF5hJs4"
	command := []string{"vault", "-p" + secret}
	p := &policy.Policy{
		Command: command, Setup: []string{"sh -c " + secret}, Env: map[string]string{"PLAIN": secret},
		Files: []policy.WorkloadFile{{Content: []byte(secret)}}, Compose: []policy.ComposeFile{{Content: []byte(secret)}},
		Unenforced: []policy.Unenforced{{Rule: secret}}, Warnings: []string{secret},
		Credentials: []policy.Credential{{Name: "bot", From: policy.Source{Command: command}, Allow: []policy.Call{{Method: "GET", Path: "/bot" + token + "/send"}}}},
		Network:     policy.Network{Routes: []policy.Route{{Name: "m", Upstream: "https://" + secret + ":" + secret + "@llm.example/" + secret + "?key=" + secret}}},
		Services: []policy.Service{
			{Name: "db", Image: "postgres", Command: []string{secret}, Ready: command, Env: map[string]string{"PASSWORD": secret}, Files: []policy.ServiceFile{{Target: "/pw", Content: secret}}},
			{Name: "cache", Image: policy.HostImage, Command: []string{"redis-server", "--requirepass", secret}},
		},
		Identity: policy.Identity{Command: command, Parties: []policy.Party{
			{Name: "a", Notify: policy.Notify{Webhook: "https://" + secret + ".example/" + secret}}, {Name: "b", Notify: policy.Notify{Command: command}},
			{Name: "c", Notify: policy.Notify{File: "/notices", SecretEnv: "HOOK"}},
		}},
	}
	logged := By(p)
	if line, _ := text.JSON(logged); strings.Contains(string(line), secret) || strings.Contains(string(line), token) {
		t.Errorf("a secret is in %s", line)
	}
	for key, want := range map[string]string{
		"env": "PLAIN", "setup": "[1 argument]", "credentials.bot.from.command": "vault [1 argument]", "credentials.bot.allow": "GET /…/send",
		"network.routes.m.upstream": "https://llm.example/…", "services.db.command": "[1 argument]", "services.db.env": "PASSWORD",
		"services.cache.command": "redis-server [2 arguments]", "identity.parties.a.notify": "a webhook",
		"identity.parties.b.notify": "vault [1 argument]", "identity.parties.c.notify": "/notices", "identity.parties.c.secret_env": "HOOK",
	} {
		if got := logged.Values(key); !slices.Equal(got, []string{want}) {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestSettingsHaveTheirOrigins(t *testing.T) {
	dir := t.TempDir()
	file, err := policy.Parse(dir+"/w.yaml", []byte("version: 1\nworkloads:\n  w:\n    hide: [a]\n    limits: {pids: 9}\n    env: {A: b}\n    network: {publish: ['8080:80']}\n"))
	if err != nil {
		t.Fatal(err)
	}
	p, err := file.Resolve(policy.Request{Hide: []string{"b"}, Remote: "fetch", Secrets: []string{"KEY"}}, policy.Caller{Dir: dir, StateDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range By(p).Settings {
		got = append(got, fmt.Sprint(s.Key, s.Values, strings.TrimPrefix(s.Origin, dir+"/")))
	}
	for _, want := range []string{
		"hide[a]w.yaml:4", "hide[b]--hide", "limits.pids[9]w.yaml:5", "env[A]w.yaml:6", "network.publish[8080:80]w.yaml:7",
		"git.remote[fetch]--remote", "secrets[KEY]--secret", "mode[direct]",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%s is not among %q", want, got)
		}
	}
}

func TestManagedFilesAndTheirRulesAreNamed(t *testing.T) {
	file := policy.ManagedFile{Path: policy.ManagedDir + "/policy.yaml", Content: []byte("version: 1\nrequire:\n  hide: [a]\n  limits: {pids: 9}\n")}
	managed, err := policy.ParseManaged(file)
	if err != nil {
		t.Fatal(err)
	}
	caller := policy.Caller{Dir: t.TempDir(), StateDir: t.TempDir()}
	p, err := policy.Load(policy.Request{}, caller)
	if err == nil {
		p, err = managed.Apply(p, caller)
	}
	if err != nil {
		t.Fatal(err)
	}
	logged := By(p)
	if want := []audit.PolicyFile{{Role: audit.ManagedFile, Path: file.Path, Digest: digest(file.Content)}}; !slices.Equal(logged.Files, want) {
		t.Errorf("got %v, want %v", logged.Files, want)
	}
	for key, origin := range map[string]string{"hide": file.Path + ":3", "limits.pids": file.Path + ":4"} {
		if !slices.ContainsFunc(logged.Settings, func(s audit.Setting) bool { return s.Key == key && s.Origin == origin }) {
			t.Errorf("%s is not from %s in %v", key, origin, logged.Settings)
		}
	}
}
