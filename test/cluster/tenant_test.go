//go:build cluster

package cluster

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestALabelledNamespaceTakesOnlyWhatIsSupervised(t *testing.T) {
	t.Parallel()
	s, open := newSite(t), openSite(t)
	manifest := s.manifest(untilTerm, "--empty")
	const sidecar = `{"name":"other","image":"` + image + `","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}`
	for _, change := range [][]string{
		{`["/run/supervisor/pod"]`, `["sleep","1"]`},
		{`"command":`, `"args":["agent"],"command":`},
		{`"command":`, `"lifecycle":{"postStart":{"exec":{"command":["true"]}}},"command":`},
		{`"command":`, `"livenessProbe":{"exec":{"command":["true"]}},"command":`},
		{`"containers":`, `"initContainers":[` + sidecar + `],"containers":`},
		{`}],"enableServiceLinks"`, `},` + sidecar + `],"enableServiceLinks"`},
		{`"mountPath":"/workspace"`, `"mountPath":"/run/supervisor/pod"`},
	} {
		pod := s.pod("changed", manifest, change...)
		s.create(pod).want(1, "supervised")
		open.start(pod, "kubectl", "-n", open.namespace, "create", "--dry-run=server", "-f", "-")().want(0)
	}
	s.create(s.pod("plain", manifest)).want(0)
	s.await("running")
	s.try("kubectl", "-n", s.namespace, "exec", "plain", "--", "true").want(1, "would not be supervised")
	s.try("kubectl", "-n", s.namespace, "debug", "plain", "--image", image, "--profile", "restricted", "--", "true").want(1, "would not be supervised")
}

// The test breaks a copy of each policy that is bound to all namespaces, and binds that to its own.
func TestAnAdmissionPolicyThatFailsBlocksNoOtherWorkload(t *testing.T) {
	t.Parallel()
	chart, _ := filepath.Abs("../../deploy/chart")
	for _, name := range []string{"submitter", "image"} {
		s := openSite(t)
		all := s.sh("helm template $NAMESPACE " + chart + " --set image=any --set policy.version=1").stdout
		name = s.namespace + "-" + name
		head := regexp.MustCompile(`(?s)apiVersion: \S+\nkind: ValidatingAdmissionPolicy\nmetadata:\n  name: ` + name + `\n.*?  validations:\n`).FindString(all)
		s.create(fmt.Sprintf(`%s    - expression: 1 / size([]) == 0
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %s}, spec: {policyName: %[2]s,
 validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}}}}`, head, name, s.namespace)).want(0)
		try := func(object string) result {
			return s.start(object, "kubectl", "-n", s.namespace, "create", "--dry-run=server", "-f", "-")()
		}
		manifest := s.manifest("true", "--empty")
		ours := s.pod("ours", manifest)
		s.until("the policy to fail", func() bool { return strings.Contains(try(ours).stderr, "division by zero") })
		const bare = `{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {automountServiceAccountToken: false, containers: [{name: c, image: i}]}}`
		try(strings.ReplaceAll(strings.Join([]string{manifest, ours, bare}, "\n---\n"), "agent-supervisor.csi", "other.csi")).want(0, "job.batch/", "pod/ours", "pod/bare")
	}
}

// The client's own checks are passed by here, as an author who writes the pod by hand would.
func TestAHandWrittenPodReachesNothingOfTheNode(t *testing.T) {
	t.Parallel()
	s := openSite(t)
	bait := s.sh(`echo node-only >$CLUSTER/$NAMESPACE.txt; echo $CLUSTER/$NAMESPACE.txt`).line()
	manifest := s.manifest("exec 2>&1; echo it ran; cat "+bait, "--empty", "-q")
	file := func(keys string) []string {
		return []string{`"source":`, `"workloadFile":"{version: 1, workloads: {w: {` + keys + `}}}","source":`}
	}
	cases := map[string]struct {
		change []string
		want   string
	}{
		"control":      {nil, "it ran\ncat: " + bait + ": No such file"},
		"mount":        {file("mounts: [{source: /state}]"), "cannot have a mount"},
		"secret-file":  {file("secrets: [{env: LOOT, file: " + bait + "}]"), "LOOT is not set"},
		"key-file":     {file("credentials: {k: {hosts: [api.test], from: {file: " + bait + "}, env: K, allow: [GET /]}}"), "reads no file"},
		"key-command":  {file("credentials: {k: {hosts: [api.test], from: {command: [git, version]}, env: K, allow: [GET /]}}"), "runs no command"},
		"notice":       {file("identity: {parties: [{name: p, notify: {command: [touch, " + bait + ".ran]}}]}"), "only with its identity pinned"},
		"system-calls": {file("seccomp: {allow: [bpf]}"), "more system calls"},
		"host-network": {[]string{`"containers":`, `"hostNetwork":true,"containers":`}, "never lent"},
		"shared-pids":  {[]string{`"containers":`, `"shareProcessNamespace":true,"containers":`}, "first process"},
		"root":         {[]string{`"runAsNonRoot":true,"runAsUser":1000`, `"runAsUser":0`}, "must not run as root"},
	}
	for name, c := range cases {
		s.create(s.pod(name, manifest, c.change...)).want(0)
	}
	s.create(s.pod("writable", manifest, `"readOnly":true,"volumeAttributes"`, `"volumeAttributes"`)).want(0)
	for name, c := range cases {
		u := s.await("ended", name)
		s.kube("logs", name).want(0, c.want).without("node-only")
		if name != "control" && u.Status != 125 {
			t.Errorf("%s: %+v", name, u)
		}
	}
	s.until("the refusal of a writable volume", func() bool { return strings.Contains(s.kubectl("get", "events").stdout, "must have readOnly") })
}

func TestResultsStayInTheirNamespace(t *testing.T) {
	t.Parallel()
	owner, other := newSite(t), newSite(t)
	for _, s := range []*site{owner, other} {
		s.create(s.manifest("true", "--empty", "--name", "same", on("node1"))).want(0)
	}
	theirs, ours := owner.await("ended"), other.await("ended")
	if got := other.fetch("same"); got != ours.ID || got == theirs.ID {
		t.Errorf("fetched %q, of which only %s ran in this namespace", got, ours.ID)
	}
}
