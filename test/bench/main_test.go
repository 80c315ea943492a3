// Package bench measures the built command beside other ways to run the same
// thing. Contenders take turns, so that they share whatever else the machine does.
package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
const settle = 300 * time.Millisecond

// race reports the first contender's time as a ratio to each other's.
func race(b *testing.B, rounds int, contenders ...contender) {
	b.Helper()
	times := takeTurns(b, rounds, contenders...)
	for i, c := range contenders[1:] {
		b.ReportMetric(medianRatio(times[0], times[i+1]), "x-"+c.name)
	}
}

func medianRatio(times, others []float64) float64 {
	ratios := make([]float64, len(times))
	for round := range ratios {
		ratios[round] = times[round] / others[round]
	}
	return rig.Median(ratios)
}

// takeTurns reports each contender's median time, and returns its time in each round.
func takeTurns(b *testing.B, rounds int, contenders ...contender) [][]float64 {
	b.Helper()
	return timeTurns(b, rounds, contenders, func(cmd *exec.Cmd) (time.Duration, error) {
		began := time.Now()
		if output, err := cmd.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("%w: %s", err, output)
		}
		return time.Since(began), nil
	})
}

// timeTurns is takeTurns with another way to run and time a command.
func timeTurns(b *testing.B, rounds int, contenders []contender, run func(*exec.Cmd) (time.Duration, error)) [][]float64 {
	b.Helper()
	times := make([][]float64, len(contenders))
	for round := range 1 + rounds {
		for i, c := range contenders {
			cmd := c.command()
			time.Sleep(settle)
			took, err := run(cmd)
			if err != nil {
				b.Fatalf("%s: %v", cmd, err)
			}
			if round > 0 { // The first round fills caches.
				times[i] = append(times[i], took.Seconds()*1000)
			}
		}
	}
	for i, c := range contenders {
		b.ReportMetric(rig.Median(times[i]), c.name+"-ms")
	}
	b.ReportMetric(0, "ns/op")
	return times
}

// bench is a small repository, and a daemon that our own turns keep up.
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
	r.Shell("true").Want(0)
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
		"--mount", "type=tmpfs,src=tmpfs,dst=/tmp", "--mount", bind(b.Workspace, "rw"), "--cwd", b.Workspace, "--env", "PATH=/usr/bin",
		"--rootfs", b.Root + "/rootfs", id,
	}, argv...)...), id
}

func (b *bench) ctr(argv ...string) contender {
	return contender{"ctr", func() *exec.Cmd { cmd, _ := b.ctrRun("--rm", argv...); return cmd }}
}

func srt(r *rig.Rig) contender {
	return contender{"srt", func() *exec.Cmd { return r.Program(rig.Checkout+"/build/srt/node_modules/.bin/srt", "true") }}
}

// codex runs the program itself, without the Node script that npm puts before it.
func codex(r *rig.Rig) contender {
	programs, _ := filepath.Glob(rig.Checkout + "/build/tools/node_modules/@openai/codex-linux-*/vendor/*/bin/codex")
	if len(programs) == 0 {
		r.T.Fatal(`codex is not installed; run "make bench"`)
	}
	return contender{"codex", func() *exec.Cmd {
		return r.Program(programs[0], "sandbox", "--config", "sandbox_mode=workspace-write", "true")
	}}
}
