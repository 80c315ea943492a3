package toolchains

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// machine makes a scratch tree. In files, "a -> b" is a link and "a: text" has content. Any other is an empty script.
// One that begins with "$" sets a variable.
func machine(t *testing.T, path string, files ...string) (root string, site kit.Site) {
	t.Helper()
	root = t.TempDir()
	env := map[string]string{"PATH": root + "/" + strings.ReplaceAll(path, ":", ":"+root+"/")}
	for _, file := range append(files, "work/file", "home/.local/share/keyrings/login") {
		if name, value, _ := strings.Cut(file, "="); file[0] == '$' {
			env[name[1:]] = strings.ReplaceAll(value, "ROOT", root)
			continue
		}
		name, target, isLink := strings.Cut(file, " -> ")
		name, content, hasContent := strings.Cut(name, ": ")
		if !hasContent {
			content = "#!/bin/sh\n"
		}
		name = filepath.Join(root, name)
		rig.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if isLink {
			rig.Must(t, os.Symlink(filepath.Join(root, target), name))
		} else {
			rig.Must(t, os.WriteFile(name, []byte(strings.ReplaceAll(content, "ROOT", root)), 0o755))
		}
	}
	return root, kit.Site{
		Policy: &policy.Policy{Image: policy.HostImage, Workspace: root + "/work"},
		State:  state.Dir(root + "/state"),
		Unit:   state.Unit{Dir: t.TempDir()},
		Caller: policy.Caller{Home: root + "/home", StateDir: root + "/state", LookupEnv: func(name string) (string, bool) { return env[name], env[name] != "" }},
	}
}

// describe gives a kit's mounts and PATH, as far as they concern the scratch tree.
func describe(t *testing.T, root string, k kit.Kit) (mounts, path string) {
	t.Helper()
	for _, mount := range k.Mounts {
		if rel, ok := strings.CutPrefix(mount.Target, root+"/"); ok {
			if mounts += " " + rel; mount.Writable {
				t.Errorf("%s is writable", rel)
			}
		}
	}
	for _, dir := range k.Path {
		if rel, ok := strings.CutPrefix(dir, root+"/"); ok && !strings.Contains(path+" ", " "+rel+" ") {
			path += " " + rel
		}
	}
	return strings.TrimSpace(mounts), strings.TrimSpace(path)
}

func TestOnlyInstallationsAreMounted(t *testing.T) {
	const nvm = "home/.nvm/versions/node/"
	for name, c := range map[string]struct {
		path           string
		files          []string
		mounts, inPath string
	}{
		"nvm": {nvm + "v20/bin", []string{
			nvm + "v20/bin/node", nvm + "v20/lib/node_modules/npm/bin/npm", nvm + "v20/lib/node_modules/npm/bin/cli.js",
			nvm + "v20/bin/npm -> " + nvm + "v20/lib/node_modules/npm/bin/cli.js",
		}, nvm + "v20", nvm + "v20/bin"},
		"nvm under sudo": {
			"nowhere", []string{nvm + "v9.1.0/bin/node", nvm + "v22.1.0/bin/node", nvm + "v22.1.0/lib/node_modules/x"},
			nvm + "v22.1.0", nvm + "v22.1.0/bin",
		},
		"shared prefix": {
			"home/.local/bin", []string{"home/.local/bin/node", "home/.local/bin/other", "home/.local/lib/node_modules/x"},
			"home/.local/bin home/.local/lib", "home/.local/bin",
		},
		"home as prefix": {"home/bin", []string{"home/bin/go", "home/pkg/tool/x", "home/share/taxes", "home/lib/books"}, "home/bin home/pkg/tool", "home/bin"},
		"home on PATH":   {"home", []string{"home/tool", "home/diary.txt: dear"}, "home/tool", "home"},
		"go install":     {"home/go/bin", []string{"home/go/bin/lint", "home/go/src/private/x", "home/go/pkg/mod/x"}, "home/go/bin", "home/go/bin"},
		"notes beside scripts": {
			"home/bin", []string{"home/bin/a", "home/bin/b", "home/bin/.env: A=b", "home/bin/old/c"}, "home/bin/a home/bin/b", "home/bin",
		},
		"what installers leave": {"home/bin", []string{"home/bin/a", "home/bin/README.md: text", "home/bin/__pycache__/a", "home/bin/l -> gone"}, "home/bin", "home/bin"},
		"a loop":                {"home/bin", []string{"home/bin/a -> home/bin/b", "home/bin/b -> home/bin/a"}, "", ""},
		"no programs":           {"home/papers", []string{"home/papers/a.txt: text"}, "", ""},
		"conda":                 {"home/conda/bin", []string{"home/conda/bin/bun", "home/conda/conda-meta/history"}, "home/conda", "home/conda/bin"},
		"an unknown prefix": {
			"opt/x/bin", []string{"opt/x/bin/x", "opt/x/lib/x.jar", "opt/x/share/x", "opt/x/conf/users.xml"}, "opt/x/bin opt/x/lib opt/x/share", "opt/x/bin",
		},
		"another project": {
			"home/p/bin", []string{"home/p/bin/x", "home/p/pyvenv.cfg", "home/p/.env", "home/p/lib -> home/papers", "home/papers/a"},
			"home/p/bin home/p/pyvenv.cfg", "home/p/bin",
		},
		"dotfiles": {
			"home/bin", []string{"home/bin -> home/dots/bin", "home/dots/bin/x", "home/dots/lib/secrets.sh", "home/dots/ssh/key"}, "home/dots/bin", "home/dots/bin",
		},
		"pipx": {"home/.local/bin", []string{
			"home/.local/bin/black -> home/venvs/black/bin/black", "home/venvs/black/bin/black: #!ROOT/home/venvs/black/bin/python", "home/venvs/black/pyvenv.cfg",
			"home/venvs/black/bin/python -> home/py/bin/python3", "home/py/bin/python3", "home/py/lib/python3.12/os.py",
		}, "home/.local/bin home/py home/venvs/black", "home/.local/bin"},
		"a wrapper": {
			"home/bin", []string{"home/bin/x: #!/bin/sh\nexec ROOT/home/apps/x -f ROOT/home/apps/key.txt", "home/apps/x", "home/apps/key.txt: k"},
			"home/apps/x home/bin", "home/bin",
		},
		"dotnet": {"home/.dotnet:home/.dotnet/tools", []string{
			"home/.dotnet/dotnet", "home/.dotnet/host/fxr/9", "home/.dotnet/sdk/9", "home/.dotnet/corefx/cryptography/a.pfx", "home/.dotnet/tools/ef", "home/.dotnet/tools/.store/ef",
		}, "home/.dotnet/dotnet home/.dotnet/host home/.dotnet/sdk home/.dotnet/tools/.store home/.dotnet/tools/ef", "home/.dotnet home/.dotnet/tools"},
		"nix": {"home/.nix-profile/bin:run/current-system/sw/bin", []string{
			"home/.nix-profile -> nix/var/profile", "nix/var/profile -> nix/store/a-profile", "nix/store/a-profile/bin/go -> nix/store/b-go/bin/go", "nix/store/b-go/bin/go",
			"run/current-system -> nix/store/c-system", "nix/store/c-system/sw -> nix/store/d-path", "nix/store/d-path/bin/ls",
		}, "nix/store", "nix/store/a-profile/bin nix/store/d-path/bin"},
		"libraries": {"nowhere", []string{
			"home/.local/lib/python3.11/site-packages/x.py", "home/.gem/ruby/3.1.0/specifications/x", "home/.gem/credentials",
		}, "home/.gem/ruby/3.1.0 home/.local/lib/python3.11/site-packages", ""},
		"go": {"home/sdk/go/bin", []string{"home/sdk/go/bin/go", "home/sdk/go/pkg/tool/x"}, "home/sdk/go", "home/sdk/go/bin"},
		"rustup": {
			"home/.cargo/bin", []string{"home/.cargo/bin/cargo", "home/.cargo/credentials.toml", "home/.rustup/x"},
			"home/.cargo/bin home/.rustup", "home/.cargo/bin",
		},
		"pyenv": {"home/.pyenv/shims", []string{"home/.pyenv/shims/python3", "home/.pyenv/versions/3/x"}, "home/.pyenv", "home/.pyenv/shims"},
		"sdkman": {
			"home/maven/current/bin", []string{"home/maven/3/bin/mvn", "home/maven/3/boot/plexus-classworlds.jar", "home/maven/current -> home/maven/3"},
			"home/maven/3", "home/maven/3/bin",
		},
		"uv's pythons": {
			"home/.local/bin", []string{"home/.local/bin/uv", "home/.local/share/uv/python/3/bin/python3", "home/.local/share/uv/credentials/x"},
			"home/.local/bin home/.local/share/uv/python", "home/.local/bin",
		},
		"an active environment comes first": {
			"work/.venv/bin:home/.pyenv/shims", []string{"home/.pyenv/shims/python3", "work/.venv/bin/python3"},
			"home/.pyenv", "work/.venv/bin home/.pyenv/shims",
		},
		"an environment in the home": {
			"home/env/bin", []string{"home/py/bin/python3", "home/py/lib/python3.12/os.py", "home/env/pyvenv.cfg", "home/env/bin/python3 -> home/py/bin/python3"},
			"home/env home/py", "home/env/bin",
		},
		"links planted in the workspace": {"work/bin:work/linked:home/bin", []string{
			"home/private/bin/node", "home/private/lib/node_modules/x", "work/bin/node -> home/private/bin/node",
			"work/linked -> home/private/bin", "home/bin/node -> work/bin/node",
		}, "home/bin", "work/bin work/linked home/bin"},
	} {
		t.Run(name, func(t *testing.T) {
			root, site := machine(t, c.path, c.files...)
			k, err := Plan(site)
			rig.Must(t, err)
			if mounts, path := describe(t, root, k); mounts != c.mounts || path != c.inPath {
				t.Errorf("mounted %q with PATH %q, want %q with %q", mounts, path, c.mounts, c.inPath)
			}
		})
	}
}

func TestAProgramComesWithItsInterpreter(t *testing.T) {
	root, site := machine(t, "home/.local/bin:work/bin",
		"home/tool/bin/agent: #!ROOT/home/tool/bin/python\n", "home/tool/pyvenv.cfg", "home/.local/bin/agent -> home/tool/bin/agent",
		"home/py/bin/python3", "home/py/lib/python3.12/os.py", "home/tool/bin/python -> home/py/bin/python3",
		"home/versions/1", "home/.local/bin/single -> home/versions/1", "work/bin/planted -> home/versions/1")
	for named, want := range map[string][2]string{
		"agent": {"/home/tool/bin/agent", "home/py home/tool"}, "single": {"/home/versions/1", "home/versions/1"},
		"planted": {}, "absent": {}, root + "/work/bin/planted": {"/work/bin/planted", ""},
	} {
		path, k, found := Program(site, named)
		if mounts, _ := describe(t, root, k); strings.TrimPrefix(path, root) != want[0] || mounts != want[1] || found != (path != "") {
			t.Errorf("%s: got %q with %q, want %q", named, path, mounts, want)
		}
	}
}

func TestLoginsInAnInstallationAreCovered(t *testing.T) {
	root, site := machine(t, "home/node/bin:home/maven/bin", "home/node/bin/node", "home/node/lib/node_modules/x",
		"home/node/etc/npmrc: fund=false\n//registry.example/:_authToken=made-up\n",
		"home/maven/bin/mvn", "home/maven/boot/plexus-classworlds.jar",
		"home/maven/conf/settings.xml: <settings><servers>\n<password>\nmade-up</password></servers><offline/></settings>")
	k, err := Plan(site)
	rig.Must(t, err)
	_, err = k.Create(t.Context())
	rig.Must(t, err)
	var shown string
	for _, m := range k.Mounts {
		if content, err := os.ReadFile(m.Source); err == nil && strings.HasPrefix(m.Target, root) {
			shown += string(content)
		}
	}
	if want := "<settings><offline/></settings>fund=false\n"; shown != want {
		t.Errorf("the unit reads %q, want %q", shown, want)
	}
}

func TestWhatIsLeftOutIsNamed(t *testing.T) {
	const withToken = ": #!/bin/sh\nexport DEPLOY_TOKEN=madeup-4711-value\n"
	for name, c := range map[string]struct {
		files          []string
		mounts, notice string
	}{
		"nothing":               {[]string{"home/bin/a", "home/bin/notes.txt: text"}, "home/bin/a", ""},
		"a credential":          {[]string{"home/bin/a", "home/bin/deploy" + withToken}, "home/bin/a", "deploy (holds a credential)"},
		"behind a link":         {[]string{"home/bin/deploy -> home/dots/deploy", "home/dots/deploy" + withToken}, "", "deploy (holds a credential)"},
		"a snap":                {[]string{"snap/bin/go -> usr/bin/snap", "usr/bin/snap"}, "", "go (a Snap)"},
		"a shadowed snap":       {[]string{"home/bin/go", "snap/bin/go -> usr/bin/snap", "usr/bin/snap"}, "home/bin", ""},
		"a snap as interpreter": {[]string{"home/bin/x: #!ROOT/ruby", "ruby -> usr/bin/snap", "usr/bin/snap"}, "", "x (needs ruby)"},
		"plain text":            {[]string{"home/bin/x: echo x"}, "", `x (no "#!")`},
		"a search list":         {[]string{"$PYTHONPATH=ROOT/home/p:ROOT/home/x/lib:src", "home/p/.env", "home/x/lib/a.py"}, "home/x/lib", "PYTHONPATH"},
		"many": {
			[]string{"home/bin/a: x", "home/bin/b: x", "home/bin/c: x", "home/bin/d: x", "home/bin/e: x"}, "", `a (no "#!"), b (no "#!"), c (no "#!") and 2 more`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			root, site := machine(t, "home/bin:snap/bin", c.files...)
			k, err := Plan(site)
			rig.Must(t, err)
			k.Differences = slices.DeleteFunc(k.Differences, func(d kit.Difference) bool { return strings.HasPrefix(d.Detail, "/usr/") })
			notice, _, _ := strings.Cut(strings.TrimPrefix(k.Notice(), "not as on the host: "), ";")
			if mounts, _ := describe(t, root, k); mounts != c.mounts || notice != c.notice {
				t.Errorf("mounted %q and said %q, want %q and %q", mounts, notice, c.mounts, c.notice)
			}
			for link := range k.Links {
				if strings.HasPrefix(link, root) {
					t.Errorf("%s is linked in", link)
				}
			}
		})
	}
}

func TestAScriptIsReadAgainOnceItHasChanged(t *testing.T) {
	root, site := machine(t, "home/bin", "home/bin/deploy")
	for _, c := range []struct{ content, mounts string }{
		{"#!/bin/sh\n", "home/bin"}, {"#!/bin/sh\nPASSWORD=plum7tree\n", ""}, {"#!/bin/sh\nPASSWORD=$1\n", "home/bin"},
	} {
		rig.Must(t, os.WriteFile(root+"/home/bin/deploy", []byte(c.content), 0o755))
		for range 2 {
			k, err := Plan(site)
			rig.Must(t, err)
			_, err = k.Create(t.Context())
			rig.Must(t, err)
			if mounts, _ := describe(t, root, k); mounts != c.mounts {
				t.Errorf("with %q, mounted %q", c.content, mounts)
			}
		}
	}
}
