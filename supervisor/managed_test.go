//go:build !quick

package supervisor

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/images"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
)

// rerunManaged runs the test again in mounts of its own, where /etc has a managed policy. It says whether this is that run.
func rerunManaged(t *testing.T, content string) bool {
	if flag.Arg(0) == "managed" {
		return true
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	const script = `mount -t tmpfs tmpfs "$1"; mkdir -p "$1/upper/agent-supervisor" "$1/work"; echo "$2" >"$1/upper/agent-supervisor/policy.yaml"
		mount -t overlay -o "lowerdir=/etc,upperdir=$1/upper,workdir=$1/work" overlay /etc; shift 2; exec "$@"`
	output, err := exec.Command("unshare", "--mount", "sh", "-ec", script, "sh", t.TempDir(), content, self, "-test.v", "-test.run=^"+t.Name()+"$", "managed").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func TestNoOptionGetsPastTheManagedPolicy(t *testing.T) {
	if !rerunManaged(t, "version: 1\nrequire: {protect: [kept]}\npermit: {network.allow: [], image: [debian]}") {
		return
	}
	wantRefused := func(err error, line string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), policy.ManagedDir+"/policy.yaml:"+line) {
			t.Errorf("got %v, want a refusal by line %s", err, line)
		}
	}
	made := func(image string, network policy.NetworkMode) *policy.Policy {
		return &policy.Policy{Workspace: t.TempDir(), Image: image, Network: policy.Network{Mode: network}, Command: []string{"sh", "-c", "touch free && ! touch kept"}}
	}
	if result, err := Run(t.Context(), Options{Policy: made(policy.HostImage, policy.NoNetwork)}); err != nil || result.Status != 0 || result.Blocked != 1 {
		t.Errorf("%+v, %v", result, err)
	}
	_, err := Run(t.Context(), Options{Policy: made(policy.HostImage, policy.HostNetwork)})
	wantRefused(err, "3")
	_, err = Run(t.Context(), Options{Policy: made("debian", policy.NoNetwork), Image: &images.Image{Rootfs: t.TempDir()}})
	wantRefused(err, "3")
	_, err = sandbox.Create(t.Context(), sandbox.Nested(), sandbox.Config{Policy: made(policy.HostImage, policy.NoNetwork)})
	wantRefused(err, "2")
}
