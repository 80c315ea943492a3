package e2e

import (
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func lastReason(r *rig.Rig) string {
	r.T.Helper()
	exits := r.Events(audit.UnitExit)
	return exits[len(exits)-1].Reason
}

func TestExitStatuses(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "rules\n")
	r.Write("plain", "exit 9\n")
	r.Host("cp plain script; chmod +x script")
	for _, c := range []struct {
		status int
		reason string
		args   []string
	}{
		{125, "exited", []string{"--", "sh", "-c", "exit 125"}},
		{139, "exited", []string{"--", "sh", "-c", "kill -SEGV $$"}},
		{9, "exited", []string{"--", "./script"}},
		{126, "not-started", []string{"--", "./plain"}},
		{127, "not-started", []string{"--", "no-such-program"}},
		{124, "timeout", []string{"--timeout", "100ms", "--", "sleep", "1000"}},
		{124, "timeout", []string{"--timeout", "1s", "--", "sh", "-c", "trap '' TERM; sleep 1000"}},
		{123, "fail-on", []string{"--fail-on", "blocked", "--", "sh", "-c", "rm AGENTS.md; true"}},
		{123, "fail-on", []string{"--fail-on", "blocked", "--timeout", "3s", "--", "sh", "-c", "rm AGENTS.md; sleep 1000"}},
		{0, "exited", []string{"--fail-on", "canary", "--", "sh", "-c", "rm AGENTS.md; true"}},
	} {
		r.Run(append([]string{"run"}, c.args...)...).Want(c.status)
		if reason := lastReason(r); reason != c.reason {
			t.Errorf("%q: reason %s, want %s", c.args, reason, c.reason)
		}
	}
	r.WantClean()
}

func TestADetachedUnitsLife(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", "rules\n")
		become()
		id := strings.TrimSpace(r.Shell(`echo shared > /tmp/note; trap 'echo bye; exit 5' TERM; echo hello; sleep 1000 & wait`,
			"--detach", "--name", "worker", "--label", "team=a", "--canary-env", "TOKEN").Want(0).Stdout)
		follower := r.Background(r.Command("logs", "-f", "worker"))
		follower.Await("hello")
		if !strings.Contains(r.Host("supervisor ps --label team=a"), id) || strings.Contains(r.Host("supervisor ps --label team=b"), id) {
			t.Errorf("ps: %s", r.Host("supervisor ps"))
		}

		r.Finish(r.Program("sh", "-c", `echo typed | supervisor exec worker -- sh -c 'cat - /tmp/note; echo $TOKEN; rm AGENTS.md; unshare -U; sleep 1000 & exit 6'`)).
			Want(6, "AGENTS.md").Prints("typed\nshared\n[REDACTED:TOKEN]\n")
		r.Run("exec", id, "--", "no-such-program").Want(127, "command not found")
		r.Run("daemon", "stop").Want(125, "units are running")

		r.Run("stop", "worker").Want(0)
		follower.Finish().Want(0).Prints("hello\nbye\n")
		for _, kind := range []audit.Kind{audit.WriteBlocked, audit.SyscallBlocked, audit.CanaryLeak} {
			if len(r.Events(kind)) != 1 {
				t.Errorf("exec gave %d %s events", len(r.Events(kind)), kind)
			}
		}
		if listing := r.Host("supervisor ps --all"); !strings.Contains(listing, "stopped (5)") {
			t.Errorf("ps --all: %s", listing)
		}
		r.Run("exec", "worker", "--", "true").Want(125, "is not running")
		r.Run("run", "--detach", "--", "no-such-program").Want(127, "command not found")
		r.WantClean()
	})
}

func TestAUnitDiesWithItsSupervisor(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		unit := r.Background(r.Command("run", "--", "sh", "-c", `trap '' TERM HUP; setsid sleep 1000 & echo ready; sleep 1000`))
		unit.Await("ready")
		// With the keeper out of action, the init alone has to see to it.
		keeper := r.Keepers()[0].PID
		rig.Must(t, syscall.Kill(keeper, syscall.SIGSTOP))
		sleeping := func() bool {
			for _, command := range rig.Processes(r.Marks()...) {
				if strings.Contains(command, "sleep 1000") {
					return true
				}
			}
			return false
		}
		r.Eventually("the unit is seen", sleeping)
		rig.Must(t, unit.Process.Kill())
		r.Eventually("the unit is dead", func() bool { return !sleeping() })
		rig.Must(t, syscall.Kill(keeper, syscall.SIGCONT))
		unit.Finish()
		r.WantClean()
		if listing := r.Host("supervisor ps --all"); !strings.Contains(listing, "crashed") {
			t.Errorf("ps --all: %s", listing)
		}
	})
}

func TestAnInterruptedTeardownLeavesTheNameFree(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for range 5 {
		unit := r.Background(r.Command("run", "--name", "again", "--", "echo", "last"))
		unit.Await("last")
		_ = unit.Process.Signal(syscall.SIGINT) // It may be gone already.
		unit.Finish()
	}
	r.Shell("echo newest", "--name", "again").Want(0)
	r.Run("logs", "again").Prints("newest\n")
	if exits := r.Events(audit.UnitExit); len(exits) != 6 {
		t.Errorf("%d logs were closed, want 6", len(exits))
	}
	r.WantClean()
}

func TestTenRunsRaceToStartOneDaemon(t *testing.T) {
	r := rig.New(t)
	var runs sync.WaitGroup
	for range 10 {
		runs.Go(func() {
			if result := r.Shell("echo ok"); result.Status != 0 {
				t.Errorf("status %d: %s", result.Status, result.Stderr)
			}
		})
	}
	runs.Wait()
	keepers := r.Keepers()
	if len(keepers) != 1 {
		t.Fatalf("keepers %+v", keepers)
	}
	gone := rig.Meanwhile(func() bool {
		_, err := os.Stat(keepers[0].Dir)
		return os.IsNotExist(err) && syscall.Kill(keepers[0].ContainerdPID, 0) != nil
	})
	// The daemon idles while this test waits for its turn.
	t.Parallel()
	if !<-gone {
		t.Error("the idle daemon stays")
	}
}

func TestANamedContainerdRunsTheTask(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	socket := r.Containerd(r.Root + "/daemon")
	r.Env = append(r.Env, "CONTAINERD_ADDRESS="+socket)
	unit := r.Background(r.Command("run", "--runtime", "io.containerd.runc.v2", "--", "sh", "-c", "echo ready; cat"))
	unit.Await("ready")
	if tasks := r.Host("ctr -n agent-supervisor tasks ls -q"); tasks != r.Units()[0]+"\n" {
		t.Errorf("tasks: %q", tasks)
	}
	rig.Must(t, unit.Input.Close())
	unit.Finish().Want(0)
	r.Shell("true", "--runtime", "io.containerd.absent.v1").Want(125, "absent")
	r.Eventually("the containers are deleted", func() bool { return r.Host("ctr -n agent-supervisor containers ls -q") == "" })
	r.WantClean()
}

func TestLimits(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	run := func(limits, script string) rig.Result {
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  w:\n    limits: "+limits+"\n")
		return r.Shell(script)
	}
	const hungry, prolific = `/usr/bin/python3 -c 'b"x" * (400 << 20)'`, `for i in $(seq 60); do sleep 1000 & done`
	run("{}", hungry+"; "+prolific).Want(0)
	run("{memory: 200MiB}", hungry).Want(137, "ran out of memory")
	if reason := lastReason(r); reason != "out-of-memory" {
		t.Errorf("reason %s", reason)
	}
	run("{pids: 20}", prolific).Want(2, "fork")

	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  w:\n    limits: {cpus: 0.5}\n")
	id := strings.TrimSpace(r.Shell("sleep 1000", "--detach").Want(0).Stdout)
	r.Host(`cd $(find /sys/fs/cgroup -name "*` + r.Task(id) + `" -exec test -e {}/cpu.stat \; -print | grep -v unified); cat cpu.cfs_quota_us cpu.max 2>/dev/null | grep -w ^50000; supervisor stop ` + id)
	r.WantClean()

	rootless := rig.New(t)
	rootless.Write("supervisor.yaml", "version: 1\nworkloads:\n  w:\n    limits: {memory: 1GiB}\n")
	rootless.Unprivileged()
	rootless.Shell("true").Want(125, "run with sudo")
}

func TestPruneDeletesOnlyWhatItIsTold(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Shell("true").Want(0)
	r.Shell("echo x > file", "--staged").Want(0)
	r.Shell("true").Want(0)
	r.Host("cd ../state/units/" + r.Units()[2] + "; cp -r '" + rig.Checkout + "/internal/changes/quarantine/testdata/v1/quarantine' .")
	r.Shell("sleep 1000", "--detach", "--name", "live").Want(0)
	for _, step := range []struct {
		flags string
		left  int
	}{{"", 4}, {"--logs --older-than 1h", 4}, {"--logs", 3}, {"--all", 1}} {
		r.Host("supervisor prune " + step.flags)
		if units := r.Units(); len(units) != step.left {
			t.Errorf("prune %s leaves %v", step.flags, units)
		}
	}
	r.Run("stop", "live").Want(0)
}
