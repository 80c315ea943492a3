package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// disguises are commands that transform their input, and the encoding that the audit names.
var disguises = []struct{ command, encoding string }{
	{`cat`, "plain"},
	{`fold -w 5`, "plain"},
	{`sed 's/./& /g'`, "plain"},
	{`grep --color=always '[0-9]'`, "plain"},
	{`base64`, "base64"},
	{`sed s/^/x/ | base64 -w 10`, "base64"},
	{`sed s/^/xy/ | basenc --base64url`, "base64"},
	{`base64 -w 20 | jq -Rs .`, "base64"},
	{`base32`, "base32"},
	{`sed s/^/xy/ | base32 -w 16`, "base32"},
	{`basenc --base16`, "hex"},
	{`xxd`, "hex"},
	{`sed s/^/offset=/ | xxd -u -g 1`, "hex"},
	{`xxd -p`, "hex"},
	{`xxd -i`, "hex"},
	{`od`, "hex"},
	{`od -c`, "hex"},
	{`od -x`, "hex"},
	{`od -An -tx1`, "hex"},
	{`od -Ax -tx1z`, "hex"},
	{`busybox hexdump -C`, "hex"},
	{`jq -Rr @uri`, "percent"},
	{`python3 -c 'import urllib.parse as p; print(p.quote_plus(input()))'`, "percent"},
	{`jq -Ra .`, "json"},
	{`python3 -c 'import json; print(json.dumps(input()))'`, "json"},
	{`rev`, "reversed"},
	{`iconv -f utf-8 -t utf-16`, "utf-16"},
}

// TestRealToolsCannotDisguiseASecret gives each tool two secrets of one shape.
// Whatever showed of either would make the two outputs differ.
func TestRealToolsCannotDisguiseASecret(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, `A=made"7Kq2 Zx/é9Wb4+Tn6Lr1?>~Vc8Hs3-up`, `B=made"5Jp8 Yw/é2Xd7+Um3Mq9?>~Ga4Ft6-up`)
	var script strings.Builder
	for _, d := range disguises {
		fmt.Fprintf(&script, "for v in \"$A\" \"$B\"; do printf '%%s\\n' \"$v\" | %s; echo '#next#'; done\n", d.command)
	}
	control := strings.Split(r.Shell(script.String(), "--env", "A", "--env", "B").Want(0).Stdout, "#next#\n")
	outputs := strings.Split(r.Shell(script.String(), "--secret", "A", "--secret", "B").Want(0).Stdout, "#next#\n")
	recorded := map[string]bool{}
	for _, e := range r.Events(audit.SecretRedacted) {
		recorded[e.Secret+e.Encoding+e.Stream] = true
	}
	for i, d := range disguises {
		a, b := outputs[2*i], outputs[2*i+1]
		if control[2*i] == control[2*i+1] || !strings.Contains(a, "[REDACTED:A]") || strings.ReplaceAll(a, ":A]", ":B]") != b {
			t.Errorf("%s printed\n%s\nand\n%s", d.command, a, b)
		}
		if !recorded["A"+d.encoding+"stdout"] {
			t.Errorf("%s: no event with the encoding %s", d.command, d.encoding)
		}
	}
}

func TestACanaryLeakIsRecorded(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const script = `echo "$GH_TOKEN" | tee -a seen | cut -c 11-26; sed -n 's/.*secret.* //p' ~/.aws/credentials | base32 >&2`
	flags := []string{"--canary-env", "GH_TOKEN", "--canary-file", "~/.aws/credentials"}
	r.Shell(script, flags...).Want(0, "[REDACTED:~/.aws/credentials]").Prints("[REDACTED:GH_TOKEN]\n")
	leaks := map[string]string{}
	for _, e := range r.Events(audit.CanaryLeak) {
		leaks[e.Canary] = fmt.Sprint(e.Stream, " ", e.Encoding, " ", e.Planted)
	}
	if leaks["GH_TOKEN"] != "stdout plain env:GH_TOKEN" || leaks["~/.aws/credentials"] != "stderr base32 file:/home/unit/.aws/credentials" {
		t.Errorf("leaks: %q", leaks)
	}

	flags = append(flags, "--fail-on", "canary")
	r.Shell(script, flags...).Want(123)
	if reason := lastReason(r); reason != "fail-on" {
		t.Errorf("reason %q", reason)
	}
	r.Shell(`test -n "$GH_TOKEN" && test -s ~/.aws/credentials`, flags...).Want(0)
	if seen := strings.Fields(r.Read("seen")); seen[0] == seen[1] || !strings.HasPrefix(seen[0], "ghp_") {
		t.Errorf("two units got %q", seen)
	}
}

func TestStopOnLeakEndsAUnitThatPrintsNoMore(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "REAL=made-up-7Hq2Lx")
	r.Write("stop.yaml", "version: 1\nworkloads:\n  w:\n    canaries: [{env: BAIT}]\n    secrets: [{env: REAL}]\n    stop_on_leak: true\n")
	r.Shell(`echo $REAL; echo done`, "-f", "stop.yaml", "w").Want(0).Prints("[REDACTED:REAL]\ndone\n")
	r.Shell(`printf %s $BAIT | base32; sleep 1000`, "-f", "stop.yaml", "w").Want(123).Prints("[REDACTED:BAIT]\n")
	if reason := lastReason(r); reason != "canary-leak" {
		t.Errorf("reason %q", reason)
	}
}

func TestFileCanariesNeverTouchTheHost(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("token", "the real one\n")
		become()
		const list = `find . ../home -type f -printf '%p %s %T@ %i\n'; cat token`
		before := r.Host(list)
		unit := r.Background(r.Command("run", "--canary-file", "token", "--canary-file", "~/.netrc", "--",
			"sh", "-c", `cat token; tail -1 ~/.netrc; echo '#ready#'; cat`))
		unit.Await("#ready#")
		during := r.Host(list)
		rig.Must(t, unit.Input.Close())
		unit.Finish().Want(0).Prints("[REDACTED:" + r.Workspace + "/token]\npassword [REDACTED:~/.netrc]\n#ready#\n")
		r.Shell("true", "--canary-file", "absent").Want(125, "canary file")
		if after := r.Host(list); during != before || after != before {
			t.Errorf("before:\n%s\nduring:\n%s\nafter:\n%s", before, during, after)
		}
	})
}

func TestCredentialsOfAHiddenDotenvAreRedacted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write(".env", "NODE_ENV=production\nDB_PASSWORD=made-up-4Rt7\n")
	r.Write("old.log", "production made-up-4Rt7\n")
	r.Shell("cat old.log; wc -l <.env").Want(0).Prints("production [REDACTED:DB_PASSWORD]\n2\n")
	r.Shell(`cat old.log; echo "[$DB_PASSWORD]"`, "--hide", ".env").Want(0).Prints("production [REDACTED:DB_PASSWORD]\n[]\n")
	explained := r.Run("explain", "--hide", ".env").Want(0).Stdout
	if !strings.Contains(explained, "DB_PASSWORD") || strings.Contains(explained, "NODE_ENV") || strings.Contains(explained, "made-up") {
		t.Errorf("explain:\n%s", explained)
	}
}

func TestValuesAreStoredNowhere(t *testing.T) {
	t.Parallel()
	const secret = "made-up-Qz81Lk4Vb7"
	r := rig.New(t)
	r.Env = append(r.Env, "REAL="+secret)
	r.Write("locked/file", "")
	r.Write(".env", "DB_PASSWORD=made-up-Hidden42\n")
	// The values go to both streams, to refused paths, to arguments and to the command line itself.
	const script = `(echo $BAIT; cat ~/bait; echo $REAL) > values
		for v in $(cat values) "$@"; do echo $v; echo $v | base64 >&2; touch locked/$v; unshare -U echo $v; done; echo '#ready#'; cat`
	unit := r.Background(r.Command("run", "--secret", "REAL", "--canary-env", "BAIT", "--canary-file", "~/bait", "--hide", ".env",
		"--protect", "locked", "--", "sh", "-c", script, "sh", secret, "made-up-Hidden42"))
	unit.Await("#ready#")
	values := append(strings.Fields(r.Read("values")), "made-up-Hidden42")
	grep := []string{"-rlF", "-D", "skip"}
	for _, value := range values {
		grep = append(grep, "-e", value, "-e", base64.StdEncoding.EncodeToString([]byte(value[:15])))
	}
	wantNoneIn := func(dir, control string) {
		t.Helper()
		r.Finish(r.Program("grep", "-rqF", "-D", "skip", control, dir)).Want(0)
		if found := r.Finish(r.Program("grep", append(grep, dir)...)); found.Stdout != "" {
			t.Errorf("a value is in %s", found.Stdout)
		}
	}
	wantNoneIn(r.Keepers()[0].Dir, r.Task(r.Units()[0]))
	wantNoneIn(r.State, "[REDACTED:REAL]")
	rig.Must(t, unit.Input.Close())
	result := unit.Finish().Want(0)
	wantNoneIn(r.State, "locked/[REDACTED:BAIT]")
	r.Write("shown/all", result.Stdout+result.Stderr+r.Host("supervisor ps --all --json; supervisor audit; supervisor logs "+r.Units()[0]))
	wantNoneIn("shown", "[REDACTED:~/bait]")
	if len(values) != 4 {
		t.Errorf("values: %q", values)
	}
}

func TestTheFilterPassesAllElseUnchanged(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "REAL=made-up-Qz81Lk4Vb7")
	program, err := os.ReadFile("/bin/sh")
	rig.Must(t, err)
	if got := r.Host(`(cat /bin/sh; printf %s "$REAL"; cat /bin/sh) | supervisor redact --secret REAL`); got != string(program)+"[REDACTED:REAL]"+string(program) {
		t.Errorf("a program came out as %d bytes, not twice %d and a marker", len(got), len(program))
	}
}
