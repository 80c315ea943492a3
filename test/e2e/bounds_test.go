package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestAUnitIsBoundedByDefault(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		r.Shell(`set -e; half=$(awk '/MemTotal/ {print int($2 / 2) + 16}' /proc/meminfo)
			set -- $(df --total --output=size,itotal /tmp /var/tmp /dev/shm ~ | tail -1)
			test $1 -le $half; test $2 -le $((half / 8)); test $(cat /proc/self/oom_score_adj) -ge 500`).Want(0)

		// One limit or the other applies, depending on who runs the unit.
		unit := r.Background(r.Command("run", "--", "sh", "-c", `awk '/processes/ {print $3}' /proc/self/limits > most; cat /proc/self/cgroup > cgroups; echo ready; cat`))
		unit.Await("ready")
		r.Host(`{ cat most; sed -nE 's,^[0-9]+:(pids)?:(.*agent-supervisor.*),/sys/fs/cgroup/\1\2/pids.max,p' cgroups | xargs -r cat 2>/dev/null || true; } |
			awk '$1 + 0 > 0 && $1 <= 8192 {found = 1} END {exit !found}'`)
		rig.Must(r.T, unit.Input.Close())
		unit.Finish().Want(0)
	})
}

func TestRootlessUnitsEachHaveTheirOwnLimitOnProcesses(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default:\n    limits: {pids: 20}\n")
	r.Unprivileged()
	const some = `for i in $(seq 15); do sleep 1000 & done; `
	unit := r.Background(r.Command("run", "--", "sh", "-c", some+`echo ready; cat`))
	unit.Await("ready")
	r.Shell(some).Want(0)
	r.Shell(some+some+some).Want(2, "fork")
	rig.Must(t, unit.Input.Close())
	unit.Finish().Want(0)
}

func TestAUnitStaysUnderItsCallersCgroup(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	// Two scratch cgroups stand for two services. The first to start a keeper must not get the other's unit.
	output := r.Host(`top=/sys/fs/cgroup; test -e $top/cgroup.controllers || top=$top/pids
		ours=$top/$(basename ` + r.Root + `)
		mkdir -p $ours/one/service $ours/two/service
		trap 'supervisor daemon stop; until find $ours -depth -type d -delete; do sleep 0.1; done' EXIT
		for name in one two; do
			sh -c 'echo $$ > $0/cgroup.procs; exec supervisor run -- cat /proc/self/cgroup' $ours/$name/service | grep -o "/$name/.*agent-supervisor"
		done`)
	if strings.ReplaceAll(output, "/service", "") != "/one/agent-supervisor\n/two/agent-supervisor\n" {
		t.Errorf("the units were in %q", output)
	}
}

func TestAHostThatForbidsNamespacesIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Finish(r.Program("setpriv", "--bounding-set=-sys_admin", rig.Binary, "run", "--", "true")).Want(125, "CAP_SYS_ADMIN")

	// A unit forbids them as a pod does.
	rootless := rig.New(t)
	rootless.Unprivileged()
	rootless.Run("run", "--mount", rig.Binary, "--", rig.Binary, "run", "--", "true").Want(125, "a seccomp filter is in force")
}
