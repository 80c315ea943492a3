package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// showTraits prints what a process has inherited, but for the limit on processes, which a unit has its own of.
const showTraits = `grep -v processes /proc/self/limits; grep -E '^(Umask|Cpus_allowed_list)' /proc/self/status; nice; ionice; uname -m
	chrt -p $$ | cut -d: -f2; python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(30))'`

// Callers are scripts that run their arguments. The tight one gives up what no user can get back.
const (
	plainCaller = `exec "$@"`
	softCaller  = `ulimit -Sn 100; ulimit -St 50; ulimit -Sf 100000; ulimit -Ss 4096; umask 027; echo 7000 >/proc/$$/timerslack_ns; exec taskset -c 0 chrt -b 0 ionice -c2 -n6 "$@"`
	tightCaller = `ulimit -n 900; ulimit -t 500; ulimit -f 400000; ulimit -v 30000000; ulimit -c 0; exec nice -n 7 chrt -i 0 ionice -c3 "$@"`
)

func callAs(r *rig.Rig, caller string, argv ...string) rig.Result {
	r.T.Helper()
	return r.Finish(r.Program("bash", append([]string{"-ec", caller, "caller"}, argv...)...))
}

func TestEachCommandHasItsOwnCallersTraits(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		wantAsOnHost := func(caller string, command ...string) {
			r.T.Helper()
			host := callAs(r, caller, "sh", "-c", showTraits).Want(0).Stdout
			callAs(r, caller, append(command, "--", "sh", "-c", showTraits)...).Want(0).Prints(host)
		}
		// The first starts a keeper, and the later ones find its spare.
		for _, caller := range []string{tightCaller, softCaller, plainCaller, tightCaller, `exec setarch -R "$@"`} {
			wantAsOnHost(caller, "supervisor", "run")
		}
		callAs(r, softCaller, "supervisor", "run", "--detach", "--name", "live", "--", "sleep", "1000").Want(0)
		for _, caller := range []string{tightCaller, plainCaller} {
			wantAsOnHost(caller, "supervisor", "exec", "live")
		}
		// The broker makes this file.
		callAs(r, softCaller, "supervisor", "run", "--", "sh", "-c", "touch made; stat -c %a made").Want(0).Prints("640\n")
		r.Run("stop", "live").Want(0)
		r.Run("audit", "--findings", "--json").Want(0).Prints("")
	})
}

func TestTheKeeperHoldsNothingOfItsFirstCaller(t *testing.T) {
	rootedAndRootless(t, "true", func(t *testing.T, r *rig.Rig) {
		const first = `exec 9>../home/lock; flock 9; trap '' INT HUP RTMAX; ulimit -Su 200; ` + softCaller
		callAs(r, first, "supervisor", "run", "--", "true").Want(0)
		r.Host("flock --nonblock ../home/lock true")
		keeper := r.Keepers()[0]
		for _, pid := range []int{keeper.PID, keeper.ContainerdPID} {
			r.Host(fmt.Sprintf(`! grep -E ' (100|50|200|102400000) ' /proc/%d/limits || exit 1
				test "$(grep Cpus_allowed: /proc/%[1]d/status)" = "$(grep Cpus_allowed: /proc/self/status)"`, pid))
		}
		r.Shell(`grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -f2; ls /proc/$$/fd; for i in $(seq 250); do sleep 1000 & done`).
			Want(0).Prints(strings.Repeat("0000000000000000\n", 2) + "0\n1\n2\n")
		if keepers := r.Keepers(); len(keepers) != 1 {
			t.Errorf("soft limits took another keeper: %+v", keepers)
		}
	})
}

func TestALimitThatBreaksContainerdIsNamedAndHarmsNoLaterRun(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	r.Host("supervisor run -- true; supervisor daemon stop")
	for range 3 {
		callAs(r, `ulimit -f 100; exec "$@"`, "supervisor", "run", "--", "true").Want(0)
	}
	r.Run("daemon", "stop").Want(0)
	callAs(r, `ulimit -f 8; exec "$@"`, "supervisor", "run", "--", "true").Want(125, "ulimit -f")
	r.Shell("ulimit -f").Want(0).Prints("unlimited\n")
	r.Run("daemon", "stop").Want(0)
	r.Shell("true").Want(0)
}

func TestARootlessUnitHasItsOwnCallersGroups(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	r.Write("shared", "for the group\n")
	const group = rig.Stranger + 1
	rig.Must(t, errors.Join(os.Chown(r.Workspace+"/shared", 0, group), os.Chmod(r.Workspace+"/shared", 0o640)))
	r.User.Groups = []uint32{group}
	r.Shell("cat shared").Want(0)
	r.User.Groups = nil
	r.Shell("cat shared").Want(1, "Permission denied")
}
