package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// buildFloor returns the path of the program in floor.c.
func buildFloor(r *rig.Rig) string {
	r.Host("gcc -O2 -pthread -o ../floor " + rig.Checkout + "/test/bench/testdata/floor.c")
	return r.Root + "/floor"
}

// besideFloor times a script with one file hidden, by a clock beside it: on the host, under the floor,
// in a root unit, in a rootless one, and in a rootless one with --guard writes.
func besideFloor(b *testing.B, rounds int, prepare func(*rig.Rig), script string) {
	root, rootless := newRepository(b), newRepository(b)
	for _, r := range []*rig.Rig{root, rootless} {
		prepare(r)
		r.Write(".env", "A=b\n")
	}
	rootless.Unprivileged()
	rootless.Host("sleep 1; git status -s") // The files have a new owner, so git would read them all.
	// The rest of a unit's start, such as the search for credentials, goes on beside its command.
	timed := []string{"bash", "-ec", "work() { " + script + "; } </dev/null >/dev/null; work; sleep 1; began=$EPOCHREALTIME; work; echo $((${EPOCHREALTIME/./} - ${began/./}))"}
	unit := func(r *rig.Rig, flags ...string) func() *exec.Cmd {
		return func() *exec.Cmd {
			return r.Command(slices.Concat([]string{"run", "--hide", ".env"}, flags, []string{"--"}, timed)...)
		}
	}
	floor := buildFloor(root)
	contenders := []contender{
		{"host", func() *exec.Cmd { return root.Program(timed[0], timed[1:]...) }},
		{"floor", func() *exec.Cmd { return root.Program(floor, append([]string{"reads"}, timed...)...) }},
		{"root", unit(root)}, {"rootless", unit(rootless)}, {"writes", unit(rootless, "--guard", "writes")},
	}
	times := timeTurns(b, rounds, contenders, func(cmd *exec.Cmd) (time.Duration, error) {
		output, err := cmd.Output()
		if err != nil {
			return 0, err
		}
		microseconds, err := strconv.Atoi(strings.TrimSpace(string(output)))
		return time.Duration(microseconds) * time.Microsecond, err
	})
	for i, c := range contenders[1:] {
		b.ReportMetric(medianRatio(times[i+1], times[0]), c.name+"/host")
	}
	b.ReportMetric(medianRatio(times[2], times[1]), "root/floor")
	b.ReportMetric(medianRatio(times[3], times[1]), "rootless/floor")
}

// sourceTree commits 9,000 files of Go's sources.
func sourceTree(b *testing.B) func(*rig.Rig) {
	return func(r *rig.Rig) {
		r.Host(fmt.Sprintf(`(cd '%s'; find src/ -type f | sort | sed -n 1,9000p | tar -cT -) | tar -x --no-same-owner; chmod -R u+w src
			git config gc.auto 0; git add -A; git commit -qm all; git gc -q; sleep 1; git status -s`, goRoot(b)))
	}
}

func BenchmarkHiddenRipgrep(b *testing.B) { besideFloor(b, 5, sourceTree(b), "rg -c Unlikely .") }

func BenchmarkHiddenGitGrep(b *testing.B) { besideFloor(b, 7, sourceTree(b), "git grep -c Unlikely") }

func BenchmarkHiddenGitStatus(b *testing.B) { besideFloor(b, 7, sourceTree(b), "git status -s") }

func BenchmarkHiddenCBuild(b *testing.B) { besideFloor(b, 5, cSources, cBuild) }

func nodeTools(r *rig.Rig) {
	r.Host("cp -r " + rig.Checkout + "/build/bench/node_modules .")
}

func BenchmarkHiddenNodeStart(b *testing.B) {
	besideFloor(b, 3, nodeTools, `node -e 'for (const rule of require("eslint/use-at-your-own-risk").builtinRules);'`)
}

func BenchmarkHiddenTypeScript(b *testing.B) {
	besideFloor(b, 3, func(r *rig.Rig) {
		nodeTools(r)
		r.Write("tsconfig.json", `{"compilerOptions": {"outDir": "out", "target": "es2022", "module": "nodenext", "skipLibCheck": true}, "include": ["ts"]}`)
		for i := range 300 {
			r.Write(fmt.Sprintf("ts/f%d.ts", i), fmt.Sprintf("import * as other from './f%d';\nexport const count%d: number = Object.keys(other).length;\n", i/2, i))
		}
	}, "node node_modules/typescript/bin/tsc")
}

func BenchmarkHiddenPythonStart(b *testing.B) {
	besideFloor(b, 3, func(r *rig.Rig) {
		r.Host("mkdir -p .venv/site-packages; cp -a /usr/lib/python3/dist-packages/pip .venv/site-packages")
	}, "PYTHONPATH=$PWD/.venv/site-packages /usr/bin/python3 -c 'import pip._internal.commands.install'")
}
