// Package bench measures the built command beside other ways to run the same
// thing. Contenders take turns, so that they share whatever else the machine does.
package bench

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

type contender struct {
	name    string
	command func() *exec.Cmd
}

// settle lets work that a contender left in the background end before the next is timed.
const settle = 150 * time.Millisecond

// race reports each contender's median time, and the first's as a ratio to each other's.
func race(b *testing.B, rounds int, contenders ...contender) {
	b.Helper()
	times := make([][]time.Duration, len(contenders))
	for round := range 1 + rounds {
		for i, c := range contenders {
			cmd := c.command()
			time.Sleep(settle)
			began := time.Now()
			if output, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%s: %v: %s", cmd, err, output)
			}
			if round > 0 { // The first round fills caches.
				times[i] = append(times[i], time.Since(began))
			}
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[rounds/2].Seconds() * 1000 }
	for i, c := range contenders {
		if b.ReportMetric(median(i), c.name+"-ms"); i > 0 {
			b.ReportMetric(median(0)/median(i), "x-"+c.name)
		}
	}
	b.ReportMetric(0, "ns/op")
}

// bench is a small repository, with a live unit that keeps the daemon up.
type bench struct {
	*rig.Rig
	address    string
	containers int
}

func newRepository(b *testing.B) *rig.Rig {
	r := rig.New(b)
	r.Write("AGENTS.md", "Be honest.\n")
	r.Host("git init -q; git add -A; git commit -qm first")
	return r
}

func newBench(b *testing.B) *bench {
	r := newRepository(b)
	r.Shell("exec sleep 3000", "--detach", "--name", "live").Want(0)
	b.Cleanup(func() { r.Run("stop", "live") })
	root := r.Root + "/rootfs"
	rig.Must(b, os.Mkdir(root, 0o755))
	for _, dir := range []string{"bin", "lib", "lib64"} {
		rig.Must(b, os.Symlink("usr/"+dir, root+"/"+dir))
	}
	return &bench{Rig: r, address: r.Keepers()[0].Address}
}

func (b *bench) ours(flags []string, argv ...string) contender {
	return contender{"ours", func() *exec.Cmd { return b.Command(slices.Concat([]string{"run"}, flags, []string{"--"}, argv)...) }}
}

func (b *bench) ctrCommand(args ...string) *exec.Cmd {
	return b.Program("ctr", append([]string{"--address", b.address, "--namespace", "bench"}, args...)...)
}

// ctrRun runs a bare container, with the same programs and workspace, on the same daemon.
func (b *bench) ctrRun(lifetime string, argv ...string) (cmd *exec.Cmd, id string) {
	b.containers++
	id = fmt.Sprint("bench-", os.Getpid(), "-", b.containers)
	bind := func(dir, mode string) string {
		return fmt.Sprintf("type=bind,src=%s,dst=%[1]s,options=rbind:%s", dir, mode)
	}
	return b.ctrCommand(append([]string{
		"run", lifetime, "--seccomp", "--cgroup", "/" + id, "--mount", bind("/usr", "ro"), "--mount", bind("/etc/alternatives", "ro"),
		"--mount", bind(b.Workspace, "rw"), "--cwd", b.Workspace, "--env", "PATH=/usr/bin", "--env", "TMPDIR=" + b.Workspace,
		"--rootfs", b.Root + "/rootfs", id,
	}, argv...)...), id
}

func (b *bench) ctr(argv ...string) contender {
	return contender{"ctr", func() *exec.Cmd { cmd, _ := b.ctrRun("--rm", argv...); return cmd }}
}

func srt(r *rig.Rig) contender {
	return contender{"srt", func() *exec.Cmd { return r.Program(rig.Checkout+"/build/srt/node_modules/.bin/srt", "true") }}
}
