package bench

import (
	"fmt"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

// history prints, for fast-import, a number of commits that each change one of 2,000 files.
const history = `python3 -c '
import sys
for i in range(int(sys.argv[1])):
    print(f"commit refs/heads/main\ncommitter T <t@example.com> {1500000000+i} +0000\ndata 1\nc\nM 644 inline src/{i%50}/{i%2000}.c\ndata {len(str(i))}\n{i}")'`

// BenchmarkRemote times git by the clock beside it, on the host and in a new unit, against a server on loopback. A figure that
// ends in /allowed is the unit's time over 1.3 times the host's plus 0.1 s. If a push read the history, the larger repository would show it.
func BenchmarkRemote(b *testing.B) {
	for _, c := range []struct {
		name, base string
		commits    int
	}{{"ssh", githost.SSH, 100_000}, {"https", githost.HTTPS, 100_000}, {"https-small", githost.HTTPS, 2000}} {
		b.Run(c.name, func(b *testing.B) {
			r := rig.New(b)
			server := githost.New(r, r.NewWeb())
			server.Create("app.git")
			server.Do(fmt.Sprintf("cd app.git; %s %d | git fast-import --quiet; git config gc.auto 0; git repack -qadb", history, c.commits))
			r.Host("git clone -q " + c.base + "app.git .; git config gc.auto 0; git branch topic; git push -qu origin topic")
			const advance = "cd app.git; git update-ref refs/heads/main $(git commit-tree -m more -p main main^{tree})"
			const change = "date +%N >>src/0/0.c; git commit -qam more"
			const branch = "git switch -qc b$(date +%s%N) origin/main; " + change
			for _, step := range []struct {
				name, onServer, startOn, before, timed string
				rounds                                 int
			}{
				{"fetch", advance, "main", ":", "git fetch -q", 7},
				{"push", ":", "main", branch, "git push -q origin HEAD", 9},
				{"push-again", ":", "topic", change, "git push -q origin HEAD", 9},
				{"push-behind", advance, "main", branch, "git push -q origin HEAD", 5},
				{"clone", ":", "main", "dir=$(mktemp -d)", "git clone -q --bare " + c.base + "app.git $dir", 3},
			} {
				script := fmt.Sprintf("set -e; %s; began=$(date +%%s%%N); %s; echo $(($(date +%%s%%N) - began)); rm -rf \"$dir\"", step.before, step.timed)
				var host, unit, allowed []float64
				for range step.rounds {
					var h, u float64
					server.Do(step.onServer)
					r.Host("git switch -q " + step.startOn)
					_, err := fmt.Sscan(r.Host(script), &h)
					rig.Must(b, err)
					server.Do(step.onServer)
					r.Host("git switch -q " + step.startOn)
					_, err = fmt.Sscan(r.Shell(script, "--remote", "push").Want(0).Stdout, &u)
					rig.Must(b, err)
					host, unit, allowed = append(host, h/1e6), append(unit, u/1e6), append(allowed, 1.3*h/1e6+100)
				}
				b.ReportMetric(rig.Median(host), step.name+"-host-ms")
				b.ReportMetric(rig.Median(unit), step.name+"-unit-ms")
				b.ReportMetric(medianRatio(unit, allowed), step.name+"/allowed")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
