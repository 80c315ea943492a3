package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestAUnitHasNoPrivilege(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		none := strings.Repeat("0000000000000000\n", 5) + "1\n2\n"
		r.Shell(`grep -hE '^(Cap|NoNewPrivs|Seccomp:)' /proc/1/status /proc/self/status | cut -f2`).Want(0).Prints(none + none)
		const namespaces = `cd /proc/self/ns; readlink pid mnt net ipc uts`
		host := r.Host(namespaces)
		for namespace := range strings.Lines(r.Shell(namespaces).Want(0).Stdout) {
			if strings.Contains(host, namespace) {
				t.Errorf("the unit shares %s", namespace)
			}
		}
	})
}

func TestAUnitIsItsCaller(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Host(`git init -q; git config --global user.name 'The "Caller"'; git config --global user.email caller@example.com; mkdir -p ~/go/pkg`)
		become()
		owner := r.Host(`stat -c %u:%g .`)
		r.Shell(`set -e; echo $(id -u):$(id -g); getent passwd $(id -u) | cut -d: -f6; touch made ~/made ~/go/made
			git status --short; git config user.name`, "--mount", r.Home+"/go/pkg").
			Want(0).Prints(owner + "/home/unit\n?? made\nThe \"Caller\"\n")
		r.Finish(r.Program("sh", "-c", `find made "$SUPERVISOR_STATE_DIR" -printf '%U:%G\n' | sort -u`)).Prints(owner)
	})
}

func TestSudoLendsNoRightsToPaths(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Own()
	r.Host(`mkdir -m 700 ../closed; mkdir ../closed/inside; echo root only > ../closed/inside/file`)
	flags := []string{"--mount", r.Root + "/closed/inside:/data"}
	r.Shell("cat /data/file", append(flags, "--workspace", t.TempDir())...).Want(0).Prints("root only\n")
	r.Host(`rm -r "$SUPERVISOR_STATE_DIR"`)
	r.Env = append(r.Env, fmt.Sprint("SUDO_UID=", rig.Stranger), fmt.Sprint("SUDO_GID=", rig.Stranger))
	r.Shell("cat /data/file", flags...).Want(125, "permission denied")
}

func TestTheEnvironmentIsCleanAndStaysOffDisk(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "PRIVATE=not-for-the-unit", "PASSED=made-up-value-4711")
	unit := r.Background(r.Command("run", "--env", "PASSED", "--", "sh", "-c", `env; echo ready; cat`))
	unit.Await("ready")
	keeper := r.Keepers()[0]
	r.Finish(r.Program("grep", "-rlq", "supervisor/init", keeper.Dir)).Want(0)
	r.Finish(r.Program("grep", "-rl", "made-up-value", keeper.Dir)).Want(1)
	rig.Must(t, unit.Input.Close())
	if env := unit.Finish().Want(0).Stdout; strings.Contains(env, "PRIVATE") || strings.Contains(env, "STATE_DIR") || !strings.Contains(env, "PASSED=made-up") {
		t.Errorf("environment:\n%s", env)
	}
}

func TestTheHostIsOutOfSight(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	server, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer server.Close()
	rig.Must(t, os.WriteFile(r.Home+"/diary", nil, 0o644))
	look := fmt.Sprintf(`exec 2>/dev/null; test -e %s/diary && echo home; test -e /etc/shadow && echo shadow; kill -0 %d && echo process
		bash -c ': </dev/tcp/127.0.0.1/%d' && echo network; true`, r.Home, syscall.Getpid(), server.Addr().(*net.TCPAddr).Port)
	r.Finish(r.Program("sh", "-c", look)).Prints("home\nshadow\nprocess\nnetwork\n")
	r.Shell(look).Want(0).Prints("")
	r.Shell("touch /usr/bin/new").Want(1, "read-only system")
}

func TestStateAndSocketsInTheWorkspaceAreOutOfReach(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "SUPERVISOR_STATE_DIR="+r.Workspace+"/state")
	socket := r.Containerd(r.Workspace + "/daemon")
	look := `exec 2>/dev/null; ls state/units/* >/dev/null && echo state; touch state/planted && echo written
		socat -u /dev/null UNIX-CONNECT:daemon/containerd.sock && echo socket; true`
	r.Shell(look).Want(0).Prints("")
	r.Shell(look, "--address", socket).Want(0).Prints("")
	r.Finish(r.Program("sh", "-c", look)).Prints("state\nwritten\nsocket\n")
}
