package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestUnitsOfOneFileServeTheSamePort(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.NewWeb() // In it, every port is free.
		r.Write("supervisor.yaml", `version: 1
workloads:
  default:
    command: [sh, -c, 'echo $WHO > ~/index.html; busybox httpd -p 3000 -h ~ && echo ready; cat']
    network: {publish: [3000]}
`)
		become()
		r.Run("trust").Want(0)
		for who, flags := range map[string][]string{"one": nil, "two": {"--publish", "3001:3000"}} {
			unit := r.Background(r.Command(append([]string{"run", "--name", who, "--env", "WHO=" + who}, flags...)...))
			unit.Await("ready")
			defer func() { _ = unit.Input.Close(); unit.Finish().Want(0) }()
		}
		r.Run("run").Want(125, "in use on the host", "--publish HOST_PORT:3000")
		wantAnswers := func(want string) {
			t.Helper()
			if got := r.Host(`for port in 3000 3001 3002; do curl -s http://127.0.0.1:$port || echo none; done`); got != want {
				t.Errorf("the ports answer %q", got)
			}
		}
		wantAnswers("one\ntwo\nnone\n")

		r.Run("allow", "two", "--publish", "3001:80").Want(125, "revoke that first")
		r.Run("allow", "two", "--publish", "3002:3000", "--save").Want(0, "saved")
		r.Run("revoke", "two", "--publish", "3001").Want(0)
		r.Run("revoke", "two", "--publish", "3000").Want(125, "does not have the host's port 3000")
		wantAnswers("one\nnone\ntwo\n")
		if listed := r.Run("ps").Stdout; !strings.Contains(listed, "3000:3000") || !strings.Contains(listed, "3002:3000") || strings.Contains(listed, "3001:") {
			t.Errorf("ps lists:\n%s", listed)
		}
		if explained := r.Run("explain").Stdout; !strings.Contains(explained, "Published on the host's loopback: 3000:3000 3002:3000\n") {
			t.Errorf("explain says:\n%s", explained)
		}
	})
}

func TestAHostsLoopbackPortIsWhereItWasListed(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		web := r.NewWeb()
		for _, address := range []string{"[::1]:7000", "127.0.0.1:7000", "[::1]:7001"} {
			server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, address) })}
			listener := web.Listen(address)
			go func() { _ = server.Serve(listener) }()
		}
		become()
		const ask = `for at in [::1]:7000 127.0.0.1:7000 [::1]:7001; do curl -gs http://$at || echo none; done`
		r.Shell(ask, "--allow-host", "[::1]:7000", "--allow-host", "127.0.0.1:7000", "--allow-host", "localhost:7001").Want(0).Prints("[::1]:7000\n127.0.0.1:7000\n[::1]:7001\n")
		r.Shell(ask, "--allow-host", "[::1]:7000").Want(0).Prints("[::1]:7000\n[::1]:7000\nnone\n")
		r.Shell(ask, "--allow-host", "127.0.0.1:7000").Want(0).Prints("none\n127.0.0.1:7000\nnone\n")
	})
}
