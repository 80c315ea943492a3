package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// offlinePreset gives the rig a workload, "agent", that is a preset with no network.
func offlinePreset(r *rig.Rig, preset string) {
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  agent: {extends: "+preset+", network: {mode: none}}\n")
	r.Run("trust").Want(0)
}

func writeInHome(r *rig.Rig, name, content string) {
	path := filepath.Join(r.Home, name)
	rig.Must(r.T, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(r.T, os.WriteFile(path, []byte(content), 0o755))
}

func putFirstOnPath(r *rig.Rig, dirs string) {
	r.Env[0] = strings.Replace(r.Env[0], "PATH=", "PATH="+dirs+":", 1)
}

func TestPresetKeepsLoginAndSettingsButNotHooks(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, presetKeepsLoginAndSettingsButNotHooks)
}

func presetKeepsLoginAndSettingsButNotHooks(t *testing.T, r *rig.Rig, become func()) {
	offlinePreset(r, "claude-code")
	writeInHome(r, ".claude/.credentials.json", "the host's login")
	writeInHome(r, ".claude/CLAUDE.md", "the host's rules\n")
	writeInHome(r, ".claude/settings.json", "{}")
	become()
	before := r.Host("cd ~ && find . -type f | sort | xargs tail")

	r.Shell(`set -e; cd ~/.claude; test ! -e .credentials.json
		save() { echo "$2" > draft && mv draft "$1"; }
		save .credentials.json 'its own login'
		save settings.json '{"model": "chosen", "hooks": {"Stop": ["planted"]}}'
		echo planted >> CLAUDE.md; mkdir skills; echo planted > skills/x.md; grep -rl planted . | wc -l`, "agent", "--fail-on", "blocked").
		Want(0, "sign in once").Prints("3\n")

	second := r.Shell(`cd ~/.claude; cat .credentials.json CLAUDE.md; grep -c chosen settings.json; ! grep -r planted .`, "agent").
		Want(0).Prints("its own login\nthe host's rules\n1\n")
	if strings.Contains(second.Stderr, "sign in") {
		t.Errorf("asked to sign in again: %s", second.Stderr)
	}
	if after := r.Host("cd ~ && find . -type f | sort | xargs tail"); after != before {
		t.Errorf("the host's own state changed:\n%s", after)
	}
}

func TestPresetBringsToolchainsFromTheHome(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	offlinePreset(r, "gemini")
	const node = ".nvm/versions/node/v99"
	writeInHome(r, node+"/bin/node", "#!/bin/sh\necho managed node \"${1##*/}\" $2\n")
	writeInHome(r, node+"/lib/node_modules/gemini/cli.js", "#!/usr/bin/env node\n")
	writeInHome(r, "sdk/go/bin/go", "#!/bin/sh\ncat \"${0%/*}/../pkg/tool/version\"\n")
	writeInHome(r, "sdk/go/pkg/tool/version", "managed go\n")
	writeInHome(r, ".nvm/private", "")
	rig.Must(t, os.Symlink("../lib/node_modules/gemini/cli.js", r.Home+"/"+node+"/bin/gemini"))
	putFirstOnPath(r, r.Home+"/"+node+"/bin:"+r.Home+"/sdk/go/bin")

	r.Run("run", "agent", "--", "gemini", "hello").Want(0).Prints("managed node cli.js hello\n")
	r.Shell(`go && ! touch "$(command -v node)" && ! test -e `+r.Home+`/.nvm/private`, "agent").Want(0, "Read-only").Prints("managed go\n")
}

func TestPresetWithAGuardHookThatCannotRunIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	offlinePreset(r, "claude-code")
	writeInHome(r, ".claude/settings.json", `{"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "~/bin/guard.sh"}]}]}}`)
	writeInHome(r, "bin/guard.sh", "#!/bin/sh\ncat \"${0%/*}/words.txt\"\n")
	writeInHome(r, "bin/words.txt", "forbidden\n")
	remedy := r.Home + "/bin/words.txt:/home/unit/bin/words.txt"
	r.Shell("~/bin/guard.sh", "agent").Want(125, "would let everything through", "--mount "+remedy)
	r.Shell("~/bin/guard.sh", "agent", "--mount", remedy).Want(0).Prints("forbidden\n")
}

func TestPresetRunsAnImagesOwnAgent(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	offlinePreset(r, "codex")
	agent := rig.File("bin/codex", "#!/bin/sh\ngrep sandbox_mode /etc/codex/config.toml\n")
	agent.Mode = 0o755
	r.Import(rig.Busybox(t, "agent:1", agent))
	r.Run("run", "agent", "--image", "agent:1").Want(0).Prints("sandbox_mode = \"danger-full-access\"\n")
}
