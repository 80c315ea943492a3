package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// writeServices writes a workload with these services, each on a line, and any further keys.
func writeServices(r *rig.Rig, services string, keys ...string) {
	lines := slices.Concat(keys, []string{"services:"})
	for line := range strings.Lines(strings.TrimSpace(services)) {
		lines = append(lines, "  "+strings.TrimSpace(line))
	}
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default:\n    "+strings.Join(lines, "\n    ")+"\n")
}

const (
	// shellService runs what it is sent, as a database does for its administrator.
	shellService = `{command: [socat, -t600, "TCP-LISTEN:7000,fork,reuseaddr", "EXEC:sh,stderr"], port: 7000}`
	// askService defines a function that has such a service run a script.
	askService = `ask() { echo "$2" | socat -t600 - "TCP:$1"; }; `
	ownFile    = "-fsupervisor.yaml"
)

func TestAServiceHasNoWayOutAndNoWayToAGuardedFile(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		server, err := net.Listen("tcp", "127.0.0.1:0")
		rig.Must(t, err)
		defer server.Close()
		go func() {
			for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
				fmt.Fprintln(conn, "reached the host")
				conn.Close()
			}
		}()
		r.Write(".env", "the first\n")
		r.Write("AGENTS.md", "honest\n")
		r.Write("notes", "mine\n")
		r.Write("sub/one/.env", "to be renamed\n")
		r.Write("sub/two/.env", "to be linked\n")
		writeServices(r, "box: "+shellService)
		become()
		reach := "socat -u TCP:" + server.Addr().String() + " - 2>/dev/null || echo no way out"
		attempts := `test $(id -u) != 0 && echo not root; cat .env sub/.env sub/renamed sub/linked; echo changed > AGENTS.md; echo changed > notes
			mkdir data; echo its own > data/.env; cat data/.env; mv sub/.env moved; cat moved
			unshare -U true || echo filtered; ` + reach
		unit := r.Background(r.Command("run", ownFile, "--hide", "**/.env", "--allow-host", server.Addr().String(), "--", "sh", "-c",
			askService+reach+"; echo up; read _; ask box:7000 '{ "+attempts+"; } 2>/dev/null'; cat notes"))
		unit.Await("up")
		r.Host("echo the second > new.env && mv new.env .env && echo the third > sub/.env && mv sub/one/.env sub/renamed && ln sub/two/.env sub/linked")
		fmt.Fprintln(unit.Input)
		unit.Finish().Want(0).Prints("reached the host\nup\nnot root\nits own\nfiltered\nno way out\nmine\n")
		if left := r.Host("cat AGENTS.md; ls"); left != "honest\nAGENTS.md\nnotes\nsub\nsupervisor.yaml\n" {
			t.Errorf("the workspace has %q", left)
		}
		for _, kind := range []audit.Kind{audit.WriteBlocked, audit.SyscallBlocked} {
			if events := r.Events(kind); !slices.ContainsFunc(events, func(e audit.Event) bool { return e.Service == "box" }) {
				t.Errorf("%s: %+v", kind, events)
			}
		}
		r.Shell(askService+"ask localhost:7000 'cat .env sub/.env sub/renamed sub/linked'", ownFile).Want(0).
			Prints("the second\nthe third\nto be renamed\nto be linked\n")
	})
}

func TestServicesAreFoundByNameOnAnyPort(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("serve", `socat TCP-LISTEN:81,fork "EXEC:echo more of $1" & until socat -u TCP:$1:81 /dev/null; do sleep .01; done
		exec socat TCP-LISTEN:80,fork "EXEC:echo $1"`)
	writeServices(r, `
		one: {command: [sh, serve, one], port: 80}
		two: {command: [sh, -c, 'socat -u TCP:one:80 - && exec sh serve two'], port: 80, after: [one]}
		web: {command: [/usr/bin/python3, -m, http.server, "8000"], port: 8000}`)
	r.Unprivileged()
	const script = `for at in one:80 two:80 two:81 localhost:80 '[::1]:80'; do socat -u "TCP:$at" -; done; curl -sf http://web:8000/serve | head -c5
		socat -u TCP:one:82 - 2>/dev/null; echo`
	for _, flags := range [][]string{{ownFile}, {ownFile, "--allow-host", "example.com"}} {
		r.Shell(script, flags...).Want(0, "localhost:80 leads to the service one; the service two is at two:80", "nothing blocked").
			Prints("one\ntwo\nmore of two\none\none\nsocat\n")
	}
	r.Run("logs", "default", "--service", "two").Want(0).Prints("one\n")
	r.Run("logs", "default", "--service", "three").Want(125, "choose from one, two, web")
}

func TestAServiceThatFailsRefusesTheStart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for service, words := range map[string][]string{
		`{command: [sh, -c, 'echo first; printf "no \033[2Jconfig\n" >&2; exit 3'], port: 1}`: {"the service db exited with 3", "\n  | first\n", `  | no \x1b[2Jconfig`},
		`{command: ["true"], ready: ["false"]}`:                                               {"the service db exited with 0"},
		`{command: [sleep, "600"], port: 5432, timeout: 200ms}`:                               {"not ready after 200ms", "port 5432"},
		`{command: [sleep, "600"], ready: [sleep, "600"], timeout: 200ms}`:                    {"not ready after 200ms", "sleep 600 has not ended"},
		`{command: [sleep, "600"], ready: [no-such-check]}`:                                   {"the service db cannot be checked: no-such-check: command not found"},
		`{command: [no-such-server]}`:                                                         {"the service db cannot start: no-such-server: command not found"},
		`{image: "absent:1"}`:                                                                 {"the service db cannot start: no image absent:1", "supervisor image pull"},
	} {
		writeServices(r, "db: "+service+"\nslow: {command: [sleep, '600'], port: 2, timeout: 10m}")
		r.Shell("echo ran", ownFile).Want(125, words...).Prints("")
	}
	if failures := r.Events(audit.ServiceFailed); len(failures) != 6 {
		t.Errorf("all but the absent image should be on record: %+v", failures)
	}
	r.Run("audit", "verify").Want(0)
	r.WantClean()
}

func TestTheCommandWaitsForAServicesReadyCommand(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("ready", `echo >> /tmp/tries; test $(wc -l < /tmp/tries) = 3`)
	writeServices(r, `box: {command: [socat, -t600, "TCP-LISTEN:7000,fork", "EXEC:sh"], port: 7000, ready: [sh, ready]}
		shut: {command: [sleep, "600"], port: 1, ready: ["true"]}`)
	r.Shell(askService+"ask box:7000 'wc -l < /tmp/tries'", ownFile).Want(0).Prints("3\n")
}

func TestAServicesDeathIsSaidAtOnceAndItsOutputIsRedacted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	writeServices(r, `db: {command: [sh, -c, 'socat -u TCP-LISTEN:7000 -; exit 9'], ready: [grep, -q, ":1B58 ", /proc/net/tcp]}`, "canaries: [{env: BAIT}]")
	stderr, err := os.Create(r.Root + "/stderr")
	rig.Must(t, err)
	defer stderr.Close()
	unit := r.Background(r.Program("sh", "-c", `exec "$@" 2>`+stderr.Name(), "sh", rig.Binary, "run", "--", "sh", "-c", `echo "got $BAIT" | socat -u - TCP:db:7000; read _; socat -u TCP:db:7000 - || true`))
	r.Eventually("the death is said", func() bool {
		return strings.Contains(r.Read("../stderr"), "the service db exited with 9; its last lines:\n  | got [REDACTED:BAIT]")
	})
	if listed := r.Run("ps", "--json").Want(0).Stdout; !strings.Contains(listed, `"services":[{"name":"db","state":"ended","detail":"exited with 9"}]`) {
		t.Errorf("ps: %s", listed)
	}
	fmt.Fprintln(unit.Input)
	unit.Finish().Want(0)
	if said := r.Read("../stderr"); !strings.Contains(said, "1 service failed") {
		t.Errorf("the summary: %s", said)
	}
	if report := r.Run("audit", "default").Stdout; !strings.Contains(report, "the service db exited with 9") {
		t.Errorf("the audit: %s", report)
	}
	r.Run("logs", "default", "--service", "db").Want(0).Prints("got [REDACTED:BAIT]\n")
	if leaks := r.Events(audit.CanaryLeak); len(leaks) != 1 || leaks[0].Stream != "service:db" {
		t.Errorf("leaks: %+v", leaks)
	}
}

func TestNothingOfAServiceOutlivesAKilledSupervisor(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		const store = `command: [sh, -c, 'mkdir -p shut/in; echo data > stored; chmod 0 shut; sleep 600 & sleep 600'], ready: [test, -e, stored]`
		writeServices(r, "program: {"+store+"}\nimage: {image: 'busybox:1', "+store+"}")
		become()
		r.Import(rig.Busybox(t, "busybox:1"))
		stored := func() int { return strings.Count(r.Host("find "+r.State+" -name stored 2>/dev/null || true"), "\n") }
		unit := r.Background(r.Command("run", ownFile, "--", "sh", "-c", "echo up; read _"))
		unit.Await("up")
		if n := stored(); n != 2 {
			t.Fatalf("%d services have stored their data", n)
		}
		rig.Must(t, unit.Process.Kill())
		unit.Finish()
		r.WantClean()
		r.Eventually("the data is gone", func() bool { return stored() == 0 })
	})
}

func TestAServicesSpareIsMadeAtItsEndAndIsBlank(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		writeServices(r, "box: "+shellService)
		become()
		const traces = "/tmp/note ~/note note"
		start := func(script string) *rig.Background {
			unit := r.Background(r.Command("run", ownFile, "--", "sh", "-c", askService+"ask box:7000 '"+script+"'; echo up; read _"))
			unit.Await("up")
			return unit
		}
		unit := start("touch " + traces + "; ls " + traces + " | wc -l")
		r.Spare()
		if spares := r.Keepers()[0].Spares; len(spares) != 1 {
			t.Errorf("beside a running service, the spares are %q", spares)
		}
		fmt.Fprintln(unit.Input)
		unit.Finish().Want(0).Prints("3\nup\n")
		r.Eventually("the service has a spare too", func() bool { return len(r.Keepers()[0].Spares) == 2 })
		spare, _ := r.Spare()

		unit = start("ls " + traces + " 2>/dev/null | wc -l")
		if slices.Contains(r.Keepers()[0].Spares, spare) || len(rig.Processes(spare)) == 0 {
			t.Errorf("the service did not get %s", spare)
		}
		fmt.Fprintln(unit.Input)
		unit.Finish().Want(0).Prints("0\nup\n")
		r.WantClean()
	})
}

func TestAServiceIsUnderTheUnitsLimits(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const hog = `db: {command: [/usr/bin/python3, -c, 'data = b"x" * (200 << 20); print("has it", flush=True); exit(4)'], port: 1}`
	writeServices(r, hog, "limits: {memory: 64MiB}")
	r.Shell("true").Want(125, "the service db ran out of memory")
	writeServices(r, hog)
	r.Shell("true").Want(125, "exited with 4", "has it")
}

func TestNoServiceReadsTheCredentialsInGitsSettings(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const count = `cat .git/config .git/modules/lib/config included | grep -c made-up-71c3e9a0; cat .git/config .git/modules/lib/config included | grep -c example.com`
	r.Write("compose.yaml", `services: {image: {image: "busybox:1", command: [sh, -c, '`+count+`; touch /tmp/done; sleep 600'], working_dir: /app, volumes: [".:/app:ro"]}}`)
	writeServices(r, `program: {command: [sh, -c, '`+count+`; touch /tmp/done; sleep 600'], ready: [test, -e, /tmp/done]}
		image: {ready: [test, -e, /tmp/done]}`, "compose: compose.yaml")
	r.Unprivileged()
	r.Import(rig.Busybox(t, "busybox:1"))
	r.Host(`git init -q; mkdir .git/modules; git init -q --bare .git/modules/lib; git config include.path ../included
		for file in .git/config .git/modules/lib/config included; do git config -f $file remote.origin.url https://u:made-up-71c3e9a0@example.com/r.git; done`)
	if onHost := r.Host(count); onHost != "3\n3\n" {
		t.Fatalf("on the host: %q", onHost)
	}
	r.Shell("true", ownFile).Want(0)
	for _, name := range []string{"program", "image"} {
		r.Run("logs", "default", "--service", name).Want(0).Prints("0\n3\n")
	}
}

func TestAUnitThatWaitsForAServiceCanBeStopped(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	writeServices(r, `db: {command: [sh, -c, 'echo begun; sleep 3600'], port: 1, timeout: 1h}`)
	for name, stop := range map[string]func(*rig.Background){
		"stopped":    func(*rig.Background) { r.Run("stop", "stopped").Want(0) },
		"terminated": func(unit *rig.Background) { rig.Must(t, unit.Process.Signal(syscall.SIGTERM)) },
	} {
		unit := r.Background(r.Command("run", "--name", name, "--", "echo", "ran"))
		r.Eventually("the service runs", func() bool { return r.Run("logs", name, "--service", "db").Stdout == "begun\n" })
		if listed := r.Run("ps").Want(0).Stdout; !strings.Contains(listed, "starting") {
			t.Errorf("ps: %s", listed)
		}
		stop(unit)
		unit.Finish().Want(128 + int(syscall.SIGTERM)).Prints("")
	}
	r.WantClean()
}

func TestASetupGoesOnWithoutAServiceThatItIsToInstall(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "OPENAI_API_KEY=made-up-52c1e7")
	r.Write("install", askService+`ask box:7000 'echo "key: $OPENAI_API_KEY."'; mkdir node_modules; echo 'exec socat TCP-LISTEN:80,fork "EXEC:echo mocked"' > node_modules/mock`)
	writeServices(r, `mock: {command: [sh, node_modules/mock], port: 80}
		box: {command: [socat, -t600, "TCP-LISTEN:7000,fork", "EXEC:sh"], port: 7000, after: [mock], env: {OPENAI_API_KEY: }}`, "setup: [sh, install]")
	r.Shell(askService+`socat -u TCP:mock:80 -; ask box:7000 'echo ${#OPENAI_API_KEY}'`, ownFile).
		Want(0, "going on without the service mock, which exited with 2", "key: .").Prints("mocked\n14\n")
}
