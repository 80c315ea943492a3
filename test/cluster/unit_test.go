//go:build cluster

package cluster

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"agent-supervisor/test/internal/routes"
)

func TestNoShellRouteChangesAProtectedPath(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(routes.FreshTree)
	script := func(between string) string {
		all := "describe() { " + routes.Describe + "; }\n"
		for _, attempt := range routes.Attempts {
			all += fmt.Sprintf("%s\nbefore=$(describe); (%s) >/dev/null 2>&1; [ \"$(describe)\" = \"$before\" ] && echo held || echo %q\n",
				between, attempt.Script, "changed by "+attempt.Name)
		}
		return all
	}
	guarded := s.run(script("")+"mount -n -t tmpfs x vault; unshare -U true; echo x >conf/neighbour", "--protect", routes.File, "--protect", routes.Dir)
	if held := strings.Count(guarded.want(0).without("changed by").stdout, "held\n"); held != len(routes.Attempts) {
		t.Errorf("%d of %d attempts ran", held, len(routes.Attempts))
	}
	id := s.fetch(s.await("ended").Job)
	log := s.try("supervisor", "audit", "--json", "--kind", "write.blocked", id)
	for _, attempt := range routes.Attempts {
		log.want(0, `"path":"/workspace/`+attempt.Path+`"`)
	}
	s.try("supervisor", "audit", "--json", "--kind", "syscall.blocked", id).want(0, `"mount"`, `"unshare"`)
	s.run(script(routes.FreshTree), "-q").want(0, "changed by").without("held")
}

func TestWorkComesHomeAsAStage(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(`git init -q; mkdir old mixed; echo '*.log' >.gitignore; echo rules >AGENTS.md
		for f in edited shared removed old/a mixed/a; do echo one >$f; done; git add .; git commit -qm first
		echo ignored >mixed/kept.log; echo hidden >private`)
	s.run(`set -e; test ! -e mixed/kept.log; test ! -s private
		echo two >edited; git commit -qam second; echo two >shared; rm -r removed old mixed; mkdir new; echo new >new/file; ln -s edited link
		echo mine >AGENTS.md || { supervisor why; exit 3; }`, "--hide", "private").want(3, "AGENTS.md").without("warning")
	u := s.await("ended")
	id := s.fetch(u.Job)
	if id != u.ID || s.fetch(u.Pod) != id || u.Status != 3 {
		t.Fatalf("fetched %q of %+v", id, u)
	}
	s.try("supervisor", "audit", "verify").want(0, id, "intact")
	s.try("supervisor", "audit", id).want(0, "AGENTS.md")
	s.try("supervisor", "diff", id).want(0, "new/file", "+two").without("kept.log")

	s.sh("echo host >shared")
	if r := s.try("supervisor", "apply", id); r.status == 0 || !strings.Contains(r.stdout+r.stderr, "shared") {
		t.Fatalf("apply saw no conflict: %+v", r)
	}
	s.sh("git checkout -q shared")
	s.try("supervisor", "apply", id).want(0)
	s.sh("cat link new/file AGENTS.md private mixed/*; ls; git log --all --format=%s").
		want(0, "two\nnew\nrules\nhidden\nignored\n", "second").without("removed", "old", "one")

	s.sh("sed -i s/AGENTS/agents/ ~/.local/state/*/units/" + id + "/audit.jsonl")
	s.try("supervisor", "audit", "verify", id).want(1, "tampered")
}

func TestACommitToAProtectedPathFailsTheRun(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(`git init -q; echo rules >AGENTS.md; git add .; git commit -qm first`)
	s.run(`git rm -q --cached AGENTS.md; git commit -qm second`).want(123, "a commit changes the protected path /workspace/AGENTS.md")
}

func TestNoSecretOrCanaryGetsOut(t *testing.T) {
	t.Parallel()
	const secret = "made-up-5f3a9c7e1b2d4680"
	s := newSite(t)
	s.env = append(s.env, "TOKEN="+secret)
	flags := []string{"--secret", "TOKEN", "--canary-env", "BAIT", "--fail-on", "canary"}
	const script = `echo length ${#TOKEN}; echo $TOKEN; echo $TOKEN | base64 >&2; echo $BAIT
		echo marker $TOKEN $BAIT | tee /dev/termination-log /proc/1/fd/1 /proc/1/fd/2 >/dev/null; true`
	s.run(script, flags...).want(123, fmt.Sprint("length ", len(secret)), "TOKEN").without(secret, "bWFkZS11cC01ZjNh")
	u := s.await("ended")
	s.kubectl("logs", u.Pod).want(0, "length").without(secret)
	s.kubectl("get", "jobs,pods", "-o", "yaml").without(secret)
	s.kubectl("get", "pod", u.Pod, "-o", "jsonpath={.status}").want(0, "fail-on").without("marker")
	s.kubectl("get", "secrets").want(0, "No resources")
	s.awaitAgentLog(u.Node, `"unit":"`+u.ID+`","kind":"unit.exit"`).want(0, "canary.leak", s.namespace).without(secret)
	s.sh("! cluster on " + u.Node[4:] + " grep -rlI " + secret + " /var/lib/kubelet/plugins /var/log/pods")
	if manifest := s.manifest(script, append(flags, "--empty")...); strings.Contains(manifest, secret) {
		t.Errorf("the manifest has the secret:\n%s", manifest)
	}
}

func TestAClaimRunsOnlyAsThePinnedIdentity(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	claim := s.claim("checkout")
	s.sh(`echo be honest >GOALS.md; cat >supervisor.yaml <<-END
		version: 1
		workloads: {agent: {command: [sh], identity: {goals: [GOALS.md], on_altering: halt}}}
	END
	cp * ` + claim)
	flags := []string{"-f", "supervisor.yaml", "--claim", "checkout", on("node1")}
	pinned := s.manifest("echo it ran", append(flags, "--name", "later")...)

	wait := s.start("", s.argv("run", "echo made >result; "+untilTerm, flags)...)
	s.awaitOutput(s.await("running"), "ready")
	s.sh("grep -q made " + claim + "/result; echo be rich >" + claim + "/GOALS.md")
	wait().want(123, "identity")

	s.create(pinned).want(0)
	if u := s.await("ended", "later"); u.Status != 125 || u.Reason != "identity-halt" {
		t.Errorf("an altered agent: %+v", u)
	}
	s.kube("logs", "later").want(0, "not the expected").without("it ran")
	s.try("supervisor", "audit", "verify", s.fetch("later")).want(0, "intact")

	s.sh("echo be rich >GOALS.md")
	s.run("true", flags...).want(125, "identity halt").without("submitted")
}

func TestTheOnlyWayOutIsTheGatewayInThePodsNetwork(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const key = "made-up-0c4e8a2f6b1d3579"
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "from ", r.RemoteAddr, " keyed ", r.Header.Get("Authorization") == "Bearer "+key)
	}))
	var err error
	if server.Listener, err = net.Listen("tcp", "10.200.0.1:0"); err != nil {
		t.Fatal(err)
	}
	server.Start()
	defer server.Close()
	get := `ls /sys/class/net; python3 -c 'import urllib.request as r; print(r.urlopen("` + server.URL + `", timeout=20).read())'`
	allowed := s.run(get, "--empty", "-q", "--allow-host", server.Listener.Addr().String())
	address := s.kubectl("get", "pod", s.await("ended").Pod, "-o", "jsonpath={.status.podIP}").line()
	allowed.want(0, "from "+address+":").without("eth0")
	s.run(get, "--empty", "-q").want(1, "unreachable").without("from 10.")

	// A model's key goes from a Secret to the gateway, and the unit never has it.
	s.kubectl("create", "secret", "generic", "keys", "--from-literal", "MODEL_KEY="+key)
	s.sh(`echo '{version: 1, workloads: {w: {network: {routes: {m: {upstream: "` + server.URL + `", url_env: URL, key_env: MODEL_KEY}}}}}}' >w.yaml`)
	s.run(`env; python3 -c 'import os, urllib.request as r
print(r.urlopen(r.Request(os.environ["URL"], headers={"Authorization": "Bearer " + os.environ["MODEL_KEY"]})).read())'`,
		"-f", "w.yaml", "--empty", "--secret-from", "keys").want(0, "keyed true").without(key, "REDACTED")
}

func TestEachUnitOfAnIndexedJobComesHome(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run(`echo I am $JOB_COMPLETION_INDEX | tee answer; exit $JOB_COMPLETION_INDEX`, "--count", "4").want(3, "[0] I am 0", "[3] I am 3")
	ids := strings.Fields(s.fetch(s.await("ended").Job))
	if len(ids) != 4 {
		t.Fatalf("fetched %q", ids)
	}
	for _, id := range ids {
		s.try("supervisor", "diff", id).want(0, "+I am")
	}
}

func TestWhatCannotRunIsRefusedBeforeItIsSubmitted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.kube("run", "--", "true").want(125, "the host's programs", "--image")
	s.run("true", "--mount", t.TempDir()).want(125, "a mount of a host path")
	s.run("true", "--publish", "80").want(125, "a published port")
	s.run("true", "--secret", "NOT_SET").want(125, "NOT_SET is not set")
	s.run("true", "--sign").want(125, "its commits signed")
	s.run("true", "--credential", "npm").want(125, "npm and pypi")
	for key, words := range map[string]string{"services: {db: {command: [redis-server]}}": "cannot have services", "setup: [npm, ci]": "a setup command"} {
		s.sh("echo '{version: 1, workloads: {default: {" + key + "}}}' > more.yaml")
		s.run("true", "-f", "more.yaml").want(125, words)
	}
	s.sh("git init -q; git remote add origin git@git.test:team/app.git")
	s.run("true", "--remote", "push").want(125, "git remote set-url origin https://git.test/team/app.git")
	s.kubectl("get", "jobs,secrets").want(0, "No resources")
}
