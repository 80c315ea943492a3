package bench

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// BenchmarkServices times rootless runs up to their command's first word. Each service takes half a second to open its port, and next to no processor time.
func BenchmarkServices(b *testing.B) {
	const own = 500 // milliseconds
	r := newRepository(b)
	kinds := map[string]string{"programs": "", "images": `image: "busybox:1", `}
	workloads := "version: 1\nworkloads:\n  none: {}\n"
	names := []string{"none"}
	for _, kind := range []string{"programs", "images"} {
		for _, count := range []int{1, 2, 4} {
			var services []string
			for i := range count {
				services = append(services, fmt.Sprintf("s%d: {%scommand: [sh, -c, 'sleep .5; exec busybox httpd -f -p 80%[1]d'], port: 80%[1]d}", i, kinds[kind]))
			}
			names = append(names, fmt.Sprint(count, "-", kind))
			workloads += fmt.Sprintf("  %s: {services: {%s}}\n", names[len(names)-1], strings.Join(services, ", "))
		}
	}
	r.Write("supervisor.yaml", workloads)
	r.Unprivileged()
	r.Import(rig.Busybox(b, "busybox:1"))
	r.Run("trust").Want(0)
	run := func(name string) contender {
		return contender{name, func() *exec.Cmd { return r.Command("run", name, "--", "echo") }}
	}
	for _, name := range names[1:] {
		b.Run(name, func(b *testing.B) {
			times := timeTurns(b, 11, []contender{run(name), run("none")}, untilOutput)
			b.ReportMetric(rig.Median(times[0])-rig.Median(times[1])-own, "added-ms")
		})
	}
}

func untilOutput(cmd *exec.Cmd) (time.Duration, error) {
	output, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	_, err = output.Read(make([]byte, 1))
	took := time.Since(began)
	return took, errors.Join(err, cmd.Wait())
}
