package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestBadInputGetsOneMessage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("broken.yaml", "version: 1\nworkloads: [\n")
	for want, args := range map[string][]string{
		"nothing to run":        {},
		"goes after --":         {"echo", "hello"},
		"no-such-workload":      {"no-such-workload"},
		"no-such-dir":           {"--workspace", "no-such-dir", "--", "true"},
		"no-such-source":        {"--mount", "no-such-source", "--", "true"},
		"broken.yaml:2":         {"-f", "broken.yaml"},
		"no containerd answers": {"--address", r.Root + "/absent.sock", "--", "true"},
		"UNSET":                 {"--secret", "UNSET", "--", "true"},
		"use text or json":      {"--output", "xml", "--", "true"},
		"use blocked, canary":   {"--fail-on", "all", "--", "true"},
		"KEY=VALUE":             {"--label", "bare", "--", "true"},
		"is reserved":           {"--name", "verify", "--", "true"},
		`unit name "../x"`:      {"--name", "../x", "--", "true"},
	} {
		result := r.Run(append([]string{"run"}, args...)...).Want(125, want).Prints("")
		if strings.Count(result.Stderr, "supervisor: ") != 1 {
			t.Errorf("%q: more than one message:\n%s", args, result.Stderr)
		}
	}
	r.WantClean()
}

func TestMissingProgramsAreNamed(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"containerd", "runc"} {
		r := rig.New(t)
		// In a mount namespace of its own, each copy of the program is covered.
		hide := `for p in $(which -a ` + program + `); do mount -n --bind /dev/null $p; done; `
		r.Finish(r.Program("unshare", "-m", "sh", "-c", hide+"supervisor run -- true")).Want(125, program+" is not installed", "apt-get install")
		doctor := r.Finish(r.Program("unshare", "-m", "sh", "-c", hide+"supervisor doctor")).Want(1)
		if !strings.Contains(doctor.Stdout, "remedy: sudo apt-get install "+program) || len(r.Keepers()) > 0 {
			t.Errorf("keepers %v; doctor says:\n%s", r.Keepers(), doctor.Stdout)
		}
	}
}

func TestMissingPrivilegeIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	r.Shell("true", "--address", r.Root+"/absent.sock").Want(125, "takes root")
	// The limit is set in a user namespace of the test's own, and binds only what runs in that.
	restricted := `echo 1 > /proc/sys/user/max_user_namespaces; unshare --map-user=1 --map-group=1 supervisor run -- true`
	r.Finish(r.Program("unshare", "-Ur", "sh", "-c", restricted)).Want(125, "takes a user namespace", "run with sudo")
}

func TestDoctorTriesAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		report := r.Run("doctor").Want(0).Stdout
		if !strings.Contains(report, "refused and recorded") {
			t.Errorf("doctor says:\n%s", report)
		}
	})
}

func TestADaemonInAnotherProcessNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	socket := r.Root + "/other.sock"
	other := r.Background(r.Program("unshare", "--pid", "--kill-child", "python3", "-c",
		"import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); print('ready', flush=True); sys.stdin.read()", socket))
	other.Await("ready")
	r.Shell("true", "--address", socket).Want(125, "another process namespace")
	rig.Must(t, other.Input.Close())
	other.Finish().Want(0)
}

func TestAnOldKernelAndAnUnknownSubcommandAreNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Finish(r.Program("strace", "-f", "-o", "/dev/null", "-e", "trace=mount_setattr", "-e", "inject=mount_setattr:error=ENOSYS",
		rig.Binary, "run", "--", "true")).Want(125, "Linux 5.12 or later")
	for _, group := range []string{"daemon", "image", "identity", "quarantine"} {
		r.Run(group, "x").Want(125, `"x"`)
	}
}
