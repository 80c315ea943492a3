//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"
)

func TestAStoppedOrEvictedUnitEndsInOrder(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := s.run("echo work >saved; "+untilTerm, "--detach").want(0).line()
	s.awaitOutput(s.await("running", job), "ready")
	s.kube("stop", job).want(0)
	if u := s.await("ended", job); u.Reason != "stopped" || u.Status != 7 {
		t.Errorf("after a stop: %+v", u)
	}
	s.kube("logs", job).want(0, "goodbye")

	wait := s.start("", s.argv("run", "echo work >saved; "+untilTerm, nil)...)
	u := s.await("running")
	s.awaitOutput(u, "ready")
	eviction := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, u.Pod)
	s.start(eviction, "kubectl", "create", "-f", "-", "--raw", "/api/v1/namespaces/"+s.namespace+"/pods/"+u.Pod+"/eviction")().want(0)
	wait().want(7, "goodbye")
	s.until("the pod to go", func() bool { return len(s.units(u.Job)) == 0 })
	s.try("supervisor", "diff", s.fetch(u.Job)).want(0, "+work")
	s.try("supervisor", "ps", "--all").want(0, "stopped (7)")
}

// wardenOf returns the id, on its node, of the process that supervises a pod.
func (s *site) wardenOf(u unit) string {
	s.Helper()
	uid := s.kubectl("get", "pod", u.Pod, "-o", "jsonpath={.metadata.uid}").line()
	const script = `for pid in $(pgrep -xf /supervisor-warden); do if grep -qsE "^(0:|.*memory):.*pod$0/" /proc/$pid/cgroup; then echo $pid; fi; done`
	pid := s.try("cluster", "on", u.Node[4:], "sh", "-c", script, uid).want(0).line()
	if pid == "" {
		s.Fatalf("no warden is in the cgroup of %s", u.Pod)
	}
	return pid
}

func TestARestartedContainerIsANewUnit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	manifest := s.manifest(`echo x >AGENTS.md; test -e again && echo again; touch again; `+untilTerm, "--empty", "--name", "restarts")
	s.create(s.pod("restarts", manifest, `"Never"`, `"OnFailure"`)).want(0)
	u := s.await("running")
	s.awaitOutput(u, "ready")
	s.try("cluster", "on", u.Node[4:], "kill", "-KILL", s.wardenOf(u)).want(0)
	s.awaitOutput(u, "again")
	// The log can be ahead of the status.
	const last = "jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=125"
	s.kubectl("wait", "pod", u.Pod, "--timeout", "2m", "--for", last, "-o", "jsonpath={.status.containerStatuses[0].lastState}").want(0, "unknown")
	s.kube("logs", u.Pod).want(0, "blocked a change")
	s.kube("stop", u.Pod).want(0)
	s.await("ended")
	s.awaitAgentLog(u.Node, `"job":"restarts","lost":true`)
	s.kube("fetch", "restarts").want(0, "crashed")
	s.try("supervisor", "audit", "verify").want(1, "crashed", "intact")
}

func TestThePodsLimitHoldsTheUnit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(`echo '{version: 1, workloads: {w: {limits: {memory: 64MiB}}}}' >supervisor.yaml`)
	r := s.run(`exec python3 -c 'b"x" * (512 << 20)'`)
	// On cgroup v2 the kubelet has the kernel kill the whole container, the warden included.
	if u := s.units()[0]; r.status == 0 || u.Reason != "out-of-memory" && !strings.Contains(u.Reason, "OOMKilled") {
		t.Errorf("status %d, %+v\n%s%s", r.status, u, r.stdout, r.stderr)
	}
}

// The tests from here on disturb a node, so they run alone and before the parallel ones.

func (s *site) awaitAgents(count string) {
	s.Helper()
	s.sh("kubectl -n kube-system rollout status daemonset/supervisor-agent")
	s.sh("kubectl -n kube-system wait daemonset/supervisor-agent --timeout 2m --for 'jsonpath={.status.numberReady}='" + count)
}

func TestUnitsOutliveTheirAgentAndNoneStartsWithoutOne(t *testing.T) {
	s := newSite(t)
	claim := s.claim("shared")
	wait := s.start("", s.argv("run", `echo ready; until test -e go; do sleep 0.1; done; echo x >AGENTS.md; echo $BAIT; echo free >other`,
		[]string{"--claim", "shared", "--canary-env", "BAIT", on("node2")})...)
	u := s.await("running")
	s.awaitOutput(u, "ready")
	s.sh("kubectl get --raw /api/v1/namespaces/kube-system/pods/"+s.agent("node2")+":9809/proxy/metrics").want(0, "supervisor_launch_seconds_count")

	container := s.sh("kubectl -n kube-system get pod " + s.agent("node2") + " -o jsonpath={.status.containerStatuses[0].containerID}").line()
	s.sh("cluster on 2 ctr -n k8s.io tasks kill -s KILL " + strings.TrimPrefix(container, "containerd://"))
	s.sh(`kubectl -n kube-system patch daemonset supervisor-agent -p '{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"node1"}}}}}'`)
	s.until("the agent to go", func() bool { return s.agent("node2") == "" })

	s.create(s.manifest("echo it ran", "--empty", "--name", "waits", on("node2"))).want(0)
	s.until("the kubelet to miss the agent", func() bool { return strings.Contains(s.kubectl("get", "events").stdout, "FailedMount") })
	s.await("pending", "waits")

	s.sh("touch " + claim + "/go")
	wait().want(0, "AGENTS.md", "BAIT")
	s.sh("cd " + claim + "; test ! -e AGENTS.md; test -e other")

	s.sh(`kubectl -n kube-system patch daemonset supervisor-agent -p '{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":null}}}}}'`)
	s.awaitAgents("2")
	if u := s.await("ended", "waits"); u.Status != 0 {
		t.Errorf("once the agent is back: %+v", u)
	}
	s.awaitAgentLog("node2", `"unit":"`+s.await("ended", u.Job).ID+`","kind":"unit.exit"`)
}
