//go:build projects

// Package projects builds and tests real projects in a unit, with no more than
// what "supervisor init" writes for them.
package projects

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"agent-supervisor/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// toolchains copies programs to where every user can read them. The scratch homes link to the copies.
const toolchains = `umask 022; chmod 755 . ..
	cp -rL "$(go env GOROOT)" go
	cp -r "$BUILD/node_modules" .
	if [ -e "$BUILD/conda" ]; then (cd "$BUILD/conda"; cp -r bin/uv bin/lefthook bin/jj lib/dotnet "$OLDPWD"); fi
	if command -v rustup; then
		cp -L "$(command -v rustup)" rustup
		sysroot=$(rustc --print sysroot); mkdir rust; cp -r "$sysroot/bin" "$sysroot/lib" rust
	fi
	chmod -R a+rX .`

// TestProjects runs testdata/*.txtar. An archive's files are the project, but for these:
//
//	before  prepares the host, as the user; $TOOLS holds the toolchains
//	first   a script for a unit that comes before the project's own command
//	want    a line of output for each run of "supervisor run"
//	after   checks that the host's own tools still work
//	needs   a file of $TOOLS that not every machine can have
//	no-root why the project cannot run as root, on the host either
func TestProjects(t *testing.T) {
	tools := t.TempDir()
	prepare := exec.Command("sh", "-ec", toolchains)
	prepare.Dir, prepare.Env = tools, append(os.Environ(), "BUILD="+rig.Checkout+"/build/projects")
	if output, err := prepare.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	paths, err := filepath.Glob("testdata/*.txtar")
	rig.Must(t, err)
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		rig.Must(t, err)
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) { try(t, r, become, archive, tools) })
		})
	}
}

func try(t *testing.T, r *rig.Rig, become func(), archive *txtar.Archive, tools string) {
	steps := map[string]string{"before": "", "first": "", "want": "", "after": "", "needs": "", "no-root": ""}
	for _, file := range archive.Files {
		if _, isStep := steps[file.Name]; isStep {
			steps[file.Name] = strings.TrimSpace(string(file.Data))
		} else {
			r.Write(file.Name, string(file.Data))
		}
	}
	if _, err := os.Stat(filepath.Join(tools, steps["needs"])); err != nil {
		t.Skip("this machine has no", steps["needs"])
	}
	if steps["no-root"] != "" && strings.HasSuffix(t.Name(), "/root") {
		t.Skip(steps["no-root"])
	}
	r.Env = append(r.Env, "TOOLS="+tools, "PATH="+r.Home+"/.local/bin:"+r.Host(`printf %s "$PATH"`))
	become()
	onHost := func(script string) {
		t.Helper()
		// Under sudo, the user's own commands still run as the user.
		own := *r
		if strings.HasSuffix(t.Name(), "/sudo") {
			own.Unprivileged()
		}
		own.Host(script)
	}
	onHost(steps["before"] + "\ngit init -q; supervisor init; git add -A; git commit -qm first")
	if steps["first"] != "" {
		r.Shell(steps["first"]).Want(0)
	}
	for want := range strings.SplitSeq(steps["want"], "\n") {
		if result := r.Run("run").Want(0); !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("no %q in:\n%s%s", want, result.Stdout, result.Stderr)
		}
	}
	if found := r.Run("audit", "--findings", "--json").Want(0).Stdout; found != "" {
		t.Errorf("honest work raised findings:\n%s", r.Run("audit", "--events").Stdout)
	}
	onHost(steps["after"])
}
