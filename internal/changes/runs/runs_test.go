package runs

import "testing"

func TestNames(t *testing.T) {
	for name, want := range map[string]string{
		"Makefile":                          "build script",
		"lib/CMakeLists.txt":                "build script",
		"crates/a/build.rs":                 "build script",
		"app/build.gradle.kts":              "build script",
		"App/App.csproj":                    "build script",
		"gradle/wrapper/gradle-wrapper.jar": "build tool's wrapper",
		"setup.py":                          "install script",
		"tests/conftest.py":                 "test set-up",
		"jest.config.js":                    "test set-up",
		"vite.config.ts":                    "tool's configuration, which is code",
		".eslintrc.cjs":                     "tool's configuration, which is code",
		".venv/lib/site-packages/a.pth":     "Python start-up",
		"Dockerfile.dev":                    "container build",
		"docker-compose.test.yml":           "starts containers or machines",
		"compose.yaml":                      "starts containers or machines",
		".github/workflows/ci.yml":          "CI job",
		"/srv/other/.cargo/config.toml":     "package manager's settings",
		"scripts/release.sh":                "shell script",
		"src/rebuild.rs":                    "",
		"Makefile/notes.txt":                "",
		"my.github/workflows/ci.yml":        "",
		"config.toml":                       "",
		"README.md":                         "",
	} {
		got := Why(name, false, func() (before, after []byte) {
			t.Errorf("%s was read", name)
			return nil, nil
		})
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if got := Why("bin/tool", true, nil); got != "executable" {
		t.Errorf("an executable: got %q", got)
	}
}

func TestManifests(t *testing.T) {
	const old = `{"version": "1.0.0", "scripts": {"test": "jest", "prepare": "husky"}}`
	for _, c := range []struct{ name, before, after, want string }{
		{"package.json", old, `{"version":"1.0.1","scripts":{"prepare":"husky","test":"jest"}}`, ""},
		{"package.json", old, `{}`, ""},
		{"package.json", old, `{"scripts": {"test": "x", "postinstall": "x"}}`, "install script: postinstall"},
		{"package.json", old, `{"scripts": {"prepare": "x"}, "Scripts": {"prepare": "husky"}}`, "install script: prepare"},
		{"package.json", old, `{"scripts": {"test": "x"}}`, "script: test"},
		{"package.json", old, `{"scripts": {"a\u001b[2Jb": "x"}}`, "scripts"},
		{"package.json", old, `{"scripts": {"a": "", "b": "", "c": "", "d": ""}}`, "scripts"},
		{"package.json", old, "\ufeff" + old, "manifest whose scripts could not be read"},
		{"web/package.json", "", old, "install script: prepare"},
		{"composer.json", `{"scripts": {"post-install-cmd": ["a"]}}`, `{"scripts": {"post-install-cmd": [ "a" ]}}`, ""},
		{"composer.json", `{"scripts": {"post-install-cmd": ["a"]}}`, `{"scripts": {"post-install-cmd": ["a", "b"]}}`, "install script: post-install-cmd"},
	} {
		got := Why(c.name, false, func() (before, after []byte) { return []byte(c.before), []byte(c.after) })
		if got != c.want {
			t.Errorf("%s becomes %s: got %q, want %q", c.name, c.after, got, c.want)
		}
	}
}
