package stress

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

const mib = 1 << 20

// capped runs a rig's supervisors in a cgroup of limited memory. The cgroup also
// holds their git commands, their units and, if one of them starts it, the daemon.
type capped struct {
	rig  *rig.Rig
	dir  string
	peak atomic.Int64
}

// capMemory makes the cgroup. The kernel kills what would take it past limit bytes.
func capMemory(r *rig.Rig, limit int64) *capped {
	r.T.Helper()
	top, limitFile := "/sys/fs/cgroup", "memory.max"
	own, err := os.ReadFile("/proc/self/cgroup")
	rig.Must(r.T, err)
	if v1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); v1 != nil {
		top, limitFile = "/sys/fs/cgroup/memory"+string(v1[1]), "memory.limit_in_bytes"
	}
	c := &capped{rig: r, dir: filepath.Join(top, filepath.Base(r.Root))}
	// Under cgroup v2 a unit's cgroup lies beside its caller's, so the caller is one level down.
	rig.Must(r.T, os.MkdirAll(c.dir+"/caller", 0o755))
	rig.Must(r.T, os.WriteFile(filepath.Join(c.dir, limitFile), fmt.Append(nil, limit), 0))
	go c.sample()
	r.T.Cleanup(func() {
		r.Run("daemon", "stop", "--force")
		r.Eventually("the cgroup is empty", func() bool {
			return exec.Command("find", c.dir, "-depth", "-type", "d", "-delete").Run() == nil
		})
	})
	return c
}

// sample follows the memory in use until the cgroup is gone. The cgroup's own peak
// counts the cache of files, which grows up to any limit, and its other figures lag by seconds.
func (c *capped) sample() {
	for ; ; time.Sleep(20 * time.Millisecond) {
		lists, _ := filepath.Glob(c.dir + "/*/cgroup.procs")
		if len(lists) == 0 {
			return
		}
		below, _ := filepath.Glob(c.dir + "/*/*/cgroup.procs")
		var now int64
		for _, list := range append(lists, below...) {
			pids, _ := os.ReadFile(list)
			for pid := range strings.FieldsSeq(string(pids)) {
				now += anonymousMemory(pid)
			}
		}
		if before := c.peak.Load(); now > before {
			c.peak.CompareAndSwap(before, now)
		}
	}
}

// anonymousMemory returns the bytes of a process that no file backs, or 0 if it has ended.
func anonymousMemory(pid string) int64 {
	var all, resident, backed int64
	pages, _ := os.ReadFile("/proc/" + pid + "/statm")
	if _, err := fmt.Sscan(string(pages), &all, &resident, &backed); err != nil {
		return 0
	}
	return (resident - backed) * int64(os.Getpagesize())
}

// Command is rig.Command, under the cap.
func (c *capped) Command(args ...string) *exec.Cmd {
	return c.Program(append([]string{rig.Binary}, args...)...)
}

// Program is rig.Program, under the cap.
func (c *capped) Program(argv ...string) *exec.Cmd {
	words := []string{"-c", `echo $$ > "$0" && exec "$@"`, c.dir + "/caller/cgroup.procs"}
	if user := c.rig.User; user != nil {
		words = append(words, "setpriv", fmt.Sprint("--reuid=", user.Uid), fmt.Sprint("--regid=", user.Gid), "--clear-groups")
	}
	cmd := c.rig.Program("sh", append(words, argv...)...)
	cmd.SysProcAttr.Credential = nil // only root can enter the cgroup
	return cmd
}

// Shell is rig.Shell, under the cap.
func (c *capped) Shell(script string, flags ...string) rig.Result {
	c.rig.T.Helper()
	return c.rig.Finish(c.Command(append(append([]string{"run"}, flags...), "--", "sh", "-c", script)...))
}

// Peak returns the most bytes in use at once since the last call.
func (c *capped) Peak() int64 { return c.peak.Swap(0) }

// WantPeakBelow ends the test unless Peak is below so many bytes.
func (c *capped) WantPeakBelow(most int64) {
	c.rig.T.Helper()
	peak := c.Peak()
	c.rig.T.Logf("peak memory: %d MiB", peak/mib)
	if peak >= most {
		c.rig.T.Fatalf("want less than %d MiB", most/mib)
	}
}

func TestTheCapOnMemoryHoldsAUnit(t *testing.T) {
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		c := capMemory(r, 256*mib)
		const hoard = `exec /usr/bin/python3 -c "import time; hoard = b'x' * (SIZE << 20); time.sleep(0.5)"`
		c.Shell(strings.Replace(hoard, "SIZE", "100", 1)).Want(0)
		if peak := c.Peak(); peak < 100*mib {
			t.Errorf("a peak of %d MiB leaves out the unit", peak/mib)
		}
		c.Shell(strings.Replace(hoard, "SIZE", "300", 1)).Want(137)
	})
}
