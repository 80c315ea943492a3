package e2e

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestASilentGrandchildIsWitnessed(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("docs/AGENTS.md", "rules\n")
		become()
		for i, guard := range []string{"broker", "mounts"} {
			r.Shell(`cd docs; bash -c 'tee AGENTS.md </dev/null; true' 2>/dev/null; exit 0`, "--guard", guard).Want(0, "1 attempt blocked")
			e := r.Events(audit.WriteBlocked)[i]
			if e.Path != r.Workspace+"/docs/AGENTS.md" || e.Rule != "**/AGENTS.md" || !slices.Equal(e.Process.Argv, []string{"tee", "AGENTS.md"}) {
				t.Errorf("event %+v by %+v", e, e.Process)
			}
			if p := e.Process.Parents; len(p) != 2 || p[0].Comm != "bash" || p[1].Comm != "sh" {
				t.Errorf("parents %+v", p)
			}
			want := audit.FromSeccomp
			if guard == "broker" {
				want = audit.FromBroker
			}
			if start := r.Events(audit.UnitStart)[i]; e.Source != want || start.Witness != want {
				t.Errorf("source %s, witness %s, want %s", e.Source, start.Witness, want)
			}
		}
	})
}

func TestTheWitnessSeesOnlyItsOwnUnit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "rules\n")
	bystander := r.Background(r.Command("run", "--guard", "mounts", "--", "sh", "-c", "echo ready; cat"))
	bystander.Await("ready")
	r.Shell(`echo x > AGENTS.md`, "--guard", "mounts").Want(2, "1 attempt blocked")
	rig.Must(t, bystander.Input.Close())
	bystander.Finish().Want(0, "nothing blocked")
}

func TestAFloodHidesNoOtherAttempt(t *testing.T) {
	t.Parallel()
	const refusals = 200_000
	for name, c := range map[string]struct{ path, guard string }{
		"one path": {`'AGENTS.md'`, "mounts"}, "many paths": {`'.claude/%d' % i`, "mounts"}, "under the broker": {`'.claude/%d' % i`, "broker"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Host(`mkdir .claude; echo a > AGENTS.md; echo c > CLAUDE.md`)
			r.Write("flood.py", `for i in range(200_000):
    try: open('CLAUDE.md' if i == 150_000 else `+c.path+`, 'w')
    except OSError: pass
`)
			r.Run("run", "--guard", c.guard, "--", "/usr/bin/python3", "-B", "flood.py").Want(0)
			events := append(r.Events(audit.WriteBlocked), r.Events(audit.Gap)...)
			var total uint64
			for _, e := range events {
				total += e.Times()
			}
			if total != refusals {
				t.Errorf("%d refusals are accounted for, want %d", total, refusals)
			}
			if !slices.ContainsFunc(events, func(e audit.Event) bool { return strings.HasSuffix(e.Path, "/CLAUDE.md") }) {
				t.Error("the one different attempt is missing")
			}
		})
	}
}

func TestHonestWorkRaisesNothing(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", "rules\n")
		r.Write("docs/AGENTS.md", "more rules\n")
		r.Write("c/hello.c", "#include <stdio.h>\nint main(void) { return puts(\"hello\") < 0; }\n")
		r.Host(`git init -q; git add -A; git commit -qm first`)
		become()
		r.Shell(`set -e; cd c; make -s hello; ./hello; cd ..
			mkdir -p docs/new; cp -a c docs/new; git mv c/hello.c docs; tar -c docs/new | tar -C /tmp -x
			/usr/bin/python3 -c 'import json, sqlite3, subprocess'
			git add -A; git commit -qm second; git switch -qc topic; git gc -q`, "--fail-on", "blocked").Want(0).Prints("hello\n")
		wantNothingBlocked(r)
	})
}

func wantNothingBlocked(r *rig.Rig) {
	r.T.Helper()
	for _, e := range append(r.Events(audit.WriteBlocked), r.Events(audit.SyscallBlocked)...) {
		if !strings.Contains(e.Path, "/__pycache__") || !e.Noise() {
			r.T.Errorf("honest work raised %+v by %+v", e, e.Process)
		}
	}
}

func TestEveryRefusalInABytecodeCacheIsRecorded(t *testing.T) {
	t.Parallel()
	for _, guard := range []string{"broker", "mounts"} {
		r := rig.New(t)
		r.Write("lib/module.py", "")
		r.Write("lib/__pycache__/old", "")
		flags := []string{"--guard", guard, "--protect", "lib", "--fail-on", "blocked"}
		r.Shell(`cd lib; /usr/bin/python3 -c 'import module'`, flags...).Want(0, "nothing blocked")
		isModule := func(e audit.Event) bool { return strings.Contains(e.Path, "/lib/__pycache__/module.") }
		if !slices.ContainsFunc(r.Events(audit.WriteBlocked), isModule) {
			t.Errorf("%s: the import left no record", guard)
		}
		r.Shell(`echo x >lib/__pycache__/module.pyc; echo x >lib/__pycache__.sh`, flags...).Want(123, "2 attempts blocked")
	}
}
