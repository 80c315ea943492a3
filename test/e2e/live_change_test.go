package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// greeter returns the address of a server that says hello. At /stream it then keeps the connection open.
func greeter(t *testing.T) string {
	return webServer(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello from", "outside")
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})).Listener.Addr().String()
}

// liveUnit starts a unit named "live" that does nothing, and returns a way to run scripts in it.
func liveUnit(r *rig.Rig, flags ...string) func(script string) rig.Result {
	r.Shell("sleep 1000", append(flags, "--detach", "--name", "live")...).Want(0)
	r.T.Cleanup(func() { r.Run("stop", "live").Want(0) })
	return func(script string) rig.Result { return r.Run("exec", "live", "--", "sh", "-c", script) }
}

type listedRequest struct {
	Host, Mount, Reason string
	Count, Waiting      int
}

func openRequests(r *rig.Rig) (list []listedRequest) {
	for line := range strings.Lines(r.Run("requests", "--json").Want(0).Stdout) {
		var request listedRequest
		rig.Must(r.T, json.Unmarshal([]byte(line), &request))
		list = append(list, request)
	}
	return list
}

func policyChanges(r *rig.Rig) (changes []string) {
	for _, e := range r.Events(audit.PolicyChanged) {
		change, err := json.Marshal(e.Policy)
		rig.Must(r.T, err)
		changes = append(changes, fmt.Sprintf("%s %s", e.Actor, change))
	}
	return changes
}

func TestAllowAndRevokeOnAUnitThatBeganWithNoNetwork(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		host, port := greeter(t), rig.FreePort(t)
		r.Write("page", "hello from inside\n")
		become()
		inside := liveUnit(r)
		inside("! curl -fsS " + host).Want(0)
		if list := openRequests(r); len(list) > 0 {
			t.Errorf("without --ask, the unit asked for %+v", list)
		}

		r.Run("allow", "live", "--host", host, "--host", "not a host").Want(125, "not a host")
		r.Run("allow", "live", "--host", host, "--mount", r.State).Want(125)
		r.Run("revoke", "live", "--host", host).Want(125, "not on the unit's allow list")
		inside("! curl -fsS " + host).Want(0)

		r.Run("allow", "live", "--host", host, "--publish", fmt.Sprint(port)).Want(0)
		stream := r.Background(r.Command("exec", "live", "--", "curl", "-fsSN", host+"/stream"))
		stream.Await("hello from outside")
		r.Run("revoke", "live", "--host", host).Want(0)
		if stream.Finish().Status == 0 {
			t.Error("the open connection ended well")
		}
		inside("! curl -fsS " + host).Want(0)

		inside(fmt.Sprintf("socat TCP-LISTEN:%d,fork SYSTEM:'cat page' >/dev/null 2>&1 &", port)).Want(0)
		r.Eventually("the published port answers", func() bool {
			return r.Host(fmt.Sprintf("socat -u TCP:127.0.0.1:%d - || true", port)) == "hello from inside\n"
		})

		r.Run("stop", "live").Want(0)
		r.Run("allow", "live", "--host", host).Want(125, "is not running")
		want := fmt.Sprintf(`[host {"action":"allow","hosts":["%s"],"publish":[%d]} host {"action":"revoke","hosts":["%[1]s"]}]`, host, port)
		if got := fmt.Sprint(policyChanges(r)); got != want {
			t.Errorf("the log has %s, want %s", got, want)
		}
		r.Run("audit", "verify", "live").Want(0)
	})
}

func TestAllowAMountAndSave(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		host := greeter(t)
		r.Write("../data/table", "rows\n")
		r.Host("git init -q ../library")
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  job:\n    # What it runs.\n    command: [make]\n")
		become()
		r.Run("trust").Want(0)
		inside := liveUnit(r, "job")
		inside("! cat /mnt/data/table").Want(0)

		r.Run("allow", "live", "--mount", "../data:/mnt/data", "--host", host, "--save").Want(0, "saved to")
		r.Run("allow", "live", "--mount", "../library:/mnt/library:rw").Want(0)
		r.Run("allow", "live", "--mount", "../absent", "--save").Want(125, "absent")
		inside("cat /mnt/data/table && ! touch /mnt/data/new && touch /mnt/library/new && ! touch /mnt/library/.git/hooks/pre-commit").Want(0).Prints("rows\n")

		if file := r.Read("supervisor.yaml"); !strings.Contains(file, "# What it runs.") || strings.Contains(file, "absent") || strings.Contains(file, "library") {
			t.Errorf("the file is:\n%s", file)
		}
		r.Shell("cat /mnt/data/table; curl -fsS "+host, "job").Want(0).Prints("rows\nhello from outside\n")
	})
}

func TestAConnectionWaitsForTheOperatorAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	const wanted, unwanted = "wanted.invalid", "unwanted.invalid"
	// The greeter plays the host's own proxy, and so stands for every name.
	r.Env = append(r.Env, "ALL_PROXY=http://"+greeter(t))
	inside := liveUnit(r, "--ask")
	fetch := func(host string, waiting int) *rig.Background {
		b := r.Background(r.Command("exec", "live", "--", "curl", "-fsS", host))
		r.Eventually("the connection waits", func() bool {
			list := openRequests(r)
			return len(list) == 1 && list[0].Host == host && list[0].Waiting == waiting
		})
		return b
	}
	first, second := fetch(wanted, 1), fetch(wanted, 2)
	inside("! supervisor allow live --host " + wanted + " && ! ls " + r.State + "/units/*/control.sock").Want(0)
	r.Run("allow", "live", "--host", wanted).Want(0)
	first.Finish().Want(0).Prints("hello from outside\n")
	second.Finish().Want(0).Prints("hello from outside\n")

	third := fetch(unwanted, 1)
	r.Run("refuse", "live", "--host", "other.invalid").Want(125, "has not asked")
	r.Run("refuse", "live", "--host", unwanted).Want(0)
	third.Finish().Want(22)
	inside("curl -fsS " + unwanted).Want(22)
	if list := openRequests(r); len(list) > 0 {
		t.Errorf("still listed: %+v", list)
	}
}

func TestAUnitAsksInItsOwnWords(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	inside := liveUnit(r, "--canary-env", "TOKEN")
	answers := func(script, words string) {
		t.Helper()
		if answer := inside(script).Want(0).Stdout; !strings.Contains(answer, words) {
			t.Errorf("%s: the answer is %q", script, answer)
		}
	}
	const forHost = `supervisor request --host Docs.Invalid --reason "$(printf 'I need\033[2J\n%s' $TOKEN)"`
	answers(forHost, "has been asked")
	answers(forHost, "has been asked")
	answers("supervisor request --path /srv/data:rw --reason tests", "has been asked")
	answers("supervisor request --host '*.invalid' --reason all", "no group or wildcard")
	answers("supervisor request --path /srv:/usr --reason swap", "no colon")
	answers("ln -s /srv link && supervisor request --path $PWD/link --reason harmless", "has that already")
	if got, want := fmt.Sprint(openRequests(r)), "[{docs.invalid  I need\x1b[2J\n[REDACTED:TOKEN] 2 0} { /srv/data:rw tests 1 0}]"; got != want {
		t.Errorf("the requests are %q", got)
	}
	if table := r.Run("requests", "live").Want(0).Stdout; strings.Count(table, "\n") != 3 || strings.Contains(table, "\x1b") {
		t.Errorf("the table is %q", table)
	}
	r.Run("allow", "live", "--host", "*.docs.invalid", "--host", "docs.invalid").Want(0)
	r.Run("refuse", "live", "--mount", "/srv/data:rw").Want(0)
	answers(forHost, "has that already")
	answers("supervisor request --path /srv/data:rw --reason again", "has refused")
	if list := openRequests(r); len(list) > 0 {
		t.Errorf("still listed: %+v", list)
	}
}

func TestARealAgentIsRefusedAHostAndGoesOnOnceItIsAllowedInTop(t *testing.T) {
	t.Parallel()
	a, model, host := realClaude(), newScriptedModel(t), greeter(t)
	r := agentRig(t, a, model)
	a.setUp(r)
	r.Unprivileged()
	request := "supervisor request --host " + host + " --reason 'to read the docs'"
	model.script(a.shell("curl -fsS "+host), a.shell("until "+request+" | grep already; do sleep 0.2; done"), a.shell("curl -fsS "+host))

	agent, operator := openPane(r), otherPane(r, "operator")
	agent.around("supervisor run " + a.preset + " -- '" + strings.Join(a.command, "' '") + "'")
	operator.around("supervisor top")
	operator.see("asks for --host " + host)
	operator.tmux("send-keys", "a")
	operator.see("The unit says: to read the docs")
	operator.tmux("send-keys", "y")
	operator.see("allowed --host " + host)
	agent.see(modelsLastWord)
	agent.see("ended 0 restored yes")

	hears(t, model, 1, "403")
	hears(t, model, 3, "hello from outside")
	if strings.Contains(model.after(2), "hello from outside") {
		t.Error("the agent reached the host before it was allowed")
	}
}

func TestTopAttachesRefusesAndStops(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "rules\n")
	r.Host("git init -q -b feature")
	r.Unprivileged()
	const host = "docs.invalid"
	p := openPane(r)
	p.tmux("resize-window", "-x", "80", "-y", "24")
	p.around("supervisor top")
	p.see("0 units running")
	r.Shell("echo no > AGENTS.md; curl -fsS "+host+"; echo curl gave $?; cat", "--detach", "--tty", "--ask", "--name", "worker").Want(0)
	for _, words := range []string{"1 unit running, 1 request, 1 new finding", "> worker feature asks 1", "write.blocked AGENTS.md", "%"} {
		p.see(words)
	}
	p.tmux("send-keys", "r")
	p.see("refused --host " + host)
	p.tmux("send-keys", "Enter")
	p.see("curl gave 22")
	p.detach()
	p.see("FINDINGS")
	p.pressUntil("Tab", "no unit is asking") // Keys are ignored just after an attach.
	p.tmux("send-keys", "s")
	p.see("Stop worker")
	p.tmux("send-keys", "y")
	p.see("exit 143")
	p.tmux("send-keys", "q")
	p.see("ended 0 restored yes")
	p.hasModes("alternate=0 cursor=1 mouse=0")

	p.around("supervisor top")
	p.see("0 units running, 0 requests, 1 new finding")
	p.tmux("send-keys", "q")
	p.see("ended 0 restored yes")
	r.Run("audit", "ack", "worker", "--reason", "seen").Want(0)
	p.around("supervisor top")
	p.see("0 units running, 0 requests, 0 new findings")
	r.Run("top").Want(125, "must be a terminal")
}
