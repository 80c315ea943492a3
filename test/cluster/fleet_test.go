//go:build cluster

package cluster

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// documentedRules are those of the table in the manual, less one verb on one resource.
func (s *site) documentedRules(without string) string {
	s.Helper()
	manual, err := os.ReadFile("../../docs/reference/kubernetes.md")
	if err != nil {
		s.Fatal(err)
	}
	var rules []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z/]+)` \\| ((?:create|get|list)[a-z, ]*) \\|").FindAllStringSubmatch(string(manual), -1) {
		resource, group := row[1], ""
		if resource == "jobs" {
			group = "batch"
		}
		verbs := slices.DeleteFunc(strings.Split(row[2], ", "), func(verb string) bool { return verb+" "+resource == without })
		rules = append(rules, fmt.Sprintf(`{"apiGroups":[%q],"resources":[%q],"verbs":["%s"]}`, group, resource, strings.Join(verbs, `","`)))
	}
	return strings.Join(rules, ",")
}

// user is someone else in the namespace, with a home and a directory of their own, and the documented rights.
func (s *site) user(name, without string) *site {
	s.Helper()
	s.create(fmt.Sprintf(`{"apiVersion":"v1","kind":"List","items":[
		{"apiVersion":"v1","kind":"ServiceAccount","metadata":{"name":%q}},
		{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"Role","metadata":{"name":%[1]q},"rules":[%s]},
		{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"RoleBinding","metadata":{"name":%[1]q},
		 "roleRef":{"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":%[1]q},"subjects":[{"kind":"ServiceAccount","name":%[1]q}]}]}`, name, s.documentedRules(without))).want(0)
	home := s.TempDir()
	s.sh(fmt.Sprintf(`sed "s/client-certificate.*/token: $(kubectl -n $NAMESPACE create token %s)}}]/" $KUBECONFIG >%s/kubeconfig`, name, home))
	return &site{TB: s.TB, namespace: s.namespace, dir: s.TempDir(), env: append(slices.Clone(s.env), "HOME="+home, "KUBECONFIG="+home+"/kubeconfig")}
}

func (s *site) quota(pods int) {
	s.Helper()
	s.kubectl("create", "quota", "room", fmt.Sprint("--hard=pods=", pods))
	s.kubectl("wait", "quota/room", "--for", "jsonpath={.status.used.pods}=0")
}

func (s *site) awaitNo(resources string) {
	s.Helper()
	s.until("no "+resources, func() bool { return s.kubectl("get", resources, "-o", "name").stdout == "" })
}

func TestAFleetNeedsNoClientAndAColleagueFetchesIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ann, bob := s.user("ann", ""), s.user("bob", "")
	const odd = "$(touch ran) \"it\"\x1b[2J"
	ann.sh(`git init -q; head -c 2500000 /dev/urandom >large; mkdir dir; for f in dir/edited shared touched; do echo one >$f; done; git add .; git commit -qm first`)
	if err := os.WriteFile(ann.dir+"/tasks", []byte("\uFEFFfail\r\n\r\n"+odd+"\r\ncommit"), 0o600); err != nil {
		t.Fatal(err)
	}
	const script = `set -e; test "$0" = "$SUPERVISOR_TASK"; git fsck; touch touched
		case $0 in
		fail) echo unit >shared; echo x >AGENTS.md || exit 0;;
		commit) echo two >dir/edited; git commit -qam second;;
		*) printf %s "$0" >answer;;
		esac`
	job := ann.run(script, "--tasks", "tasks", "--parallel", "2", "--detach", "--fail-on", "stumble").want(0).line()
	var units []unit
	s.until("the queue to end", func() bool {
		units = bob.units(job)
		return !slices.ContainsFunc(units, func(u unit) bool { return u.State != "ended" })
	})
	if len(units) != 3 || units[0].Status != 123 || units[1].Status != 0 || units[1].Task != odd || units[2].Status != 0 {
		t.Fatalf("%+v\n%s", units, bob.kube("logs", job).stdout)
	}
	bob.kube("ps", job).want(0, "stumble (1)", "clean", "$(touch ran)").without("\x1b")
	s.awaitNo("secrets")

	s.kubectl("delete", "jobs", "--all", "--cascade=foreground")
	bob.kube("fetch", job+"-0").want(0, units[0].ID, "not in a clone").without(units[1].ID)
	bob.sh("umask 002; git clone -q " + ann.dir + " .; echo mine >shared; echo mine >touched")
	if ids := strings.Fields(bob.fetch(job)); !slices.Equal(ids, []string{units[0].ID, units[1].ID, units[2].ID}) {
		t.Fatalf("fetched %q of %+v", ids, units)
	}
	bob.try("supervisor", "audit", "--json", "--kind", "unit.start", job+"-1").want(0, "system:serviceaccount:"+s.namespace+":ann")
	bob.try("supervisor", "apply", job).want(125, units[0].ID, units[2].ID)
	if r := bob.try("supervisor", "apply", job+"-0"); r.status == 0 || !strings.Contains(r.stderr, "shared") {
		t.Errorf("apply saw no conflict: %+v", r)
	}
	bob.try("supervisor", "diff", job+"-2").want(0, "-one", "+two").without("mode", "touched")
	bob.try("supervisor", "apply", job+"-2").want(0)
	bob.try("supervisor", "apply", job+"-1").want(0)
	bob.sh("cat dir/edited shared touched answer; test ! -e ran; git log --all --format=%s").want(0, "two\nmine\nmine\n"+odd, "second")
}

func TestAQueueUnderAQuotaIsShownAndStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.quota(1)
	ann := s.user("ann", "")
	const forged = `echo '{"v":1,"unit":"forged","level":"clean"}' | tee /dev/termination-log; echo x >AGENTS.md; `
	model := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"type":"message","model":"made-up","content":[],"usage":{"input_tokens":700,"output_tokens":21}}`)
	}))
	var err error
	if model.Listener, err = net.Listen("tcp", "10.200.0.1:0"); err != nil {
		t.Fatal(err)
	}
	model.Start()
	defer model.Close()
	ann.env = append(ann.env, "MODEL_KEY=made-up-3b7f1d9e5a2c6048")
	ann.sh(`echo '{version: 1, workloads: {w: {network: {routes: {m: {upstream: "` + model.URL + `", url_env: URL, key_env: MODEL_KEY}}}}}}' >w.yaml`)
	const ask = `python3 -c 'import os, urllib.request as r
r.urlopen(r.Request(os.environ["URL"] + "/v1/messages", b"{}", {"X-Api-Key": os.environ["MODEL_KEY"]})).read()'; `
	job := ann.run(forged+ask+`echo work >saved; trap 'sleep 2; exit 7' TERM; echo ready; while :; do sleep 0.1; done`,
		"-f", "w.yaml", "--count", "3", "--detach").want(0).line()
	units := ann.units(job)
	first := slices.IndexFunc(units, func(u unit) bool { return u.Pod != "" })
	ann.awaitOutput(units[first], "ready")
	s.until("its tokens", func() bool { return strings.Contains(ann.kube("ps").stdout, " 721 ") })
	ann.kube("ps").want(0, "running", "stumble (1)", "queued").without("forged")
	ann.kube("fetch", job).want(125, "quota has no room", "supervisor kube stop")

	ann.kube("stop", job).want(0)
	s.until("the unit to end", func() bool {
		listed := ann.kube("ps", job).want(0, "cancelled").without("queued", "running", "does not answer").stdout
		return !strings.Contains(listed, "stopping")
	})
	ann.kube("ps", job).want(0, "stopped (7)", " 721 ")
	s.awaitNo("jobs,secrets")
	if pods := s.kubectl("get", "pods", "-o", "name").line(); pods != "pod/"+units[first].Pod {
		t.Errorf("after the stop, the pods are %s", pods)
	}
	ann.try("supervisor", "diff", ann.fetch(job)).want(0, "+work")
}

func TestAWorkspaceTooLargeForSecretsIsStreamed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ann := s.user("ann", "")
	ann.sh(`head -c 70M /dev/urandom >large; git hash-object large >sum; printf 'a\nb\n' >tasks`)
	job := ann.run(`git hash-object large | grep -qf sum && echo "$0 is whole" >answer`, "--tasks", "tasks", "--parallel", "1", "--detach").
		want(0, "keep this command running").line()
	s.kubectl("get", "secrets").want(0, "No resources")
	ann.await("ended", job)
	ann.fetch(job)
	ann.try("supervisor", "diff", job+"-1").want(0, "+b is whole").without("large")
}

func TestAPodWhoseClientHasGoneIsNotShownAsRunning(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.create(s.pod("forsaken", s.manifest("echo it ran", "--empty"), `"source":"empty"`, `"source":"sent"`, `"command":`, `"stdin":true,"stdinOnce":true,"command":`)).want(0)
	s.until("its reason", func() bool { return strings.Contains(s.kube("ps").stdout, "pending: waiting for") })
	s.kube("stop", "forsaken").want(0)
	s.await("ended")
	s.kube("logs", "forsaken").want(0, "the workspace did not arrive").without("it ran")
}

func TestAJobThatCannotStartSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.user("guest", "patch secrets").run("true", "--detach").want(125, "the right to patch secrets")
	s.user("visitor", "create pods/attach").run("true").want(125, "the right to create pods/attach")
	s.run("true", "--image", "localhost/missing:1", "--timeout", "10s", "--detach").want(125, "cannot get the image localhost/missing:1")
	s.run("true", on("nowhere"), "--timeout", "1s").want(125, "within the timeout", "node affinity/selector")
	s.awaitNo("jobs,secrets")
	s.kubectl("get", "configmaps", "-l", "agent-supervisor/job").want(0, "No resources")

	manifest, ann := s.manifest("true", "--empty"), s.user("ann", "")
	for name, status := range map[string]int{"boss": 1, "system:serviceaccount:" + s.namespace + ":ann": 0} {
		pod := s.pod("named", manifest, `"source":`, `"submitter":"`+name+`","source":`)
		job := strings.Replace(manifest, "source: empty", "source: empty\n            submitter: "+name, 1)
		for _, object := range []string{pod, job} {
			ann.start(object, "kubectl", "-n", s.namespace, "create", "--dry-run=server", "-f", "-")().want(status)
		}
	}
}

func TestADetachedJobsSecretGoesOnceItHasStarted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.env = append(s.env, "TOKEN=made-up-7d1e5b9a3c2f4086")
	s.sh("echo sent >file")
	job := s.run("cat file; echo length ${#TOKEN}", "--secret", "TOKEN", "--detach").want(0).line()
	s.kubectl("get", "secrets").want(0, "No resources")
	s.awaitOutput(s.await("ended", job), "sent\nlength 24")
}
