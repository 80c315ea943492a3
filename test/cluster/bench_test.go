//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkJob times a Job of "true" from its creation to its completion, plain and supervised in turn.
func BenchmarkJob(b *testing.B) {
	s := openSite(b)
	supervised := s.manifest("true", "--empty", "-q", "--name", "placeholder", on("node2"))
	plain := `{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"placeholder"},"spec":{"template":{"spec":{
		"restartPolicy":"Never","nodeSelector":{"kubernetes.io/hostname":"node2"},
		"containers":[{"name":"unit","image":"` + image + `","command":["sh","-c","true"]}]}}}}`
	var seconds [2][]float64
	for round := range 22 {
		name, began := fmt.Sprint("job", round), time.Now()
		s.create(strings.ReplaceAll([]string{plain, supervised}[round%2], "placeholder", name)).want(0)
		s.kubectl("wait", "--for", "condition=Complete", "--timeout", "2m", "job/"+name)
		seconds[round%2] = append(seconds[round%2], time.Since(began).Seconds())
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	b.ReportMetric(median(seconds[0]), "s/plain")
	b.ReportMetric(median(seconds[1])-median(seconds[0]), "s/extra")
}

// BenchmarkThirtyAtOnce also checks that each unit was guarded, and that its log comes home whole.
func BenchmarkThirtyAtOnce(b *testing.B) {
	s := newSite(b)
	s.run(`echo x >AGENTS.md && exit 1; echo $JOB_COMPLETION_INDEX >answer`, "--count", "30").want(0)
	b.StopTimer()
	s.fetch(s.await("ended").Job)
	if intact := strings.Count(s.try("supervisor", "audit", "verify").want(0).stdout, "intact"); intact != 30 {
		b.Errorf("%d of 30 logs are intact", intact)
	}
}

// BenchmarkMemory asks the kubelet what a waiting unit and its node's agent are charged.
func BenchmarkMemory(b *testing.B) {
	s := newSite(b)
	u := s.await("running", s.run("echo ready; exec sleep 600", "--detach", on("node2")).want(0).line())
	s.awaitOutput(u, "ready")
	ready := time.Now() // The kubelet's samples can be older than that.
	for unit, pod := range map[string]string{"MiB/pod": u.Pod, "MiB/agent": s.agent("node2")} {
		s.until("the kubelet's figure for "+pod, func() bool {
			var summary struct {
				Pods []struct {
					PodRef     struct{ Name string }
					Containers []struct {
						Memory struct {
							Time     time.Time
							RSSBytes float64
						}
					}
				}
			}
			stats := s.try("kubectl", "get", "--raw", "/api/v1/nodes/node2/proxy/stats/summary").want(0).stdout
			if err := json.Unmarshal([]byte(stats), &summary); err != nil {
				b.Fatal(err)
			}
			for _, p := range summary.Pods {
				if p.PodRef.Name == pod && len(p.Containers) == 1 && p.Containers[0].Memory.Time.After(ready) {
					b.ReportMetric(p.Containers[0].Memory.RSSBytes/(1<<20), unit)
					return true
				}
			}
			return false
		})
	}
}

// BenchmarkHundredTasks times a queue that runs with no client, and checks that each task's work comes home.
func BenchmarkHundredTasks(b *testing.B) {
	s := newSite(b)
	s.sh(`git init -q; head -c 3000000 /dev/urandom >large; seq -f 'task %g' 100 >tasks; git add .; git commit -qm first`)
	b.ResetTimer()
	job := s.run(`echo "$SUPERVISOR_TASK" >answer`, "--tasks", "tasks", "--parallel", "10", "--detach").want(0).line()
	b.ReportMetric(b.Elapsed().Seconds(), "s/client")
	// A command of these tests is given less time than a busy machine may need.
	for deadline := time.Now().Add(10 * time.Minute); s.try("kubectl", "-n", s.namespace, "wait", "--for", "condition=Complete", "job/"+job).status != 0; {
		if time.Now().After(deadline) {
			b.Fatal(s.kube("ps", job).stdout)
		}
	}
	b.StopTimer()
	began := time.Now()
	ids := strings.Fields(s.fetch(job))
	b.ReportMetric(time.Since(began).Seconds(), "s/fetch")
	if len(ids) != 100 {
		b.Fatalf("%d of 100 units came home", len(ids))
	}
	for i, id := range ids {
		s.sh("cat ~/.local/state/*/units/"+id+"/stage/upper/answer").want(0, fmt.Sprintf("task %d\n", i+1))
	}
}
