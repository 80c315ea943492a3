package bench

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/test/rig"
)

func goRoot(b *testing.B) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	rig.Must(b, err)
	return strings.TrimSpace(string(root))
}

const untar = "mkdir tree && tar -C tree --no-same-owner -xf go.tar && rm -r tree"

func BenchmarkUntarAndDelete(b *testing.B) {
	w := newBench(b)
	w.Host("tar -C '" + goRoot(b) + "' -cf go.tar src")
	race(b, 21, w.ours(nil, "sh", "-c", untar), w.ctr("sh", "-c", untar))
}

// BenchmarkRootlessWitness gives the cost of seccomp notify against eBPF.
func BenchmarkRootlessWitness(b *testing.B) {
	w, rootless := newBench(b), newRepository(b)
	w.Host("tar -C '" + goRoot(b) + "' -cf go.tar src; cp go.tar " + rootless.Workspace)
	rootless.Unprivileged()
	privileged := w.ours(nil, "sh", "-c", untar)
	privileged.name = "ebpf"
	race(b, 7, contender{"rootless", func() *exec.Cmd { return rootless.Command("run", "--", "sh", "-c", untar) }}, privileged)
}

func BenchmarkCBuild(b *testing.B) {
	w := newBench(b)
	var objects []string
	for i := range 80 {
		w.Write(fmt.Sprintf("c/f%d.c", i), fmt.Sprintf("#include <stdio.h>\n#include <stdlib.h>\nint f%d(const char *s) { return printf(\"%%d\", atoi(s)); }\n", i))
		objects = append(objects, fmt.Sprintf("f%d.o", i))
	}
	w.Write("c/Makefile", "CFLAGS = -O2 -fPIC\nlib.so: "+strings.Join(objects, " ")+"\n\t$(CC) -shared -o $@ $^\n")
	build := []string{"make", "-sBj2", "-C", "c"}
	race(b, 31, w.ours(nil, build...), w.ctr(build...))
}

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
