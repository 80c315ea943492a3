package toolchains

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// machine makes a scratch tree. In files, "a -> b" is a link and "a: text" has content.
func machine(t *testing.T, path string, files ...string) (root string, site kit.Site) {
	t.Helper()
	root = t.TempDir()
	for _, file := range append(files, "work/file", "home/.local/share/keyrings/login") {
		name, target, isLink := strings.Cut(file, " -> ")
		name, content, _ := strings.Cut(name, ": ")
		name = filepath.Join(root, name)
		rig.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if isLink {
			rig.Must(t, os.Symlink(filepath.Join(root, target), name))
		} else {
			rig.Must(t, os.WriteFile(name, []byte(strings.ReplaceAll(content, "ROOT", root)), 0o755))
		}
	}
	env := map[string]string{"PATH": root + "/" + strings.ReplaceAll(path, ":", ":"+root+"/")}
	return root, kit.Site{
		Policy: &policy.Policy{Image: policy.HostImage, Workspace: root + "/work"},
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
		if rel, ok := strings.CutPrefix(dir, root+"/"); (ok || dir == linkDir) && !strings.Contains(path+" ", " "+rel+" ") {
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
			"home/.local/bin/node home/.local/lib/node_modules", linkDir,
		},
		"home as prefix": {"home/bin", []string{"home/bin/go", "home/pkg/tool/x"}, "home/bin/go home/pkg/tool", linkDir},
		"go":             {"home/sdk/go/bin", []string{"home/sdk/go/bin/go", "home/sdk/go/pkg/tool/x"}, "home/sdk/go", "home/sdk/go/bin"},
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
			"home/.local/bin/uv home/.local/share/uv/python", linkDir,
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
		}, "", "work/bin work/linked"},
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
