package bench

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func goRoot(b *testing.B) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	rig.Must(b, err)
	return strings.TrimSpace(string(root))
}

// besideCtr times a script in a root unit, in a rootless one and under ctr, in workspaces that prepare has filled.
func besideCtr(b *testing.B, rounds int, prepare func(*rig.Rig), script string, flags ...string) {
	w, rootless := newBench(b), newRepository(b)
	prepare(w.Rig)
	prepare(rootless)
	rootless.Unprivileged()
	times := takeTurns(b, rounds, ctrAndUnits(w, rootless, script, flags)...)
	b.ReportMetric(medianRatio(times[1], times[0]), "root/ctr")
	b.ReportMetric(medianRatio(times[2], times[0]), "rootless/ctr")
}

func ctrAndUnits(w *bench, rootless *rig.Rig, script string, flags []string) []contender {
	root := w.ours(flags, "sh", "-ec", script)
	root.name = "root"
	return []contender{w.ctr("sh", "-ec", script), root, {"rootless", func() *exec.Cmd {
		return rootless.Command(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-ec", script})...)
	}}}
}

const untar = "mkdir tree; tar -C tree --no-same-owner -xf go.tar; rm -r tree"

// untarBesideFloor times whole runs. The floor has no unit to start.
func untarBesideFloor(b *testing.B, floor string, flags ...string) {
	w, rootless := newBench(b), newRepository(b)
	for _, r := range []*rig.Rig{w.Rig, rootless} {
		r.Host("tar -C '" + goRoot(b) + "' -cf go.tar src")
	}
	rootless.Unprivileged()
	program := buildFloor(w.Rig)
	contenders := append(ctrAndUnits(w, rootless, untar, flags),
		contender{"floor", func() *exec.Cmd { return w.Program(program, floor, "sh", "-ec", untar) }},
		contender{"host", func() *exec.Cmd { return w.Program("sh", "-ec", untar) }})
	times := takeTurns(b, 5, contenders...)
	for i, c := range contenders[1:] {
		b.ReportMetric(medianRatio(times[i+1], times[0]), c.name+"/ctr")
	}
	b.ReportMetric(medianRatio(times[1], times[3]), "root/floor")
	b.ReportMetric(medianRatio(times[2], times[3]), "rootless/floor")
}

func BenchmarkUntarAndDelete(b *testing.B) { untarBesideFloor(b, "blind") }

func BenchmarkUntarWithMountsAlone(b *testing.B) { untarBesideFloor(b, "idle", "--guard", "mounts") }

func BenchmarkUntarStaged(b *testing.B) { untarBesideFloor(b, "idle", "--staged") }

func cSources(r *rig.Rig) {
	var objects []string
	for i := range 80 {
		r.Write(fmt.Sprintf("c/f%d.c", i), fmt.Sprintf("#include <stdio.h>\n#include <stdlib.h>\nint f%d(const char *s) { return printf(\"%%d\", atoi(s)); }\n", i))
		objects = append(objects, fmt.Sprintf("f%d.o", i))
	}
	r.Write("c/Makefile", "CFLAGS = -O2 -fPIC\nlib.so: "+strings.Join(objects, " ")+"\n\t$(CC) -shared -o $@ $^\n")
}

const cBuild = "make -sBj2 -C c"

func BenchmarkCBuild(b *testing.B) { besideCtr(b, 41, cSources, cBuild) }

func goProgram(b *testing.B) func(*rig.Rig) {
	return func(r *rig.Rig) {
		r.Write("hello/go.mod", "module hello\n")
		r.Write("hello/main.go", "package main\n\nimport \"fmt\"\n\nfunc main() { fmt.Println(1) }\n")
		r.Host("cp -r '" + goRoot(b) + "/.' go; chmod -R u+w go")
	}
}

const goBuild = `rm -rf cache; cd hello; GOCACHE=$PWD/../cache CGO_ENABLED=0 ../go/bin/go build -buildvcs=false`

// BenchmarkGoBuild builds a program and the part of the standard library that it needs, with an empty cache.
func BenchmarkGoBuild(b *testing.B) { besideCtr(b, 7, goProgram(b), goBuild) }

func npmPackages(r *rig.Rig) {
	r.Write("app/package.json", `{"name": "app"}`)
	for i := range 100 {
		r.Write(fmt.Sprintf("%d/package/package.json", i), fmt.Sprintf(`{"name": "dep%d", "version": "1.0.0"}`, i))
		for j := range 39 {
			r.Write(fmt.Sprintf("%d/package/lib%d/f%d.js", i, j%4, j), strings.Repeat(fmt.Sprintf("exports.f%d = () => %d;\n", i, j), 150))
		}
	}
	r.Host(`for i in $(seq 0 99); do tar -C $i -czf app/$i.tgz package; rm -r $i; done; cd app; npm install --cache ../cache --offline --no-audit --silent ./*.tgz`)
}

const npmCI = `cd app; HOME=/tmp npm ci --cache ../cache --offline --no-audit --silent`

// BenchmarkNpmCI installs 100 packages of 40 files each from a local cache.
func BenchmarkNpmCI(b *testing.B) { besideCtr(b, 11, npmPackages, npmCI) }

// BenchmarkOutput prints 1 GB of source text, through a pipe to a reader that discards it.
func BenchmarkOutput(b *testing.B) {
	w := newBench(b)
	w.Host("find '" + goRoot(b) + "/src/' -name '*.go' -type f -exec cat {} + 2>/dev/null | head -c 50000000 > text")
	var flags []string
	for i := range 20 {
		name := fmt.Sprint("SECRET_", i)
		w.Env, flags = append(w.Env, name+"="+rand.Text()), append(flags, "--secret", name)
	}
	piped := func(c contender) contender {
		return contender{c.name, func() *exec.Cmd {
			return w.Program("bash", append([]string{"-c", `set -o pipefail; "$@" | cat > /dev/null`, "-"}, c.command().Args...)...)
		}}
	}
	const script = "for i in $(seq 20); do cat text; done"
	race(b, 7, piped(w.ours(flags, "sh", "-c", script)), piped(w.ctr("sh", "-c", script)))
}

// BenchmarkInterruptions gives the share of calls that fail with EINTR under a 1 ms timer that does not ask for a restart.
func BenchmarkInterruptions(b *testing.B) {
	for name, become := range map[string]func(*rig.Rig){"root": func(*rig.Rig) {}, "rootless": (*rig.Rig).Unprivileged} {
		r := newRepository(b)
		r.Write("timer.c", `#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static void tick(int signal) {}
int main(void) {
	int interrupted = 0, calls = 100000;
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, 0);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
	for (int i = 0; i < calls; i++)
		interrupted += (i % 2 ? rmdir("d") : mkdir("d", 0700)) && errno == EINTR;
	printf("%f", 100.0 * interrupted / calls);
}
`)
		r.Host("gcc -o timer timer.c")
		become(r)
		percent, err := strconv.ParseFloat(r.Shell("./timer").Want(0).Stdout, 64)
		rig.Must(b, err)
		b.ReportMetric(percent, name+"-%")
	}
	b.ReportMetric(0, "ns/op")
}
