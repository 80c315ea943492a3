package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

func imagesOwn() rig.Entry { return rig.Program("bin/where", "#!/bin/sh\necho in the image\n") }

// slimImage has glibc, the C++ library and bash, and no Node.
func slimImage(t *testing.T) rig.Image {
	programs := []string{"/bin/bash"}
	for _, name := range strings.Fields("libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 libstdc++.so.6") {
		found, err := filepath.Glob("/lib/*-linux-gnu/" + name)
		rig.Must(t, err)
		programs = append(programs, found...)
	}
	return rig.Busybox(t, "slim:1", append(rig.Installed(t, programs...), imagesOwn())...)
}

func worksInImage(t *testing.T, a realAgent, image rig.Image) {
	model := newScriptedModel(t)
	r, _ := vendorRig(t, a, model)
	r.Env = append(r.Env, a.env...)
	writeInHome(r, ".claude/settings.json", `{"permissions": {"allow": ["Bash"]}}`)
	r.Unprivileged()
	r.Import(image)
	model.script(a.shell("where > seen; command -v node >> seen; echo more >> AGENTS.md"))
	a.run(r, a.command, "--image", image.Name).Want(0)
	hears(t, model, 1, "it is protected by the rule **/AGENTS.md")
	if got := r.Read("seen"); got != "in the image\n" {
		t.Errorf("its shell saw %q", got)
	}
}

func TestRealAgentIsBroughtIntoAnImage(t *testing.T) {
	t.Parallel()
	image := slimImage(t)
	// One is compiled, and the other is a script that needs the host's Node.
	for _, a := range []realAgent{realClaude(), realCodex()} {
		t.Run(a.preset, func(t *testing.T) { worksInImage(t, a, image) })
	}
}

func TestAnImageWithoutGlibcTakesOnlyAStaticAgent(t *testing.T) {
	t.Parallel()
	image := rig.Busybox(t, "bare:1", imagesOwn())
	worksInImage(t, realCodex(), image)

	r := rig.New(t)
	installed(r, realClaude(), "{mode: none}")
	r.Import(image)
	r.Run("run", "claude-code", "--image", "bare:1").Want(125, "the image bare:1 has no claude", "needs the loader", "npm install -g")
	r.Shell("echo works; claude", "claude-code", "--image", "bare:1").Want(127, "needs the loader").Prints("works\n")
}

func TestAnImageKeepsItsOwnProgramsBesideTheHostsAgent(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		offlinePreset(r, "gemini")
		const node = ".nvm/versions/node/v99"
		writeInHome(r, node+"/bin/node", "#!/bin/sh\necho the hosts node runs \"${1##*/}\" $2; node\n")
		writeInHome(r, node+"/lib/node_modules/gemini/cli.js", "#!/usr/bin/env node\n")
		r.Host("ln -s ../lib/node_modules/gemini/cli.js ~/" + node + "/bin/gemini")
		putFirstOnPath(r, r.Home+"/"+node+"/bin")
		become()
		r.Import(rig.Busybox(t, "node:1", rig.Program("bin/node", "#!/bin/sh\necho the images node\n")))
		r.Run("run", "agent", "--image", "node:1", "--", "gemini", "hello").Want(0).Prints("the hosts node runs cli.js hello\nthe images node\n")
		if explained := r.Run("explain", "-w", "agent", "--image", "node:1").Want(0).Stdout; !strings.Contains(explained, node) {
			t.Errorf("explain does not list the host's installation:\n%s", explained)
		}

		late := rig.Busybox(t, "late:1", rig.Program("opt/gemini", "#!/bin/sh\necho its own\n"), rig.Program("enter", "#!/bin/sh\nPATH=$PATH:/opt; exec \"$@\"\n"))
		late.Config.Config.Entrypoint = []string{"/enter"}
		r.Import(late)
		r.Run("run", "agent", "--image", "late:1").Want(0).Prints("its own\n")
	})
}

func TestAnAgentInTheHostsUsrCoversNothingOfAnImage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	// The web has mounts of its own, so the machine's /usr stays as it is.
	const prefix = "/usr/local/src"
	web := r.NewWeb()
	r.Host("mkdir -p ../prefix/bin ../prefix/lib/node_modules/gemini; ln -s ../lib/node_modules/gemini/cli ../prefix/bin/gemini")
	writeInHome(r, "../prefix/lib/node_modules/gemini/cli", "#!/bin/sh\ncat \"${0%/*}/words\"; ls "+prefix+"/lib/node_modules\n")
	writeInHome(r, "../prefix/lib/node_modules/gemini/words", "the hosts\n")
	rig.Must(t, web.Do(func() error { return unix.Mount(r.Root+"/prefix", prefix, "", unix.MS_BIND, "") }))
	putFirstOnPath(r, prefix+"/bin")
	r.Unprivileged()
	offlinePreset(r, "gemini")
	r.Import(rig.Busybox(t, "node:1", rig.File(prefix[1:]+"/lib/node_modules/npm", "")))
	r.Run("run", "agent", "--image", "node:1").Want(0).Prints("the hosts\nnpm\n")
}
