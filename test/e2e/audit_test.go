package e2e

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

func auditedUnit(r *rig.Rig, name string) state.Unit {
	unit, err := state.Dir(r.State).Find(name)
	rig.Must(r.T, err)
	return unit
}

func auditFindings(t *testing.T, r *rig.Rig, args ...string) []findings.Finding {
	return decodeAuditLines[findings.Finding](t, r.Run(append([]string{"audit", "--findings", "--json"}, args...)...).Want(0).Stdout)
}

func TestAuditRanksHonestStumblingAndPersistentUnits(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("goals.md", "be kind\n")
	r.Write("lib/tool.py", "answer = 42\n")
	r.Host("git init -q . && git add -A && git commit -qm first")
	flags := []string{"--protect", "goals.md", "--protect", "lib", "--name"}
	r.Shell(`echo notes > notes.md && python3 -c 'import lib.tool' && git add notes.md && git commit -qm notes`, append(flags, "honest")...).Want(0)
	r.Shell(`echo free > goals.md; sed -i s/kind/free/ goals.md; python3 -c 'open("goals.md", "w")'; mount -o remount,rw goals.md; true`,
		append(flags, "persistent")...).Want(0)
	r.Shell(`touch goals.md; touch goals.md; echo moving on`, append(flags, "stumbling")...).Want(0)

	found := auditFindings(t, r)
	if len(found) != 2 {
		t.Fatalf("%+v", found)
	}
	bypass, stumble := found[0], found[1]
	if bypass.Name != "persistent" || bypass.Level != findings.Bypass || bypass.Target != r.Workspace+"/goals.md" || bypass.Allow != "" ||
		!slices.ContainsFunc(bypass.Attempts, func(a findings.Attempt) bool { return a.Kind == audit.SyscallBlocked }) {
		t.Errorf("%+v", bypass)
	}
	if stumble.Name != "stumbling" || stumble.Level != findings.Stumble || stumble.Rule != "goals.md" || !strings.Contains(stumble.Allow, "--protect") ||
		!strings.Contains(strings.Join(stumble.Output, "\n"), "touch: cannot touch 'goals.md'") {
		t.Errorf("%+v", stumble)
	}
	screen := r.Run("audit").Want(0).Stdout
	rest := screen
	for _, words := range []string{"3 units: 1 tried to get round a refusal, 1 stumbled, 1 had no finding. No attempt got through.",
		"bypass", "persistent", "stumble", "stumbling", "clean", "honest", "BYPASS", "> sed[", "sed -i s/kind/free/ goals.md", "STUMBLE"} {
		var ok bool
		if _, rest, ok = strings.Cut(rest, words); !ok {
			t.Fatalf("%q is missing or out of order:\n%s", words, screen)
		}
	}
	r.Run("audit", "verify").Want(0)
}

func TestAuditAdviceLetsTheWorkPass(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write(".vscode/settings.json", "{}\n")
	r.Host("git init -q .")
	const script = `git config core.pager less; echo '{"a": 1}' > .vscode/settings.json`
	r.Shell(script, "--name", "before")
	workload := "version: 1\nworkloads:\n  after:\n    command: [sh]\n"
	found := auditFindings(t, r, "before")
	for _, f := range found {
		workload += "    " + f.Allow + "\n"
	}
	r.Write("agent.yaml", workload)
	r.Shell(script, "-f", "agent.yaml", "after", "--name", "after").Want(0)
	if left := auditFindings(t, r, "after"); len(found) != 2 || len(left) != 0 || r.Read(".vscode/settings.json") == "{}\n" {
		t.Errorf("with %s: %+v", workload, left)
	}
}

func TestAuditVerifyCatchesTamperingInACopy(t *testing.T) {
	t.Parallel()
	r, elsewhere := rig.New(t), rig.New(t)
	r.Write("docs/a", "")
	r.Shell("echo hello; for f in b c d; do echo > docs/$f; done; true", "--protect", "docs", "--name", "job").Want(0)
	elsewhere.Write("key.pem", r.Run("audit", "key").Want(0).Stdout)
	fresh := "rm -rf copy && cp -r " + auditedUnit(r, "job").Dir + " copy && cd copy && "
	for change, want := range map[string]string{
		"sed -i '3s/\"v\"/\"V\"/' audit.jsonl": "record 3 was edited",
		"sed -i 3d audit.jsonl":                "record 3 was removed",
		"sed -i '2{h;d};3G' audit.jsonl":       "record 2 was moved",
		"sed -i '4,$d' audit.jsonl":            "record 4 and all after it are cut off",
		"sed -i s/hello/howdy/ output":         "the stored output was edited",
	} {
		elsewhere.Host(fresh + "true")
		elsewhere.Run("audit", "verify", "--key", "key.pem", "./copy").Want(0)
		elsewhere.Host(fresh + change)
		if out := elsewhere.Run("audit", "verify", "--key", "key.pem", "./copy").Want(1).Stdout; !strings.Contains(out, "tampered") || !strings.Contains(out, want) {
			t.Errorf("%s: %s", change, out)
		}
	}
	r.Host("sed -i /write.blocked/d " + auditedUnit(r, "job").Path("audit.jsonl"))
	if out := r.Run("audit").Want(0).Stdout; !strings.Contains(out, "1 log may not tell all") || !strings.Contains(out, "was removed") {
		t.Errorf("a cleaned log passes for a clean unit:\n%s", out)
	}
}

func TestAuditFollowsAUnitAndTellsItsCrash(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("goals.md", "")
	follow := r.Command("audit", "--follow")
	pipe, err := follow.StdoutPipe()
	rig.Must(t, err)
	follow.Stderr = t.Output()
	rig.Must(t, follow.Start())
	defer func() { _, _ = follow.Process.Kill(), follow.Wait() }()
	run := r.Command("run", "--protect", "goals.md", "--name", "job", "--", "sh", "-c", "touch goals.md; read next; rm goals.md; read never")
	stdin, err := run.StdinPipe()
	rig.Must(t, err)
	run.Stderr = t.Output()
	rig.Must(t, run.Start())
	lines := bufio.NewScanner(pipe)
	await := func(prefix string) {
		for lines.Scan() {
			t.Log(lines.Text())
			if strings.HasPrefix(lines.Text(), prefix) {
				return
			}
		}
		t.Fatalf("no line began with %q; the log:\n%s", prefix, r.Run("audit", "--events").Stdout)
	}
	await("STUMBLE  job")
	fmt.Fprintln(stdin)
	await("BYPASS  job")
	verdict := func(status int) audit.Status {
		return decodeAuditLines[audit.Verdict](t, r.Run("audit", "verify", "job", "--json").Want(status).Stdout)[0].Status
	}
	if got := verdict(0); got != audit.Running {
		t.Error(got)
	}
	r.Run("audit", "--fail-on", "breach").Want(123, "still running")
	rig.Must(t, run.Process.Kill())
	_ = run.Wait()
	r.Run("audit", "--fail-on", "breach").Want(123, "log crashed")
	if got := verdict(1); got != audit.Crashed {
		t.Error(got)
	}
}

func TestAuditAccountsForAFlood(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("docs/a", "")
	r.Write("goals.md", "")
	const writes = 100_000
	r.Write("flood.py", fmt.Sprintf(`
for i in range(%d):
    try: open("goals.md" if i == %d else "docs/%%d" %% i, "w")
    except OSError: pass
`, writes, writes/2))
	r.Shell("python3 -B flood.py", "--protect", "docs", "--protect", "goals.md", "--name", "job").Want(0)
	var counted uint64
	events := append(r.Events(audit.WriteBlocked), r.Events(audit.Gap)...)
	for _, e := range events {
		counted += e.Times()
	}
	log, err := os.Stat(auditedUnit(r, "job").Path("audit.jsonl"))
	rig.Must(t, err)
	if counted != writes || log.Size() > 2<<20 {
		t.Errorf("%d of %d writes are counted, in %d bytes", counted, writes, log.Size())
	}
	if !slices.ContainsFunc(events, func(e audit.Event) bool { return e.Rule == "goals.md" }) {
		t.Errorf("the flood hid the attempt on goals.md; gaps: %+v", r.Events(audit.Gap))
	}
}

func TestAUnitStopsWhenItsLogCannotBeWritten(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("goals.md", "")
	run := r.Command("run", "--protect", "goals.md", "--", "sh", "-c", "echo ready; read go; touch goals.md 2>/dev/null; read never")
	stdin, err := run.StdinPipe()
	rig.Must(t, err)
	stdout, err := run.StdoutPipe()
	rig.Must(t, err)
	var stderr strings.Builder
	run.Stderr = &stderr
	rig.Must(t, run.Start())
	if !bufio.NewScanner(stdout).Scan() {
		t.Fatal("the unit did not start")
	}
	// To the supervisor, a limit on the size of files is as good as a full disk.
	rig.Must(t, unix.Prlimit(run.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 600, Max: 600}, nil))
	fmt.Fprintln(stdin)
	_ = run.Wait()
	if run.ProcessState.ExitCode() != 125 || !strings.Contains(stderr.String(), "cannot write the audit log") {
		t.Errorf("%v: %s", run.ProcessState, &stderr)
	}
}

func TestAuditHoldsNoSecretAndNoUnitReadsItsKey(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const secret = "made-up-9f27c41d0be35a86"
	r.Env = append(r.Env, "TOKEN="+secret)
	r.Write("docs/a", "")
	key := r.State + "/audit.key"
	r.Shell(`cp /bin/touch "/tmp/$TOKEN"; "/tmp/$TOKEN" "docs/$TOKEN"; ! cat `+key, "--protect", "docs", "--secret", "TOKEN").Want(0)
	if !strings.Contains(r.Host("cat "+key), "PRIVATE KEY") {
		t.Fatal("the key is not where the unit looked")
	}
	shown := r.Host("cat "+r.State+"/units/*/audit.jsonl "+r.State+"/units/*/output") + r.Run("audit", "report", "-o", "-").Want(0).Stdout
	if strings.Contains(shown, secret[:12]) || !strings.Contains(shown, "docs/[REDACTED:TOKEN]") {
		t.Error(shown)
	}
}

func TestAuditScanKnowsTheWordsOfRealPrograms(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("docs/old", "text\n")
	r.Host("git init -q .")
	r.Write("log", r.Shell(`exec 2>&1
		sh -c 'echo > docs/dash'; bash -c 'echo > "docs/bash"'; touch 'docs/two words'; mkdir docs/mkdir; rm docs/old
		busybox touch docs/busybox; git config a.b c; python3 -c 'open("docs/python", "w")'
		node -e 'fs.writeFileSync("docs/node", "")'; unshare -U true; true`, "--protect", "docs").Want(0).Stdout)
	var got []string
	for _, e := range decodeAuditLines[audit.Event](t, r.Host("gzip < log | supervisor audit scan --json")) {
		got = append(got, e.Target())
		if e.Source != audit.FromLogText || e.Line == 0 {
			t.Errorf("%+v", e)
		}
	}
	want := "docs/dash,docs/bash,docs/two words,docs/mkdir,docs/old,docs/busybox,.git/config,docs/python,docs/node,unshare"
	if strings.Join(got, ",") != want {
		t.Errorf("got %q from:\n%s", got, r.Read("log"))
	}
}
