//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// install upgrades the chart with these flags alone, and waits until both nodes' agents have registered.
func (s *site) install(flags string) {
	s.Helper()
	chart, _ := filepath.Abs("../../deploy/chart")
	s.sh(`export HELM_CACHE_HOME=$KUBECACHEDIR; k="kubectl -n kube-system"
		image=$($k get daemonset supervisor-agent -o 'jsonpath={..image}')
		helm upgrade supervisor ` + chart + ` --namespace kube-system --set image=$image ` + flags + `
		$k delete pods --all # quicker than one node after the other`)
	s.until("the agents", func() bool {
		return strings.Count(s.try("kubectl", "-n", "kube-system", "logs", "-l", "app.kubernetes.io/name=agent-supervisor").stdout, "serving") == 2
	})
}

// The policy is the whole cluster's, so this test has that to itself.
func TestTheNodesEnforceTheManagedPolicy(t *testing.T) {
	s := newSite(t)
	t.Cleanup(func() { s.install("") })
	policy := "\uFEFF" + strings.Join([]string{
		"version: 1",
		"require: {protect: [audit.txt], mode: staged, limits: {memory: 200MiB, cpus: 1.5, pids: 300}}",
		"permit:",
		"  image: [" + image + "]",
		"  network.allow: [example.test]",
		"  workspace: [/nowhere]",
	}, "\r\n")
	if err := os.WriteFile(filepath.Join(s.dir, "policy.yaml"), []byte(policy), 0o600); err != nil {
		t.Fatal(err)
	}
	s.sh(`echo kept >audit.txt; echo 'version: 1
requires: {}' >broken.yaml`)
	s.claim("checkout")
	manifest := s.manifest("true", "--empty")
	s.install("--set-file policy=policy.yaml")

	start := func(script string, flags ...string) func() result {
		return s.start("", s.argv("run", script, flags)...)
	}
	bound := start(`echo lost >audit.txt; cat audit.txt; `+untilTerm, "--detach", on("node1"))
	host, claim := start("true", "--allow-host", "other.test", "--detach"), start("true", "--claim", "checkout", on("node1"))
	s.create(s.pod("unnamed", manifest, `"image":"`+image+`","job"`, `"job"`)).want(0)
	s.create(s.pod("swapped", manifest, `"image":"`+image+`","name"`, `"image":"localhost/other:1","name"`)).want(1, "the container must have that one")
	host().want(125, "other.test is refused", "/etc/agent-supervisor/policy.yaml:5")
	claim().want(125, "cannot be staged", "/etc/agent-supervisor/policy.yaml:2")
	s.awaitOutput(s.await("ended", "unnamed"), "/etc/agent-supervisor/policy.yaml:4")

	u := s.await("running", bound().want(0).line())
	s.awaitOutput(u, "kept")
	uid := s.kubectl("get", "pod", u.Pod, "-o", "jsonpath={.metadata.uid}").line()
	s.sh(`cluster on 1 find /sys/fs/cgroup/ -path '*`+uid+`/*' \( -name 'memory.limit_in_bytes' -o -name cpu.cfs_quota_us -o -name '*.max' \) -exec cat {} +`).
		want(0, "276824064\n", "150000", "428\n")
	s.sh(`cluster on 1 python3 -c 'import glob, os
for path in glob.glob("/var/lib/kubelet/pods/`+uid+`/volumes/*csi/*/mount/pod"): print(os.getxattr(path, "security.selinux"))'`).want(0, "container_file_t")
	s.kube("stop", u.Job).want(0)
	s.await("ended", u.Job)
	s.try("supervisor", "audit", "--json", "--kind", "unit.start", s.fetch(u.Job)).want(0, "/etc/agent-supervisor/policy.yaml", "audit.txt", "209715200")

	s.install("--set-file policy=policy.yaml --set-file policies.team=broken.yaml")
	s.run("echo it ran").want(125, "no unit starts", "/etc/agent-supervisor/policy.d/team.yaml:2").without("it ran")
}

func TestTheSubmittersManagedPolicyGoesAlong(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(`echo kept >audit.txt; mkdir -p ~/etc/agent-supervisor; cat >~/etc/agent-supervisor/policy.yaml <<-END
		version: 1
		require: {protect: [audit.txt], env: {COMPANY: ours}}
		permit: {network.allow: [example.test]}
	END`)
	managed := func(verb, script string, flags ...string) result {
		withPolicy := []string{"unshare", "--mount", "sh", "-ec", `mount -t overlay -o lowerdir=$HOME/etc:/etc overlay /etc; exec "$@"`, "sh"}
		return s.try(append(withPolicy, s.argv(verb, script, flags)...)...)
	}
	for _, verb := range []string{"run", "manifest"} {
		managed(verb, "true", "--empty", "--allow-host", "other.test").want(125, "other.test is refused", "/etc/agent-supervisor/policy.yaml:3")
	}
	managed("run", `echo lost >audit.txt; echo "$(cat audit.txt) $COMPANY"`).want(0, "kept ours")
}
