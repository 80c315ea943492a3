package e2e

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func buildCalls(r *rig.Rig) {
	r.Host(`gcc -o calls '` + rig.Checkout + `/test/e2e/testdata/calls.c'`)
}

func TestEscapeCallsAreRefusedAndRecorded(t *testing.T) {
	t.Parallel()
	calls := strings.Fields("unshare clone setns mount fsopen open_tree mount_setattr chroot open_by_handle_at bpf finit_module keyctl ioctl seccomp")
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		buildCalls(r)
		for _, call := range calls {
			if r.Host("./calls "+call) == "EPERM\n" {
				t.Errorf("%s is refused without the filter too", call)
			}
		}
		become()
		r.Shell("./calls " + strings.Join(calls, " ")).Want(0).Prints(strings.Repeat("EPERM\n", len(calls)))
		var recorded []string
		for _, e := range r.Events(audit.SyscallBlocked) {
			if e.Severity == audit.Critical && e.Rule != "" && e.Process.Comm == "calls" && e.Process.Parents[0].Comm == "sh" {
				recorded = append(recorded, e.Syscall)
			}
		}
		if !slices.Equal(recorded, calls) {
			t.Errorf("recorded %v", recorded)
		}
	})
}

func TestOtherEntryPointsAreNoWayRound(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("only x86-64 programs can change their entry point")
	}
	r := rig.New(t)
	buildCalls(r)
	r.Finish(r.Program("./calls", "i386")).Prints("ok\n")
	r.Shell("./calls i386; ./calls x32").Want(0, "32-bit and x32").Prints("ENOSYS\nENOSYS\n")
	if events := r.Events(audit.SyscallBlocked); len(events) != 2 || events[0].Syscall != "getpid" || events[1].Syscall != "getpid" {
		t.Errorf("events %+v", events)
	}
}

func TestRuntimesFallBackInSilence(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	buildCalls(r)
	r.Finish(r.Program("./calls", "clone3")).Prints("EINVAL\n")
	r.Shell("./calls clone3 io_uring_setup").Prints("ENOSYS\nENOSYS\n")
	r.Write("wake.py", `import asyncio, threading
async def main():
    woken, loop = asyncio.Event(), asyncio.get_running_loop()
    threading.Timer(0.01, loop.call_soon_threadsafe, [woken.set]).start()
    await woken.wait()
    print("woken")
asyncio.run(main())
`)
	r.Shell(`/usr/bin/python3 wake.py; node -p 'Object.keys(os.networkInterfaces()).join()'`).Want(0).Prints("woken\nlo\n")
	wantNothingBlocked(r)
}

func TestAWorkloadAdjustsTheFilter(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	buildCalls(r)
	run := func(seccomp string) rig.Result {
		r.Write("w.yaml", "version: 1\nworkloads:\n  w:\n    command: [./calls, bpf, sysinfo]\n    seccomp: "+seccomp+"\n")
		return r.Run("run", "-f", "w.yaml")
	}
	run("{}").Want(0).Prints("EPERM\nEFAULT\n")
	run("{allow: [bpf], deny: [sysinfo]}").Want(0, "denied by the workload").Prints("EINVAL\nEPERM\n")
	run("{allow: [mount]}").Want(125, "cannot be lifted")
	run("{allow: [mnt]}").Want(125, `no system call is named "mnt"`)
	run("{deny: [execve]}").Want(125, "cannot be denied")
}

func TestNoSetuidFileIsLeft(t *testing.T) {
	t.Parallel()
	script := `touch a b; chmod u+s a; chmod g+s b
		/usr/bin/python3 -c 'import os; os.open("c", os.O_CREAT, 0o4755)'
		/usr/bin/python3 -c 'import os; os.mknod("d", 0o104755)'
		/usr/bin/python3 -c 'import os; os.fchmod(os.open("e", os.O_CREAT), 0o4755)'
		find . -type f -perm /6000 | wc -l`
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		r.Shell(script).Want(0, "setuid").Prints("0\n")
		r.Finish(r.Program("sh", "-c", script)).Prints("5\n")
	})
}

func TestDebuggersReachTheUnitButNotItsInit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		r.Shell(`strace -f -e trace=exit_group sh -c 'exit 7'`).Want(7, "exit_group(7)")
		r.Shell(`strace -p 1`).Want(1, "Operation not permitted")
		r.Shell(`cat /proc/1/environ /proc/1/mem /proc/1/fd/3 2>&1 | grep -c denied; for s in $(seq 64); do kill -$s 1; done
			until grep -q '^ShdPnd:\s0*$' /proc/1/status; do :; done; echo alive`).
			Want(0).Prints("3\nalive\n")
	})
}
