//go:build cluster

// Package cluster tests "supervisor kube" on the real cluster that the script beside it starts.
package cluster

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	image    = "localhost/unit:1"
	patience = 3 * time.Minute
	// untilTerm is a unit that says when it runs, and when it is asked to end.
	untilTerm = `trap 'echo goodbye; exit 7' TERM; echo ready; while :; do sleep 0.1; done`
)

// site is a tenant: a namespace, a workspace and a state directory.
type site struct {
	testing.TB
	namespace, dir string
	env            []string
}

// newSite's namespace takes only pods that are restricted and supervised.
func newSite(t testing.TB) *site {
	s := openSite(t)
	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted", "agent-supervisor/required=true")
	return s
}

// openSite's takes any.
func openSite(t testing.TB) *site {
	if os.Getenv("CLUSTER") == "" {
		t.Fatal(`run this with "make test-cluster"`)
	}
	top, _ := filepath.Abs("../..")
	s := &site{TB: t, namespace: "test-" + strings.ToLower(rand.Text()[:8]), dir: t.TempDir()}
	s.env = []string{
		"PATH=" + top + "/bin:" + top + "/test/cluster:" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "NAMESPACE=" + s.namespace,
		"KUBECONFIG=" + os.Getenv("KUBECONFIG"), "KUBECACHEDIR=" + os.Getenv("KUBECACHEDIR"), "CLUSTER=" + os.Getenv("CLUSTER"),
		"GIT_AUTHOR_NAME=tester", "GIT_AUTHOR_EMAIL=tester@example.com", "GIT_COMMITTER_NAME=tester", "GIT_COMMITTER_EMAIL=tester@example.com",
	}
	s.kubectl("create", "namespace", s.namespace)
	s.until("a service account", func() bool {
		return s.try("kubectl", "-n", s.namespace, "get", "serviceaccount", "default").status == 0
	})
	// The rest goes with the cluster. Deleting a namespace takes hundreds of requests.
	t.Cleanup(func() {
		s.try("kubectl", "-n", s.namespace, "delete", "pods", "--field-selector", "status.phase!=Succeeded,status.phase!=Failed", "--wait=false")
	})
	return s
}

type result struct {
	*site
	command        string
	status         int
	stdout, stderr string
}

// start returns the wait for a command.
func (s *site) start(stdin string, argv ...string) (wait func() result) {
	s.Helper()
	// The shell finds the program on the site's PATH.
	cmd := exec.CommandContext(s.Context(), "/bin/sh", append([]string{"-c", `exec "$@"`, "sh"}, argv...)...)
	if s.Context().Err() != nil { // cleaning up
		cmd = exec.Command(cmd.Path, cmd.Args[1:]...)
	}
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = s.dir, s.env, strings.NewReader(stdin), &stdout, &stderr, time.Second
	if err := cmd.Start(); err != nil {
		s.Fatal(err)
	}
	timer := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	return func() result {
		_ = cmd.Wait()
		timer.Stop()
		return result{s, fmt.Sprintf("%.200s", strings.Join(argv, " ")), cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	}
}

func (s *site) try(argv ...string) result { return s.start("", argv...)() }

func (r result) want(status int, texts ...string) result {
	r.Helper()
	if r.status != status {
		r.Fatalf("%s: status %d, want %d\n%s%s", r.command, r.status, status, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.Fatalf("%s: no %q in\n%s%s", r.command, text, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) without(texts ...string) result {
	r.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.Fatalf("%s: %q is in\n%s%s", r.command, text, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) line() string { return strings.TrimSpace(r.stdout) }

func (s *site) sh(script string) result {
	s.Helper()
	return s.try("sh", "-ec", script).want(0)
}

func (s *site) kubectl(args ...string) result {
	s.Helper()
	return s.try(append([]string{"kubectl", "-n", s.namespace}, args...)...).want(0)
}

func (s *site) create(manifest string) result {
	return s.start(manifest, "kubectl", "-n", s.namespace, "create", "-f", "-")()
}

func (s *site) kube(args ...string) result {
	return s.try(append([]string{"supervisor", "kube", "-n", s.namespace}, args...)...)
}

func (s *site) argv(verb, script string, flags []string) []string {
	argv := append([]string{"supervisor", "kube", "-n", s.namespace, verb, "--image", image}, flags...)
	return append(argv, "--", "sh", "-c", script)
}

func (s *site) run(script string, flags ...string) result {
	return s.try(s.argv("run", script, flags)...)
}

func (s *site) manifest(script string, flags ...string) string {
	s.Helper()
	return s.try(s.argv("manifest", script, flags)...).want(0).stdout
}

// pod is a manifest's template as a bare pod in JSON, with text replaced in pairs.
func (s *site) pod(name, manifest string, replace ...string) string {
	s.Helper()
	template := s.start(manifest, "kubectl", "create", "--dry-run=client", "-f", "-", "-o", "jsonpath={.spec.template.spec}")().want(0).stdout
	for i := 0; i < len(replace); i += 2 {
		if !strings.Contains(template, replace[i]) {
			s.Fatalf("no %s in %s", replace[i], template)
		}
		template = strings.Replace(template, replace[i], replace[i+1], 1)
	}
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":%q,"labels":{"agent-supervisor/job":%[1]q}},"spec":%s}`, name, template)
}

func (s *site) until(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(500 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s\n%s", what, s.kubectl("get", "pods,events", "-o", "wide").stdout)
		}
	}
}

type unit struct {
	Job, Pod, Node, State, ID, Reason, Task string
	Status                                  int
}

func (s *site) units(ref ...string) (units []unit) {
	s.Helper()
	for line := range strings.Lines(s.kube(append([]string{"ps", "--all", "--json"}, ref...)...).want(0).stdout) {
		var u unit
		if err := json.Unmarshal([]byte(line), &u); err != nil {
			s.Fatal(err)
		}
		units = append(units, u)
	}
	return units
}

// await returns the latest unit, once it is in this state.
func (s *site) await(state string, ref ...string) (u unit) {
	s.Helper()
	s.until("a unit that is "+state, func() bool {
		if units := s.units(ref...); len(units) > 0 {
			u = units[len(units)-1]
		}
		return u.State == state
	})
	return u
}

func (s *site) awaitOutput(u unit, text string) {
	s.Helper()
	s.until(text, func() bool { return strings.Contains(s.kube("logs", u.Pod).stdout, text) })
}

// fetch returns the IDs of a job's units.
func (s *site) fetch(job string) string {
	s.Helper()
	return s.kube("fetch", job).want(0).line()
}

func (s *site) agent(node string) string {
	s.Helper()
	return s.sh("kubectl -n kube-system get pods --field-selector spec.nodeName=" + node + " -o jsonpath={.items[*].metadata.name}").line()
}

func (s *site) awaitAgentLog(node, text string) (log result) {
	s.Helper()
	s.until(text+" in the agent's log", func() bool {
		log = s.try("kubectl", "-n", "kube-system", "logs", s.agent(node))
		return strings.Contains(log.stdout, text)
	})
	return log
}

func on(node string) string { return "--node-selector=kubernetes.io/hostname=" + node }

// claim makes a volume claim on the first node, and returns its directory.
func (s *site) claim(name string) string {
	s.Helper()
	dir := filepath.Join(os.Getenv("CLUSTER"), s.namespace+"-"+name)
	s.sh("mkdir -m 777 " + dir)
	s.create(fmt.Sprintf(`{"apiVersion":"v1","kind":"List","items":[
		{"apiVersion":"v1","kind":"PersistentVolume","metadata":{"name":"%[1]s"},
		 "spec":{"capacity":{"storage":"1Gi"},"accessModes":["ReadWriteOnce"],"hostPath":{"path":%[2]q},"claimRef":{"namespace":%[4]q,"name":%[3]q}}},
		{"apiVersion":"v1","kind":"PersistentVolumeClaim","metadata":{"name":%[3]q},
		 "spec":{"resources":{"requests":{"storage":"1Gi"}},"accessModes":["ReadWriteOnce"],"volumeName":"%[1]s"}}]}`,
		filepath.Base(dir), dir, name, s.namespace)).want(0)
	return dir
}
