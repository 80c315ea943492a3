//go:build systemd

// These tests need systemd as process 1. "make test-kernels" runs them in a guest.

package e2e

import (
	"fmt"
	"os"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestUnderSystemdARootlessUnitGetsItsLimits(t *testing.T) {
	r := rig.New(t)
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  small:\n    limits: {memory: 64MiB}\n  plain: {}\n")
	// This is user@.service, less the login.
	session := r.Root + "/session"
	rig.Must(t, os.Mkdir(session, 0o700))
	r.Own()
	r.Host(fmt.Sprintf(`echo stranger:x:%[1]d:%[1]d::/tmp:/bin/sh >>/etc/passwd
		systemd-run --unit=session --uid=%[1]d -p DefaultDependencies=no -p Delegate=yes -p Type=notify -E XDG_RUNTIME_DIR=%s /lib/systemd/systemd --user`,
		rig.Stranger, session))
	defer r.Program("systemctl", "stop", "session").Run() //nolint:errcheck // The guest ends soon.
	r.Env = append(r.Env, "XDG_RUNTIME_DIR="+session)

	const hoard = "python3 -c 'hoard = bytearray(b\"x\") * (200 << 20)'"
	// Root moves the shell below the user's manager, where a desktop's terminal would be.
	inScope := func(workload string) rig.Result {
		return r.Finish(r.Program("sh", "-ec", fmt.Sprintf(`echo $$ >/sys/fs/cgroup/system.slice/session.service/init.scope/cgroup.procs
			exec setpriv --reuid=%[1]d --regid=%[1]d --clear-groups systemd-run --user --scope supervisor run "$@"`, rig.Stranger),
			"-", workload, "--", "sh", "-c", hoard))
	}
	inScope("plain").Want(0)
	inScope("small").Want(137, "memory")
	r.Unprivileged()
	r.Shell(hoard, "small").Want(125, "systemd-run --user --scope")
}

func TestUnderSystemdAUnitOutlivesAnotherCallersScope(t *testing.T) {
	r := rig.New(t)
	start := func(scope string) *rig.Background {
		unit := r.Background(r.Program("systemd-run", "--scope", "--unit", scope, "supervisor", "run", "--", "sh", "-c", "echo ready; cat; cat /proc/self/cgroup"))
		unit.Await("ready")
		return unit
	}
	first, second := start("first"), start("second")
	r.Host("systemctl stop first.scope; systemctl daemon-reload")
	first.Finish()
	rig.Must(t, second.Input.Close())
	second.Finish().Want(0).Prints("ready\n0::/system.slice/agent-supervisor-" + lastTask(r) + "\n")
}
