package stress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

func TestAFullStateDiskStopsTheUnit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	rig.Must(t, os.Mkdir(r.State, 0o700))
	rig.Must(t, syscall.Mount("tmpfs", r.State, "tmpfs", 0, "size=16m"))
	t.Cleanup(func() {
		r.Run("daemon", "stop", "--force")
		rig.Must(t, syscall.Unmount(r.State, syscall.MNT_DETACH))
	})
	unit := r.Background(r.Command(restlessUnit()...))
	unit.Await("REDACTED")
	if os.WriteFile(r.State+"/filler", make([]byte, 32<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	output := unit.Finish().Want(125, "no space left").Stdout
	r.Shell("echo ran").Want(125, "no space left").Prints("")
	rig.Must(t, os.Remove(r.State+"/filler"))
	wantSafe(r, output)
	wantRecovered(r)
}

func TestAReaderThatStallsOrLeaves(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			stallAndLeave(t, format)
		})
	}
}

func stallAndLeave(t *testing.T, format string) {
	r := newRig(t)
	const talkative = `echo x >> AGENTS.md; yes "<$TOKEN>"`
	for _, c := range []struct {
		leaves bool
		flag   string
		status int
	}{{false, "--timeout=2s", 124}, {true, "--quiet", 141}} {
		reader, writer, err := os.Pipe()
		rig.Must(t, err)
		cmd := r.Command("run", "--canary-env", "TOKEN", "--output", format, c.flag, "--", "sh", "-c", talkative)
		cmd.Stdout, cmd.Stderr = writer, writer
		rig.Must(t, cmd.Start())
		writer.Close()
		start := make([]byte, 8192)
		_, err = io.ReadFull(reader, start)
		rig.Must(t, err)
		if c.leaves {
			reader.Close()
		}
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != c.status {
			t.Errorf("%s, %+v: %v", format, c, err)
		}
		reader.Close()
		if format == "json" {
			start = nil
		}
		wantSafe(r, string(start))
		r.Run("audit", "verify").Want(0)
		wantRecovered(r)
	}
}

func TestAUnitThatExhaustsItsLimits(t *testing.T) {
	r := newRig(t)
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  w:\n    limits: {memory: 128MiB, pids: 32, timeout: 3s}\n    canaries: [{env: TOKEN}]\n")
	for script, status := range map[string]int{
		"import os, time\nfor _ in range(500):\n  try: os.fork() or time.sleep(60)\n  except OSError: pass\ntime.sleep(60)": 124,
		"hoard = [b'x' * (1 << 20) for _ in range(1000)]":                                                                   137,
		"with open('/tmp/hoard', 'wb') as f: [f.write(bytes(1 << 20)) for _ in range(1000)]":                                137,
	} {
		result := r.Run("run", "--", "/usr/bin/python3", "-uc", "import os; print('<' + os.environ['TOKEN'] + '>')\n"+script).Want(status)
		wantSafe(r, result.Stdout)
		wantRecovered(r)
	}
}

func TestRunsInARowLeakNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	wantRecovered(r)
	keeper := r.Keepers()[0]
	descriptors := func() (n int) {
		for _, pid := range []int{keeper.PID, keeper.ContainerdPID} {
			open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
			rig.Must(t, err)
			n += len(open)
		}
		return n
	}
	before := descriptors()
	for range *runs {
		r.Shell("echo x >> AGENTS.md; true").Want(0, "1 attempt blocked")
	}
	wantRecovered(r)
	r.Eventually("the daemons hold no more descriptors than before", func() bool { return descriptors() <= before })
	r.Run("audit", "verify").Want(0)
}

func TestAKeeperOutOfDescriptorsEndsNoUnit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	unit := r.Background(r.Command("run", "--", "sh", "-c", "echo ready; cat"))
	unit.Await("ready")
	r.Spare()
	keeper := r.Keepers()[0]
	var limit unix.Rlimit
	rig.Must(t, unix.Prlimit(keeper.PID, unix.RLIMIT_NOFILE, nil, &limit))
	rig.Must(t, unix.Prlimit(keeper.PID, unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}, nil))
	next := r.Background(r.Command("run", "--", "echo", "next"))
	r.Eventually("an accept has failed", func() bool {
		log, _ := os.ReadFile(keeper.Dir + "/log")
		return strings.Contains(string(log), "too many open files")
	})
	rig.Must(t, unix.Prlimit(keeper.PID, unix.RLIMIT_NOFILE, &limit, nil))
	next.Finish().Want(0).Prints("next\n")
	rig.Must(t, unit.Input.Close())
	unit.Finish().Want(0)
	wantRecovered(r)
}
