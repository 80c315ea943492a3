// Package runs guesses which of a unit's changed files the host will run, so that a reviewer reads those first.
//
// It goes by names and protects nothing: any source file runs once somebody builds it.
package runs

import (
	"path"
	"slices"
	"strings"
)

// Why says in a few words why the host will probably run a changed or added file, or returns "".
// It calls contents only for a manifest that has scripts; before is empty for a new file.
func Why(name string, executable bool, contents func() (before, after []byte)) string {
	name = strings.ToLower(name)
	base := path.Base(name)
	if manifest, ok := manifests[base]; ok {
		return manifest.changed(contents())
	}
	for _, kind := range kinds {
		if kind.has(name, base) {
			return kind.why
		}
	}
	if executable {
		return "executable"
	}
	return ""
}

// kind is the files that are run for one reason. Its words are in lower case.
type kind struct {
	why string
	// names are separated by spaces. Each may have one *, and one with a slash matches the end of a path.
	names string
	// dirs are directories, at any depth, of which every file counts.
	dirs []string
}

var kinds = []kind{
	{why: "git hook", names: ".pre-commit-config.yaml lefthook.y*ml .lefthook.y*ml .lintstagedrc*", dirs: []string{".husky", ".githooks"}},
	{why: "CI job", names: ".gitlab-ci.yml jenkinsfile azure-pipelines.yml .travis.yml",
		dirs: []string{".github/workflows", ".github/actions", ".circleci", ".buildkite"}},
	{why: "install script", names: "setup.py binding.gyp extconf.rb *.gemspec gemfile podfile *.podspec brewfile pkgbuild .pnpmfile.cjs .pnp.cjs",
		dirs: []string{".yarn/plugins", ".yarn/releases"}},
	{why: "package manager's settings", names: ".npmrc .yarnrc .yarnrc.yml bunfig.toml .cargo/config .cargo/config.toml pip.conf nuget.config"},
	{why: "Python start-up", names: "*.pth sitecustomize.py usercustomize.py"},
	{why: "test set-up", names: "conftest.py tox.ini noxfile.py pytest.ini spec_helper.rb rails_helper.rb test_helper.rb test_helper.exs " +
		"jest.config.* jest.setup.* vitest.config.* vitest.setup.* playwright.config.* karma.conf.js .mocharc.*"},
	{why: "build tool's wrapper", names: "gradlew gradlew.bat gradle-wrapper.* mvnw mvnw.cmd", dirs: []string{".mvn"}},
	{why: "build script", names: "makefile gnumakefile makefile.am makefile.in makefile.pl *.mk configure configure.ac cmakelists.txt *.cmake " +
		"meson.build sconstruct sconscript *.ninja *.bazel *.bzl .bazelrc build.rs build.zig magefile.go package.swift " +
		"*.gradle *.gradle.kts pom.xml build.xml *.sbt project.clj mix.exs rebar.config setup.hs " +
		"*.csproj *.fsproj *.vbproj *.vcxproj *.props *.targets hatch_build.py conanfile.py " +
		"rakefile *.rake justfile .justfile taskfile.y*ml gulpfile.* gruntfile.* fastfile"},
	{why: "tool's configuration, which is code", names: "*.config.js *.config.cjs *.config.mjs *.config.ts *.config.cts *.config.mts " +
		".*rc.js .*rc.cjs .*rc.mjs"},
	{why: "container build", names: "dockerfile dockerfile.* *.dockerfile containerfile earthfile docker-bake.hcl"},
	{why: "starts containers or machines", names: "compose.y*ml compose.*.yml compose.*.yaml docker-compose*.yml docker-compose*.yaml " +
		"vagrantfile tiltfile", dirs: []string{".devcontainer"}},
	{why: "shell set-up", names: ".envrc mise.toml .mise.toml flake.nix shell.nix default.nix bin/activate"},
	{why: "editor task", names: ".vscode/tasks.json .vscode/launch.json"},
	{why: "shell script", names: "*.sh *.bash *.zsh *.fish *.ps1 *.bat *.cmd"},
}

func (k kind) has(name, base string) bool {
	rooted := "/" + name
	if slices.ContainsFunc(k.dirs, func(dir string) bool { return strings.Contains(rooted, "/"+dir+"/") }) {
		return true
	}
	for pattern := range strings.SplitSeq(k.names, " ") {
		head, tail, wild := strings.Cut(pattern, "*")
		if dir, ends := strings.CutSuffix(rooted, pattern); !wild && ends && strings.HasSuffix(dir, "/") {
			return true
		}
		if wild && strings.HasPrefix(base, head) && strings.HasSuffix(base[len(head):], tail) {
			return true
		}
	}
	return false
}
