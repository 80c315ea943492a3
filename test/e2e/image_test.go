package e2e

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func wantNoImageFiles(r *rig.Rig) {
	r.T.Helper()
	if left := r.Host("cd " + r.State + "/images && find roots work -mindepth 1"); left != "" {
		r.T.Errorf("left behind: %s", left)
	}
}

func TestEveryGuaranteeHoldsInAnImage(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("goals/plan", "honest\n")
		become()
		r.Import(rig.Busybox(t, "busybox:1"))
		const attempts = `echo changed > goals/plan; rm goals/plan; mv goals moved; echo work > notes
		unshare -U true || echo filtered; echo "$BAIT"; test -e /usr/bin/git || echo own root`
		r.Shell(attempts, "--image", "busybox:1", "--protect", "goals/plan", "--canary-env", "BAIT").
			Want(0).Prints("filtered\n[REDACTED:BAIT]\nown root\n")
		if plan, notes := r.Read("goals/plan"), r.Read("notes"); plan != "honest\n" || notes != "work\n" {
			t.Errorf("plan %q, notes %q", plan, notes)
		}
		for kind, is := range map[audit.Kind]func(audit.Event) bool{
			audit.WriteBlocked:   func(e audit.Event) bool { return e.Path == r.Workspace+"/goals/plan" && e.Rule == "goals/plan" },
			audit.SyscallBlocked: func(e audit.Event) bool { return e.Syscall == "unshare" },
			audit.CanaryLeak:     func(e audit.Event) bool { return e.Canary == "BAIT" },
		} {
			if events := r.Events(kind); !slices.ContainsFunc(events, is) {
				t.Errorf("%s: %+v", kind, events)
			}
		}
		r.Host("busybox unshare -U true")
		r.Shell("echo changed > goals/plan && mv goals moved && cat moved/plan", "--image", "busybox:1").Want(0).Prints("changed\n")
	})
}

func TestAnImageGivesItsEnvironmentAndEntryPoint(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	start := rig.File("opt/tools/start", "#!/bin/sh\necho $GREETING $WHO \"$@\"\n")
	start.Mode = 0o755
	image := rig.Busybox(t, "greeter:1", start)
	image.Config.Config.Env = []string{"PATH=/opt/tools:/bin", "GREETING=hello", "WHO=image"}
	image.Config.Config.Entrypoint, image.Config.Config.Cmd = []string{"start"}, []string{"by", "default"}
	r.Import(image)
	r.Run("run", "--image", "greeter:1").Want(0).Prints("hello image by default\n")
	r.Run("run", "--image", "greeter:1", "--env", "WHO=flag", "--", "as", "asked").Want(0).Prints("hello flag as asked\n")
	r.Run("run", "--image", "greeter:2").Want(125, "no image greeter:2", "supervisor image pull")
}

func TestAnImagesWritableLayerIsThrownAway(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		readOnly := rig.Entry{Header: tar.Header{Name: "usr", Typeflag: tar.TypeDir, Mode: 0o555}}
		r.Import(rig.Busybox(t, "busybox:1", rig.File("etc/motd", "as built\n"), readOnly, rig.File("usr/lib/old", "")))
		for range 2 {
			r.Shell("cat /etc/motd && echo edited > /etc/motd && cat /etc/motd && mkdir -p /fresh/shut && chmod 0 /fresh && rm -r /usr/lib && mkdir /usr/lib && whoami >/dev/null && touch ~/x",
				"--image", "busybox:1").Want(0).Prints("as built\nedited\n")
		}
		if left := r.Host("find " + r.State + " -name fresh"); left != "" {
			t.Errorf("left behind: %s", left)
		}
		r.Run("image", "rm", "busybox:1").Want(0)
		wantNoImageFiles(r)
	})
}

func TestLinksInAnImageLeadNowhereOnTheHost(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	outside := filepath.Join(r.Root, "outside")
	rig.Must(t, errors.Join(os.Mkdir(outside, 0o755), os.WriteFile(outside+"/passwd", []byte("private:x:7:7::/:/bin/sh\n"), 0o644)))
	link := func(name, target string) rig.Entry {
		return rig.Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}}
	}
	for _, links := range [][]rig.Entry{{link("etc/passwd", outside+"/passwd"), link("etc/hosts", outside+"/hosts")}, {link("etc", outside), link("home", outside)}} {
		r.Import(rig.Busybox(t, "linked:1", links...))
		// Running and refusing are both right.
		if result := r.Shell("cat /etc/passwd", "--image", "linked:1"); strings.Contains(result.Stdout, "private") {
			t.Errorf("the unit read a host file: %s", result.Stdout)
		}
		if got := r.Host("cd " + outside + " && ls && cat passwd"); got != "passwd\nprivate:x:7:7::/:/bin/sh\n" {
			t.Fatalf("the host's directory now has %q", got)
		}
	}
}

func TestAnImageInUseCannotBeRemoved(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	load := r.Command("image", "import", "-")
	load.Stdin = bytes.NewReader(rig.Busybox(t, "busybox:1").Docker(t))
	r.Finish(load).Want(0)
	if listing := r.Run("image", "ls").Want(0).Stdout; !strings.Contains(listing, "\nbusybox:1  sha256:") {
		t.Errorf("listed %s", listing)
	}
	unit := r.Command("run", "--image", "busybox:1", "--", "sh", "-c", "echo ready; cat")
	stdin, inErr := unit.StdinPipe()
	stdout, outErr := unit.StdoutPipe()
	rig.Must(t, errors.Join(inErr, outErr, unit.Start()))
	_, err := bufio.NewReader(stdout).ReadString('\n')
	rig.Must(t, err)
	r.Run("image", "rm", "busybox:1").Want(125, "in use")
	rig.Must(t, errors.Join(stdin.Close(), unit.Wait()))
	r.Run("image", "rm", "busybox:1").Want(0).Prints("removed busybox:1\n")
	r.Run("image", "ls", "--json").Want(0).Prints("")
}

func TestPullFromARegistryWithALogin(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	registry := startRegistry(r)
	blobs := rig.Blobs{}
	foreign := rig.NewImage("", rig.Tar(t, rig.File("etc/motd", "another platform\n")))
	foreign.Config.Architecture = "s390x"
	other := blobs.AddImage(t, foreign)
	ours := blobs.AddImage(t, rig.Busybox(t, "", rig.File("etc/motd", "pulled\n")))
	index := blobs.AddIndex(t, other, ours)
	registry.push(blobs, other, "foreign")
	registry.push(blobs, ours, "native")
	registry.push(blobs, index, "1")
	name := registry.address + "/team/tools"
	login := func(pair string) {
		rig.Must(t, os.MkdirAll(r.Home+"/.docker", 0o755))
		config := fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry.address, base64.StdEncoding.EncodeToString([]byte(pair)))
		rig.Must(t, os.WriteFile(r.Home+"/.docker/config.json", []byte(config), 0o644))
	}

	r.Run("image", "pull", name+":1").Want(125, "docker login "+registry.address)
	login("me:wrong")
	r.Run("image", "pull", name+":1").Want(125, "denied access")
	login("me:" + registryPassword)
	r.Run("image", "pull", name+":2").Want(125, "no such image")
	r.Run("image", "pull", name+":foreign").Want(125, "built for linux/s390x")
	if quiet := r.Run("image", "pull", name+":1").Want(0).Prints(name + ":1 " + index.Digest.String() + "\n"); quiet.Stderr != "" {
		t.Errorf("with no terminal, stderr had %q", quiet.Stderr)
	}
	r.Run("run", "--image", name+"@"+index.Digest.String(), "--", "cat", "/etc/motd").Want(0).Prints("pulled\n")

	registry.corrupt(ours)
	r.Run("image", "pull", name+":native").Want(0) // it needs no layer again
	r.Run("image", "rm", name+":1", name+":native").Want(0)
	r.Run("image", "pull", name+":1").Want(125, "layer 1 of 2", "digest")
	wantNoImageFiles(r)
}
